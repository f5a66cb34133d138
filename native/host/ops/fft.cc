// The Fourier transform of real rows whose length is a power of two, and its inverse.
#include "../walk.h"

namespace host {
namespace {

constexpr Int MAX_LENGTH = 1 << 14;
constexpr int LANES = 8;  // rows that are transformed side by side
typedef float Lanes __attribute__((vector_size(4 * LANES)));

struct alignas(32) Point {
    Lanes real, imag;
};

// exp(-2 pi i n / MAX_LENGTH), for half a turn and one more.
const std::vector<Complex> &twiddles() {
    static const std::vector<Complex> all = [] {
        std::vector<Complex> made;
        for (Int n = 0; n <= MAX_LENGTH / 2; n++)
            made.push_back({float(std::cos(2 * M_PI * n / MAX_LENGTH)),
                            float(-std::sin(2 * M_PI * n / MAX_LENGTH))});
        made[MAX_LENGTH / 4].real = made[MAX_LENGTH / 2].imag = 0;
        return made;
    }();
    return all;
}

template <size_t... lane>
Point across(const float *const *rows, Int at, std::index_sequence<lane...>) {
    return {Lanes{rows[lane][at]...}, Lanes{rows[lane][at + 1]...}};
}

inline Point turned(const Point &point, Complex by) {
    return {point.real * by.real - point.imag * by.imag,
            point.real * by.imag + point.imag * by.real};
}

inline void butterfly(Point &a, Point &b, Complex turn) {
    const Point first = a, second = turned(b, turn);
    a = {first.real + second.real, first.imag + second.imag};
    b = {first.real - second.real, first.imag - second.imag};
}

// In place, from the order of reversed bits. Two passes at a time, so that each point is stored
// once.
inline void transform(Point *points, Int count, const Complex *turns) {
    Int half = 1;
    if (__builtin_ctzll(count) % 2) {
        for (Int i = 0; i < count; i += 2) butterfly(points[i], points[i + 1], turns[0]);
        half = 2;
    }
    for (; half < count; half *= 4)
        for (Int i = 0, step = MAX_LENGTH / 4 / half; i < half; i++) {
            const Complex inner = turns[2 * i * step], low = turns[i * step],
                          high = turns[(i + half) * step];
            for (Int first = i; first < count; first += 4 * half) {
                Point *at = points + first;
                Point a = at[0], b = at[half], c = at[2 * half], d = at[3 * half];
                butterfly(a, b, inner), butterfly(c, d, inner), butterfly(a, c, low),
                    butterfly(b, d, high);
                at[0].real = a.real, at[half].real = b.real, at[2 * half].real = c.real,
                at[3 * half].real = d.real;
                at[0].imag = a.imag, at[half].imag = b.imag, at[2 * half].imag = c.imag,
                at[3 * half].imag = d.imag;
            }
        }
}

bool is_supported(Int length) {
    return 2 <= length && length <= MAX_LENGTH && !(length & (length - 1));
}

// Where an infinity turns into NaN depends on the order of the sums, so NumPy decides.
bool is_finite(const float *x, Int count) {
    int others = 0;
    vectorised([&] {
        for (Int i = 0; i < count; i++) others |= x[i] - x[i] != 0;
    });
    return !others;
}

Ints with_reversed_bits(Int count) {
    Ints places(count);
    for (Int i = 1; i < count; i++) places[i] = places[i / 2] / 2 + i % 2 * count / 2;
    return places;
}

}  // namespace

// Even items are taken as real parts and odd ones as imaginary, which halves the length.
OP(RFFT) {
    require(node.input(0) == DType::F32 && node.output() == DType::C64);
    return [](Step &k) {
        const Int length = k[1].of_shape({1}).lone_index(), width = k[0].shape.last(),
                  half = length / 2;
        const float *x = k[0].as<float>();
        if (!is_supported(length) || width < length || !is_finite(x, k[0].size))
            return k.leave_to_python();
        Complex *out = k.make<Complex>(0, k[0].shape.before(k[0].rank() - 1).add(half + 1));
        const Complex *turns = twiddles().data();
        std::vector<Point> points(half);
        const Ints places = with_reversed_bits(half);
        for (Int first = 0, rows = k[0].size / width; first < rows; first += LANES) {
            k.spend(LANES * length);
            vectorised([&, step = MAX_LENGTH / length, lanes = std::min<Int>(LANES, rows - first)] {
                const float *starts[LANES];
                for (Int lane = 0; lane < LANES; lane++)
                    starts[lane] = x + (first + std::min(lane, lanes - 1)) * width;
                for (Int i = 0; i < half; i++)
                    points[places[i]] = across(starts, 2 * i, std::make_index_sequence<LANES>());
                transform(points.data(), half, turns);
                for (Int i = 0; i <= half; i++) {
                    const Point &a = points[i & (half - 1)], &b = points[(half - i) & (half - 1)];
                    const Point even{(a.real + b.real) / 2, (a.imag - b.imag) / 2},
                        odd{(a.imag + b.imag) / 2, (b.real - a.real) / 2};
                    const Complex turn = turns[i * step];
                    const Lanes real = even.real + (odd.real * turn.real - odd.imag * turn.imag);
                    const Lanes imag = even.imag + (odd.real * turn.imag + odd.imag * turn.real);
                    for (Int lane = 0; lane < lanes; lane++)
                        out[(first + lane) * (half + 1) + i] = {real[lane], imag[lane]};
                }
            });
        }
    };
}

// The same steps backwards. Conjugating before and after turns the transform into its inverse.
OP(IRFFT) {
    require(node.input(0) == DType::C64 && node.output() == DType::F32);
    return [](Step &k) {
        const Int length = k[1].of_shape({1}).lone_index(), width = k[0].shape.last(),
                  half = length / 2;
        const Complex *x = k[0].as<Complex>(), *turns = twiddles().data();
        if (!is_supported(length) || width <= half ||
            !is_finite(reinterpret_cast<const float *>(x), 2 * k[0].size))
            return k.leave_to_python();
        float *out = k.make<float>(0, k[0].shape.before(k[0].rank() - 1).add(length));
        std::vector<Point> points(half);
        const Ints places = with_reversed_bits(half);
        for (Int first = 0, rows = k[0].size / width; first < rows; first += LANES) {
            k.spend(LANES * length);
            vectorised([&, step = MAX_LENGTH / length, lanes = std::min<Int>(LANES, rows - first)] {
                const float *starts[LANES];
                for (Int lane = 0; lane < LANES; lane++)
                    starts[lane] = &x[(first + std::min(lane, lanes - 1)) * width].real;
                for (Int i = 0; i < half; i++) {
                    Point a = across(starts, 2 * i, std::make_index_sequence<LANES>()),
                          b = across(starts, 2 * (half - i), std::make_index_sequence<LANES>());
                    if (!i) a.imag = b.imag = Lanes{};  // those of a real row are zero
                    const Complex turn = turns[i * step];
                    const Point odd =
                        turned({a.real - b.real, a.imag + b.imag}, {turn.real, -turn.imag});
                    points[places[i]] = {a.real + b.real - odd.imag, b.imag - a.imag - odd.real};
                }
                transform(points.data(), half, turns);
                for (Int lane = 0; lane < lanes; lane++)
                    for (Int i = 0; i < half; i++) {
                        float *pair = out + (first + lane) * length + 2 * i;
                        pair[0] = points[i].real[lane] / length,
                        pair[1] = -points[i].imag[lane] / length;
                    }
            });
        }
    };
}

}  // namespace host
