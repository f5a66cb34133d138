#include "activations.h"

INLINE Vector magnitude(Vector x) { return (Vector)((Integers)x & INT32_MAX); }
INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }
INLINE Vector softsign(Vector x) { return x / (1 + magnitude(x)); }
INLINE Vector swish(Vector x) { return x / (1 + exponential(-x)); }
INLINE Vector hard_swish(Vector x) { return x * (clamp(x + 3, 0, 6) * (1.f / 6)); }

INLINE Vector hyperbolic_tangent(Vector x) {
    Vector power, rest = split_exponential(smaller(splat(20), x + x), &power);
    Vector grown = multiply_add(power, rest, power - 1);  // exp(2x) - 1, accurate near 0 too
    return grown / (grown + 2);
}

INLINE Vector gelu(Vector x) {
    // A minimax fit to the logarithm of the normal distribution's tail. It adds 3e-8 of error.
    static const float fit[] = {-9.77873583e-7f, 1.59519241e-5f,  -7.77500463e-5f,
                                -2.11683742e-4f, 5.03786514e-3f,  -3.64774913e-2f,
                                -0.318272024f,   -0.797888279f,   -0.693147123f};
    Vector distance = magnitude(x), logarithm = splat(fit[0]);
    UNROLLED for (int i = 1; i < 9; i++) logarithm = logarithm * distance + fit[i];
    Vector tail = exponential(logarithm);
    return x * choose(x > 0, 1 - tail, tail);
}

INLINE Vector gelu_tanh(Vector x) {
    const float slope = M_2_SQRTPI * M_SQRT2;
    return x / (1 + exponential(x * (x * x * (-slope * 0.044715f) - slope)));
}

#define EACH(expression)                           \
    for (; count >= LANES; count -= LANES) {       \
        Vector x = load(values);                   \
        store(values, expression);                 \
        values += LANES;                           \
    }                                              \
    if (count) {                                   \
        Vector x = load_masked(values, count);     \
        store_masked(values, expression, count);   \
    }                                              \
    break

void activate(float *values, int64_t count, Activation kind) {
    Bounds bounds = bounds_of(kind);
    switch (kind) {
    case AFFINE: break;
    case SIGMOID: EACH(sigmoid(x));
    case TANH: EACH(hyperbolic_tangent(x));
    case SOFTSIGN: EACH(softsign(x));
    case SWISH: EACH(swish(x));
    case HARD_SWISH: EACH(hard_swish(x));
    case GELU: EACH(gelu(x));
    case GELU_TANH: EACH(gelu_tanh(x));
    default: EACH(clamp(x, bounds.low, bounds.high));
    }
}
