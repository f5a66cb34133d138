// Ops that sort or search.
#include <numeric>

#include "../walk.h"

namespace host {
namespace {

template <bool is_upper>
Kernel bound(const Node &node) {
    return with_type<NUMBERS>(node.input(0), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            const Int size = k[0].of_rank(2).shape[1], width = k[1].of_rank(2).shape[1];
            require(k[0].rows() == k[1].rows());
            Ints found(k[1].size);
            for (Int i = 0; i < k[1].size; i++) {
                const T *row = k[0].as<T>() + i / width * size, value = k[1].as<T>()[i];
                Int low = 0;
                for (Int high = size; low < high;) {  // by hand, for the row need not be sorted
                    const Int middle = (low + high) / 2;
                    if (is_upper ? !(value < row[middle]) : value > row[middle])
                        low = middle + 1;
                    else
                        high = middle;
                }
                found[i] = low;
            }
            k.set_indices(0, k[1].shape, found.data());
        };
    });
}

}  // namespace

OP(LowerBound) { return bound<false>(node); }
OP(UpperBound) { return bound<true>(node); }

OP(Bucketize) {
    const std::vector<double> given = node.reals("boundaries");
    const std::vector<float> edges(given.begin(), given.end());
    require(std::is_sorted(edges.begin(), edges.end()) &&
            std::all_of(edges.begin(), edges.end(), [](float edge) { return edge == edge; }));
    return with_type<NUMBERS>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const T *x = k[0].as<T>();
            int32_t *out = k.make<int32_t>(0, k[0].shape);
            for (Int i = 0; i < k[0].size; i++)
                out[i] =
                    std::upper_bound(edges.begin(), edges.end(),
                                     std::conditional_t<std::is_integral_v<T>, float, T>(x[i])) -
                    edges.begin();
        };
    });
}

OP(TopK) {
    require(node.output(1) == DType::I32 || node.output(1) == DType::I64);
    return with_type<NUMBERS>(node.input(0), [](auto zero) -> Kernel {
        using T = decltype(zero);
        using Entry = std::pair<T, Int>;
        return [](Step &k) {
            const Int size = k[0].shape.last(), count = k[1].index();
            require(is_below(count, size + 1));
            const Shape shape = k[0].shape.before(k[0].rank() - 1).add(count);
            T *values = k.make<T>(0, shape);
            Ints places(shape.count());
            std::vector<Entry> kept;
            const auto is_ahead = [](const Entry &a, const Entry &b) {
                return a.first > b.first || (a.first == b.first && a.second < b.second);
            };
            const auto keep_best = [&] {
                std::nth_element(kept.begin(), kept.begin() + count - 1, kept.end(), is_ahead);
                kept.resize(count);
            };
            for (size_t done = 0; done < places.size(); done += count) {
                const T *row = k[0].as<T>() + done / count * size;
                k.spend(size);
                kept.clear();
                // Most items are behind the worst of those that were best so far, and cost one
                // test.
                T least = row[0];
                for (Int i = 0, was_cut = false; i < size; i++) {
                    if (was_cut && row[i] <= least) continue;
                    require(row[i] == row[i]);
                    kept.emplace_back(row[i], i);
                    if (Int(kept.size()) == 2 * count + 8)
                        keep_best(), least = kept.back().first, was_cut = true;
                }
                keep_best();
                std::sort(kept.begin(), kept.end(), is_ahead);
                for (Int i = 0; i < count; i++)
                    std::tie(values[done + i], places[done + i]) = kept[i];
            }
            k.set_indices(1, shape, places.data());
        };
    });
}

}  // namespace host
