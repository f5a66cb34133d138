// The inputs of a PredictRequest, from the wire to arrays in one copy.
#include "examples.h"
#include "messages.h"

namespace host {
namespace {

constexpr int MODEL_SPEC = 1, INPUTS = 2, SHAPE = 2, DIM = 2, CONTENT = 4;
constexpr int MOST_INPUTS = 4096;
constexpr size_t LONG_COPY_BYTES = 1 << 17;

struct Form {
    uint64_t number;  // TensorFlow's
    DType dtype;
    int field;  // that lists its values; 0 if only tensor_content is read here
};
constexpr Form FORMS[] = {{1, DType::F32, 5},  {2, DType::F64, 6},    {3, DType::I32, 7},
                          {9, DType::I64, 10}, {7, DType::String, 8}, {4, DType::U8, 0},
                          {5, DType::I16, 0},  {6, DType::I8, 0},     {17, DType::U16, 0},
                          {19, DType::F16, 0}, {22, DType::U32, 0},   {23, DType::U64, 0}};

bool starts_with(Text rest, int field) { return !rest.empty() && rest[0] == (field << 3 | 2); }

uint64_t take_first_number(Text &rest) {
    require(!rest.empty() && rest[0] == 1 << 3);
    rest.remove_prefix(1);
    return take_varint(rest);
}

Shape take_shape(Text &rest) {
    Shape shape;
    if (!starts_with(rest, SHAPE)) return shape;
    for (Text dims = take_field(rest, SHAPE); !dims.empty();) {
        Text dim = take_field(dims, DIM);
        shape.add(take_first_number(dim));
        require(dim.empty());
    }
    return shape;
}

template <class T>
void read_varints(Text packed, char *bytes, Int count) {
    for (Int i = 0; i < count; i++) reinterpret_cast<T *>(bytes)[i] = T(take_varint(packed));
    require(packed.empty());
}

Owned read_tensor(Text rest, Int max_bytes) {
    const uint64_t number = take_first_number(rest);
    const Form *form = std::find_if(std::begin(FORMS), std::end(FORMS),
                                    [&](const Form &each) { return each.number == number; });
    require(form != std::end(FORMS));
    const Shape shape = take_shape(rest);
    const Int count = shape.count(), size = count * item_size(form->dtype);
    require(0 < count && count <= Int(rest.size()) && size <= max_bytes);
    char *bytes;
    Owned array = empty_array(form->dtype, shape, bytes);
    if (form->dtype == DType::String) {
        for (Int i = 0; i < count; i++) set_string(bytes, i, take_field(rest, form->field));
    } else {
        const bool is_listed = form->field && starts_with(rest, form->field);
        const Text values = take_field(rest, is_listed ? form->field : CONTENT);
        const WithoutGil released(values.size() >= LONG_COPY_BYTES);
        if (is_listed && form->dtype == DType::I32)
            read_varints<int32_t>(values, bytes, count);
        else if (is_listed && form->dtype == DType::I64)
            read_varints<Int>(values, bytes, count);
        else
            require(Int(values.size()) == size), copy_bytes(bytes, values.data(), size);
    }
    require(rest.empty());
    return array;
}

bool add_input(PyObject *inputs, Text entry, Int max_bytes) try {
    const Text key = take_field(entry, 1), tensor = take_field(entry, 2);
    require(entry.empty());
    const Owned alias(PyUnicode_DecodeUTF8(key.data(), key.size(), nullptr));
    if (!alias) PyErr_Clear(), refuse();
    if (PyDict_SetItem(inputs, alias.get(), read_tensor(tensor, max_bytes).get()))
        throw PythonError();
    return true;
} catch (const Refusal &) {
    return false;
}

}  // namespace

Owned split_predict(Text request, Int max_bytes) {
    const Owned inputs = checked(PyDict_New());
    Text rest = request;
    if (starts_with(rest, MODEL_SPEC)) take_field(rest, MODEL_SPEC);
    std::string left(request.data(), rest.data());
    for (int i = 0; i < MOST_INPUTS && starts_with(rest, INPUTS); i++) {
        const char *start = rest.data();
        if (!add_input(inputs.get(), take_field(rest, INPUTS), max_bytes))
            left.append(start, rest.data());
    }
    left += rest;
    return checked(PyTuple_Pack(2, bytes_of(left).get(), inputs.get()));
}

}  // namespace host
