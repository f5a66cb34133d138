// What an op is written against. OP(Name) { ... } runs at the load, and returns the kernel.
#pragma once
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tensor.h"

namespace host {

class Call;
struct Program;
using Values = std::vector<Tensor>;
using PartialShape = std::optional<Shape>;  // a size of -1 is unknown

inline bool fits(const Shape &shape, const PartialShape &wanted) {
    return !wanted || std::equal(shape.begin(), shape.end(), wanted->begin(), wanted->end(),
                                 [](Int size, Int asked) { return asked < 0 || size == asked; });
}

// A step cannot be handed to NumPy alone, as when it holds one of our lists. Python runs the plan.
struct Restart {};

// One run of a kernel.
class Step {
  public:
    Step(Call &call, Tensor *const *inputs, int count, const uint8_t *is_last_use,
         Tensor *const *outputs, const std::vector<DType> &dtypes)
        : call(call),
          count(count),
          inputs_(inputs),
          is_last_use_(is_last_use),
          outputs_(outputs),
          dtypes_(dtypes) {}

    const Tensor &operator[](int input) const {
        return require(is_below(input, count)), *inputs_[input];
    }
    // The input itself if nothing else will read it. The kernel must not refuse afterwards.
    Tensor take(int input) const {
        const Tensor &given = (*this)[input];
        return is_last_use_[input] ? std::move(*inputs_[input]) : given;
    }
    DType dtype(int output = 0) const {
        return require(is_below(output, dtypes_.size())), dtypes_[output];
    }
    int output_count() const { return dtypes_.size(); }

    Tensor &set(int output, Tensor value) {
        const DType wanted = dtype(output);
        require(value.dtype == wanted || wanted == DType::Object || value.dtype == DType::Object);
        return *outputs_[output] = std::move(value);
    }
    Tensor &make(int output, const Shape &shape) {
        return set(output, allocate(dtype(output), shape));
    }
    Tensor &make_zeros(int output, const Shape &shape) {
        return set(output, zeros(dtype(output), shape));
    }
    template <class T>
    T *make(int output, const Shape &shape) {
        return make(output, shape).as<T>();
    }
    // As int32 or int64, whichever the op gives.
    void set_indices(int output, const Shape &shape, const Int *values);
    void set_indices(int output, const Ints &values) {
        set_indices(output, {Int(values.size())}, values.data());
    }
    void set_index(int output, Int value) { set_indices(output, {}, &value); }
    void set_sizes(int output, const Shape &sizes) {
        set_indices(output, {sizes.rank}, sizes.begin());
    }
    void set_texts(int output, const std::vector<Text> &texts) {
        std::copy(texts.begin(), texts.end(), make<Text>(output, {Int(texts.size())}));
    }

    Tensor allocate(DType dtype, const Shape &shape);
    Tensor zeros(DType dtype, const Shape &shape);
    // Before any memory is taken whose size a request's values can choose.
    void check_room(Int bytes);
    // For what grows bit by bit.
    void check_total(Int bytes_before, Int bytes_after);
    template <class T>
    std::vector<T> scratch(Int items, T value = {}) {
        check_room(times(items, sizeof(T)));
        return std::vector<T>(items, value);
    }
    // These bytes last until the call ends.
    char *text(Int size);
    Text copy_of(Text given) {
        char *copy = text(given.size());
        copy_bytes(copy, given.data(), given.size());
        return {copy, given.size()};
    }
    // Reports work that the sizes of the inputs and outputs do not show. Ends a call that is late.
    void spend(Int work);
    // Calls a Python function that takes an integer, and returns an array.
    Tensor ask_python(void *function, Int argument, DType dtype);

    // Not for a fault, but because the step's other form is faster on these inputs.
    void leave_to_python() { is_left = true; }

    Call &call;
    const int count;
    bool is_left = false;

  private:
    Tensor *const *inputs_;
    const uint8_t *is_last_use_;
    Tensor *const *outputs_;
    const std::vector<DType> &dtypes_;
};

using Kernel = std::function<void(Step &)>;

// A node, as it is known at the load. Each method refuses if the attribute is of another kind.
struct Node {
    std::vector<DType> inputs, outputs;
    void *attributes;  // a Python dict, which outlives the kernel

    DType input(int position) const {
        return require(is_below(position, inputs.size())), inputs[position];
    }
    DType output(int position = 0) const {
        return require(is_below(position, outputs.size())), outputs[position];
    }
    bool has(const char *name) const;
    Int integer(const char *name) const;
    double real(const char *name) const;
    std::string text(const char *name) const;
    DType dtype(const char *name) const;
    Int length(const char *name) const;
    Ints integers(const char *name) const;
    std::vector<double> reals(const char *name) const;
    std::vector<std::string> texts(const char *name) const;
    PartialShape shape(const char *name) const;
    std::vector<PartialShape> shapes(const char *name) const;
    Tensor array(const char *name) const;
    void *object(const char *name) const;
    std::vector<const Program *> programs(const char *name) const;
    // One in another package's library, by its address.
    template <class Type>
    Type *function(const char *name) const {
        return require(integer(name)), reinterpret_cast<Type *>(integer(name));
    }
};

// Runs a branch, or a loop's body or condition. The inputs are used up.
Values run(const Program &program, Call &call, Values inputs);

struct Registration {
    Registration(const char *name, Kernel (*prepare)(const Node &), bool takes_objects = false);
};

#define DEFINE_OP(name, takes_objects)                                         \
    static Kernel prepare_##name(const Node &);                                \
    static Registration register_##name(#name, prepare_##name, takes_objects); \
    static Kernel prepare_##name([[maybe_unused]] const Node &node)
#define OP(name) DEFINE_OP(name, false)
#define OP_ON_OBJECTS(name) DEFINE_OP(name, true)  // its inputs may be lists or resources
#define SAME_OP(name, original) \
    OP(name) { return prepare_##original(node); }

// Compiles `loop` a second time for AVX2. Both round alike, for no product is fused with a sum.
#ifdef __x86_64__
extern const bool HAS_AVX2;
template <class Loop>
__attribute__((target("avx2"), flatten)) void with_avx2(const Loop &given) {
    Loop loop = given;  // no store can touch a copy, so what it captured stays in registers
    loop();
}
template <class Loop>
void vectorised(Loop loop) {
    if (HAS_AVX2)
        with_avx2(loop);
    else
        loop();
}
#else
template <class Loop>
void vectorised(Loop loop) {
    loop();
}
#endif

}  // namespace host
