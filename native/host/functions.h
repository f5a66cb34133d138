// Functions of one number. Those of a float are written so that a loop over them vectorises.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

namespace host {

inline float power_of_two(int32_t exponent) {
    const uint32_t bits = uint32_t(exponent + 127) << 23;
    float power;
    std::memcpy(&power, &bits, 4);
    return power;
}

// exp(x) = 2 ** exponent * (1 + the result), for x of a moderate size or NaN.
inline float split_exponential(float x, int32_t &exponent) {
    constexpr float ROUNDER = 0x1.8p23f,
                    LN2_HIGH = 0.693359375f;  // leaves an integer in the low bits
    const float shifted = x * float(M_LOG2E) + ROUNDER, whole = shifted - ROUNDER;
    std::memcpy(&exponent, &shifted, 4);
    exponent -= 0x4b400000;
    const float r = (x - whole * LN2_HIGH) - whole * float(M_LN2 - LN2_HIGH);
    const float series =
        ((((r * (1.f / 5040) + 1.f / 720) * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r +
        0.5f;
    return series * (r * r) + r;
}

inline float exponential(float x) {
    int32_t exponent;
    const float rest = split_exponential(x < -105 ? -105 : x > 89 ? 89 : x, exponent);
    // In two steps, so that it reaches the subnormal numbers and infinity.
    return (rest + 1) * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}
inline double exponential(double x) { return std::exp(x); }

inline float hyperbolic_tangent(float x) {
    int32_t exponent;
    const float size = std::fabs(x),
                rest = split_exponential(2 * (size > 10 ? 10 : size), exponent);
    const float power = power_of_two(exponent), above_one = power * rest + (power - 1);
    return std::copysign(above_one / (above_one + 2), x);
}
inline double hyperbolic_tangent(double x) { return std::tanh(x); }

// These pass NaN on.
template <class T>
T larger(T a, T b) {
    return a > b || a != a ? a : b;
}
template <class T>
T smaller(T a, T b) {
    return a < b || a != a ? a : b;
}

}  // namespace host
