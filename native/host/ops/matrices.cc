// Products and solves of matrices that are too small to be worth a call to ONNX Runtime or LAPACK.
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "../walk.h"

namespace host {
namespace {

struct Sizes {
    Int rows, depth, columns;
};

template <class T>
void multiply_plainly(const T *a, const T *b, T *out, Sizes s) {
    vectorised([=] {
        for (Int row = 0; row < s.rows; row++) {
            T *__restrict sums = out + row * s.columns;
            std::fill_n(sums, s.columns, 0);
            for (Int d = 0; d < s.depth; d++)
                for (Int c = 0; c < s.columns; c++)
                    sums[c] += a[row * s.depth + d] * b[d * s.columns + c];
        }
    });
}

#ifdef __x86_64__
#define WITH_FMA __attribute__((target("avx2,fma")))

// Each sum runs over the depth in order, so a row's answer is the same in a tile of any size.
template <int ROWS, int VECTORS, bool is_partial = false>
WITH_FMA inline void tile(const float *a, const float *b, float *out, Sizes s, int lanes = 8) {
    const __m256i mask =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256 sums[ROWS][VECTORS];
#pragma GCC unroll 12
    for (int i = 0; i < ROWS * VECTORS; i++) sums[i / VECTORS][i % VECTORS] = _mm256_setzero_ps();
    for (Int d = 0; d < s.depth; d++, a++, b += s.columns) {
#pragma GCC unroll 12
        for (int i = 0; i < ROWS * VECTORS; i++) {
            const int row = i / VECTORS, v = i % VECTORS;
            const __m256 right =
                is_partial ? _mm256_maskload_ps(b, mask) : _mm256_loadu_ps(b + 8 * v);
            sums[row][v] = _mm256_fmadd_ps(_mm256_set1_ps(a[row * s.depth]), right, sums[row][v]);
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < ROWS * VECTORS; i++) {
        const int row = i / VECTORS, v = i % VECTORS;
        if (is_partial)
            _mm256_maskstore_ps(out + row * s.columns, mask, sums[row][v]);
        else
            _mm256_storeu_ps(out + row * s.columns + 8 * v, sums[row][v]);
    }
}

template <int ROWS, int VECTORS>
WITH_FMA void band(const float *a, const float *b, float *out, Sizes s) {
    Int c = 0;
    for (; c + 8 * VECTORS <= s.columns; c += 8 * VECTORS)
        tile<ROWS, VECTORS>(a, b + c, out + c, s);
    for (; c + 16 <= s.columns; c += 16) tile<ROWS, 2>(a, b + c, out + c, s);
    for (; c < s.columns; c += 8)
        tile<ROWS, 1, true>(a, b + c, out + c, s, std::min<Int>(s.columns - c, 8));
}

void multiply(const float *a, const float *b, float *out, Sizes s) {
    if (!HAS_AVX2) return multiply_plainly(a, b, out, s);
    Int row = 0;
    for (; row + 6 <= s.rows; row += 6) band<6, 2>(a + row * s.depth, b, out + row * s.columns, s);
    for (; row + 2 <= s.rows; row += 2) band<2, 4>(a + row * s.depth, b, out + row * s.columns, s);
    if (row < s.rows) band<1, 8>(a + row * s.depth, b, out + row * s.columns, s);
}
#endif

template <class T>
void multiply(const T *a, const T *b, T *out, Sizes s) {
    multiply_plainly(a, b, out, s);
}

Tensor flipped_if(Step &k, const Tensor &matrices, bool is_wanted) {
    const int rank = matrices.of_least_rank(2).rank();
    if (!is_wanted) return matrices;
    Shape order;
    for (int axis = 0; axis < rank - 2; axis++) order.add(axis);
    return transposed(k, matrices, order + Shape{rank - 1, rank - 2});
}

// Calls `visit` with the number of each result, and of the two matrices that it comes from.
template <class Visit>
void for_each_pair(const Shape &first, const Shape &second, Visit visit) {
    const Shape batch = broadcast(first, second);
    const Walk<2> walk(batch, {broadcast_strides(first, batch), broadcast_strides(second, batch)});
    walk.runs([&](Int done, auto at) {
        for (Int i = 0; i < walk.length(); i++)
            visit(done + i, at[0] + i * walk.step(0), at[1] + i * walk.step(1));
    });
}

Shape batch_of(const Tensor &matrices) { return matrices.shape.before(matrices.rank() - 2); }

constexpr Int MOST_SOLVED = 1 << 22;  // multiplications; with more, LAPACK's blocks are faster

}  // namespace

OP(Dot) {
    const Ints flips = node.integers("transposes");
    require(flips.size() == 2 && node.input(0) == node.output() && node.input(1) == node.output());
    return with_type<NUMBERS>(node.output(), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=, broadcasts = node.integer("broadcasts")](Step &k) {
            const Tensor a = flipped_if(k, k[0], flips[0]), b = flipped_if(k, k[1], flips[1]);
            Shape left = batch_of(a);
            const Shape right = batch_of(b);
            Sizes s{a.shape[left.rank], a.shape.last(), b.shape.last()};
            require(b.shape[right.rank] == s.depth && (broadcasts || left == right));
            const Tensor &out = k.make(0, broadcast(left, right) + Shape{s.rows, s.columns});
            if (!out.size) return;
            if (!right.rank) s.rows *= std::exchange(left, {}).count();
            const Int band_rows = 6 * std::max<Int>((1 << 22) / (s.depth * s.columns + 1), 1);
            for_each_pair(left, right, [&](Int result, Int first, Int second) {
                for (Int row = 0; row < s.rows; row += band_rows) {
                    const Sizes part{std::min(band_rows, s.rows - row), s.depth, s.columns};
                    k.spend((part.rows + 2) * s.depth * s.columns / 16);
                    multiply(static_cast<const T *>(a.as<T>()) + (first * s.rows + row) * s.depth,
                             static_cast<const T *>(b.as<T>()) + second * s.depth * s.columns,
                             out.as<T>() + (result * s.rows + row) * s.columns, part);
                }
            });
        };
    });
}

OP(MatrixTriangularSolve) {
    const bool is_flipped = node.integer("adjoint"), is_lower = node.integer("lower") != is_flipped;
    return with_type<FLOATS>(node.output(), [&](auto zero) -> Kernel {
        using T = decltype(zero);
        return [=](Step &k) {
            const Tensor matrices = flipped_if(k, k[0], is_flipped), &given = k[1].of_least_rank(2);
            const Int size = matrices.shape.last(), width = given.shape.last();
            require(matrices.shape[matrices.rank() - 2] == size &&
                    given.shape[given.rank() - 2] == size);
            if (times(size * size, width) > MOST_SOLVED) return k.leave_to_python();
            const Tensor &out =
                k.make(0, broadcast(batch_of(matrices), batch_of(given)) + Shape{size, width});
            fill(out, given);
            for_each_pair(batch_of(matrices), batch_of(given), [&](Int result, Int first, Int) {
                k.spend(size * size * width / 4);
                const T *matrix = matrices.as<T>() + first * size * size;
                T *x = out.as<T>() + result * size * width;
                vectorised([=] {
                    for (Int n = 0; n < size; n++) {
                        const Int row = is_lower ? n : size - 1 - n;
                        T *__restrict solved = x + row * width;
                        for (Int known = is_lower ? 0 : row + 1; known < (is_lower ? row : size);
                             known++)
                            for (Int c = 0; c < width; c++)
                                solved[c] -= matrix[row * size + known] * x[known * width + c];
                        for (Int c = 0; c < width; c++) solved[c] /= matrix[row * size + row];
                    }
                });
            });
            require(std::all_of(out.as<T>(), out.as<T>() + out.size,
                                [](T x) { return std::isfinite(x); }));
        };
    });
}

// The main diagonal alone.
OP(MatrixDiagPartV3) {
    return [](Step &k) {
        const Tensor &x = k[0].of_least_rank(2);
        if (k[1].size != 1 || k[1].rank() > 1 || k[1].lone_index()) return k.leave_to_python();
        k[2].of_rank(0);
        Shape strides = x.shape.strides().before(x.rank() - 1);
        strides[x.rank() - 2]++;
        k.set(0, strided(k, x, batch_of(x).add(std::min(x.shape[x.rank() - 2], x.shape.last())),
                         {0, strides}));
    };
}

}  // namespace host
