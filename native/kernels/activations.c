#include "activations.h"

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
    // The normal distribution's tail, within 2e-7 of its value. rules/elementwise.py has it too.
    static const float fit[] = {0.0354264226f, -0.156170302f, 0.204578243f, -0.0520546164f,
                                0.127703059f,  0.10017243f,   0.120712712f, 0.119631969f};
    Vector t = 1 / (magnitude(x) * 0.3f + 1), series = splat(fit[0]);
    UNROLLED for (int i = 1; i < 8; i++) series = series * t + fit[i];
    Vector tail = series * t * exponential(x * x * -0.5f);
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
