// The sum or the mean over neighbouring axes. Only short runs are added in float32, so the error
// does not grow with the length.
#include "host.h"
#include "simd.h"

#define RUN 32
#define MAX_COLUMNS 512  // of one task

// The values are [outer, length, inner].
typedef struct {
    const float *values;
    float *out;
    int64_t outer, length, inner, parts;
    double divisor;
} Job;

typedef double Wide __attribute__((vector_size(8 * LANES), aligned(8)));

// Adds `rows` rows of `width` floats, which lie `step` apart, to `totals`.
INLINE void add_rows(const float *values, int64_t rows, int64_t step, int64_t width, Wide *totals) {
    for (int64_t first = 0; first < rows; first += RUN) {
        const int64_t count = LEAST(RUN, rows - first);
        for (int64_t column = 0; column < width; column += LANES) {
            const float *run = values + first * step + column;
            Vector even = splat(0), odd = splat(0);
            for (int64_t i = 0; i < count; i += 2) {
                even += load_some(run + i * step, width - column);
                if (i + 1 < count) odd += load_some(run + (i + 1) * step, width - column);
            }
            totals[column / LANES] += __builtin_convertvector(even + odd, Wide);
        }
    }
}

static void sum_columns(void *shared, size_t index) {
    const Job *job = shared;
    const int64_t matrix = index / job->parts, column = index % job->parts * MAX_COLUMNS;
    const int64_t width = LEAST(MAX_COLUMNS, job->inner - column);
    Wide totals[MAX_COLUMNS / LANES];
    for (int64_t i = 0; i < width; i += LANES) totals[i / LANES] = (Wide){0};
    add_rows(job->values + matrix * job->length * job->inner + column, job->length, job->inner,
             width, totals);
    for (int64_t i = 0; i < width; i += LANES)
        store_some(job->out + matrix * job->inner + column + i,
                   __builtin_convertvector(totals[i / LANES] / job->divisor, Vector), width - i);
}

static void sum_lines(void *shared, size_t index) {
    const Job *job = shared;
    const int64_t whole = job->length / LANES, rest = job->length % LANES;
    const int64_t end = job->outer * (index + 1) / job->parts;
    for (int64_t line = job->outer * index / job->parts; line < end; line++) {
        const float *values = job->values + line * job->length;
        Wide lanes = __builtin_convertvector(load_masked(values + whole * LANES, rest), Wide);
        add_rows(values, whole, LANES, LANES, &lanes);
        double total = 0;
        UNROLLED for (int lane = 0; lane < LANES; lane++) total += lanes[lane];
        job->out[line] = total / job->divisor;
    }
}

bool sum(Call *call) {
    const SumSettings *s = call->settings;
    const Tensor *x = &call->inputs[0];
    if (x->rank < s->end_axis) return false;
    Job job = {x->data, NULL, 1, 1, 1};
    int64_t rank = 0, sizes[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        const bool is_summed = axis >= s->first_axis && axis < s->end_axis;
        int64_t *product = is_summed ? &job.length : axis < s->first_axis ? &job.outer : &job.inner;
        *product *= x->sizes[axis];
        if (!is_summed || s->keeps_axes) sizes[rank++] = is_summed ? 1 : x->sizes[axis];
    }
    if (!(job.out = make_output(call, 0, rank, sizes))) return false;
    job.divisor = s->is_mean ? job.length : 1;
    const int64_t threads = threads_for(call, x->count);
    job.parts = job.inner == 1 ? LEAST(threads, job.outer) : divide_up(job.inner, MAX_COLUMNS);
    if (job.inner == 1)
        run_tasks(call, threads, sum_lines, &job, job.parts);
    else
        run_tasks(call, threads, sum_columns, &job, job.outer * job.parts);
    return true;
}
