// Ops that cut tensors apart, and join them.
#include "../walk.h"

namespace host {
namespace {

Tensor stretch_of(Step &k, const Tensor &x, int axis, Int first, Int length) {
    Shape box = x.shape;
    const Shape strides = box.strides();
    box[axis] = length;
    return strided(k, x, box, {first * strides[axis], strides});
}

// The first `count` inputs, each as `outer` rows, side by side.
void join(Step &k, int count, Int outer, const Tensor &out) {
    if (!out.size) return;
    const Int whole = out.byte_size() / outer;
    char *column = out.bytes;
    for (int input = 0; input < count; input++) {
        const Tensor &part = k[input].of_dtype(out.dtype);
        const Int size = part.byte_size() / outer;
        if (size == 4)
            for (Int row = 0; row < outer; row++)
                std::memcpy(column + row * whole, part.bytes + row * 4, 4);
        else
            for (Int row = 0; row < outer; row++)
                copy_bytes(column + row * whole, part.bytes + row * size, size);
        column += size;
    }
}

}  // namespace

OP(Slice) {
    return [](Step &k) {
        const Tensor &x = k[0];
        const Shape starts = k[1].of_shape({x.rank()}).listed();
        Shape box = k[2].of_shape({x.rank()}).listed();
        Window window{0, x.shape.strides()};
        for (int axis = 0; axis < x.rank(); axis++) {
            require(is_below(starts[axis], x.shape[axis] + 1));
            const Int rest = x.shape[axis] - starts[axis];
            if (box[axis] == -1) box[axis] = rest;
            require(is_below(box[axis], rest + 1));
            window.first += starts[axis] * window.strides[axis];
        }
        k.set(0, strided(k, x, box, window));
    };
}

OP(StridedSlice) {
    const Int no_begin = node.integer("begin_mask"), no_end = node.integer("end_mask");
    const Int ellipsis = node.integer("ellipsis_mask"), shrinks = node.integer("shrink_axis_mask");
    const Int adds = node.integer("new_axis_mask") & ~ellipsis;
    require(ellipsis >= 0 && !(ellipsis & (ellipsis - 1)));
    return [=](Step &k) {
        const Tensor &x = k[0];
        const Shape begins = k[1].listed(), ends = k[2].listed(), steps = k[3].listed(),
                    own = x.shape.strides();
        const int count = begins.rank,
                  named = count - __builtin_popcountll((adds | ellipsis) & ((1 << count) - 1));
        require(ends.rank == count && steps.rank == count && named <= x.rank());
        Shape box;
        Window window{0, {}};
        int axis = 0;
        const auto keep = [&](int axes) {
            for (; axes > 0; axes--, axis++) box.add(x.shape[axis]), window.strides.add(own[axis]);
        };
        for (int i = 0; i < count; i++) {
            if (ellipsis >> i & 1) {
                keep(x.rank() - named);
                continue;
            }
            if (adds >> i & 1) {
                box.add(1), window.strides.add(0);
                continue;
            }
            const Int size = x.shape[axis], stride = own[axis++],
                      step = std::clamp(steps[i], -size - 1, size + 1);
            const auto wrapped = [&](Int place) { return place < 0 ? place + size : place; };
            require(step);
            if (shrinks >> i & 1) {
                require(step > 0 && is_below(wrapped(begins[i]), size));
                window.first += wrapped(begins[i]) * stride;
                continue;
            }
            const Int low = step > 0 ? 0 : -1, high = size + low;
            const Int first = no_begin >> i & 1 ? (step > 0 ? low : high)
                                                : std::clamp(wrapped(begins[i]), low, high);
            const Int last =
                no_end >> i & 1 ? (step > 0 ? high : low) : std::clamp(wrapped(ends[i]), low, high);
            box.add(std::max<Int>((last - first + step + (step > 0 ? -1 : 1)) / step, 0));
            window.strides.add(stride * step);
            window.first += first * stride;
        }
        keep(x.rank() - axis);
        k.set(0, strided(k, x, box, window));
    };
}

OP(Split) {
    return [](Step &k) {
        const int axis = axis_of(k[0].index(), k[1].rank()), count = k.output_count();
        require(count && k[1].shape[axis] % count == 0);
        const Int length = k[1].shape[axis] / count;
        for (int part = 0; part < count; part++)
            k.set(part, stretch_of(k, k[1], axis, part * length, length));
    };
}

OP(SplitV) {
    return [](Step &k) {
        const int axis = axis_of(k[2].lone_index(), k[0].rank()), count = k.output_count();
        const Indices lengths(k[1].of_shape({count}));
        Int rest = k[0].shape[axis], free = 0, first = 0;
        for (Int length : lengths)
            if (length == -1)
                free++;
            else
                require(is_below(length, rest + 1)), rest -= length;
        require(free ? free == 1 && count > 1 : rest == 0);
        for (int part = 0; part < count; part++) {
            const Int length = lengths[part] < 0 ? rest : lengths[part];
            k.set(part, stretch_of(k, k[0], axis, std::exchange(first, first + length), length));
        }
    };
}

OP(Unpack) {
    return [given = node.integer("axis")](Step &k) {
        const Tensor &x = k[0];
        const int axis = axis_of(given, x.rank());
        require(x.shape[axis] == k.output_count());
        const Shape shape = x.shape.before(axis) + x.shape.from(axis + 1);
        for (int part = 0; part < k.output_count(); part++)
            k.set(part, stretch_of(k, x, axis, part, 1).view(shape));
    };
}

OP(Pack) {
    return [given = node.integer("axis")](Step &k) {
        const Shape &shape = k[0].shape;
        const int axis = axis_of(given, shape.rank + 1);
        for (int input = 1; input < k.count; input++) k[input].of_shape(shape);
        join(k, k.count, shape.before(axis).count(),
             k.make(0, shape.before(axis).add(k.count) + shape.from(axis)));
    };
}

OP(Concat) {
    return [](Step &k) {
        Shape shape = k[0].shape;
        const int count = k.count - 1, axis = axis_of(k[count].lone_index(), shape.rank);
        Int length = 0;
        for (int input = 0; input < count; input++) {
            length += shape[axis] = k[input].shape[axis];
            k[input].of_shape(shape);
        }
        shape[axis] = length;
        join(k, count, shape.before(axis).count(), k.make(0, shape));
    };
}

}  // namespace host
