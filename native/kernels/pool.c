// The largest or the mean value in each window. Padding counts towards neither, and NaN is
// never the largest.
#include <float.h>

#include "window.h"

INLINE void pool_row(const Window *w, size_t index, bool is_mean, float least) {
    const int64_t channels = w->channels, top = input_at(&w->y, index % w->y.outputs, 0);
    const int64_t rows = LEAST(top + w->y.size, w->y.inputs) - MOST(top, 0);
    float *out = w->layer.out + index * w->x.outputs * channels;
    for (int64_t x = 0; x < w->x.outputs; x++, out += channels) {
        int64_t left = input_at(&w->x, x, 0);
        int64_t columns = LEAST(left + w->x.size, w->x.inputs) - MOST(left, 0);
        const float *corner = pixel_at(w, index / w->y.outputs, MOST(top, 0), MOST(left, 0));
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            Vector sum = splat(0), largest = splat(least);
            for (int64_t row = 0; row < rows; row++)
                for (int64_t column = 0; column < columns; column++) {
                    const float *pixel = corner + (row * w->x.inputs + column) * channels;
                    Vector value = load_some(pixel + channel, channels - channel);
                    sum += value;
                    largest = larger(value, largest);
                }
            Vector result = is_mean ? sum / (float)(rows * columns) : largest;
            store_some(out + channel, result, channels - channel);
        }
    }
}

static void largest_of_row(void *job, size_t index) { pool_row(job, index, false, -FLT_MAX); }
static void maximum_of_row(void *job, size_t index) { pool_row(job, index, false, -INFINITY); }
static void mean_of_row(void *job, size_t index) { pool_row(job, index, true, 0); }

bool pool(Call *call) {
    Window w;
    if (!start_window(call, &w)) return false;
    const PoolSettings *settings = call->settings;
    Task *task = settings->reaches_minus_infinity ? maximum_of_row : largest_of_row;
    if (settings->is_mean) task = mean_of_row;
    int64_t threads = threads_for(call, 4 * w.layer.rows * w.layer.depth);  // bound by memory
    run_tasks(call, threads, task, &w, w.batch * w.y.outputs);
    return true;
}
