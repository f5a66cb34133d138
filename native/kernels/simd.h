// Vectors of floats, as wide as the instruction set that this build is for.
#pragma once
#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

#ifdef __AVX512F__
#define LANES 16
#define INTRINSIC(name) _mm512_##name##_ps
#else
#define LANES 8
#define INTRINSIC(name) _mm256_##name##_ps
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));

INLINE int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
INLINE int64_t padded(int64_t count) { return divide_up(count, LANES) * LANES; }

INLINE Vector splat(float x) { return INTRINSIC(set1)(x); }
INLINE Vector load(const float *from) { return INTRINSIC(loadu)(from); }
INLINE void store(float *to, Vector x) { INTRINSIC(storeu)(to, x); }
INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return INTRINSIC(fmadd)(a, b, c); }

// These give their second operand if either is NaN.
INLINE Vector larger(Vector a, Vector b) { return INTRINSIC(max)(a, b); }
INLINE Vector smaller(Vector a, Vector b) { return INTRINSIC(min)(a, b); }
INLINE Vector clamp(Vector x, float low, float high) {
    return smaller(splat(high), larger(splat(low), x));
}

INLINE Vector magnitude(Vector x) { return (Vector)((Integers)x & INT32_MAX); }

INLINE Vector choose(Integers condition, Vector then, Vector otherwise) {
    return (Vector)((condition & (Integers)then) | (~condition & (Integers)otherwise));
}

#ifdef __AVX512F__
INLINE Vector load_masked(const float *from, int count) {
    return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
INLINE void store_masked(float *to, Vector x, int count) {
    _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
}
INLINE Vector load_lanes(const float *from, int64_t first, int64_t end) {
    return _mm512_maskz_loadu_ps(first < end ? (1 << end) - (1 << first) : 0, from);
}
#else
INLINE __m256i first_lanes(int count) {
    return (__m256i)((Integers){0, 1, 2, 3, 4, 5, 6, 7} < count);
}
INLINE Vector load_masked(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}
INLINE void store_masked(float *to, Vector x, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), x);
}
INLINE Vector load_lanes(const float *from, int64_t first, int64_t end) {
    return _mm256_maskload_ps(from, _mm256_andnot_si256(first_lanes(first), first_lanes(end)));
}
#endif

// These touch no more than `count` floats. The other lanes load as zeros.
INLINE Vector load_some(const float *from, int64_t count) {
    return count >= LANES ? load(from) : load_masked(from, count);
}
INLINE void store_some(float *to, Vector x, int64_t count) {
    count >= LANES ? store(to, x) : store_masked(to, x, count);
}

// A narrower store straddles two cache lines less often.
INLINE void store_at_least(float *to, Vector x, int64_t count) {
    if (count <= 4)
        __builtin_memcpy(to, &x, 16);
    else if (count <= 8)
        __builtin_memcpy(to, &x, 32);
    else
        store(to, x);
}

INLINE float sum_of_lanes(Vector x) {
#ifdef __AVX512F__
    return _mm512_reduce_add_ps(x);
#else
    return ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
#endif
}

INLINE float largest_lane(Vector x) {
#ifdef __AVX512F__
    return _mm512_reduce_max_ps(x);
#else
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    return MOST(MOST(half[0], half[1]), MOST(half[2], half[3]));
#endif
}
