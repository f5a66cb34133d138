// A convolution of each channel by itself. The filter is [height, width, padded channels].
#include "window.h"

#define RUN 7  // neighbouring outputs, which share their loads

typedef struct {
    const float *sources[MAX_DEPTHWISE_HEIGHT];  // the rows under the filter that are inside the image
    const float *filter;               // from the first of those
    int64_t rows;
    float *out;
} Line;

// With the filter's width and stride as constants, each input is loaded once.
INLINE void convolve_run(const Window *w, const Line *line, int64_t x, int64_t channel,
                         int64_t count, int size, int stride, int run) {
    const int64_t channels = w->channels, tap_step = padded(channels), left = input_at(&w->x, x, 0);
    const float *filter = line->filter + channel;
    const Bounds bounds = bounds_of(w->layer.activation);
    Vector sums[RUN], bias = w->layer.bias ? load(w->layer.bias + channel) : splat(0);
    UNROLLED for (int i = 0; i < run; i++) sums[i] = bias;
    for (int64_t row = 0; row < line->rows; row++, filter += size * tap_step) {
        const float *source = line->sources[row] + left * channels + channel;
        if (run == 1) {
            for (int64_t tap = 0, at = 0; tap < size; tap++, at += w->x.dilation)
                if (is_inside(&w->x, left + at))
                    sums[0] += load_some(source + at * channels, count) *
                               load(filter + tap * tap_step);
            continue;
        }
        Vector weights[RUN];
        UNROLLED for (int tap = 0; tap < size; tap++) weights[tap] = load(filter + tap * tap_step);
        const int span = (run - 1) * stride + size;
        UNROLLED for (int at = 0; at < span; at++, source += channels) {
            bool may_be_outside = at < size / 2 || at >= span - size / 2;
            if (may_be_outside && !is_inside(&w->x, left + at)) continue;
            Vector input = load_some(source, count);
            // Without this, the compiler loads it for each use, through many pointers.
            __asm__("" : "+v"(input), "+r"(source));
            UNROLLED for (int tap = 0; tap < size; tap++)
                if (at >= tap && (at - tap) % stride == 0 && (at - tap) / stride < run)
                    sums[(at - tap) / stride] += input * weights[tap];
        }
    }
    float *out = line->out + x * channels + channel;
    UNROLLED for (int i = 0; i < run; i++, out += channels) {
        store_some(out, clamp(sums[i], bounds.low, bounds.high), count);
        __asm__("" : "+r"(out));
    }
}

INLINE void convolve_line(const Window *w, const Line *line, int size, int stride, int run) {
    for (int64_t next = 0; next < w->x.outputs; next += run) {
        int64_t x = LEAST(next, w->x.outputs - run), channel = 0;  // the last run overlaps
        for (; channel + LANES <= w->channels; channel += LANES)
            convolve_run(w, line, x, channel, LANES, size, stride, run);
        if (channel < w->channels)
            convolve_run(w, line, x, channel, w->channels % LANES, size, stride, run);
    }
}

void depthwise_row(const Window *window, const float *image, int64_t held, int64_t y, float *out) {
    const Window copy = *window, *w = &copy;  // which no store can change
    Line line;
    line.rows = 0;
    line.filter = w->layer.right;
    line.out = out;
    for (int64_t tap = 0; tap < w->y.size; tap++) {
        int64_t row = input_at(&w->y, y, tap);
        if (row < 0) line.filter += w->x.size * padded(w->channels);
        if (is_inside(&w->y, row))
            line.sources[line.rows++] = image + row % held * w->x.inputs * w->channels;
    }
    // Runs allow for half a filter's width of padding.
    int64_t after = input_at(&w->x, w->x.outputs - 1, w->x.size - 1) - (w->x.inputs - 1);
    bool has_runs = w->x.dilation == 1 && w->x.outputs >= RUN &&
                    MOST(w->x.before, after) <= w->x.size / 2;
#define USUAL(width, step)                                     \
    if (has_runs && w->x.size == width && w->x.stride == step) \
        convolve_line(w, &line, width, step, RUN);             \
    else
    USUAL(1, 1) USUAL(3, 1) USUAL(3, 2) USUAL(5, 1) USUAL(5, 2) USUAL(7, 1)
    convolve_line(w, &line, w->x.size, w->x.stride, 1);
    activate_curved(out, w->x.outputs * w->channels, w->layer.activation);
}

static void convolve_row(void *job, size_t index) {
    const Window *w = job;
    depthwise_row(w, pixel_at(w, index / w->y.outputs, 0, 0), w->y.inputs, index % w->y.outputs,
                  w->layer.out + index * w->x.outputs * w->channels);
}

bool depthwise(Call *call) {
    Window w;
    if (!start_window(call, &w)) return false;
    int64_t threads = threads_for(call, 4 * w.layer.rows * w.layer.depth);  // bound by memory
    run_tasks(call, threads, convolve_row, &w, w.batch * w.y.outputs);
    return true;
}
