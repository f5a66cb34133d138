// Element-wise ops that broadcast their inputs against each other.
#include <limits>

#include "../functions.h"
#include "../walk.h"

namespace host {
namespace {

template <class T, class Function>
Tensor combined(Step &k, const Tensor &a, const Tensor &b, Function function) {
    using Given = decltype(function(T(), T()));
    using Result = std::conditional_t<std::is_same_v<Given, bool>, Bool, Given>;
    const Tensor made = k.allocate(DTYPE<Result>, broadcast(a.shape, b.shape));
    const Walk<2> walk(made.shape, {broadcast_strides(a.shape, made.shape),
                                    broadcast_strides(b.shape, made.shape)});
    const T *lefts = a.as<T>(), *rights = b.as<T>();
    Result *results = made.as<Result>();
    const Int length = walk.length(), left_moves = walk.step(0), right_moves = walk.step(1);
    vectorised([=, &walk] {
        walk.runs([=](Int done, auto at) {
            const T *x = lefts + at[0], *y = rights + at[1], first_x = *x, first_y = *y;
            Result *__restrict out = results + done;
            if (!left_moves)
                for (Int i = 0; i < length; i++) out[i] = function(first_x, y[i]);
            else if (!right_moves)
                for (Int i = 0; i < length; i++) out[i] = function(x[i], first_y);
            else
                for (Int i = 0; i < length; i++) out[i] = function(x[i], y[i]);
        });
    });
    return made;
}

template <class... Types, class Function>
Kernel binary(const Node &node, Function function) {
    return with_type<Types...>(node.input(0), [&](auto zero) -> Kernel {
        return [=](Step &k) { k.set(0, combined<decltype(zero)>(k, k[0], k[1], function)); };
    });
}

template <class T>
void check_divisor(T x, T y) {
    if constexpr (std::is_integral_v<T>)
        require(y != 0 && (y != -1 || x != std::numeric_limits<T>::min()));
}

template <class T>
T truncated_modulo(T x, T y) {
    check_divisor(x, y);
    if constexpr (std::is_integral_v<T>)
        return x % y;
    else
        return std::fmod(x, y);
}

template <class T>
T floored_modulo(T x, T y) {
    const T rest = truncated_modulo(x, y);
    if (rest == 0) return std::copysign(0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T>
T floored_quotient(T x, T y) {
    check_divisor(x, y);
    if constexpr (std::is_integral_v<T>)
        return x / y - (x % y && (x < 0) != (y < 0));
    else
        return std::floor(x / y);
}

void select(Step &k, const Tensor &condition) {
    const Tensor &a = k[1].of_dtype(k.dtype()), &b = k[2].of_dtype(k.dtype());
    const Tensor &made = k.make(0, broadcast(condition.shape, broadcast(a.shape, b.shape)));
    const auto strides = [&](const Tensor &x) { return broadcast_strides(x.shape, made.shape); };
    const Walk<3> walk(made.shape, {strides(condition), strides(a), strides(b)});
    const Bool *flags = condition.as<Bool>();
    const Int length = walk.length(), steps[] = {walk.step(0), walk.step(1), walk.step(2)};
    with_item(made.dtype, [&](auto item) {
        using T = decltype(item);
        walk.runs([&](Int done, auto at) {
            const T *sides[] = {reinterpret_cast<T *>(b.bytes) + at[2],
                                reinterpret_cast<T *>(a.bytes) + at[1]};
            T *out = reinterpret_cast<T *>(made.bytes) + done;
            if (const bool side = flags[at[0]]; !steps[0] && steps[2 - side])
                std::copy_n(sides[side], length, out);
            else
                for (Int i = 0; i < length; i++) {
                    const bool chosen = flags[at[0] + i * steps[0]];
                    out[i] = sides[chosen][i * steps[2 - chosen]];
                }
        });
    });
}

}  // namespace

#define BINARY(name, types, formula)                                        \
    OP(name) {                                                              \
        return binary<types>(node, [](auto x, auto y) { return formula; }); \
    }

BINARY(Sub, NUMBERS, x - y)
BINARY(Div, NUMBERS, (check_divisor(x, y), x / y))
BINARY(TruncateDiv, INDICES, (check_divisor(x, y), x / y))
BINARY(FloorDiv, NUMBERS, floored_quotient(x, y))
BINARY(Mod, NUMBERS, truncated_modulo(x, y))
BINARY(FloorMod, NUMBERS, floored_modulo(x, y))
BINARY(DivNoNan, FLOATS, y == 0 ? 0 : x / y)
BINARY(MulNoNan, FLOATS, y == 0 ? 0 : x * y)
BINARY(SquaredDifference, FLOATS, (x - y) * (x - y))
BINARY(Pow, FLOATS, std::pow(x, y))
BINARY(Maximum, NUMBERS, larger(x, y))
BINARY(Minimum, NUMBERS, smaller(x, y))
BINARY(Less, NUMBERS, x < y)
BINARY(LessEqual, NUMBERS, x <= y)
BINARY(Greater, NUMBERS, x > y)
BINARY(GreaterEqual, NUMBERS, x >= y)
BINARY(LogicalAnd, Bool, bool(x &&y))
BINARY(LogicalOr, Bool, bool(x || y))
BINARY(BitwiseAnd, INDICES, x &y)
BINARY(BitwiseOr, INDICES, x | y)
BINARY(BitwiseXor, INDICES, x ^ y)

template <bool is_equal>
static Kernel equality(const Node &node) {
    const Kernel compare =
        binary<NUMBERS, Bool, Text>(node, [](auto x, auto y) { return (x == y) == is_equal; });
    if (node.integer("incompatible_shape_error")) return compare;
    return [=](Step &k) {
        if (k[0].shape == k[1].shape || !k[0].rank() || !k[1].rank())
            compare(k);
        else
            k.leave_to_python();
    };
}
OP(Equal) { return equality<true>(node); }
OP(NotEqual) { return equality<false>(node); }

OP(Mul) {
    if (node.input(0) != DType::C64) return binary<NUMBERS>(node, std::multiplies<>());
    return binary<Complex>(node, [](Complex x, Complex y) {
        return Complex{x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real};
    });
}

static Tensor sum_of(Step &k, const Tensor &a, const Tensor &b) {
    return with_type<NUMBERS>(a.dtype, [&](auto zero) {
        return combined<decltype(zero)>(k, a, b, std::plus<decltype(zero)>());
    });
}

OP(Add) {
    if (node.input(0) == DType::String)
        return [](Step &k) {
            k.set(0, combined<Text>(k, k[0], k[1], [&](Text x, Text y) {
                      char *joined = k.text(x.size() + y.size());
                      std::copy(y.begin(), y.end(), std::copy(x.begin(), x.end(), joined));
                      return Text(joined, x.size() + y.size());
                  }));
        };
    with_type<NUMBERS>(node.input(0), [](auto) {});
    return [](Step &k) { k.set(0, sum_of(k, k[0], k[1])); };
}

OP(AddN) {
    with_type<NUMBERS>(node.input(0), [](auto) {});
    return [](Step &k) {
        Tensor sum = k[0];
        for (int input = 1; input < k.count; input++)
            sum = sum_of(k, sum, k[input].of_shape(sum.shape));
        k.set(0, std::move(sum));
    };
}

OP(BiasAdd) {
    with_type<NUMBERS>(node.input(0), [](auto) {});
    return [given = node.integer("axis")](Step &k) {
        const int axis = axis_of(given, k[0].of_least_rank(2).rank());
        Shape shape = k[1].of_shape({k[0].shape[axis]}).shape;
        while (shape.rank < k[0].rank() - axis) shape.add(1);
        k.set(0, sum_of(k, k[0], k[1].view(shape)));
    };
}

OP(ClipByValue) {
    return with_type<NUMBERS>(node.input(0), [](auto zero) -> Kernel {
        using T = decltype(zero);
        return [](Step &k) {
            for (int bound : {1, 2}) require(!k[bound].rank() || k[bound].shape == k[0].shape);
            const Tensor below =
                combined<T>(k, k[0], k[2], [](T x, T high) { return high < x ? high : x; });
            k.set(0, combined<T>(k, below, k[1], [](T x, T low) { return x < low ? low : x; }));
        };
    });
}

OP(Select) {
    return [](Step &k) { select(k, k[0]); };
}

OP(SelectRows) {
    return [](Step &k) {
        const Shape &shape = k[1].of_shape(k[2].shape).shape;
        Shape flags = k[0].shape;
        require(!flags.rank || flags == shape || flags == shape.before(1));
        while (flags.rank < shape.rank) flags.add(1);
        select(k, k[0].view(flags));
    };
}

}  // namespace host
