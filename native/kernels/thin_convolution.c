// A convolution with too few outputs to fill a vector. Its lanes hold neighbouring pixels instead.
#include "window.h"

#define MAX_OUTPUTS (LANES / 2)
#define MAX_TAPS 1024
#define BAND 16    // output rows in a task
#define STRIP 192  // and output columns: whole tiles of any width
#define MAX_VECTORS 4
#define VECTORS(outputs) ((outputs) <= 2 ? MAX_VECTORS : 2)

bool is_thin(const Window *w) {
    // Each input must be used often enough to pay for its move into a plane.
    return w->layer.columns <= MAX_OUTPUTS && w->layer.depth <= MAX_TAPS && w->x.outputs >= LANES &&
           w->y.dilation == 1 && w->x.dilation == 1 &&
           w->y.size * w->x.size >= 4 * w->y.stride * w->x.stride;
}

// Each channel of an input row becomes `stride` planes, so that a tap reads adjacent floats.
static void split_row(const Window *w, int64_t image, int64_t y, int64_t x, int64_t span, float *to) {
    const int64_t stride = w->x.stride, channels = w->channels;
    for (int64_t phase = 0; phase < stride; phase++) {
        const int64_t left = input_at(&w->x, x, phase);
        const int64_t first = LEAST(divide_up(MOST(-left, 0), stride), span);
        int64_t end = LEAST(divide_up(MOST(w->x.inputs - left, 0), stride), span);
        if (!is_inside(&w->y, y)) end = 0;
        for (int64_t channel = 0; channel < channels; channel++, to += span) {
            for (int64_t i = 0; i < span; i += LANES) store(to + i, splat(0));
            if (first >= end) continue;
            const float *from = pixel_at(w, image, y, left + first * stride) + channel;
            for (int64_t i = first; i < end; i++) to[i] = from[(i - first) * stride * channels];
        }
    }
}

#define EACH_SUM UNROLLED for (int o = 0; o < outputs; o++) UNROLLED for (int v = 0; v < vectors; v++)

INLINE void thin_row(const Product *p, const float *planes, const int64_t *taps, int outputs) {
    const int vectors = VECTORS(outputs), width = vectors * LANES;
    for (int64_t x = 0; x < p->rows; x += width) {
        Vector sums[MAX_OUTPUTS][MAX_VECTORS];
        EACH_SUM sums[o][v] = splat(0);
        for (int64_t i = 0; i < p->depth; i++) {
            const float *pixels = planes + taps[i] + x, *weights = p->right + i * LANES;
            EACH_SUM sums[o][v] =
                multiply_add(load(pixels + v * LANES), splat(weights[o]), sums[o][v]);
        }
        if (p->bias) EACH_SUM sums[o][v] += splat(p->bias[o]);
        float planar[MAX_OUTPUTS][MAX_VECTORS * LANES], *out = p->out + x * outputs;
        EACH_SUM store(planar[o] + v * LANES, sums[o][v]);
        for (int64_t i = 0, count = LEAST(width, p->rows - x); i < count; i++)
            UNROLLED for (int o = 0; o < outputs; o++) out[i * outputs + o] = planar[o][i];
    }
    const int64_t count = p->rows * outputs;
    for (int64_t i = 0; p->addend && i < count; i += LANES) {
        const Vector sum = load_some(p->out + i, count - i) + load_some(p->addend + i, count - i);
        store_some(p->out + i, sum, count - i);
    }
    activate(p->out, count, p->activation);
}

static void convolve_row(const Product *p, const float *planes, const int64_t *taps) {
#define WITH(outputs) \
    case outputs: return thin_row(p, planes, taps, outputs);
    switch (p->columns) {
        WITH(1) WITH(2) WITH(3) WITH(4)
#if MAX_OUTPUTS > 4
        WITH(5) WITH(6) WITH(7) WITH(8)
#endif
    }
}

static void convolve_part(void *job, size_t index) {
    const Window *w = job;
    const int64_t strips = divide_up(w->x.outputs, STRIP), bands = divide_up(w->y.outputs, BAND);
    const int64_t x = index % strips * STRIP, top = index / strips % bands * BAND;
    const int64_t image = index / strips / bands, stride = w->x.stride;
    const int64_t width = LEAST(STRIP, w->x.outputs - x), height = LEAST(BAND, w->y.outputs - top);
    const int64_t tile = VECTORS(w->layer.columns) * LANES;
    const int64_t span = padded(divide_up(width, tile) * tile + (w->x.size - 1) / stride);
    const int64_t row_step = stride * w->channels * span;
    const int64_t rows = (height - 1) * w->y.stride + w->y.size;
    float *planes = scratch(w->call, rows * row_step);
    if (!planes) return;
    for (int64_t row = 0; row < rows; row++)
        split_row(w, image, input_at(&w->y, top, row), x, span, planes + row * row_step);

    int64_t taps[MAX_TAPS], *tap = taps;
    for (int64_t down = 0; down < w->y.size; down++)
        for (int64_t across = 0; across < w->x.size; across++) {
            const int64_t at = down * row_step + across % stride * w->channels * span;
            for (int64_t channel = 0; channel < w->channels; channel++)
                *tap++ = at + channel * span + across / stride;
        }
    for (int64_t y = 0; y < height; y++) {
        const int64_t first = (image * w->y.outputs + top + y) * w->x.outputs + x;
        const Product row = rows_of(w->layer, first, width);
        convolve_row(&row, planes + y * w->y.stride * row_step, taps);
    }
}

void thin_convolution(Window *w) {
    const int64_t parts = divide_up(w->x.outputs, STRIP) * divide_up(w->y.outputs, BAND);
    const int64_t work = w->layer.rows * w->layer.depth * w->layer.columns;
    run_tasks(w->call, threads_for(w->call, work), convolve_part, w, w->batch * parts);
}
