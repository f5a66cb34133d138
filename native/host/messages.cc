#include "messages.h"

#include "examples.h"

namespace host {
namespace {

void require_no_error() {
    if (!PyErr_Occurred()) return;
    PyErr_Clear();
    throw Refusal();
}

Text unicode(Text text) {
    if (std::any_of(text.begin(), text.end(), [](char byte) { return byte & 0x80; })) {
        const Owned decoded(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr));
        require_no_error();
    }
    return text;
}

Text utf8_of(PyObject *string) {
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(string, &size);
    require_no_error();
    return {bytes, size_t(size)};
}

// Only then does it mean to a model what it would once protobuf had read and written it.
Text plain_example(Text example) {
    Text rest = example;
    for (Text entries = rest.empty() ? rest : take_field(rest, 1); !entries.empty();) {
        Text entry = take_field(entries, 1);
        unicode(take_field(entry, 1));
        const Text feature = take_field(entry, 2);
        require(entry.empty() && !feature.empty());
        const auto ignore = [](auto) {};
        if (feature[0] >> 3 == 1)
            read_values<Text>(feature, ignore);
        else if (feature[0] >> 3 == 2)
            read_values<float>(feature, ignore);
        else
            read_values<Int>(feature, ignore);
    }
    require(rest.empty());
    return example;
}

void put_varint(std::string &out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) out += char(value | 0x80);
    out += char(value);
}

void put_field(std::string &out, int number, Text content) {
    out += char(number << 3 | 2);
    put_varint(out, content.size());
    out += content;
}

void put_float(std::string &out, float value) { out.append(reinterpret_cast<char *>(&value), 4); }

void put_unless_zero(std::string &out, int number, float value) {
    if (value != 0 || std::signbit(value)) out += char(number << 3 | 5), put_float(out, value);
}

// Makes all that was written a field of a message around it.
void enclose(std::string &out, int number) {
    std::string header(1, char(number << 3 | 2));
    put_varint(header, out.size());
    out.insert(0, header);
}

void write_feature(std::string &out, PyObject *value, bool is_float) {
    const bool is_list = PyList_CheckExact(value);
    const Py_ssize_t count = is_list ? PyList_Size(value) : 1;
    if (!count) return;
    const auto item = [&](Py_ssize_t i) { return is_list ? PyList_GetItem(value, i) : value; };
    if (PyUnicode_CheckExact(item(0))) {
        for (Py_ssize_t i = 0; i < count; i++) put_field(out, 1, utf8_of(item(i)));
        return enclose(out, 1);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        require(PyFloat_CheckExact(item(i)) || PyLong_CheckExact(item(i)));
        is_float |= PyFloat_CheckExact(item(i));
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (is_float) {
            const double number = PyFloat_AsDouble(item(i));
            require_no_error();
            require(!(std::abs(number) > std::numeric_limits<float>::max()));
            put_float(out, float(number));
        } else {
            put_varint(out, PyLong_AsLongLong(item(i)));
            require_no_error();
        }
    }
    enclose(out, 1);
    enclose(out, is_float ? 2 : 3);
}

}  // namespace

Owned split_examples(Text input) {
    const bool has_context = !input.empty() && input[0] >> 3 == 2;
    Text list = take_field(input, has_context ? 2 : 1), context;
    require(input.empty());
    const Owned examples = checked(PyList_New(0));
    while (!list.empty()) {
        if (has_context && list[0] >> 3 == 2) {
            require(context.empty());
            context = plain_example(take_field(list, 2));
        } else if (PyList_Append(examples.get(),
                                 bytes_of(plain_example(take_field(list, 1))).get())) {
            throw PythonError();
        }
    }
    const Owned shared = has_context ? bytes_of(context) : Owned(Py_NewRef(Py_None));
    return checked(PyTuple_Pack(2, shared.get(), examples.get()));
}

Owned write_example(PyObject *features, PyObject *floats) {
    std::string example, entry, feature;
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(features, &at, &name, &value);) {
        const int is_float = PySequence_Contains(floats, name);
        require_no_error();
        entry.clear(), feature.clear();
        write_feature(feature, value, is_float);
        put_field(entry, 1, utf8_of(name)), put_field(entry, 2, feature);
        put_field(example, 1, entry);
    }
    if (!example.empty()) enclose(example, 1);
    return bytes_of(example);
}

Owned write_classifications(const Tensor &labels, const Tensor &scores) {
    require(labels.dtype == DType::String && scores.dtype == DType::F32);
    require(labels.rank() == 2 && labels.shape == scores.shape);
    std::string result, row, item;
    for (Int i = 0, at = 0; i < labels.shape[0]; i++) {
        row.clear();
        for (Int j = 0; j < labels.shape[1]; j++, at++) {
            item.clear();
            if (const Text label = labels.as<Text>()[at]; !label.empty())
                put_field(item, 1, unicode(label));
            put_unless_zero(item, 2, scores.as<float>()[at]);
            put_field(row, 1, item);
        }
        put_field(result, 1, row);
    }
    return bytes_of(result);
}

Owned write_regressions(const Tensor &values) {
    require(values.dtype == DType::F32);
    std::string result, item;
    for (Int i = 0; i < values.size; i++) {
        item.clear();
        put_unless_zero(item, 1, values.as<float>()[i]);
        put_field(result, 1, item);
    }
    return bytes_of(result);
}

}  // namespace host
