// Sparse tensors.
#include "../sparse.h"

#include "../functions.h"
#include "../walk.h"

namespace host {
namespace {

void set_reordered(Step &k, const Tensor &indices, const Tensor &values, const Tensor &sizes) {
    const Ints order = Sparse(indices, values, sizes).row_major_order(k);
    for (int part : {0, 1}) {
        const Tensor &given = part ? values : indices;
        gather_rows(k.make(part, given.shape).of_dtype(given.dtype).bytes, given.bytes,
                    given.row_bytes(), order.data(), order.size());
    }
}

template <class Combine>
Kernel reduction(const Node &node, Combine combine) {
    return with_type<NUMBERS>(node.output(), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=, keeps_axes = node.integer("keep_dims")](Step &k) {
            const Sparse x(k, 0);
            require(k[3].rank() <= 1);
            unsigned named = 0;
            for (Int axis : Indices(k[3])) named |= 1u << axis_of(axis, x.shape.rank);
            Shape kept, shape;
            for (int axis = 0; axis < x.shape.rank; axis++) {
                kept.add(named >> axis & 1 ? 1 : x.shape[axis]);
                if (keeps_axes || !(named >> axis & 1)) shape.add(kept[axis]);
            }
            T *out = k.make<T>(0, shape);
            using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
            auto totals = k.scratch<std::optional<Total>>(shape.count());
            const T *values = x.values.as<T>();
            for (Int i = 0; i < x.count; i++) {
                Int index[MAX_RANK];
                for (int axis = 0; axis < kept.rank; axis++)
                    index[axis] = named >> axis & 1 ? 0 : x.index(i)[axis];
                std::optional<Total> &total = totals[offset_of(index, kept)];
                total = total ? combine(*total, Total(values[i])) : values[i];
            }
            for (const std::optional<Total> &total : totals) *out++ = total.value_or(0);
        };
    });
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
    return [](Step &k) { set_reordered(k, k[0], k[1], k[2]); };
}

OP(SparseConcat) {
    return [given_axis = node.integer("concat_dim")](Step &k) {
        const int parts = k.count / 3;
        Shape shape = k[2 * parts].listed();
        const int axis = axis_of(given_axis, shape.rank);
        Int count = 0, done = 0;
        for (int part = 0; part < parts; part++) count += k[parts + part].size;
        const Tensor indices = k.allocate(DType::I64, {count, shape.rank}),
                     values = k.allocate(k.dtype(1), {count});
        shape[axis] = 0;
        for (int part = 0; part < parts; part++) {
            const Sparse x(k[part], k[parts + part].of_dtype(values.dtype), k[2 * parts + part]);
            require(x.shape.before(axis) == shape.before(axis) &&
                    x.shape.from(axis + 1) == shape.from(axis + 1));
            Int *out = indices.as<Int>() + done * shape.rank;
            std::copy_n(x.indices, x.count * shape.rank, out);
            for (Int i = 0; i < x.count; i++) out[i * shape.rank + axis] += shape[axis];
            copy_bytes(values.view({x.count}, done).bytes, x.values.bytes, x.values.byte_size());
            done += x.count, shape[axis] = plus(shape[axis], x.shape[axis]);
        }
        const Tensor &sizes = k.make(2, {shape.rank});
        std::copy(shape.begin(), shape.end(), sizes.as<Int>());
        set_reordered(k, indices, values, sizes);
    };
}

OP(SparseSlice) {
    return [](Step &k) {
        const Sparse x(k, 0);
        const int rank = x.shape.rank;
        const Shape start = k[3].of_shape({rank}).listed(), size = k[4].of_shape({rank}).listed();
        Shape shape;
        for (int axis = 0; axis < rank; axis++)
            require(size[axis] >= 0),
                shape.add(std::clamp<Int>(x.shape[axis] - start[axis], 0, size[axis]));
        Ints inside;
        for (Int i = 0; i < x.count; i++) {
            bool all = true;
            for (int axis = 0; axis < rank; axis++)
                all &= is_below(x.index(i)[axis] - start[axis], size[axis]);
            if (all) inside.push_back(i);
        }
        const Int count = inside.size();
        Int *out = k.make<Int>(0, {count, rank});
        for (Int i : inside)
            for (int axis = 0; axis < rank; axis++) *out++ = x.index(i)[axis] - start[axis];
        gather_rows(k.make(1, {count}).of_dtype(x.values.dtype).bytes, x.values.bytes,
                    x.values.row_bytes(), inside.data(), count);
        k.set_sizes(2, shape);
    };
}

OP(SparseReduceSum) { return reduction(node, std::plus<>()); }
OP(SparseReduceMax) {
    return reduction(node, [](auto a, auto b) { return larger(a, b); });
}

OP(SparseSoftmax) {
    return with_type<FLOATS>(node.output(), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            const Sparse x(k, 0);
            require(x.shape.rank >= 2);
            const Ints order = x.row_major_order(k);
            T *out = k.make<T>(0, {x.count});
            for (Int first = 0, last = 0; first < x.count; first = last) {
                const Int *row = x.index(order[first]);
                T largest = -INFINITY;
                for (; last < x.count &&
                       std::equal(row, row + x.shape.rank - 1, x.index(order[last]));
                     last++)
                    largest = larger(largest, out[last] = x.values.as<T>()[order[last]]);
                double sum = 0;
                for (Int i = first; i < last; i++) sum += out[i] = exponential(out[i] - largest);
                for (Int i = first; i < last; i++) out[i] /= T(sum);
            }
        };
    });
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
