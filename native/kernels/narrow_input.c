// Turns a layer's input into bytes or bfloat16s, once, however many windows read each value.
#include <float.h>

#include "narrow.h"

#define WORK_PER_VALUE 16  // in multiply-adds of the same time
#define SIGN 0x80000000

#if LANES == 16
#define INTEGER_INTRINSIC(name, ...) _mm512_##name(__VA_ARGS__)
typedef __m512i Register;
#else
#define INTEGER_INTRINSIC(name, ...) _mm256_##name(__VA_ARGS__)
typedef __m256i Register;
#endif

// The bits of two floats. As signed integers, the largest bits are the highest value's, and as
// unsigned ones the lowest's. A NaN beats any number of its sign, so none goes unseen.
typedef union {
    struct { int32_t high_bits; uint32_t low_bits; };
    struct { float high, low; };
} Extremes;
static const Extremes ZEROS = {{0, SIGN}};

INLINE Extremes joined(Extremes a, Extremes b) {
    return (Extremes){{MOST(a.high_bits, b.high_bits), MOST(a.low_bits, b.low_bits)}};
}

INLINE Vector smoothed(const float *values, const float *factors, int64_t at, int64_t count) {
    const Vector x = load_some(values + at, count);
    return factors ? x * load(factors + at) : x;
}

static Extremes extremes_of(const NarrowInput *in, int64_t first, int64_t end) {
    const float *factors = in->factors, *values = in->values + first * in->channels;
    const float *last = in->values + end * in->channels;
    const int64_t run = factors ? in->channels : last - values;
    Register high = {}, low = {};
#define SEE(count)                                                        \
    const Register x = (Register)smoothed(values, factors, at, count);    \
    high = INTEGER_INTRINSIC(max_epi32, high, x), low = INTEGER_INTRINSIC(max_epu32, low, x)
    for (; values < last; values += run) {
        int64_t at = 0;
        for (; at + LANES <= run; at += LANES) { SEE(LANES); }
        if (at < run) { SEE(run - at); }
    }
    Extremes found = ZEROS;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        found = joined(found, (Extremes){{((Integers)high)[lane], ((Words)low)[lane]}});
    return found;
}

static Grid grid_for(Extremes e, const float *fixed) {
    if (isnan(e.high) || isnan(e.low)) return (Grid){NAN, 0};
    if (fixed) return (Grid){fixed[0], fixed[1]};
    const float scale = MOST(e.high / 255 - e.low / 255, FLT_MIN);
    return isinf(scale) ? (Grid){NAN, 0} : (Grid){scale, __builtin_rintf(-e.low * (1 / scale))};
}

// These two give a vector's values in its first words.
INLINE Words as_bytes(Vector x, float inverse, int32_t zero) {
    // What is too low for an integer becomes the lowest, and the packing clamps the rest.
    const Vector levels = smaller(x * inverse, splat(255));
    const Register whole = (Register)((Integers)INTEGER_INTRINSIC(cvtps_epi32, levels) + zero);
#if LANES == 16
    return (Words)_mm512_castsi128_si512(
        _mm512_cvtusepi32_epi8(_mm512_max_epi32(whole, (Register){})));
#else
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    return (Words)_mm256_castsi128_si256(_mm_packus_epi16(shorts, shorts));
#endif
}

INLINE Words as_bfloat16s(Vector x) {
#if LANES == 16
    const Words bits = (Words)x, rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    const Vector kept = choose(x != x, (Vector)((Words){} + 0x7FC0), (Vector)rounded);
    return (Words)_mm512_castsi256_si512(_mm512_cvtepi32_epi16((Register)kept));
#else
    __builtin_unreachable();  // no processor multiplies them without AVX-512
#endif
}

INLINE void narrow_as(const NarrowInput *in, int64_t first, int64_t end, Grid grid,
                      bool is_bfloat16) {
    const int64_t channels = in->channels, words = in->words, step = in->step;
    const int vector_words = LANES / (is_bfloat16 ? 2 : 4);
    const float *values = in->values + first * channels, *factors = in->factors;
    const float inverse = 1 / grid.scale;
    Word *pixel = in->narrowed + first * step;
#define NARROWED(count)                                          \
    (is_bfloat16 ? as_bfloat16s(load_some(values + at, count))   \
                 : as_bytes(smoothed(values, factors, at, count), inverse, grid.zero))
    for (; first < end; first++, values += channels, pixel += step) {
        int64_t at = 0, done = 0;
        for (; at + LANES <= channels; at += LANES, done += vector_words) {
            const Words narrowed = NARROWED(LANES);
            __builtin_memcpy(pixel + done, &narrowed, vector_words * sizeof(Word));
        }
        if (at < channels) {
            const Words narrowed = NARROWED(channels - at);
            UNROLLED for (int i = 0; i < vector_words; i++)
                if (done < words) pixel[done++] = narrowed[i];
        }
        while (done < words) pixel[done++] = 0;
    }
}

typedef struct {
    const NarrowInput *input;
    int64_t tasks, parts;  // of all the images, and of each
    Extremes *extremes;    // of each part, if there are several
} Job;

// The first pixel of a part. Parts are numbered through all the images.
static int64_t part_pixel(const Job *job, int64_t part) {
    const int64_t pixels = job->input->pixels;
    if (job->parts == 1) return part * pixels;
    return part / job->parts * pixels + part_start(pixels, part % job->parts, job->parts);
}

static void measure_part(void *shared, size_t part) {
    const Job *job = shared;
    job->extremes[part] = extremes_of(job->input, part_pixel(job, part), part_pixel(job, part + 1));
}

static void narrow_parts(void *shared, size_t task) {
    const Job *job = shared;
    const NarrowInput *in = job->input;
    const int64_t parts = job->parts, total = in->images * parts;
    const int64_t last = part_start(total, task + 1, job->tasks);
    for (int64_t part = part_start(total, task, job->tasks); part < last; part++) {
        const int64_t first = part_pixel(job, part), end = part_pixel(job, part + 1);
        const int64_t image = parts == 1 ? part : part / parts;
        Grid grid = {1, 0};
        if (LANES == 16 && in->is_bfloat16) {
            narrow_as(in, first, end, grid, true);
        } else {
            Extremes found = parts == 1 ? extremes_of(in, first, end) : ZEROS;
            for (int64_t i = 0; parts > 1 && i < parts; i++)
                found = joined(found, job->extremes[image * parts + i]);
            grid = grid_for(found, in->fixed_grid);
            narrow_as(in, first, end, grid, false);
        }
        if (part == image * parts) in->grids[image] = grid;
    }
}

bool narrow_input(Call *call, NarrowInput *in) {
    const int64_t pixels = in->images * in->pixels;
    const int64_t threads = threads_for(call, pixels * in->channels * WORK_PER_VALUE);
    // A whole image is still in the cache when its extremes are known, so splitting comes last.
    const bool is_even = in->images % threads == 0 || in->images >= 4 * threads;
    const int64_t parts = is_even ? 1 : LEAST(threads, in->pixels), total = in->images * parts;
    const int64_t words = (pixels + AMX_ROWS) * in->step;
    const int64_t size =
        words + (in->images * sizeof(Grid) + total * sizeof(Extremes)) / sizeof(Word);
    if (!(in->narrowed = (Word *)make_output(call, 1, 1, &size))) return false;
    in->grids = (Grid *)(in->narrowed + words);
    Job job = {in, LEAST(total, 4 * threads), parts, (Extremes *)(in->grids + in->images)};
    if (parts > 1 && !in->is_bfloat16) run_tasks(call, threads, measure_part, &job, total);
    run_tasks(call, threads, narrow_parts, &job, job.tasks);
    return !call->refused;
}
