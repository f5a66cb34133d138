#include "walk.h"

namespace host {

Shape broadcast(const Shape &a, const Shape &b) {
    Shape whole = a.rank >= b.rank ? a : b;
    const Shape &other = a.rank >= b.rank ? b : a;
    for (int axis = 0; axis < other.rank; axis++) {
        Int &size = whole[whole.rank - other.rank + axis];
        require(size == other[axis] || size == 1 || other[axis] == 1);
        if (size == 1) size = other[axis];
    }
    return whole;
}

Shape broadcast_strides(const Shape &own, const Shape &whole) {
    require(own.rank <= whole.rank);
    Shape strides;
    strides.rank = whole.rank;
    Int step = 1;
    for (int axis = own.rank, along = whole.rank; axis--; step *= own[axis]) {
        require(own[axis] == whole[--along] || own[axis] == 1);
        strides[along] = own[axis] == 1 ? 0 : step;
    }
    return strides;
}

void copy_box(const Shape &box, const Tensor &from, const Window &source, const Tensor &to,
              const Window &target) {
    const Walk<2> walk(box, {source.strides, target.strides});
    with_item(to.of_dtype(from.dtype).dtype, [&](auto item) {
        using T = decltype(item);
        const Int length = walk.length(), read_step = walk.step(0), write_step = walk.step(1);
        walk.runs([&](Int, auto at) {
            const T *read = reinterpret_cast<T *>(from.bytes) + (source.first + at[0]);
            T *write = reinterpret_cast<T *>(to.bytes) + (target.first + at[1]);
            if (read_step == 1 && write_step == 1)
                std::memcpy(write, read, length * sizeof(T));
            else if (read_step == 0 && write_step == 1)
                std::fill_n(write, length, *read);
            else
                for (Int i = 0; i < length; i++) write[i * write_step] = read[i * read_step];
        });
    });
}

Tensor strided(Step &k, const Tensor &from, const Shape &box, const Window &source) {
    const Int count = box.count();
    const Shape dense = box.strides();
    bool is_in_a_row = true;
    for (int axis = 0; axis < box.rank; axis++)
        is_in_a_row &= box[axis] == 1 || source.strides[axis] == dense[axis];
    if (is_in_a_row || !count) return from.view(box, source.first);
    Tensor out = k.allocate(from.dtype, box);
    copy_box(box, from, source, out, {0, dense});
    return out;
}

Tensor transposed(Step &k, const Tensor &from, const Shape &order) {
    const Shape own = from.of_rank(order.rank).shape.strides();
    Shape box, strides;
    unsigned seen = 0;
    for (Int given : order) {
        const int axis = axis_of(given, order.rank);
        require(!(seen >> axis & 1));
        seen |= 1u << axis;
        box.add(from.shape[axis]), strides.add(own[axis]);
    }
    return strided(k, from, box, {0, strides});
}

void fill(const Tensor &to, const Tensor &value) {
    copy_box(to.shape, value, {0, broadcast_strides(value.shape, to.shape)}, to,
             {0, to.shape.strides()});
}

void gather_rows(char *to, const char *from, Int row_bytes, const Int *indices, Int count) {
    constexpr Int AHEAD = 8;  // a large table's rows are seldom in the cache
    const auto copy = [&](auto size) {
        for (Int i = 0; i < count; i++) {
            if (i + AHEAD < count)
                for (Int line = 0; line < std::min<Int>(size, 256); line += 64)
                    __builtin_prefetch(from + indices[i + AHEAD] * size + line);
            std::memcpy(to + i * size, from + indices[i] * size, size);
        }
    };
    switch (row_bytes) {
        case 0: return;
        case 4: return copy(std::integral_constant<Int, 4>());
        case 8: return copy(std::integral_constant<Int, 8>());
        case 16: return copy(std::integral_constant<Int, 16>());
        default: return copy(row_bytes);
    }
}

}  // namespace host
