// Ops that pick or place items by index.
#include "../hashes.h"
#include "../walk.h"

namespace host {
namespace {

// The cells of `shape` that the last axis of `given` names, numbered.
Ints positions_of(Step &k, const Tensor &given, const Shape &shape) {
    const Indices indices(given);
    const Int depth = given.shape.last();
    require(depth <= shape.rank);
    Ints positions = k.scratch<Int>(given.shape.before(given.rank() - 1).count());
    const Int *index = indices.begin();
    for (Int &position : positions)
        for (int axis = 0; axis < depth; axis++, index++) {
            require(is_below(*index, shape[axis]));
            position = position * shape[axis] + *index;
        }
    return positions;
}

bool ignores_bad_indices(const Node &node) {
    return node.has("bad_indices_policy") && node.text("bad_indices_policy") == "IGNORE";
}

template <bool adds>
Kernel scatter(const Node &node, bool starts_blank) {
    require(!ignores_bad_indices(node));
    if (adds) with_type<NUMBERS>(node.output(), [](auto) {});
    return [=](Step &k) {
        const Tensor &indices = k[!starts_blank].of_least_rank(2), &updates = k[2 - starts_blank];
        const Tensor &out = k.make_zeros(0, starts_blank ? k[2].listed() : k[0].shape);
        if (!starts_blank) fill(out, k[0]);
        const Ints positions = positions_of(k, indices, out.shape);
        const Shape inner = out.shape.from(indices.shape.last());
        require(out.size && indices.shape.last());
        updates.of_dtype(out.dtype).of_shape(indices.shape.before(indices.rank() - 1) + inner);
        const Int width = inner.count(), bytes = width * item_size(out.dtype);
        for (size_t row = 0; row < positions.size(); row++) {
            if constexpr (!adds)
                std::memcpy(out.bytes + positions[row] * bytes, updates.bytes + row * bytes, bytes);
            else
                with_type<NUMBERS>(out.dtype, [&](auto zero) {
                    using T = decltype(zero);
                    for (Int i = 0; i < width; i++)
                        out.as<T>()[positions[row] * width + i] += updates.as<T>()[row * width + i];
                });
        }
    };
}

}  // namespace

OP(Gather) {
    with_type<INDICES>(node.input(1), [](auto) {});
    return [given = node.integer("batch_dims")](Step &k) {
        const Tensor &params = k[0].of_dtype(k.dtype());
        const Shape &shape = params.shape, &picks = k[1].shape;
        const Int leading = given < 0 ? given + picks.rank : given,
                  axis = axis_of(k[2].index(), shape.rank);
        require(0 <= leading && leading <= axis && picks.before(leading) == shape.before(leading));
        const Tensor &out =
            k.make(0, shape.before(axis) + picks.from(leading) + shape.from(axis + 1));
        if (!out.size) return;
        const Around around(shape, axis);
        const Indices indices(k[1]);
        indices.check_below(around.length);
        const Int count = picks.from(leading).count(),
                  per_batch = shape.part(leading, axis).count();
        const Int row = around.inner * item_size(out.dtype);
        for (Int outer = 0; outer < around.outer; outer++)
            gather_rows(out.bytes + outer * count * row, params.bytes + outer * around.length * row,
                        row, indices.begin() + outer / per_batch * count, count);
    };
}

OP(GatherNd) {
    require(!ignores_bad_indices(node));
    return [](Step &k) {
        const Tensor &params = k[0].of_least_rank(1).of_dtype(k.dtype());
        const Ints positions = positions_of(k, k[1], params.shape);
        const Shape inner = params.shape.from(k[1].shape.last());
        require(params.size || positions.empty());
        const Tensor &out = k.make(0, k[1].shape.before(k[1].rank() - 1) + inner);
        gather_rows(out.bytes, params.bytes, inner.count() * item_size(out.dtype), positions.data(),
                    positions.size());
    };
}

OP(ScatterNd) { return scatter<true>(node, true); }
OP(TensorScatterAdd) { return scatter<true>(node, false); }
OP(TensorScatterUpdate) { return scatter<false>(node, false); }

OP(Where) {
    return with_type<Bool, NUMBERS>(node.input(0), [](auto zero) -> Kernel {
        return [=](Step &k) {
            const Tensor &x = k[0].of_least_rank(1);
            const auto *items = x.as<decltype(zero)>();
            const int rank = x.rank();
            Int *out = k.make<Int>(
                0, {std::count_if(items, items + x.size, [=](auto item) { return item != zero; }),
                    rank});
            Int place[MAX_RANK] = {};
            for (Int i = 0; i < x.size; i++) {
                if (items[i] != zero)
                    for (int axis = 0; axis < rank; axis++) *out++ = place[axis];
                for (int axis = rank - 1; ++place[axis] == x.shape[axis] && axis; axis--)
                    place[axis] = 0;
            }
        };
    });
}

OP(DynamicPartition) {
    return [](Step &k) {
        const Tensor &data = k[0].of_dtype(k.dtype());
        const Shape inner = data.shape.from(k[1].rank());
        const Indices owners(k[1].of_shape(data.shape.before(k[1].rank())));
        owners.check_below(k.output_count());
        std::vector<Ints> rows(k.output_count());
        for (Int row = 0; row < owners.size; row++) rows[owners[row]].push_back(row);
        for (int part = 0; part < k.output_count(); part++) {
            const Int count = rows[part].size();
            const Tensor &out = k.make(part, Shape{count} + inner).of_dtype(data.dtype);
            gather_rows(out.bytes, data.bytes, inner.count() * item_size(data.dtype),
                        rows[part].data(), count);
        }
    };
}

OP(DynamicStitch) {
    return [](Step &k) {
        const int parts = k.count / 2;
        const Shape inner = k[parts].shape.from(k[0].rank());
        Int last = -1;
        for (int part = 0; part < parts; part++)
            for (Int row : Indices(k[part])) require(row >= 0), last = std::max(last, row);
        const Tensor &out = k.make_zeros(0, Shape{plus(last, 1)} + inner);
        const Int size = out.row_bytes();
        for (int part = 0; part < parts; part++) {
            const char *from =
                k[parts + part].of_dtype(out.dtype).of_shape(k[part].shape + inner).bytes;
            for (Int row : Indices(k[part]))
                copy_bytes(out.bytes + row * size, std::exchange(from, from + size), size);
        }
    };
}
SAME_OP(ParallelDynamicStitch, DynamicStitch)

OP(Unique) {
    with_type<INDICES, Text>(node.input(0), [](auto) {});
    return [](Step &k) {
        const Tensor &x = k[0].of_rank(1).of_dtype(k.dtype());
        Ints firsts, numbers(x.size), slots = k.scratch<Int>(2 * x.size + 1, -1);
        for (Int i = 0, collisions = 0; i < x.size; i++) {
            const Text key = key_at(x, i);
            Int slot = place_of(murmur(key), slots.size());
            for (; slots[slot] >= 0 && key_at(x, firsts[slots[slot]]) != key;
                 slot = (slot + 1) % slots.size())
                require(++collisions < 8 * x.size + 1000);  // more, and the keys were chosen for it
            if (slots[slot] < 0) slots[slot] = firsts.size(), firsts.push_back(i);
            numbers[i] = slots[slot];
        }
        gather_rows(k.make(0, {Int(firsts.size())}).bytes, x.bytes, item_size(x.dtype),
                    firsts.data(), firsts.size());
        k.set_indices(1, numbers);
        if (k.output_count() > 2) {
            Ints counts(firsts.size());
            for (Int number : numbers) counts[number]++;
            k.set_indices(2, counts);
        }
    };
}
SAME_OP(UniqueWithCounts, Unique)

}  // namespace host
