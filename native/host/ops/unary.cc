// Element-wise ops of one input.
#include <limits>

#include "../functions.h"
#include "../halves.h"
#include "../kernel.h"

namespace host {
namespace {

template <class... Types, class Function>
Kernel unary(const Node &node, Function function) {
    return with_type<Types...>(node.input(0), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        using Given = decltype(function(zero));
        using Result = std::conditional_t<std::is_same_v<Given, bool>, Bool, Given>;
        require(node.output() == DTYPE<Result>);
        return [=](Step &k) {
            const T *x = k[0].as<T>();
            Result *out = k.make<Result>(0, k[0].shape);
            vectorised([=, count = k[0].size] {
                for (Int i = 0; i < count; i++) out[i] = function(x[i]);
            });
        };
    });
}

template <class To, class From>
To converted(From x) {
    if constexpr (std::is_same_v<To, Bool>)
        return x != From(0);
    else
        return static_cast<To>(x);
}

}  // namespace

#define UNARY(name, types, formula)                                \
    OP(name) {                                                     \
        return unary<types>(node, [](auto x) { return formula; }); \
    }

UNARY(Abs, NUMBERS, std::abs(x))
UNARY(Neg, NUMBERS, -x)
UNARY(Square, NUMBERS, x *x)
UNARY(Sign, NUMBERS, x != x ? x : decltype(x)((x > 0) - (x < 0)))
UNARY(Relu, NUMBERS, larger<decltype(x)>(x, 0))
UNARY(Relu6, FLOATS, smaller<decltype(x)>(larger<decltype(x)>(x, 0), 6))
UNARY(LogicalNot, Bool, !x)
UNARY(Invert, INDICES, ~x)
UNARY(IsNan, FLOATS, x != x)
UNARY(IsInf, FLOATS, std::abs(x) == INFINITY)
UNARY(IsFinite, FLOATS, std::abs(x) < INFINITY)
UNARY(Ceil, FLOATS, std::ceil(x))
UNARY(Floor, FLOATS, std::floor(x))
UNARY(Round, FLOATS, std::nearbyint(x))
UNARY(Reciprocal, FLOATS, 1 / x)
UNARY(Sqrt, FLOATS, std::sqrt(x))
UNARY(Rsqrt, FLOATS, 1 / std::sqrt(x))
UNARY(Exp, FLOATS, exponential(x))
UNARY(Sigmoid, FLOATS, 1 / (1 + exponential(-x)))
UNARY(Tanh, FLOATS, hyperbolic_tangent(x))
UNARY(Softsign, FLOATS, x / (1 + std::abs(x)))
UNARY(Softplus, FLOATS, larger<decltype(x)>(x, 0) + std::log1p(std::exp(-std::abs(x))))
UNARY(Elu, FLOATS, x < 0 ? std::expm1(x) : x)
UNARY(Selu, FLOATS,
      decltype(x)(1.0507009873554805) *
          (x < 0 ? decltype(x)(1.6732632423543772) * std::expm1(x) : x))
UNARY(Expm1, FLOATS, std::expm1(x))
UNARY(Log, FLOATS, std::log(x))
UNARY(Log1p, FLOATS, std::log1p(x))
UNARY(Sin, FLOATS, std::sin(x))
UNARY(Cos, FLOATS, std::cos(x))
UNARY(Tan, FLOATS, std::tan(x))
UNARY(Atan, FLOATS, std::atan(x))
UNARY(Erf, FLOATS, std::erf(x))
UNARY(Erfc, FLOATS, std::erfc(x))
UNARY(Real, Complex, x.real)
UNARY(Imag, Complex, x.imag)

OP(ComplexAbs) {
    require(node.input(0) == DType::C64);
    return [](Step &k) {
        const float *x = reinterpret_cast<float *>(k[0].as<Complex>());
        vectorised([=, out = k.make<float>(0, k[0].shape), count = k[0].size] {
            for (Int i = 0; i < count; i++)
                out[i] =
                    std::sqrt(double(x[2 * i]) * x[2 * i] + double(x[2 * i + 1]) * x[2 * i + 1]);
            bool has_nan = false;
            for (Int i = 0; i < count; i++) has_nan |= out[i] != out[i];
            for (Int i = 0; has_nan && i < count; i++)
                out[i] = std::hypot(x[2 * i], x[2 * i + 1]);  // infinity wins
        });
    };
}

OP(LeakyRelu) {
    return unary<FLOATS>(
        node, [alpha = node.real("alpha")](auto x) { return x > 0 ? x : x * decltype(x)(alpha); });
}

OP(Gelu) {
    if (!node.integer("approximate"))
        return unary<FLOATS>(node,
                             [](auto x) { return x / 2 * std::erfc(x * decltype(x)(-M_SQRT1_2)); });
    return unary<FLOATS>(node, [](auto x) {
        using T = decltype(x);
        return x / 2 *
               (1 + hyperbolic_tangent(T(M_2_SQRTPI * M_SQRT1_2) * (x + T(0.044715) * x * x * x)));
    });
}

OP(RoundTo) {
    return with_type<HALVES>(node.dtype("narrow"), [&](auto narrow) {
        return unary<float>(node, [](float x) { return float(decltype(narrow)(x)); });
    });
}

OP(Cast) {
    if (node.input(0) == node.output()) return [](Step &k) { k.set(0, k[0]); };
    require(!node.integer("Truncate"));
    if (node.output() == DType::C64)
        return unary<float>(node, [](float x) { return Complex{x, 0}; });
    if (node.output() == DType::BF16 || node.output() == DType::F16)
        return with_type<HALVES>(node.output(), [&](auto target) {
            return unary<float>(node, [](float x) { return decltype(target)(x); });
        });
    if (node.output() == DType::F32)
        return unary<NUMBERS, HALVES, Bool, uint8_t, int8_t>(node, [](auto x) { return float(x); });
    return with_type<double, INDICES, Bool, uint8_t>(node.output(), [&](auto target) -> Kernel {
        using To = decltype(target);
        Kernel convert =
            unary<NUMBERS, Bool, uint8_t>(node, [](auto x) { return converted<To>(x); });
        if constexpr (std::is_integral_v<To>) {
            if (node.input(0) == DType::F32 || node.input(0) == DType::F64)
                return [=](Step &k) {
                    with_type<FLOATS>(k[0].dtype, [&](auto zero) {
                        using T = decltype(zero);
                        const T *x = k[0].as<T>(), low = T(std::numeric_limits<To>::min()) - 1,
                                high = T(std::numeric_limits<To>::max()) + 1;
                        require(std::all_of(x, x + k[0].size,
                                            [=](T value) { return low < value && value < high; }));
                    });
                    convert(k);
                };
        }
        return convert;
    });
}

}  // namespace host
