// Reads a node's attributes, and finds its kernel.
#include "program.h"

#include <map>

namespace host {
namespace {

struct Definition {
    Kernel (*prepare)(const Node &);
    bool takes_objects;
};

std::map<std::string, Definition> &definitions() {
    static std::map<std::string, Definition> all;
    return all;
}

void refuse_on_error() {
    const bool has_failed = PyErr_Occurred();
    PyErr_Clear();
    require(!has_failed);
}

Int to_integer(PyObject *value) {
    const Int integer = PyLong_AsLongLong(value);
    return refuse_on_error(), integer;
}

double to_real(PyObject *value) {
    const double real = PyFloat_AsDouble(value);
    return refuse_on_error(), real;
}

std::string to_text(PyObject *value) {
    Owned bytes(PyBytes_Check(value)
                    ? Py_NewRef(value)
                    : PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape"));
    refuse_on_error();
    return {PyBytes_AsString(bytes.get()), size_t(PyBytes_Size(bytes.get()))};
}

template <class Convert>
auto to_list(PyObject *value, Convert convert) {
    require(PyTuple_Check(value) || PyList_Check(value));
    std::vector<decltype(convert(value))> items;
    for_each_item(value, [&](PyObject *item) { items.push_back(convert(item)); });
    return items;
}

PartialShape to_shape(PyObject *value) {
    if (value == Py_None) return std::nullopt;
    Shape shape;
    for (Int size : to_list(value, [](PyObject *n) { return n == Py_None ? -1 : to_integer(n); }))
        shape.add(size);
    return shape;
}

PyObject *find(const Node &node, const char *name) {
    PyObject *value = PyDict_GetItemString(static_cast<PyObject *>(node.attributes), name);
    return require(value), value;
}

}  // namespace

bool Node::has(const char *name) const {
    return PyDict_GetItemString(static_cast<PyObject *>(attributes), name);
}
Int Node::integer(const char *name) const { return to_integer(find(*this, name)); }
double Node::real(const char *name) const { return to_real(find(*this, name)); }
std::string Node::text(const char *name) const { return to_text(find(*this, name)); }
DType Node::dtype(const char *name) const { return dtype_of(find(*this, name)); }
Int Node::length(const char *name) const {
    return to_list(find(*this, name), [](PyObject *item) { return item; }).size();
}
Ints Node::integers(const char *name) const { return to_list(find(*this, name), to_integer); }
std::vector<double> Node::reals(const char *name) const {
    return to_list(find(*this, name), to_real);
}
std::vector<std::string> Node::texts(const char *name) const {
    return to_list(find(*this, name), to_text);
}
PartialShape Node::shape(const char *name) const { return to_shape(find(*this, name)); }
std::vector<PartialShape> Node::shapes(const char *name) const {
    return to_list(find(*this, name), to_shape);
}
void *Node::object(const char *name) const { return find(*this, name); }

Tensor Node::array(const char *name) const {
    PyObject *value = find(*this, name);
    return borrow(value, dtype_of(checked(PyObject_GetAttrString(value, "dtype")).get()));
}

std::vector<const Program *> Node::programs(const char *name) const {
    return to_list(find(*this, name), [](PyObject *item) { return &program_in(item); });
}

Registration::Registration(const char *name, Kernel (*prepare)(const Node &), bool takes_objects) {
    definitions()[name] = {prepare, takes_objects};
}

std::vector<const char *> op_names() {
    std::vector<const char *> names;
    for (const auto &entry : definitions()) names.push_back(entry.first.c_str());
    return names;
}

bool prepare(const char *op, const Node &node, Instruction &instruction) try {
    const auto found = definitions().find(op);
    if (found == definitions().end()) return false;
    instruction.takes_objects = found->second.takes_objects;
    for (const auto &dtypes : {node.inputs, node.outputs})
        for (DType dtype : dtypes)
            if (dtype == DType::Object && !instruction.takes_objects) return false;
    instruction.kernel = found->second.prepare(node);
    return true;
} catch (const Refusal &) {
    return false;
}

}  // namespace host
