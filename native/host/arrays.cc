// Between NumPy's arrays and our tensors. Numbers are never copied, unless an array has gaps.
#include "program.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace host {
namespace {

// That of bfloat16 is given out when ml_dtypes is imported.
int TYPE_NUMBERS[] = {NPY_BOOL,      NPY_INT8,       NPY_INT16,   NPY_INT32,
                      NPY_INT64,     NPY_UINT8,      NPY_UINT16,  NPY_UINT32,
                      NPY_UINT64,    NPY_FLOAT16,    NPY_FLOAT32, NPY_FLOAT64,
                      NPY_COMPLEX64, NPY_COMPLEX128, NPY_NOTYPE,  NPY_OBJECT};

thread_local std::vector<PyObject *> unused;

struct Borrowed : Storage {
    explicit Borrowed(Owned object) : object(object.release()) {}
    ~Borrowed() override { unused.push_back(object); }
    PyObject *object;
    std::vector<Text> texts;
};

Tensor as_object(PyObject *value) {
    return {DType::Object,
            {},
            0,
            reinterpret_cast<char *>(value),
            new Borrowed(Owned(Py_NewRef(value)))};
}

void release_capsule(PyObject *capsule) {
    delete static_cast<Shared *>(PyCapsule_GetPointer(capsule, nullptr));
    release_borrowed();
}

Owned new_array(const Tensor &tensor, char *bytes, int flags) {
    npy_intp sizes[MAX_RANK];
    std::copy(tensor.shape.begin(), tensor.shape.end(), sizes);
    return checked(PyArray_New(&PyArray_Type, tensor.rank(), sizes, TYPE_NUMBERS[int(tensor.dtype)],
                               nullptr, bytes, 0, flags, nullptr));
}

PyArrayObject *as_array(PyObject *object) { return reinterpret_cast<PyArrayObject *>(object); }

}  // namespace

bool import_numpy() {
    if (PyArray_ImportNumPyAPI()) return false;
    const Owned module(PyImport_ImportModule("ml_dtypes"));
    const Owned type(module ? PyObject_GetAttrString(module.get(), "bfloat16") : nullptr);
    PyArray_Descr *described;
    if (!type || !PyArray_DescrConverter(type.get(), &described)) return false;
    TYPE_NUMBERS[int(DType::BF16)] = described->type_num;
    Py_DECREF(reinterpret_cast<PyObject *>(described));
    return true;
}

void release_borrowed() {
    while (!unused.empty()) {
        PyObject *object = unused.back();
        unused.pop_back();
        Py_DECREF(object);
    }
}

DType dtype_of(PyObject *descriptor) {
    require(PyArray_DescrCheck(descriptor));
    const auto *described = reinterpret_cast<PyArray_Descr *>(descriptor);
    int number = described->type_num;
    if (number == NPY_LONGLONG || number == NPY_ULONGLONG)
        number = number == NPY_LONGLONG ? NPY_INT64 : NPY_UINT64;
    const int *found = std::find(std::begin(TYPE_NUMBERS), std::end(TYPE_NUMBERS), number);
    return PyArray_ISNBO(described->byteorder) ? DType(found - TYPE_NUMBERS) : DType::Object;
}

Tensor borrow(PyObject *value, DType declared) try {
    if (declared == DType::Object || !PyArray_Check(value)) return as_object(value);
    Tensor tensor;
    tensor.dtype = dtype_of(reinterpret_cast<PyObject *>(PyArray_DESCR(as_array(value))));
    require(tensor.dtype == declared);
    for (int axis = 0; axis < PyArray_NDIM(as_array(value)); axis++)
        tensor.shape.add(PyArray_DIM(as_array(value), axis));
    tensor.size = tensor.shape.count();
    auto *borrowed = new Borrowed(PyArray_ISCARRAY_RO(as_array(value))
                                      ? Owned(Py_NewRef(value))
                                      : checked(PyArray_NewCopy(as_array(value), NPY_CORDER)));
    tensor.storage = borrowed;
    tensor.bytes = PyArray_BYTES(as_array(borrowed->object));
    if (declared == DType::String) {
        borrowed->texts.reserve(tensor.size);
        for (Int i = 0; i < tensor.size; i++) {
            PyObject *item = reinterpret_cast<PyObject **>(tensor.bytes)[i];
            require(item && PyBytes_CheckExact(item));
            borrowed->texts.emplace_back(PyBytes_AsString(item), Py_SIZE(item));
        }
        tensor.bytes = reinterpret_cast<char *>(borrowed->texts.data());
    }
    return tensor;
} catch (const Refusal &) {
    return as_object(value);
}

Owned empty_array(DType dtype, const Shape &shape, char *&items) {
    Owned array = new_array({dtype, shape}, nullptr, 0);
    items = PyArray_BYTES(as_array(array.get()));
    return array;
}

void set_string(char *items, Int index, Text text) {
    PyObject *&item = reinterpret_cast<PyObject **>(items)[index];
    const Owned earlier(std::exchange(item, bytes_of(text).release()));
}

Owned Call::to_python(const Tensor &tensor) {
    if (tensor.dtype == DType::Handle) throw Restart();
    if (tensor.dtype == DType::Object)
        return Owned(Py_NewRef(reinterpret_cast<PyObject *>(tensor.bytes)));
    if (auto *borrowed = dynamic_cast<Borrowed *>(tensor.storage.get())) {
        PyArrayObject *whole = as_array(borrowed->object);
        if (std::equal(tensor.shape.begin(), tensor.shape.end(), PyArray_DIMS(whole),
                       PyArray_DIMS(whole) + PyArray_NDIM(whole)))
            return Owned(Py_NewRef(borrowed->object));
    }
    if (tensor.dtype == DType::String) {
        // Items may share their bytes here, but each gets its own there.
        const Text *texts = tensor.as<Text>();
        Int size = 0;
        for (Int i = 0; i < tensor.size; i++) size += texts[i].size();
        if (size > max_bytes) throw Restart();
        ask_for_room(size + 3 * tensor.byte_size());
        char *items;
        Owned array = empty_array(tensor.dtype, tensor.shape, items);
        for (Int i = 0; i < tensor.size; i++) set_string(items, i, texts[i]);
        return array;
    }
    if (!tensor.size) return new_array(tensor, nullptr, 0);
    const bool is_ours = tensor.storage.get() && !dynamic_cast<Borrowed *>(tensor.storage.get());
    Owned array = new_array(tensor, tensor.bytes, is_ours ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO);
    Owned base = tensor.storage.get()
                     ? checked(PyCapsule_New(new Shared(tensor.storage), nullptr, release_capsule))
                     : Owned(Py_NewRef(program_));
    if (PyArray_SetBaseObject(as_array(array.get()), base.release())) throw PythonError();
    return array;
}

}  // namespace host
