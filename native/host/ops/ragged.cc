// Ragged tensors.
#include <numeric>

#include "../rows.h"
#include "../walk.h"

namespace host {
namespace {

// The splits of `rows` rows, from either form of a partition.
Ints splits_of(Step &k, const Tensor &partition, bool has_row_ids, Int rows) {
    const Indices given(partition.of_rank(1));
    if (!has_row_ids) {
        require(given.size == rows + 1);
        given.check_splits(given[rows]);
        return {given.begin(), given.end()};
    }
    Ints splits = k.scratch<Int>(plus(rows, 1));
    given.check_below(rows);
    require(std::is_sorted(given.begin(), given.end()));
    for (Int row : given) splits[row + 1]++;
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    return splits;
}

Int longest_of(const Ints &splits) {
    Int longest = 0;
    for (size_t row = 1; row < splits.size(); row++)
        longest = std::max(longest, splits[row] - splits[row - 1]);
    return longest;
}

}  // namespace

OP(RaggedTensorToTensor) {
    const std::vector<std::string> kinds = node.texts("row_partition_types");
    require(!kinds.empty() && kinds.size() + 3 == node.inputs.size() && kinds[0] != "VALUE_ROWIDS");
    const size_t first = kinds[0] == "FIRST_DIM_SIZE";
    require(first < kinds.size());
    for (size_t level = first; level < kinds.size(); level++)
        require(kinds[level] == "ROW_SPLITS" || kinds[level] == "VALUE_ROWIDS");
    return [=](Step &k) {
        const Tensor &values = k[1].of_dtype(k.dtype());
        const Int rows = first ? k[3].index() : k[3].size - 1;
        require(rows >= 0 && k[2].rank() < values.rank());
        std::vector<Ints> levels;
        Shape shape{rows};
        for (size_t level = first; level < kinds.size(); level++) {
            levels.push_back(splits_of(k, k[3 + level], kinds[level] == "VALUE_ROWIDS",
                                       levels.empty() ? rows : levels.back().back()));
            shape.add(longest_of(levels.back()));
        }
        require(levels.back().back() == values.rows());
        const int ragged = shape.rank;
        shape = shape + values.shape.from(1);
        if (k[0].rank() || k[0].index() != -1) {
            const Shape asked = k[0].of_shape({shape.rank}).listed();
            for (int axis = 0; axis < shape.rank; axis++) {
                require(asked[axis] == -1 || axis < ragged || asked[axis] == shape[axis]);
                if (asked[axis] != -1) shape[axis] = asked[axis];
            }
        }
        const Tensor &out = k.make(0, shape);
        fill(out, k[2]);
        const Int size = values.row_bytes();
        const auto place = [&](auto &self, size_t level, Int row, Int offset) -> void {
            const Int start = levels[level][row],
                      length = std::min(levels[level][row + 1] - start, shape[level + 1]);
            offset *= shape[level + 1];
            if (level + 1 == levels.size())
                return copy_bytes(out.bytes + offset * size, values.bytes + start * size,
                                  length * size);
            for (Int i = 0; i < length; i++) self(self, level + 1, start + i, offset + i);
        };
        for (Int row = 0; out.size && row < std::min(rows, shape[0]); row++)
            place(place, 0, row, row);
    };
}

OP(RaggedTensorToSparse) {
    require(node.inputs.size() == 2);
    return [](Step &k) {
        if (k[1].rank() != 1) return k.leave_to_python();
        const Indices splits(k[0].of_rank(1));
        splits.check_splits(k[1].size);
        set_sparse(k, 0, 2, {splits.begin(), splits.end()});
        k.set(1, k[1]);
    };
}

OP(RaggedGather) {
    return [](Step &k) {
        const int levels = k.count - 2;
        const Tensor &values = k[levels].of_dtype(k.dtype(k.output_count() - 1));
        if (k[levels + 1].rank() != 1) return k.leave_to_python();
        require(k.output_count() == levels + 1 && levels);
        const Indices given(k[levels + 1]);
        given.check_below(std::max<Int>(k[0].size - 1, 0));
        Ints chosen(given.begin(), given.end());
        for (int level = 0; level < levels; level++) {
            const Indices splits(k[level].of_rank(1));
            splits.check_splits(level + 1 < levels ? k[level + 1].size - 1 : values.rows());
            Ints gathered{0};
            for (Int row : chosen)
                gathered.push_back(plus(gathered.back(), splits[row + 1] - splits[row]));
            Ints inner = k.scratch<Int>(gathered.back());
            for (size_t i = 0; i < chosen.size(); i++)
                std::iota(inner.begin() + gathered[i], inner.begin() + gathered[i + 1],
                          splits[chosen[i]]);
            k.set_indices(level, gathered);
            chosen = std::move(inner);
        }
        const Tensor &out = k.make(levels, Shape{Int(chosen.size())} + values.shape.from(1));
        gather_rows(out.bytes, values.bytes, values.row_bytes(), chosen.data(), chosen.size());
    };
}

OP(RaggedRange) {
    return with_type<INDICES>(node.output(1), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            Int rows = -1;
            for (int input = 0; input < 3; input++)
                if (k[input].rank())
                    require(k[input].rank() == 1 && (rows < 0 || rows == k[input].size)),
                        rows = k[input].size;
            const auto at = [&](int input, Int row) {
                return k[input].as<T>()[k[input].rank() ? row : 0];
            };
            Ints splits{0};
            for (Int row = 0; row < std::abs(rows); row++) {
                const T first = at(0, row), end = at(1, row), step = at(2, row);
                require(step);
                splits.push_back(plus(splits.back(), (step > 0) == (end > first)
                                                         ? range_length(first, end, step)
                                                         : 0));
            }
            T *out = k.make<T>(1, {splits.back()});
            for (Int row = 0; row < std::abs(rows); row++)
                for (Int i = 0; i < splits[row + 1] - splits[row]; i++)
                    *out++ = at(0, row) + T(i) * at(2, row);
            k.set_indices(0, splits);
        };
    });
}

}  // namespace host
