// Ops that combine rows or count values by the group that each belongs to.
#include <limits>

#include "../functions.h"
#include "../halves.h"
#include "../walk.h"

namespace host {
namespace {

constexpr Int AHEAD = 8;  // rows of a table that are fetched early

// For each row of `out`, the sum of its rows of `data` over their number to `power`.
// Item i is row picks[i] of `data`, or row i if there are none. `ids` are sorted, and in range.
// A narrow table is `Stored` as another type, and one of integers has a scale for each row.
template <class T, class Stored = T>
void sum_runs(Step &k, const Tensor &data, const Int *picks, const Int *ids, Int count,
              double power, const Tensor &out) {
    const Int width = out.shape.from(1).count();
    k.spend(times(count, width + 8));
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    std::vector<Total> scratch = k.scratch<Total>(count ? width : 0);
    const Stored *rows = data.as<Stored>();
    constexpr bool IS_SCALED = std::is_same_v<Stored, int8_t>;
    const float *scales = nullptr;
    if constexpr (IS_SCALED) {
        require(k[k.count - 1].size == data.rows());
        scales = k[k.count - 1].as<float>();
    }
    T *results = out.as<T>();
    vectorised([=, totals = scratch.data()] {
        for (Int first = 0, i = 0; first < count; first = i) {
            std::fill_n(totals, width, 0);
            for (; i < count && ids[i] == ids[first]; i++) {
                if (picks && i + AHEAD < count) __builtin_prefetch(rows + picks[i + AHEAD] * width);
                const Stored *row = rows + (picks ? picks[i] : i) * width;
                if constexpr (IS_SCALED) {
                    if (i + AHEAD < count) __builtin_prefetch(scales + picks[i + AHEAD]);
                    const float scale = scales[picks[i]];
                    for (Int c = 0; c < width; c++) totals[c] += row[c] * scale;
                } else {
                    for (Int c = 0; c < width; c++) totals[c] += T(row[c]);
                }
            }
            const T divisor = power == 0 ? 1 : power == 1 ? T(i - first) : T(std::sqrt(i - first));
            for (Int c = 0; c < width; c++)
                results[ids[first] * width + c] = T(totals[c]) / divisor;
        }
    });
}

Int count_of_sorted(const Indices &ids) {
    require(std::is_sorted(ids.begin(), ids.end()) && (!ids.size || ids[0] >= 0));
    return ids.size ? plus(ids[ids.size - 1], 1) : 0;
}

Kernel sorted_sum(const Node &node, double power) {
    return with_type<NUMBERS>(node.input(0), [=](auto zero) -> Kernel {
        return [=](Step &k) {
            const Indices ids(k[1].of_shape({k[0].rows()}));
            const Tensor &out = k.make_zeros(0, Shape{count_of_sorted(ids)} + k[0].shape.from(1));
            sum_runs<decltype(zero)>(k, k[0], nullptr, ids.begin(), ids.size, power, out);
        };
    });
}

#define TABLES FLOATS, BFloat16, int8_t
template <class Stored>
using Widened = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

Kernel sparse_sum(const Node &node, double power) {
    const int operands = node.inputs.size() - node.has("base");  // a NarrowBag's last: its scales
    return with_type<TABLES>(node.input(0), [=](auto zero) -> Kernel {
        using Stored = decltype(zero);
        require(node.output() == DTYPE<Widened<Stored>>);
        return [=](Step &k) {
            const Indices picks(k[1].of_rank(1)), ids(k[2].of_shape(k[1].shape));
            const Int needed = count_of_sorted(ids), count = operands > 3 ? k[3].index() : needed;
            require(count >= needed);
            picks.check_below(k[0].rows());
            sum_runs<Widened<Stored>, Stored>(k, k[0], picks.begin(), ids.begin(), ids.size, power,
                                              k.make_zeros(0, Shape{count} + k[0].shape.from(1)));
        };
    });
}

// As in TensorFlow, these start afresh after a NaN.
constexpr auto LARGER = [](auto so_far, auto x) { return so_far > x ? so_far : x; };
constexpr auto SMALLER = [](auto so_far, auto x) { return so_far < x ? so_far : x; };

template <class Combine>
Kernel sorted(const Node &node, int empty, Combine combine) {
    return with_type<NUMBERS>(node.input(0), [=](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Indices ids(k[1].of_shape({k[0].rows()}));
            const Tensor &made = k.make(0, Shape{count_of_sorted(ids)} + k[0].shape.from(1));
            const Int width = made.shape.from(1).count();
            std::fill_n(made.as<T>(), made.size, empty);
            for (Int row = 0; row < ids.size; row++) {
                const T *x = k[0].as<T>() + row * width;
                T *out = made.as<T>() + ids[row] * width;
                if (row && ids[row] == ids[row - 1])
                    std::transform(out, out + width, x, out, combine);
                else
                    std::copy_n(x, width, out);
            }
        };
    });
}

// `start` gets a zero of the dtype.
template <class Start, class Combine>
Kernel unsorted(const Node &node, Start start, Combine combine) {
    return with_type<NUMBERS>(node.input(0), [=](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Shape inner = k[0].shape.from(k[1].rank());
            const Indices ids(k[1].of_shape(k[0].shape.before(k[1].rank())));
            const Tensor &made = k.make(0, Shape{k[2].index()} + inner);
            const Int width = inner.count();
            const T *x = k[0].as<T>();
            T *out = made.as<T>();
            std::fill_n(out, made.size, start(zero));
            for (Int row = 0; row < ids.size; row++) {
                require(ids[row] < made.shape[0]);
                for (Int c = 0; ids[row] >= 0 && c < width; c++)
                    out[ids[row] * width + c] =
                        combine(out[ids[row] * width + c], x[row * width + c]);
            }
        };
    });
}

// `row_of` is called for each value in turn.
template <class RowOf>
void count_values(Step &k, const Tensor &given, Shape rows, const Tensor &size,
                  const Tensor &weights, bool is_binary, RowOf row_of) {
    const Indices values(given);
    const Int bins = size.index();
    const Tensor &made = k.make_zeros(0, rows.add(bins));
    require(!weights.size || weights.shape == given.shape);
    with_type<NUMBERS>(made.dtype, [&](auto zero) {
        using T = decltype(zero);
        for (Int i = 0; i < values.size; i++) {
            require(values[i] >= 0);
            const Int row = row_of(i);
            if (values[i] >= bins) continue;
            T &bin = made.as<T>()[row * bins + values[i]];
            bin = is_binary ? 1 : bin + (weights.size ? weights.as<T>()[i] : 1);
        }
    });
}

}  // namespace

OP(SegmentSum) { return sorted_sum(node, 0); }
OP(SegmentMean) {
    return with_type<FLOATS>(node.input(0), [&](auto) { return sorted_sum(node, 1); });
}
OP(SegmentProd) { return sorted(node, 1, std::multiplies<>()); }
OP(SegmentMax) { return sorted(node, 0, LARGER); }
OP(SegmentMin) { return sorted(node, 0, SMALLER); }
OP(SparseSegmentSum) { return sparse_sum(node, 0); }
OP(SparseSegmentMean) { return sparse_sum(node, 1); }
OP(SparseSegmentSqrtN) { return sparse_sum(node, 0.5); }
SAME_OP(SparseSegmentSumWithNumSegments, SparseSegmentSum)
SAME_OP(SparseSegmentMeanWithNumSegments, SparseSegmentMean)
SAME_OP(SparseSegmentSqrtNWithNumSegments, SparseSegmentSqrtN)

OP(UnsortedSegmentSum) {
    return unsorted(node, [](auto zero) { return zero; }, std::plus<>());
}
OP(UnsortedSegmentProd) {
    return unsorted(node, [](auto zero) { return zero + 1; }, std::multiplies<>());
}
OP(UnsortedSegmentMax) {
    return unsorted(
        node, [](auto zero) { return std::numeric_limits<decltype(zero)>::lowest(); }, LARGER);
}
OP(UnsortedSegmentMin) {
    return unsorted(
        node, [](auto zero) { return std::numeric_limits<decltype(zero)>::max(); }, SMALLER);
}

OP(EmbeddingBag) {
    const double power = node.real("power");
    require(power == 0 || power == 0.5 || power == 1);
    return with_type<TABLES>(node.input(0), [&](auto zero) -> Kernel {
        using Stored = decltype(zero);
        return [=, skips_negative = node.integer("skips_negative")](Step &k) {
            const Tensor &table = k[0].of_rank(2);
            const Indices indices(k[1].of_rank(2)), ids(k[2].of_shape({k[1].rows()})),
                shape(k[3].of_rank(1));
            require(shape.size && k[1].shape[1]);
            const Tensor &out = k.make_zeros(0, {shape[0], table.shape[1]});
            Ints rows, picks;
            rows.reserve(ids.size), picks.reserve(ids.size);
            for (Int i = 0; i < ids.size; i++) {
                if (ids[i] < 0 && skips_negative) continue;
                const Int row = indices[i * k[1].shape[1]];
                require(is_below(ids[i], table.shape[0]) && is_below(row, shape[0]) &&
                        (rows.empty() || row >= rows.back()));
                rows.push_back(row), picks.push_back(ids[i]);
            }
            sum_runs<Widened<Stored>, Stored>(k, table, picks.data(), rows.data(), rows.size(),
                                              power, out);
        };
    });
}

OP(Bincount) {
    return [](Step &k) { count_values(k, k[0], {}, k[1], k[2], false, [](Int) { return 0; }); };
}

OP(DenseBincount) {
    return [is_binary = node.integer("binary_output")](Step &k) {
        const Shape &shape = k[0].shape;
        require(shape.rank <= 2);
        count_values(k, k[0], shape.before(shape.rank == 2), k[1], k[2], is_binary,
                     [&](Int i) { return shape.rank == 2 ? i / shape[1] : 0; });
    };
}

OP(RaggedBincount) {
    return [is_binary = node.integer("binary_output")](Step &k) {
        const Indices splits(k[0].of_rank(1));
        splits.check_splits(k[1].size);
        count_values(k, k[1], {splits.size - 1}, k[2], k[3], is_binary,
                     [&, row = Int(0)](Int i) mutable {
                         while (splits[row + 1] <= i) row++;
                         return row;
                     });
    };
}

OP(SparseBincount) {
    return [is_binary = node.integer("binary_output")](Step &k) {
        const Shape shape = k[2].listed();
        const Int *indices = k[0].of_shape({k[1].of_rank(1).size, shape.rank}).as<Int>();
        require(shape.rank && *std::min_element(shape.begin(), shape.end()) >= 0);
        count_values(k, k[1], shape.before(shape.rank > 1), k[3], k[4], is_binary, [&](Int i) {
            for (int axis = 0; axis < shape.rank; axis++)
                require(is_below(indices[i * shape.rank + axis], shape[axis]));
            return shape.rank > 1 ? indices[i * shape.rank] : 0;
        });
    };
}

}  // namespace host
