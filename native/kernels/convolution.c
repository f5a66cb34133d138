// Any convolution, as a product of its patches with the filter.
#include "window.h"

// These two may write a vector past their end: what follows is written later, or is spare.
INLINE void copy(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) store(to + i, load_some(from + i, count - i));
}

INLINE void clear(float *to, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) store(to + i, splat(0));
}

// One row of the filter's taps, for the outputs from `x` to `end`.
static void gather_taps(const Window *w, const float *line, int64_t x, int64_t end, float *to,
                        int64_t step) {
    const Axis axis = w->x;
    const int64_t channels = w->channels, run = axis.size * channels;
    for (; x < end; x++, to += step) {
        int64_t left = input_at(&axis, x, 0);
        if (axis.dilation == 1 && run <= LANES) {
            const int64_t first = MOST(-left, 0), last = LEAST(axis.inputs - left, axis.size);
            const Vector taps = load_lanes(line + left * channels, first * channels, last * channels);
            store_at_least(to, taps, run);
        } else if (axis.dilation == 1 && left >= 0 && left + axis.size <= axis.inputs) {
            copy(to, line + left * channels, run);
        } else {
            for (int64_t tap = 0; tap < axis.size; tap++, left += axis.dilation)
                if (is_inside(&axis, left))
                    copy(to + tap * channels, line + left * channels, channels);
                else
                    clear(to + tap * channels, channels);
        }
    }
}

static bool is_pointwise(const Axis *axis) {
    return axis->size == 1 && axis->stride == 1 && axis->inputs == axis->outputs;
}

int64_t patch_step(const Window *w) {
    return is_pointwise(&w->y) && is_pointwise(&w->x) ? 0 : padded(w->layer.depth) + LANES;
}

void gather_patches(const Window *w, int64_t first, Product *block, float *space) {
    const int64_t step = patch_step(w), run = w->x.size * w->channels;
    block->left = step ? space : w->images + first * w->channels;
    block->left_step = step ? step : w->channels;
    for (int64_t done = 0, count; step && done < block->rows; done += count) {
        int64_t line = (first + done) / w->x.outputs, x = (first + done) % w->x.outputs;
        count = LEAST(block->rows - done, w->x.outputs - x);
        for (int64_t tap = 0; tap < w->y.size; tap++) {
            int64_t y = input_at(&w->y, line % w->y.outputs, tap);
            float *to = space + done * step + tap * run;
            if (is_inside(&w->y, y))
                gather_taps(w, pixel_at(w, line / w->y.outputs, y, 0), x, x + count, to, step);
            else
                for (int64_t i = 0; i < count; i++) clear(to + i * step, run);
        }
    }
}

static bool gather(const void *source, int64_t first, Product *block) {
    const Window *w = source;
    float *space = scratch(w->call, 1 + block->rows * patch_step(w));
    if (space) gather_patches(w, first, block, space);
    return space;
}

bool convolution(Call *call) {
    Window w;
    if (!start_window(call, &w)) return false;
    if (is_thin(&w))
        thin_convolution(&w);
    else
        multiply_in_blocks(call, &w.layer, gather, &w);
    return true;
}
