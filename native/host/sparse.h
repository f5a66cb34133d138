// Sparse tensors, as three of a step's inputs.
#pragma once
#include <numeric>

#include "kernel.h"

namespace host {

// The size of a dense form that is never made, and so may be vast.
inline Int cells_of(const Shape &shape) {
    Int count = 1, bound = 1;
    for (Int size : shape)
        require(size >= 0), bound = times(bound, std::max<Int>(size, 1)), count *= size;
    return count;
}

inline Int offset_of(const Int *index, const Shape &shape) {
    Int offset = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        require(is_below(index[axis], shape[axis]));
        offset = offset * shape[axis] + index[axis];
    }
    return offset;
}

struct Sparse {
    const Tensor &values;
    const Shape shape;
    const Int count, *const indices;

    Sparse(const Tensor &indices, const Tensor &values, const Tensor &sizes)
        : values(values.of_rank(1)),
          shape(sizes.listed()),
          count(values.size),
          indices(indices.of_shape({count, shape.rank}).as<Int>()) {
        cells_of(shape);
    }
    Sparse(Step &k, int first) : Sparse(k[first], k[first + 1], k[first + 2]) {}

    const Int *index(Int entry) const { return indices + entry * shape.rank; }

    Ints row_major_order(Step &k) const {
        Ints order(count);
        std::iota(order.begin(), order.end(), 0);
        const auto precedes = [&](Int a, Int b) {
            return std::lexicographical_compare(index(a), index(a + 1), index(b), index(b + 1));
        };
        if (!std::is_sorted(order.begin(), order.end(), precedes))
            k.spend(40 * count), std::stable_sort(order.begin(), order.end(), precedes);
        return order;
    }
};

}  // namespace host
