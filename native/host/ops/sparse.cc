// Sparse tensors.
#include <numeric>

#include "../walk.h"

namespace host {
namespace {

// The size of a dense form that is never made, and so may be vast.
Int cells_of(const Shape &shape) {
    Int count = 1, bound = 1;
    for (Int size : shape)
        require(size >= 0), bound = times(bound, std::max<Int>(size, 1)), count *= size;
    return count;
}

Int offset_of(const Int *index, const Shape &shape) {
    Int offset = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        require(is_below(index[axis], shape[axis]));
        offset = offset * shape[axis] + index[axis];
    }
    return offset;
}

}  // namespace

OP(SparseToDense) {
    return [validates = node.integer("validate_indices")](Step &k) {
        const Shape shape = k[1].listed();
        const Indices indices(k[0]);
        const Int count = k[0].rank() == 2 ? k[0].shape[0] : k[0].size, size = item_size(k.dtype());
        require(k[0].rank() <= 2 && (k[0].rank() == 2 ? k[0].shape[1] : 1) == shape.rank);
        const Tensor &values = k[2].of_dtype(k.dtype()), &out = k.make(0, shape);
        require(!values.rank() || values.shape == Shape{count});
        fill(out, k[3].of_rank(0));
        for (Int i = 0, last = -1; i < count; i++) {
            const Int offset = offset_of(indices.begin() + i * shape.rank, shape);
            require(!validates || offset > std::exchange(last, offset));
            std::memcpy(out.bytes + offset * size, values.bytes + (values.rank() ? i * size : 0),
                        size);
        }
    };
}

OP(SparseReshape) {
    return [](Step &k) {
        const Shape old = k[1].listed();
        Shape shape = k[2].listed();
        const Int cells = cells_of(old), count = k[0].of_rank(2).shape[0];
        if (const int free = std::find(shape.begin(), shape.end(), -1) - shape.begin();
            free < shape.rank) {
            shape[free] = 1;
            const Int known = cells_of(shape);
            require(known);
            shape[free] = cells / known;
        }
        require(cells_of(shape) == cells && k[0].shape[1] == old.rank);
        k.set_sizes(1, shape);
        if (shape == old) return void(k.set(0, k[0]));
        Int *out = k.make<Int>(0, {count, shape.rank});
        for (Int i = 0; i < count; i++, out += shape.rank) {
            Int offset = offset_of(k[0].as<Int>() + i * old.rank, old);
            for (int axis = shape.rank; axis--; offset /= shape[axis])
                out[axis] = offset % shape[axis];
        }
    };
}

OP(SparseFillEmptyRows) {
    return [](Step &k) {
        const Shape shape = k[2].listed();
        require(shape.rank && k[0].of_rank(2).shape[1]);
        const Int count = k[0].shape[0], width = k[0].shape[1], rows = shape[0],
                  size = item_size(k.dtype(1));
        const Int *indices = k[0].as<Int>();
        const char *values = k[1].of_shape({count}).of_dtype(k.dtype(1)).bytes,
                   *filler = k[3].of_rank(0).of_dtype(k.dtype(1)).bytes;
        Bool *is_empty = k.make<Bool>(2, {rows});
        Ints next = k.scratch<Int>(rows);
        for (Int i = 0; i < count; i++)
            require(is_below(indices[i * width], rows)), next[indices[i * width]]++;
        Int total = 0;
        for (Int row = 0; row < rows; row++)
            is_empty[row] = !next[row], total += std::max<Int>(std::exchange(next[row], total), 1);
        Int *new_indices = k.make_zeros(0, {total, width}).as<Int>(),
            *places = k.make<Int>(3, {count});
        char *new_values = k.make(1, {total}).bytes;
        for (Int row = 0; row < rows; row++)
            if (is_empty[row])
                new_indices[next[row] * width] = row,
                                        std::memcpy(new_values + next[row] * size, filler, size);
        for (Int i = 0; i < count; i++) {
            places[i] = next[indices[i * width]]++;
            std::copy_n(indices + i * width, width, new_indices + places[i] * width);
            std::memcpy(new_values + places[i] * size, values + i * size, size);
        }
    };
}

OP(SparseReorder) {
    return [](Step &k) {
        const Shape shape = k[2].listed();
        const Int count = k[1].of_rank(1).of_dtype(k.dtype(1)).size, rank = shape.rank;
        const Int *indices = k[0].of_shape({count, rank}).as<Int>();
        cells_of(shape);
        Ints order(count);
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](Int a, Int b) {
            return std::lexicographical_compare(indices + a * rank, indices + (a + 1) * rank,
                                                indices + b * rank, indices + (b + 1) * rank);
        });
        for (int part : {0, 1})
            gather_rows(k.make(part, k[part].shape).of_dtype(k[part].dtype).bytes, k[part].bytes,
                        k[part].row_bytes(), order.data(), count);
    };
}

OP(SparseTensorDenseMatMul) {
    require(!node.integer("adjoint_a") && !node.integer("adjoint_b"));
    return with_type<FLOATS>(node.output(), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            const Shape shape = k[2].listed();
            require(shape.rank == 2 && k[3].of_rank(2).shape[0] == shape[1]);
            const Int count = k[1].of_rank(1).size, width = k[3].shape[1];
            const Indices indices(k[0].of_shape({count, 2}));
            T *out = k.make_zeros(0, {shape[0], width}).as<T>();
            for (Int i = 0; i < count; i++) {
                k.spend(width);
                require(is_below(indices[2 * i], shape[0]) &&
                        is_below(indices[2 * i + 1], shape[1]));
                const T value = k[1].as<T>()[i], *row = k[3].as<T>() + indices[2 * i + 1] * width;
                for (Int c = 0; c < width; c++) out[indices[2 * i] * width + c] += value * row[c];
            }
        };
    });
}

}  // namespace host
