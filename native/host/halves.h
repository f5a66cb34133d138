// The two floats of 16 bits, which are only stored and converted. Loops over these vectorise.
#pragma once
#include "tensor.h"

namespace host {

inline uint32_t bits_of(float x) {
    uint32_t bits;
    std::memcpy(&bits, &x, 4);
    return bits;
}

inline float float_of(uint32_t bits) {
    float x;
    std::memcpy(&x, &bits, 4);
    return x;
}

// Both round to the nearest, and ties to even.
struct BFloat16 {
    uint16_t bits;
    BFloat16() = default;
    explicit BFloat16(float x) {
        const uint32_t wide = bits_of(x);
        bits = (x != x ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    operator float() const { return float_of(uint32_t(bits) << 16); }
};

struct Float16 {
    static constexpr uint32_t REBIAS = (127 - 15) << 23;
    uint16_t bits;
    Float16() = default;
    explicit Float16(float x) {
        const uint32_t size = bits_of(x) & 0x7fffffff;
        const uint32_t normal = (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
        // The last digit of a half is worth 2 ** -24, as that of a subnormal float16 is.
        const uint32_t subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
        const uint32_t finite = size < bits_of(0x1p-14f) ? subnormal : normal;
        const uint32_t beyond = x != x ? 0x7e00 : 0x7c00;
        bits = (bits_of(x) >> 16 & 0x8000) | (size < bits_of(0x1p16f) ? finite : beyond);
    }
    operator float() const {
        const int32_t size = bits & 0x7fff;
        const uint32_t normal = (size << 13) + (size < 0x7c00 ? REBIAS : 2 * REBIAS);
        const uint32_t subnormal = bits_of(float(size) * 0x1p-24f);
        return float_of(uint32_t(bits & 0x8000) << 16 | (size < 0x400 ? subnormal : normal));
    }
};

template <>
inline constexpr DType DTYPE<BFloat16> = DType::BF16;
template <>
inline constexpr DType DTYPE<Float16> = DType::F16;
#define HALVES BFloat16, Float16

}  // namespace host
