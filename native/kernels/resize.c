// Bilinear resizing, in TensorFlow's order of operations: a cast to integers shows the last bit.
#include <math.h>

#include "host.h"
#include "simd.h"

#define MAX_SIZE (1 << 24)  // the new sizes come as floats
#define ROWS 16             // of one task

// Keeps a product from being fused with the sum that follows it.
#define ROUNDED(product) ({ __auto_type kept = (product); __asm__("" : "+v"(kept)); kept; })
#define BETWEEN(low, high, share) ((low) + ROUNDED(((high) - (low)) * (share)))

typedef struct {
    int32_t low, high;
    float share;
} Tap;

typedef struct {
    Call *call;
    const Tensor *images;
    float *out;
    int64_t height, width, blocks;
} Job;

static Tap tap_at(const ResizeSettings *s, int64_t output, int64_t inputs, int64_t outputs) {
    const bool aligns = s->aligns_corners && outputs > 1;
    const float scale = (float)(inputs - aligns) / (float)(outputs - aligns);
    const float half = s->has_half_pixel_centres ? 0.5f : 0;
    const float place = ROUNDED((output + half) * scale) - half;
    const int64_t low = floorf(place), high = low + (place > low);
    return (Tap){LEAST(MOST(low, 0), inputs - 1), LEAST(high, inputs - 1), place - low};
}

// It may write a vector past the end.
static void stretch(const float *row, const Tap *taps, int64_t width, int64_t channels, float *to) {
    for (int64_t x = 0; x < width; x++, to += channels) {
        const float *low = row + taps[x].low * channels, *high = row + taps[x].high * channels;
        for (int64_t c = 0; c < channels; c += LANES) {
            Vector left = load_some(low + c, channels - c);
            store(to + c, BETWEEN(left, load_some(high + c, channels - c), taps[x].share));
        }
    }
}

static void resize_rows(void *shared, size_t index) {
    const Job *job = shared;
    const int64_t *sizes = job->images->sizes, channels = sizes[3];
    const int64_t image = index / job->blocks, first = index % job->blocks * ROWS;
    const int64_t length = job->width * channels, step = padded(length) + LANES;
    float *space = scratch(job->call, 2 * step + job->width * sizeof(Tap) / sizeof(float));
    if (!space) return;
    Tap *taps = (Tap *)(space + 2 * step);
    for (int64_t x = 0; x < job->width; x++)
        taps[x] = tap_at(job->call->settings, x, sizes[2], job->width);

    int64_t held[2] = {-1, -1};  // an even and an odd input row, stretched
    for (int64_t y = first; y < LEAST(first + ROWS, job->height); y++) {
        const Tap tap = tap_at(job->call->settings, y, sizes[1], job->height);
        for (int64_t row = tap.low; row <= tap.high; row++)
            if (held[row % 2] != row) {
                held[row % 2] = row;
                stretch(job->images->data + (image * sizes[1] + row) * sizes[2] * channels, taps,
                        job->width, channels, space + row % 2 * step);
            }
        const float *top = space + tap.low % 2 * step, *bottom = space + tap.high % 2 * step;
        float *out = job->out + (image * job->height + y) * length;
        for (int64_t i = 0; i < length; i += LANES)
            store_some(out + i, BETWEEN(load(top + i), load(bottom + i), tap.share), length - i);
    }
}

bool resize(Call *call) {
    const Tensor *images = &call->inputs[0], *wanted = &call->inputs[1];
    if (images->rank != 4 || wanted->count != 2) return false;
    for (int axis = 0; axis < 2; axis++)
        if (wanted->data[axis] < 1 || MOST(wanted->data[axis], images->sizes[axis + 1]) >= MAX_SIZE)
            return false;
    Job job = {call, images, NULL, wanted->data[0], wanted->data[1]};
    const int64_t sizes[] = {images->sizes[0], job.height, job.width, images->sizes[3]};
    if (!(job.out = make_output(call, 0, 4, sizes))) return false;
    job.blocks = divide_up(job.height, ROWS);
    const int64_t work = 4 * sizes[0] * job.height * job.width * padded(sizes[3]);
    run_tasks(call, threads_for(call, work), resize_rows, &job, sizes[0] * job.blocks);
    return true;
}
