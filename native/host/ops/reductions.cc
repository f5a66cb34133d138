// Sums, extremes and scans along axes, and the norms that are built on them.
#include <limits>

#include "../functions.h"
#include "../walk.h"

namespace host {
namespace {

// Floats are summed as doubles, so that the error does not grow with the length.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <class T>
constexpr T MOST = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                        : std::numeric_limits<T>::max();
template <class T>
constexpr T LEAST = std::numeric_limits<T>::has_infinity ? -MOST<T> : std::numeric_limits<T>::min();

// `finish` gets each result and the number of items in it.
template <class T, class Kept, class Combine, class Finish>
Kernel reduction(const Node &node, Kept start, Combine combine, Finish finish) {
    return [=, keeps_axes = node.integer("keep_dims")](Step &k) {
        const Tensor &x = k[0];
        Shape kept = x.shape, shape;
        unsigned named = 0;
        Int count = 1;
        for (Int given : Indices(k[1])) {
            const int axis = axis_of(given, x.rank());
            require(!(named >> axis & 1));
            named |= 1u << axis, count *= std::exchange(kept[axis], 1);
        }
        for (int axis = 0; axis < x.rank(); axis++)
            if (keeps_axes || !(named >> axis & 1)) shape.add(kept[axis]);
        T *out = k.make<T>(0, shape);
        std::vector<Kept> totals(shape.count(), start);
        const Walk<1> walk(x.shape, {broadcast_strides(kept, x.shape)});
        const T *all = x.as<T>();
        vectorised([&, length = walk.length()] {
            walk.runs([&](Int done, auto at) {
                const T *items = all + done;
                Kept *__restrict total = totals.data() + at[0];
                if (walk.step(0)) {
                    for (Int i = 0; i < length; i++) total[i] = combine(total[i], Kept(items[i]));
                    return;
                }
                constexpr int LANES = 8;
                Int i = 0;
                if (length >= 2 * LANES) {
                    Kept lanes[LANES];
                    for (Kept &lane : lanes) lane = start;
                    for (; i + LANES <= length; i += LANES)
                        for (int lane = 0; lane < LANES; lane++)
                            lanes[lane] = combine(lanes[lane], Kept(items[i + lane]));
                    for (Kept lane : lanes) *total = combine(*total, lane);
                }
                for (; i < length; i++) *total = combine(*total, Kept(items[i]));
            });
        });
        for (size_t i = 0; i < totals.size(); i++) out[i] = finish(totals[i], count);
    };
}

template <bool is_max>
Kernel arg_extreme(const Node &node) {
    require(node.output() == DType::I32 || node.output() == DType::I64);
    return with_type<NUMBERS>(node.input(0), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            const Shape &shape = k[0].shape;
            const int axis = axis_of(k[1].index(), shape.rank);
            const Around around(shape, axis);
            require(around.length && around.length <= INT32_MAX);
            Ints found(around.outer * around.inner);
            for (size_t i = 0; i < found.size(); i++) {
                const T *x = k[0].as<T>() + i / around.inner * around.length * around.inner +
                             i % around.inner;
                T best = is_max ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
                for (Int at = 0; at < around.length;
                     at++, x += at < around.length ? around.inner : 0)
                    if (is_max ? *x > best : *x < best) best = *x, found[i] = at;
            }
            k.set_indices(0, shape.before(axis) + shape.from(axis + 1), found.data());
        };
    });
}

template <class Combine>
Kernel scan(const Node &node, int identity, Combine combine) {
    const bool is_exclusive = node.integer("exclusive"), is_reversed = node.integer("reverse");
    return with_type<NUMBERS>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const auto [outer, length, inner] =
                Around(k[0].shape, axis_of(k[1].index(), k[0].rank()));
            const T *x = k[0].as<T>();
            T *out = k.make<T>(0, k[0].shape);
            const Int step = is_reversed ? -inner : inner;
            for (Int row = 0; row < outer; row++)
                for (Int n = 0, at = (row * length + (is_reversed ? length - 1 : 0)) * inner;
                     n < length; n++, at += step)
                    for (Int i = at; i < at + inner; i++)
                        if (n)
                            out[i] = combine(out[i - step], x[is_exclusive ? i - step : i]);
                        else
                            out[i] = is_exclusive ? T(identity) : x[i];
        };
    });
}

// `change` gets each row along the last axis, its output, and its length.
template <class Change>
Kernel by_rows(const Node &node, Change change) {
    return with_type<FLOATS>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const T *x = k[0].as<T>();
            T *out = k.make<T>(0, k[0].shape);
            vectorised([&, length = k[0].shape.last(), size = k[0].size] {
                for (Int at = 0; at < size; at += length) change(k, x + at, out + at, length);
            });
        };
    });
}

// Returns the largest, and the sum.
template <class T>
std::pair<T, T> exponentials_below_largest(const T *x, T *out, Int length) {
    T largest = -INFINITY;
    for (Int i = 0; i < length; i++) largest = x[i] > largest ? x[i] : largest;
    for (Int i = 0; i < length; i++) out[i] = exponential(x[i] - largest);
    double sum = 0;
    for (Int i = 0; i < length; i++) sum += out[i];
    return {largest, sum};
}

}  // namespace

OP(Reduce) {
    const std::string kind = node.text("kind");
    const auto same = [](auto total, Int) { return total; };
    if (kind == "All" || kind == "Any") {
        require(node.input(0) == DType::Bool);
        const auto truth = [](uint8_t total, Int) { return total != 0; };
        if (kind == "All") return reduction<Bool, uint8_t>(node, 1, std::bit_and<uint8_t>(), truth);
        return reduction<Bool, uint8_t>(node, 0, std::bit_or<uint8_t>(), truth);
    }
    return with_type<NUMBERS>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        if (kind == "Max")
            return reduction<T, T>(node, LEAST<T>, [](T a, T b) { return larger(a, b); }, same);
        if (kind == "Min")
            return reduction<T, T>(node, MOST<T>, [](T a, T b) { return smaller(a, b); }, same);
        if (kind == "Prod") return reduction<T, T>(node, 1, std::multiplies<T>(), same);
        require(kind == "Sum" || (kind == "Mean" && std::is_floating_point_v<T>));
        return reduction<T, Total<T>>(node, 0, std::plus<Total<T>>(),
                                      [is_mean = kind == "Mean"](Total<T> total, Int count) {
                                          return is_mean ? T(total) / T(count) : T(total);
                                      });
    });
}

OP(ArgMax) { return arg_extreme<true>(node); }
OP(ArgMin) { return arg_extreme<false>(node); }
OP(Cumsum) { return scan(node, 0, std::plus<>()); }
OP(Cumprod) { return scan(node, 1, std::multiplies<>()); }

OP(Softmax) {
    return by_rows(node, [](Step &, auto *x, auto *out, Int length) {
        const auto sum = exponentials_below_largest(x, out, length).second;
        for (Int i = 0; i < length; i++) out[i] /= sum;
    });
}

OP(LogSoftmax) {
    return by_rows(node, [](Step &, auto *x, auto *out, Int length) {
        const auto found = exponentials_below_largest(x, out, length);
        const auto logarithm = std::log(found.second);
        for (Int i = 0; i < length; i++) out[i] = x[i] - found.first - logarithm;
    });
}

OP(LayerNorm) {
    return by_rows(node, [epsilon = node.real("epsilon")](Step &k, auto *x, auto *out, Int length) {
        using T = std::remove_reference_t<decltype(*out)>;
        const T *gamma = k[1].of_shape({length}).as<T>(), *beta = k[2].of_shape({length}).as<T>();
        double sum = 0, squares = 0;
        for (Int i = 0; i < length; i++) sum += x[i];
        for (Int i = 0; i < length; i++) out[i] = x[i] - T(sum / length);
        for (Int i = 0; i < length; i++) squares += out[i] * out[i];
        const T deviation = std::sqrt(T(squares / length) + T(epsilon));
        for (Int i = 0; i < length; i++) out[i] = out[i] / deviation * gamma[i] + beta[i];
    });
}

// Rows are often shorter than a vector, so the loops run over a block of them.
OP(LRN) {
    const Int radius = node.integer("depth_radius");
    const double bias = node.real("bias"), alpha = node.real("alpha"), beta = node.real("beta");
    require(radius >= 0);
    return with_type<FLOATS>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Int length = k[0].of_rank(4).shape.last(), size = k[0].size;
            const T *all = k[0].as<T>();
            T *made = k.make<T>(0, k[0].shape);
            if (!size) return;
            require(length <= INT32_MAX);
            const Int block = std::min(size, (1024 / length + 1) * length);
            const int reach = std::min(radius, length - 1);
            std::vector<T> squares(block);
            std::vector<int> channels(block);
            for (Int i = 0; i < block; i++) channels[i] = i < length ? i : channels[i - length];
            for (Int at = 0; at < size; at += block) {
                const Int count = std::min(block, size - at);
                k.spend(count * (1 + reach));
                vectorised([&, square = squares.data(), channel = channels.data(), x = all + at,
                            out = made + at] {
                    for (Int i = 0; i < count; i++) out[i] = square[i] = x[i] * x[i];
                    for (int apart = 1; apart <= reach; apart++) {
                        for (Int i = apart; i < count; i++) {
                            const T before = square[i - apart];
                            out[i] += channel[i] >= apart ? before : 0;
                        }
                        for (Int i = apart; i < count; i++) {
                            const T after = square[i];
                            out[i - apart] += channel[i] >= apart ? after : 0;
                        }
                    }
                    for (Int i = 0; i < count; i++) out[i] = T(bias) + T(alpha) * out[i];
                    if (beta == 0.5)
                        for (Int i = 0; i < count; i++) out[i] = x[i] / std::sqrt(out[i]);
                    else if (beta == 0.75)
                        for (Int i = 0; i < count; i++)
                            out[i] = x[i] / (std::sqrt(out[i]) * std::sqrt(std::sqrt(out[i])));
                    else
                        for (Int i = 0; i < count; i++) out[i] = x[i] * std::pow(out[i], T(-beta));
                });
            }
        };
    });
}

}  // namespace host
