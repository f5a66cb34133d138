// For the AVX-512 build, plain loops in place of the intrinsics that narrowed layers use.
#pragma once
#include <stdint.h>
#define EACH_LANE(count) for (int i = 0; i < (count); i++)

#ifndef WIDE_STAND_INS
#include_next <immintrin.h>
#else
#define __AVX512F__ 1
typedef float __m512 __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef uint8_t Bytes128 __attribute__((vector_size(16)));
typedef uint16_t Shorts256 __attribute__((vector_size(32)));

#define BY_LANE(type, name, parameters, lane) \
    static type _mm512_##name parameters {    \
        type result;                          \
        EACH_LANE(16) result[i] = lane;       \
        return result;                        \
    }
BY_LANE(__m512, set1_ps, (float x), x)
BY_LANE(__m512, fmadd_ps, (__m512 a, __m512 b, __m512 c), __builtin_fmaf(a[i], b[i], c[i]))
BY_LANE(__m512, max_ps, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(__m512, min_ps, (__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
BY_LANE(__m512, maskz_loadu_ps, (int mask, const float *from), mask >> i & 1 ? from[i] : 0)
BY_LANE(__m512i, max_epi32, (__m512i a, __m512i b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(__m512i, max_epu32, (__m512i a, __m512i b), (uint32_t)a[i] > (uint32_t)b[i] ? a[i] : b[i])
BY_LANE(__m512i, cvtps_epi32, (__m512 x),
        __builtin_fabsf(x[i]) < 0x1p31f ? (int32_t)__builtin_rintf(x[i]) : INT32_MIN)
BY_LANE(Bytes128, cvtusepi32_epi8, (__m512i x), (uint32_t)x[i] > 255 ? 255 : x[i])
BY_LANE(Shorts256, cvtepi32_epi16, (__m512i x), x[i])

// The real ones leave the upper lanes undefined.
#define WIDENING(name, type)                 \
    static __m512i _mm512_##name(type x) {   \
        __m512i wide = (__m512i){} - 1;      \
        __builtin_memcpy(&wide, &x, sizeof x); \
        return wide;                         \
    }
WIDENING(castsi128_si512, Bytes128)
WIDENING(castsi256_si512, Shorts256)

static void _mm512_mask_storeu_ps(float *to, int mask, __m512 x) {
    EACH_LANE(16) if (mask >> i & 1) to[i] = x[i];
}
#define _mm512_loadu_ps(from) _mm512_maskz_loadu_ps(-1, from)
#define _mm512_storeu_ps(to, x) _mm512_mask_storeu_ps(to, -1, x)

static float _mm512_reduce_add_ps(__m512 x) {
    EACH_LANE(15) x[15] += x[i];
    return x[15];
}
float _mm512_reduce_max_ps(__m512 x);  // only attention calls it
#endif
