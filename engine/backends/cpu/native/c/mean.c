// The mean over all the axes between the first and the last: a global average pool.
#include "host.h"
#include "simd.h"

#define RUN 32  // pixels that are summed apart, so that rounding errors grow more slowly

typedef struct {
    const float *values;
    float *out;
    int64_t pixels, channels;
} Job;

static void mean_of_image(void *shared, size_t index) {
    const Job job = *(Job *)shared;
    float *out = job.out + index * job.channels;
    for (int64_t first = 0; first < job.pixels; first += RUN) {
        const float *run = job.values + (index * job.pixels + first) * job.channels;
        const int64_t count = LEAST(RUN, job.pixels - first);
        for (int64_t channel = 0; channel < job.channels; channel += LANES) {
            const int64_t width = job.channels - channel;
            Vector sum = splat(0);
            for (int64_t i = 0; i < count; i++)
                sum += load_some(run + i * job.channels + channel, width);
            if (first) sum += load_some(out + channel, width);
            if (first + count == job.pixels) sum /= (float)job.pixels;
            store_some(out + channel, sum, width);
        }
    }
}

bool mean(Call *call) {
    const bool keeps_axes = *(const int64_t *)call->settings;
    Tensor x = call->inputs[0];
    if (x.rank < 3) return false;
    const int64_t batch = x.sizes[0], channels = x.sizes[x.rank - 1];
    const int64_t rank = keeps_axes ? x.rank : 2;
    for (int axis = 1; axis < rank; axis++) x.sizes[axis] = axis + 1 < rank ? 1 : channels;
    Job job = {x.data, make_output(call, 0, rank, x.sizes), x.count / batch / channels, channels};
    if (job.out) run_tasks(call, threads_for(call, x.count), mean_of_image, &job, batch);
    return job.out;
}
