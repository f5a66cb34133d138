// Ops that change a tensor's shape or the order of its items, and that fill new tensors.
#include "../walk.h"

namespace host {

OP(Shape) {
    return [](Step &k) { k.set_sizes(0, k[0].shape); };
}

OP(Size) {
    return [](Step &k) { k.set_index(0, k[0].size); };
}

OP(Rank) {
    return [](Step &k) { k.set_index(0, k[0].rank()); };
}

OP(Reshape) {
    return [](Step &k) {
        Shape shape = k[1].rank() ? k[1].listed() : Shape{k[1].index()};
        if (const int free = std::find(shape.begin(), shape.end(), -1) - shape.begin();
            free < shape.rank) {
            shape[free] = 1;
            const Int known = shape.count();
            require(known);
            shape[free] = k[0].size / known;
        }
        require(shape.count() == k[0].size);
        k.set(0, k[0].view(shape));
    };
}

OP(Squeeze) {
    return [axes = node.integers("squeeze_dims")](Step &k) {
        const Shape &shape = k[0].shape;
        unsigned named = 0;
        for (Int axis : axes) named |= 1u << axis_of(axis, shape.rank);
        Shape kept;
        for (int axis = 0; axis < shape.rank; axis++)
            if (named >> axis & 1)
                require(shape[axis] == 1);
            else if (named || shape[axis] != 1)
                kept.add(shape[axis]);
        k.set(0, k[0].view(kept));
    };
}

OP(ExpandDims) {
    return [](Step &k) {
        const Shape &shape = k[0].shape;
        const int axis = axis_of(k[1].lone_index(), shape.rank + 1);
        k.set(0, k[0].view(shape.before(axis).add(1) + shape.from(axis)));
    };
}

OP(BroadcastTo) {
    return [](Step &k) {
        const Shape shape = k[1].listed();
        k.set(0, strided(k, k[0], shape, {0, broadcast_strides(k[0].shape, shape)}));
    };
}

OP(BroadcastArgs) {
    return [](Step &k) {
        const Shape first = k[0].listed(), second = k[1].listed();
        first.count(), second.count();
        k.set_sizes(0, broadcast(first, second));
    };
}

OP(Transpose) {
    return [](Step &k) { k.set(0, transposed(k, k[0], k[1].listed())); };
}

OP(Reverse) {
    return [](Step &k) {
        const Tensor &x = k[0];
        Window window{0, x.shape.strides()};
        for (Int given : x.size ? k[1].listed() : Shape()) {
            const int axis = axis_of(given, x.rank());
            require(window.strides[axis] > 0);
            window.first += (x.shape[axis] - 1) * window.strides[axis];
            window.strides[axis] *= -1;
        }
        k.set(0, strided(k, x, x.shape, window));
    };
}

OP(ReverseSequence) {
    const Int along = node.integer("seq_dim"), batch = node.integer("batch_dim");
    require(along >= 0 && batch >= 0 && along != batch);
    return [=](Step &k) {
        const Tensor &x = k[0], &out = k.make(0, x.shape);
        require(std::max(along, batch) < x.rank());
        const Indices lengths(k[1].of_shape({x.shape[batch]}));
        lengths.check_below(x.shape[along] + 1);
        const Shape strides = x.shape.strides();
        Shape box = x.shape, backwards = strides;
        box[batch] = 1, backwards[along] *= -1;
        for (Int row = 0; row < lengths.size; row++) {
            const Int first = row * strides[batch], rest = first + lengths[row] * strides[along];
            box[along] = lengths[row];
            copy_box(box, x, {rest - strides[along], backwards}, out, {first, strides});
            box[along] = x.shape[along] - lengths[row];
            copy_box(box, x, {rest, strides}, out, {rest, strides});
        }
    };
}

OP(Roll) {
    return [](Step &k) {
        const Indices shifts(k[1].of_shape(k[2].shape)), axes(k[2]);
        require(k[1].rank() <= 1);
        Tensor x = k[0].of_least_rank(1);
        for (Int i = 0; i < axes.size; i++) {
            const Around around(x.shape, axis_of(axes[i], x.rank()));
            if (!x.size) continue;
            Tensor out = k.allocate(x.dtype, x.shape);
            const Int item = around.inner * item_size(x.dtype), whole = around.length * item;
            const Int moved = (shifts[i] % around.length + around.length) % around.length * item;
            for (Int at = 0; at < x.byte_size(); at += whole)
                std::rotate_copy(x.bytes + at, x.bytes + at + whole - moved, x.bytes + at + whole,
                                 out.bytes + at);
            x = std::move(out);
        }
        k.set(0, std::move(x));
    };
}

OP(Tile) {
    return [](Step &k) {
        const Tensor &x = k[0];
        const Shape counts = k[1].of_shape({x.rank()}).listed(), own = x.shape.strides();
        Shape shape, box, strides;
        for (int axis = 0; axis < x.rank(); axis++) {
            require(counts[axis] >= 0);
            shape.add(times(x.shape[axis], counts[axis]));
            if (counts[axis] != 1) box.add(counts[axis]), strides.add(0);
            if (x.shape[axis] != 1) box.add(x.shape[axis]), strides.add(own[axis]);
        }
        k.set(0, strided(k, x, box, {0, strides}).view(shape));
    };
}

OP(Pad) {
    return [](Step &k) {
        const Tensor &x = k[0];
        const Indices margins(k[1].of_shape({x.rank(), 2}));
        margins.check_below(INT64_MAX);
        Shape shape = x.shape;
        for (int axis = 0; axis < x.rank(); axis++)
            shape[axis] = plus(shape[axis], plus(margins[2 * axis], margins[2 * axis + 1]));
        const Tensor &out = k.make(0, shape);
        fill(out, k[2].of_rank(0));
        Window inside{0, shape.strides()};
        for (int axis = 0; axis < x.rank(); axis++)
            inside.first += margins[2 * axis] * inside.strides[axis];
        copy_box(x.shape, x, {0, x.shape.strides()}, out, inside);
    };
}

OP(Fill) {
    return [](Step &k) { fill(k.make(0, k[0].listed()), k[1].of_rank(0)); };
}

OP(ZerosLike) {
    return [](Step &k) { k.make_zeros(0, k[0].shape); };
}

OP(OnesLike) {
    return with_type<NUMBERS, Bool>(node.output(), [](auto zero) -> Kernel {
        return [](Step &k) {
            std::fill_n(k.make<decltype(zero)>(0, k[0].shape), k[0].size, decltype(zero)(1));
        };
    });
}

OP(Range) {
    return with_type<NUMBERS>(node.output(), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            const T first = k[0].scalar<T>(), end = k[1].scalar<T>(), step = k[2].scalar<T>();
            require((step > 0 && first <= end) || (step < 0 && first >= end));
            const Int count = range_length(first, end, step);
            T *out = k.make<T>(0, {count});
            for (Int i = 0; i < count; i++) out[i] = first + T(i) * step;
        };
    });
}

OP(OneHot) {
    const Int given = node.integer("axis");
    require(given >= -1 && node.input(0) != DType::U8);
    return [=](Step &k) {
        const Shape &shape = k[0].shape;
        const int axis = axis_of(given, shape.rank + 1);
        const Int depth = k[1].index(), inner = shape.from(axis).count(),
                  size = item_size(k.dtype());
        const Tensor &out = k.make(0, shape.before(axis).add(depth) + shape.from(axis));
        const char *on = k[2].of_rank(0).of_dtype(out.dtype).bytes;
        fill(out, k[3].of_rank(0));
        const Indices indices(k[0]);
        for (Int i = 0; i < indices.size; i++)
            if (is_below(indices[i], depth))
                std::memcpy(
                    out.bytes + ((i / inner * depth + indices[i]) * inner + i % inner) * size, on,
                    size);
    };
}

}  // namespace host
