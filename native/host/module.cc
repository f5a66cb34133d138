// The Python module.
#include "program.h"

#include "hashes.h"
#include "messages.h"
#include "table.h"

namespace host {
namespace {

// Holds a kernel or a program. Unlike a capsule, it shows the collector what it refers to.
struct Handle {
    PyObject_HEAD Instruction *kernel;
    Program *program;
};
PyTypeObject *handle_type;

Handle &handle_in(PyObject *object) {
    require(Py_IS_TYPE(object, handle_type));
    return *reinterpret_cast<Handle *>(object);
}

Owned handle_of(std::unique_ptr<Instruction> kernel, std::unique_ptr<Program> program) {
    Owned made = checked(PyType_GenericAlloc(handle_type, 0));
    handle_in(made.get()).kernel = kernel.release();
    handle_in(made.get()).program = program.release();
    return made;
}

int visit_referents(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(handle_type);
    const Handle &handle = handle_in(self);
    if (handle.kernel) Py_VISIT(handle.kernel->attributes.get());
    if (!handle.program) return 0;
    for (const Instruction &instruction : handle.program->instructions) {
        Py_VISIT(instruction.attributes.get());
        Py_VISIT(instruction.fallback.get());
    }
    for (const Tensor &constant : handle.program->constants)
        if (constant.dtype == DType::Object) Py_VISIT(constant.bytes);
    return 0;
}

void free_handle(PyObject *self) {
    PyObject_GC_UnTrack(self);
    delete handle_in(self).kernel;
    delete handle_in(self).program;
    PyObject_GC_Del(self);
    Py_DECREF(handle_type);
    release_borrowed();
}

PyType_Slot handle_slots[] = {{Py_tp_traverse, reinterpret_cast<void *>(visit_referents)},
                              {Py_tp_dealloc, reinterpret_cast<void *>(free_handle)},
                              {}};
PyType_Spec handle_spec = {
    "native.host_ops.Handle", sizeof(Handle), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, handle_slots};

template <class... Targets>
void parse(PyObject *arguments, const char *format, Targets... targets) {
    if (!PyArg_ParseTuple(arguments, format, targets...)) throw PythonError();
}

std::vector<DType> dtypes_in(PyObject *listed) {
    std::vector<DType> dtypes;
    for_each_item(listed, [&](PyObject *item) { dtypes.push_back(dtype_of(item)); });
    return dtypes;
}

Owned none() { return Owned(Py_NewRef(Py_None)); }

// set_up(check_deadline, check_room, fingerprint_address, siphash_address) gives the ops' names.
Owned set_up(PyObject *arguments) {
    unsigned long long addresses[2];
    parse(arguments, "OOKK", &hooks.check_deadline, &hooks.check_room, addresses, addresses + 1);
    Py_INCREF(hooks.check_deadline), Py_INCREF(hooks.check_room);
    farm_fingerprint = reinterpret_cast<decltype(farm_fingerprint)>(addresses[0]);
    siphash = reinterpret_cast<decltype(siphash)>(addresses[1]);
    Owned names = checked(PyList_New(0));
    for (const char *name : op_names())
        PyList_Append(names.get(), checked(PyUnicode_FromString(name)).get());
    return names;
}

// prepare(op, attributes, input_dtypes, output_dtypes) gives a kernel, or None.
Owned prepare_kernel(PyObject *arguments) {
    const char *op;
    PyObject *attributes, *inputs, *outputs;
    parse(arguments, "sO!OO", &op, &PyDict_Type, &attributes, &inputs, &outputs);
    auto instruction = std::make_unique<Instruction>();
    instruction->attributes = Owned(Py_NewRef(attributes));
    if (!prepare(op, {dtypes_in(inputs), dtypes_in(outputs), attributes}, *instruction))
        return none();
    return handle_of(std::move(instruction), nullptr);
}

// link(input_dtypes, slots, constants, instructions, outputs) gives a program. A constant is
// (value, dtype), and an instruction (kernel or None, fallback, inputs, outputs, dtypes, freed).
Owned link(PyObject *arguments) {
    auto program = std::make_unique<Program>();
    PyObject *input_dtypes, *constants, *instructions, *outputs;
    long long slot_count;
    parse(arguments, "OLOOO", &input_dtypes, &slot_count, &constants, &instructions, &outputs);
    program->input_dtypes = dtypes_in(input_dtypes);
    program->slots = slot_count;
    for_each_item(constants, [&](PyObject *constant) {
        PyObject *value, *dtype;
        parse(constant, "OO", &value, &dtype);
        program->constants.push_back(borrow(value, dtype_of(dtype)));
        program->kept.push_back(std::move(program->constants.back().storage));
    });
    const auto slots_in = [&](PyObject *listed, bool may_be_constant) {
        Ints slots;
        for_each_item(listed, [&](PyObject *item) {
            const Int slot = slots.emplace_back(PyLong_AsLongLong(item));
            require(is_below(slot, slot_count) ||
                    (may_be_constant && is_below(~slot, program->constants.size())));
        });
        return slots;
    };
    for_each_item(instructions, [&](PyObject *described) {
        PyObject *kernel, *fallback, *sources, *targets, *dtypes, *freed;
        parse(described, "OOOOOO", &kernel, &fallback, &sources, &targets, &dtypes, &freed);
        Instruction &made = program->instructions.emplace_back();
        if (kernel != Py_None) {
            require(handle_in(kernel).kernel);
            made = std::move(*handle_in(kernel).kernel);
        }
        made.fallback = Owned(Py_NewRef(fallback));
        made.inputs = slots_in(sources, true), made.outputs = slots_in(targets, false);
        made.dtypes = dtypes_in(dtypes), made.freed = slots_in(freed, false);
        require(made.dtypes.size() == made.outputs.size());
        for (Int slot : made.inputs)
            made.is_last_use.push_back(std::count(made.freed.begin(), made.freed.end(), slot) &&
                                       std::count(made.inputs.begin(), made.inputs.end(), slot) ==
                                           1);
    });
    program->outputs = slots_in(outputs, true);
    return handle_of(nullptr, std::move(program));
}

// run(program, max_tensor_bytes, inputs, budget=0) gives the outputs, and how many steps refused
// their inputs. In place of the outputs it gives None if Python must run the plan, or if the call
// would need more work than a budget allows.
Owned run_program(PyObject *arguments) {
    PyObject *handle, *given;
    long long max_bytes, budget = 0;
    parse(arguments, "OLO|L", &handle, &max_bytes, &given, &budget);
    const Program &program = program_in(handle);
    Call call(handle, max_bytes, budget);
    Owned results = checked(PyList_New(0));
    try {
        Values inputs;
        inputs.reserve(program.slots);
        for_each_item(given, [&](PyObject *value) {
            require(inputs.size() < program.input_dtypes.size());
            inputs.push_back(call.from_python(value, program.input_dtypes[inputs.size()]));
        });
        const Values outputs = run(program, call, std::move(inputs));
        call.hold_gil();
        for (const Tensor &output : outputs)
            if (PyList_Append(results.get(), call.to_python(output).get())) throw PythonError();
    } catch (const Restart &) {
        call.hold_gil();
        results = none();
    } catch (...) {
        call.hold_gil();
        throw;
    }
    return checked(Py_BuildValue("OL", results.get(), static_cast<long long>(call.refusals)));
}

// pack_table(keys, values) gives the bytes of a table. The keys must be distinct.
Owned pack_table(PyObject *arguments) {
    PyObject *keys, *key_dtype, *values, *value_dtype;
    parse(arguments, "(OO)(OO)", &keys, &key_dtype, &values, &value_dtype);
    const TableWriter writer(borrow(keys, dtype_of(key_dtype)),
                             borrow(values, dtype_of(value_dtype)));
    Owned bytes = checked(PyBytes_FromStringAndSize(nullptr, writer.size));
    char *memory = PyBytes_AsString(bytes.get());
    WithoutGil released(true);
    writer.write(memory);
    return bytes;
}

// The functions of messages.h.
using HeldBuffer = std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)>;

Text text_of(const Py_buffer &buffer) {
    return {static_cast<const char *>(buffer.buf), size_t(buffer.len)};
}

Owned split_request(PyObject *arguments) {
    Py_buffer request;
    long long max_bytes;
    parse(arguments, "y*L", &request, &max_bytes);
    const HeldBuffer held(&request, PyBuffer_Release);
    return split_predict(text_of(request), max_bytes);
}

Owned split_input(PyObject *arguments) {
    Py_buffer input;
    parse(arguments, "y*", &input);
    const HeldBuffer held(&input, PyBuffer_Release);
    return split_examples(text_of(input));
}

Owned example(PyObject *arguments) {
    PyObject *features, *floats;
    parse(arguments, "O!O", &PyDict_Type, &features, &floats);
    return write_example(features, floats);
}

Owned classifications(PyObject *arguments) {
    PyObject *labels, *scores;
    parse(arguments, "OO", &labels, &scores);
    return write_classifications(borrow(labels, DType::String), borrow(scores, DType::F32));
}

Owned regressions(PyObject *arguments) {
    PyObject *values;
    parse(arguments, "O", &values);
    return write_regressions(borrow(values, DType::F32));
}

template <Owned (*function)(PyObject *)>
Owned or_none(PyObject *arguments) try {
    return function(arguments);
} catch (const Refusal &) {
    return none();
}

template <Owned (*function)(PyObject *)>
PyObject *exported(PyObject *, PyObject *arguments) {
    PyObject *result = nullptr;
    try {
        result = function(arguments).release();
    } catch (const PythonError &) {
    } catch (const std::bad_alloc &) {
        PyErr_NoMemory();
    } catch (...) {
        PyErr_SetString(PyExc_ValueError, "The host back end cannot take these arguments.");
    }
    release_borrowed();
    return result;
}

PyMethodDef methods[] = {
    {"set_up", exported<set_up>, METH_VARARGS, nullptr},
    {"prepare", exported<prepare_kernel>, METH_VARARGS, nullptr},
    {"link", exported<link>, METH_VARARGS, nullptr},
    {"run", exported<run_program>, METH_VARARGS, nullptr},
    {"pack_table", exported<pack_table>, METH_VARARGS, nullptr},
    {"split_predict", exported<or_none<split_request>>, METH_VARARGS, nullptr},
    {"split_examples", exported<or_none<split_input>>, METH_VARARGS, nullptr},
    {"write_example", exported<or_none<example>>, METH_VARARGS, nullptr},
    {"write_classifications", exported<or_none<classifications>>, METH_VARARGS, nullptr},
    {"write_regressions", exported<regressions>, METH_VARARGS, nullptr},
    {},
};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "host_ops", nullptr, 0, methods};

}  // namespace

const Program &program_in(PyObject *handle) {
    require(handle_in(handle).program);
    return *handle_in(handle).program;
}

}  // namespace host

PyMODINIT_FUNC PyInit_host_ops() {
    host::handle_type = reinterpret_cast<PyTypeObject *>(PyType_FromSpec(&host::handle_spec));
    return host::handle_type && host::import_numpy() ? PyModuleDef_Init(&host::module) : nullptr;
}
