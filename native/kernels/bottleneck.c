// A convolution, a depthwise one and a pointwise one, a row of pixels at a time: the wide maps
// between them then never leave the cache.
#include "window.h"

enum { FIRST_WEIGHTS = 4, FIRST_BIAS, MIDDLE_WEIGHTS, MIDDLE_BIAS };

typedef struct {
    Window first, middle, last;
    int64_t bands;  // of each image. Each makes the rows that it shares with its neighbours anew.
} Job;

static void convolve_band(void *shared, size_t index) {
    const Job *job = shared;
    const Window *first = &job->first, *middle = &job->middle;
    const int64_t image = index / job->bands, band = index % job->bands;
    const int64_t held = LEAST((middle->y.size - 1) * middle->y.dilation + 1, middle->y.inputs);
    const int64_t width = first->x.outputs, wide_row = width * middle->channels;
    const int64_t ring_size = padded(held * wide_row);
    const int64_t row_size = padded(middle->x.outputs * middle->channels);
    float *ring = scratch(first->call, ring_size + row_size + width * patch_step(first));
    if (!ring) return;
    float *row = ring + ring_size, *patches = row + row_size;

    const int64_t end = part_start(middle->y.outputs, band + 1, job->bands);
    for (int64_t y = part_start(middle->y.outputs, band, job->bands), made = 0; y < end; y++) {
        int64_t needed = LEAST(input_at(&middle->y, y, middle->y.size - 1) + 1, middle->y.inputs);
        for (made = MOST(made, input_at(&middle->y, y, 0)); made < needed; made++) {
            Product widen = first->layer;
            widen.rows = width;
            widen.out = ring + made % held * wide_row;
            gather_patches(first, (image * first->y.outputs + made) * width, &widen, patches);
            multiply(&widen);
        }
        depthwise_row(middle, ring, held, y, row);
        int64_t count = middle->x.outputs;
        Product narrow = rows_of(job->last.layer, (image * middle->y.outputs + y) * count, count);
        narrow.left = row;
        narrow.left_step = middle->channels;
        multiply(&narrow);
    }
}

bool bottleneck(Call *call) {
    const BottleneckSettings *s = call->settings;
    const WindowSettings *settings[] = {&s->first, &s->middle, &s->last};
    Job job;
    Tensor map = call->inputs[0];
    Window *windows[] = {&job.first, &job.middle, &job.last};
    for (int i = 0; i < 3; i++) {
        Window *w = windows[i];
        if (!place_window(call, settings[i], &map, w)) return false;
        map = (Tensor){.rank = 4,
                       .sizes = {w->batch, w->y.outputs, w->x.outputs, w->layer.columns}};
    }
    if (!start_layer(call, &job.last.layer, 4, map.sizes)) return false;
    job.first.layer.right = call->inputs[FIRST_WEIGHTS].data;
    job.first.layer.bias = call->inputs[FIRST_BIAS].data;
    job.middle.layer.right = call->inputs[MIDDLE_WEIGHTS].data;
    job.middle.layer.bias = call->inputs[MIDDLE_BIAS].data;
    const Product *widest = &job.first.layer;
    int64_t threads = threads_for(call, widest->rows * widest->depth * widest->columns);
    job.bands = LEAST(divide_up(threads, job.first.batch), divide_up(job.middle.y.outputs, 4));
    run_tasks(call, threads, convolve_band, &job, job.first.batch * job.bands);
    return true;
}
