// An activation function with no layer before it to take it in.
#include <string.h>

#include "activations.h"
#include "host.h"

#define BLOCK 4096  // floats, which stay in the first-level cache between the copy and the function
#define WORK_PER_VALUE 16

typedef struct {
    const Tensor *x;
    float *out;
    Activation kind;
} Job;

static void activate_block(void *shared, size_t index) {
    const Job *job = shared;
    const int64_t first = index * BLOCK, count = LEAST(BLOCK, job->x->count - first);
    memcpy(job->out + first, job->x->data + first, count * sizeof(float));
    activate(job->out + first, count, job->kind);
}

bool activation(Call *call) {
    const Tensor *x = &call->inputs[0];
    const ActivationSettings *s = call->settings;
    Job job = {x, make_output(call, 0, x->rank, x->sizes), s->activation};
    if (job.out)
        run_tasks(call, threads_for(call, WORK_PER_VALUE * x->count), activate_block, &job,
                  divide_up(x->count, BLOCK));
    return job.out;
}
