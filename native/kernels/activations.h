// Activation functions. Each passes NaN on.
#pragma once
#include <math.h>

#include "interface.h"
#include "simd.h"

typedef struct {
    float low, high;
} Bounds;

// Kernels clamp in registers, and leave the other functions to `activate_curved`.
INLINE Bounds bounds_of(Activation kind) {
    return (Bounds){kind > AFFINE && kind <= HARD_SIGMOID ? 0 : -INFINITY,
                    kind == RELU6 ? 6 : kind == HARD_SIGMOID ? 1 : INFINITY};
}

// exp(x) = *power * (1 + the result). The power is 0 below -87.7, and infinite above 88.4.
INLINE Vector split_exponential(Vector x, Vector *power) {
    const float rounder = 0x1.8p23f + 127;  // leaves a biased exponent in the lowest bits
    x = clamp(x, -88, 89);
    Vector shifted = x * (float)M_LOG2E + rounder, whole = shifted - rounder;
    Vector r = (x - whole * 0.693359375f) - whole * (float)(M_LN2 - 0.693359375);
    *power = (Vector)((Integers)shifted << 23);
    Vector series = r * (1.f / 5040) + 1.f / 720;
    series = (((series * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
    return multiply_add(series, r * r, r);
}

INLINE Vector exponential(Vector x) {
    Vector power, rest = split_exponential(x, &power);
    return power * (rest + 1);
}

void activate(float *values, int64_t count, Activation kind);

INLINE void activate_curved(float *values, int64_t count, Activation kind) {
    if (kind > HARD_SIGMOID) activate(values, count, kind);
}
