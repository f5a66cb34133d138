// What a kernel gets from ONNX Runtime: tensors, threads and memory.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interface.h"

#define EXPORTED __attribute__((visibility("default")))

typedef struct {
    float *data;  // NULL if the input is left out
    int64_t rank, count, sizes[MAX_RANK];
} Tensor;

// An op's first input is `threads`, then its own settings, all int64. The others are float32:
// `stop`, and then `inputs`.
typedef struct {
    void *context;
    int64_t threads;
    const void *settings;
    const volatile float *stop;  // another thread sets it when nobody waits any more; or NULL
    Tensor inputs[MAX_INPUTS];
    atomic_bool refused;
} Call;

// A kernel checks every size that a request can choose. It returns false, or a task of it sets
// `refused`, to hand the call to the reference kernels.
typedef bool Kernel(Call *call);
Kernel activation, attention, bottleneck, convolution, dense, depthwise, narrow_convolution,
    narrow_dense, pool, recurrent, resize, sum, winograd;

// Whether the result will go unused. Tasks are then skipped, and a long one may end early.
bool is_abandoned(Call *call);

// NULL if memory is short.
float *make_output(Call *call, int index, int64_t rank, const int64_t *sizes);

// Space that is this thread's own until it asks again, or its task ends.
// If there is none, it refuses the call.
float *scratch(Call *call, int64_t floats);

// The threads that this many multiply-adds are worth.
int64_t threads_for(const Call *call, int64_t work);

typedef void Task(void *job, size_t index);
void run_tasks(Call *call, int64_t threads, Task *task, void *job, int64_t count);
