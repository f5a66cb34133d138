// Tensors as the host back end holds them: dense, row-major, and never changed once shared.
#pragma once
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace host {

// A kernel throws this for all that is wrong or unusual. The NumPy kernel then gets the same
// inputs.
struct Refusal {};
[[noreturn]] void refuse();
inline void require(bool condition) {
    if (__builtin_expect(!condition, 0)) refuse();
}

using Int = int64_t;
using Ints = std::vector<Int>;
using Text = std::string_view;  // its bytes belong to the call, a constant or a table
constexpr int MAX_RANK = 8;

inline Int times(Int a, Int b) {
    Int product;
    require(!__builtin_mul_overflow(a, b, &product));
    return product;
}

inline Int plus(Int a, Int b) {
    Int sum;
    require(!__builtin_add_overflow(a, b, &sum));
    return sum;
}

inline bool is_below(Int index, Int limit) { return uint64_t(index) < uint64_t(limit); }

// Counts a negative one from the end.
inline int axis_of(Int axis, int rank) {
    require(-rank <= axis && axis < rank);
    return axis < 0 ? axis + rank : axis;
}

inline void copy_bytes(void *to, const void *from, Int count) {
    if (count) std::memcpy(to, from, count);  // it takes no null, even with nothing to copy
}

enum class DType : uint8_t {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    C64,
    C128,
    BF16,
    String,
    Object,  // whatever Python gave that is none of those
    Handle,  // a tensor list or a TensorArray of ours
};

inline int item_size(DType dtype) {
    static constexpr uint8_t SIZES[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16, 2, 16, 0, 0};
    return SIZES[int(dtype)];
}
static_assert(sizeof(Text) == 16);

struct Complex {
    float real, imag;
};

// NumPy's may hold any byte.
struct Bool {
    uint8_t byte;
    Bool() = default;
    Bool(bool value) : byte(value) {}
    operator bool() const { return byte != 0; }
};

template <class T>
inline constexpr DType DTYPE = DType::Object;
template <>
inline constexpr DType DTYPE<Bool> = DType::Bool;
template <>
inline constexpr DType DTYPE<int8_t> = DType::I8;
template <>
inline constexpr DType DTYPE<int16_t> = DType::I16;
template <>
inline constexpr DType DTYPE<int32_t> = DType::I32;
template <>
inline constexpr DType DTYPE<int64_t> = DType::I64;
template <>
inline constexpr DType DTYPE<uint8_t> = DType::U8;
template <>
inline constexpr DType DTYPE<uint32_t> = DType::U32;
template <>
inline constexpr DType DTYPE<uint64_t> = DType::U64;
template <>
inline constexpr DType DTYPE<float> = DType::F32;
template <>
inline constexpr DType DTYPE<double> = DType::F64;
template <>
inline constexpr DType DTYPE<Complex> = DType::C64;
template <>
inline constexpr DType DTYPE<Text> = DType::String;

// Calls `use` with a value of whichever of these types `dtype` is.
template <class First, class... Rest, class Use>
auto with_type(DType dtype, Use use) {
    if constexpr (sizeof...(Rest) > 0) {
        if (dtype != DTYPE<First>) return with_type<Rest...>(dtype, use);
    }
    require(dtype == DTYPE<First>);
    return use(First{});
}
#define FLOATS float, double
#define INDICES int64_t, int32_t
#define NUMBERS FLOATS, INDICES

// For kernels that only move items about: a type of the same size.
struct Wide {
    uint64_t halves[2];
};
template <class Use>
void with_item(DType dtype, Use use) {
    switch (item_size(dtype)) {
        case 1: return use(uint8_t{});
        case 2: return use(uint16_t{});
        case 4: return use(uint32_t{});
        case 8: return use(uint64_t{});
        default: return use(Wide{});
    }
}

struct Shape {
    int rank = 0;
    Int sizes[MAX_RANK] = {};

    Shape() = default;
    Shape(std::initializer_list<Int> given) {
        for (Int size : given) add(size);
    }
    Int &operator[](int axis) { return sizes[axis]; }
    Int operator[](int axis) const { return sizes[axis]; }
    const Int *begin() const { return sizes; }
    const Int *end() const { return sizes + rank; }
    bool operator==(const Shape &other) const {
        return std::equal(begin(), end(), other.begin(), other.end());
    }
    bool operator!=(const Shape &other) const { return !(*this == other); }

    Shape &add(Int size) {
        require(rank < MAX_RANK);
        sizes[rank++] = size;
        return *this;
    }
    Shape operator+(const Shape &other) const {
        Shape joined = *this;
        for (Int size : other) joined.add(size);
        return joined;
    }
    Shape part(int first, int last) const {
        require(0 <= first && first <= last && last <= rank);
        Shape taken;
        while (first < last) taken.sizes[taken.rank++] = sizes[first++];
        return taken;
    }
    Shape before(int axis) const { return part(0, axis); }
    Shape from(int axis) const { return part(axis, rank); }
    Int last() const {
        require(rank > 0);
        return sizes[rank - 1];
    }

    // Refuses countless empty rows, over which a kernel would loop without end.
    Int count() const {
        Int product = 1;
        bool is_empty = false;
        for (Int size : *this) {
            require(size >= 0);
            if (size)
                product = times(product, size);
            else
                is_empty = true;
        }
        require(product <= (is_empty ? Int(1) << 24 : Int(1) << 48));
        return is_empty ? 0 : product;
    }

    // In items, for each axis.
    Shape strides() const {
        Shape steps = *this;
        Int step = 1;
        for (int axis = rank; axis--; step *= sizes[axis]) steps[axis] = step;
        return steps;
    }
};

struct Storage {
    std::atomic<int> references{0};
    virtual ~Storage() = default;
};

class Shared {
  public:
    Shared(Storage *storage = nullptr) : storage_(storage) {
        if (storage) storage->references.fetch_add(1, std::memory_order_relaxed);
    }
    Shared(const Shared &other) : Shared(other.storage_) {}
    Shared(Shared &&other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
    Shared &operator=(Shared other) noexcept {
        std::swap(storage_, other.storage_);
        return *this;
    }
    ~Shared() {
        if (storage_ && storage_->references.fetch_sub(1, std::memory_order_acq_rel) == 1)
            delete storage_;
    }
    Storage *get() const { return storage_; }

  private:
    Storage *storage_;
};

struct Tensor {
    DType dtype = DType::Object;
    Shape shape;
    Int size = 0;
    char *bytes = nullptr;  // of an Object, that object
    Shared storage;         // null for a constant, which the program keeps alive

    int rank() const { return shape.rank; }
    Int byte_size() const { return size * item_size(dtype); }
    Int rows() const { return of_least_rank(1).shape[0]; }
    Int row_bytes() const { return shape.from(1).count() * item_size(dtype); }

    const Tensor &of_rank(int wanted) const { return require(rank() == wanted), *this; }
    const Tensor &of_least_rank(int least) const { return require(rank() >= least), *this; }
    const Tensor &of_shape(const Shape &wanted) const { return require(shape == wanted), *this; }
    const Tensor &of_dtype(DType wanted) const { return require(dtype == wanted), *this; }

    template <class T>
    T *as() const {
        return reinterpret_cast<T *>(of_dtype(DTYPE<T>).bytes);
    }
    template <class T>
    T scalar() const {
        return *of_rank(0).as<T>();
    }
    // Some ops take a list of one in place of a scalar.
    Int lone_index() const {
        require(size == 1);
        return dtype == DType::I32 ? *as<int32_t>() : *as<Int>();
    }
    Int index() const { return of_rank(0).lone_index(); }
    // Of a vector of a few integers.
    Shape listed() const {
        Shape items;
        for (Int i = 0; i < of_rank(1).size; i++)
            items.add(dtype == DType::I32 ? as<int32_t>()[i] : as<Int>()[i]);
        return items;
    }

    Tensor view(const Shape &sizes, Int first = 0) const {
        Tensor part{dtype, sizes, sizes.count(), bytes, storage};
        if (part.size) {
            require(0 <= first && first + part.size <= size);
            part.bytes += first * item_size(dtype);
        }
        return part;
    }
    Tensor row(Int index) const {
        const Shape inner = shape.from(1);
        return view(inner, index * inner.count());
    }
};

// A tensor of int32 or int64, read as the latter.
class Indices {
  public:
    explicit Indices(const Tensor &tensor) : size(tensor.size) {
        if (tensor.dtype == DType::I32)
            widened_.assign(tensor.as<int32_t>(), tensor.as<int32_t>() + size);
        items_ = tensor.dtype == DType::I32 ? widened_.data() : tensor.as<Int>();
    }
    Indices(const Indices &) = delete;
    Int operator[](Int position) const { return items_[position]; }
    const Int *begin() const { return items_; }
    const Int *end() const { return items_ + size; }

    void check_below(Int limit) const {
        bool all = true;
        for (Int index : *this) all &= is_below(index, limit);
        require(all);
    }
    // That they split `total` values into rows.
    void check_splits(Int total) const {
        require(size && items_[0] == 0 && items_[size - 1] == total &&
                std::is_sorted(begin(), end()));
    }
    const Int size;

  private:
    Ints widened_;
    const Int *items_;
};

}  // namespace host
