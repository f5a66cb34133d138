// Goes through tensors whose items are not in a row: broadcast, transposed or sliced ones.
#pragma once
#include <array>
#include <cmath>

#include "kernel.h"

namespace host {

// Visits a shape in row-major order, a run along the last axis at a time, in N tensors at once.
template <size_t N>
class Walk {
  public:
    Walk(const Shape &shape, const std::array<Shape, N> &strides) : count_(shape.count()) {
        for (int axis = 0; axis < shape.rank; axis++) {
            if (shape[axis] == 1) continue;
            bool joins = rank_ > 0;
            for (size_t n = 0; joins && n < N; n++)
                joins = steps_[rank_ - 1][n] == strides[n][axis] * shape[axis];
            if (!joins) sizes_[rank_++] = 1;
            sizes_[rank_ - 1] *= shape[axis];
            for (size_t n = 0; n < N; n++) steps_[rank_ - 1][n] = strides[n][axis];
        }
        if (!rank_) sizes_[rank_++] = 1;
    }

    Int length() const { return sizes_[rank_ - 1]; }
    Int step(size_t n) const { return steps_[rank_ - 1][n]; }

    // `visit` gets the number of items so far, and each tensor's offset.
    template <class Visit>
    void runs(Visit visit) const {
        Int counters[MAX_RANK] = {};
        std::array<Int, N> offsets = {};
        for (Int done = 0; done < count_; done += length()) {
            visit(done, offsets);
            for (int axis = rank_ - 1; axis--;) {
                const bool wraps = ++counters[axis] == sizes_[axis];
                for (size_t n = 0; n < N; n++)
                    offsets[n] += steps_[axis][n] * (wraps ? 1 - sizes_[axis] : 1);
                if (!wraps) break;
                counters[axis] = 0;
            }
        }
    }

  private:
    Int count_, sizes_[MAX_RANK], steps_[MAX_RANK][N] = {};
    int rank_ = 0;
};

Shape broadcast(const Shape &a, const Shape &b);
// The strides with which a tensor of shape `own` reads as one of shape `whole`.
Shape broadcast_strides(const Shape &own, const Shape &whole);

// Where a box lies in a tensor, in items.
struct Window {
    Int first;
    Shape strides;
};
void copy_box(const Shape &box, const Tensor &from, const Window &source, const Tensor &to,
              const Window &target);
// A view if the items are in a row already.
Tensor strided(Step &k, const Tensor &from, const Shape &box, const Window &source);
Tensor transposed(Step &k, const Tensor &from, const Shape &order);
void fill(const Tensor &to, const Tensor &value);  // which is broadcast
// Copies one row for each index, none of which is checked.
void gather_rows(char *to, const char *from, Int row_bytes, const Int *indices, Int count);

// `step` is not zero, and leads from `first` towards `end`.
template <class T>
Int range_length(T first, T end, T step) {
    if constexpr (std::is_integral_v<T>) {
        const __int128 span = __int128(end) - first, count = span / step + (span % step != 0);
        return require(count <= INT64_MAX), Int(count);
    } else {
        const T count = std::ceil((end - first) / step);
        return require(count < T(1e15)), Int(count);
    }
}

// A shape as the items before an axis, along it, and after it.
struct Around {
    Int outer, length, inner;
    Around(const Shape &shape, int axis)
        : outer(shape.before(axis).count()),
          length(shape.from(axis)[0]),
          inner(shape.from(axis + 1).count()) {}
};

}  // namespace host
