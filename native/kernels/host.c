// Registers the kernels as custom ops, through the few parts of ONNX Runtime's C interface that
// that takes.
#include "host.h"

#include <pthread.h>
#include <stdlib.h>

#include "../processor.h"
#include "simd.h"

#define API_VERSION 17
#define MAX_KEPT_SCRATCH (2 << 20)  // floats
#define MIN_SHARED_WORK (1 << 19)

enum { FLOAT32 = 1, INT64 = 7, REQUIRED = 0, OPTIONAL = 1, FAILED = 1 };
typedef struct Status *Status;  // NULL for success
typedef void Function(void);

static Function *const *api;
#define API(name, result, ...) ((result(*)(__VA_ARGS__))api[Slot##name])
#define CreateStatus API(CreateStatus, Status, int, const char *)
#define CreateCustomOpDomain API(CreateCustomOpDomain, Status, const char *, void **)
#define CustomOpDomain_Add API(CustomOpDomain_Add, Status, void *, const void *)
#define AddCustomOpDomain API(AddCustomOpDomain, Status, void *, void *)
#define GetTensorMutableData API(GetTensorMutableData, Status, void *, float **)
#define GetDimensionsCount API(GetDimensionsCount, Status, void *, int64_t *)
#define GetDimensions API(GetDimensions, Status, void *, int64_t *, size_t)
#define GetTensorTypeAndShape API(GetTensorTypeAndShape, Status, void *, void **)
#define KernelContext_GetInputCount \
    API(KernelContext_GetInputCount, Status, void *, size_t *)
#define KernelContext_GetInput \
    API(KernelContext_GetInput, Status, void *, size_t, void **)
#define KernelContext_GetOutput \
    API(KernelContext_GetOutput, Status, void *, size_t, const int64_t *, size_t, void **)
#define ReleaseStatus API(ReleaseStatus, void, Status)
#define ReleaseTensorTypeAndShapeInfo API(ReleaseTensorTypeAndShapeInfo, void, void *)
#define KernelContext_ParallelFor \
    API(KernelContext_ParallelFor, Status, void *, Task *, size_t, size_t, void *)

static bool succeeded(Status status) {
    if (status) ReleaseStatus(status);
    return !status;
}

static bool read_input(void *context, size_t index, Tensor *tensor) {
    void *value, *info;
    if (!succeeded(KernelContext_GetInput(context, index, &value))) return false;
    if (!value) return true;
    if (!succeeded(GetTensorTypeAndShape(value, &info))) return false;
    bool is_read = succeeded(GetDimensionsCount(info, &tensor->rank)) && tensor->rank <= MAX_RANK &&
                   succeeded(GetDimensions(info, tensor->sizes, tensor->rank)) &&
                   succeeded(GetTensorMutableData(value, &tensor->data));
    ReleaseTensorTypeAndShapeInfo(info);
    if (!is_read) return false;
    tensor->count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) tensor->count *= tensor->sizes[axis];
    return tensor->count > 0;
}

float *make_output(Call *call, int index, int64_t rank, const int64_t *sizes) {
    void *value;
    float *data;
    bool is_made = succeeded(KernelContext_GetOutput(call->context, index, sizes, rank, &value)) &&
                   value && succeeded(GetTensorMutableData(value, &data));
    return is_made ? data : NULL;
}

static pthread_key_t scratch_key;  // frees a thread's space when it ends
static _Thread_local int64_t held;

float *scratch(Call *call, int64_t floats) {
    float *space = pthread_getspecific(scratch_key);
    if (floats > held) {
        free(space);
        space = aligned_alloc(sizeof(Vector), padded(floats) * sizeof(float));
        held = space ? floats : 0;
        pthread_setspecific(scratch_key, space);
    }
    if (!space) call->refused = true;
    return space;
}

int64_t threads_for(const Call *call, int64_t work) {
    return MOST(1, LEAST(call->threads, work / MIN_SHARED_WORK));
}

bool is_abandoned(Call *call) {
    if (call->stop && *call->stop) call->refused = true;
    return call->refused;
}

typedef struct {
    Call *call;
    Task *task;
    void *job;
} Tasks;

static void run_task(void *shared, size_t index) {
    const Tasks *tasks = shared;
    if (!is_abandoned(tasks->call)) tasks->task(tasks->job, index);
    if (held > MAX_KEPT_SCRATCH) {
        free(pthread_getspecific(scratch_key));
        pthread_setspecific(scratch_key, NULL);
        held = 0;
    }
}

void run_tasks(Call *call, int64_t threads, Task *task, void *job, int64_t count) {
    Tasks tasks = {call, task, job};
    if (threads == 1 || count == 1)
        for (int64_t index = 0; index < count; index++) run_task(&tasks, index);
    else if (!succeeded(KernelContext_ParallelFor(call->context, run_task, count, 0, &tasks)))
        call->refused = true;
}

typedef struct Op Op;
struct Op {
    // OrtCustomOp, as far as API_VERSION has it.
    uint32_t version;
    Function *create_v1;
    const char *(*get_name)(const Op *);
    const char *(*get_provider)(const Op *);
    int (*get_input_type)(const Op *, size_t);
    size_t (*get_input_count)(const Op *);
    int (*get_output_type)(const Op *, size_t);
    size_t (*get_output_count)(const Op *);
    Function *compute_v1;
    void (*destroy)(void *);
    int (*get_input_kind)(const Op *, size_t);
    int (*get_output_kind)(const Op *, size_t);
    int (*get_input_memory)(const Op *, size_t);
    Function *variadic[4];
    Status (*create)(const Op *, const void *, const void *, const void **);
    Status (*compute)(const Op *, void *);
    Function *infer_shapes, *get_first_version, *get_last_version;

    const char *name;
    Kernel *kernel;
    size_t outputs;
};

static const char *get_name(const Op *op) { return op->name; }
static const char *get_provider(const Op *op) { return NULL; }
static int get_input_type(const Op *op, size_t index) { return index ? FLOAT32 : INT64; }
static size_t get_input_count(const Op *op) { return 2 + MAX_INPUTS; }
static int get_output_type(const Op *op, size_t index) { return FLOAT32; }
static size_t get_output_count(const Op *op) { return op->outputs; }
static void destroy(void *kernel) {}
static int get_input_kind(const Op *op, size_t index) { return index ? OPTIONAL : REQUIRED; }
static int get_output_kind(const Op *op, size_t index) { return REQUIRED; }
static int get_input_memory(const Op *op, size_t index) { return 0; }

// Kernels keep no state, so each op is its own instance.
static Status create(const Op *op, const void *api, const void *info, const void **kernel) {
    *kernel = op;
    return NULL;
}

static bool read_call(Call *call) {
    size_t count;
    Tensor head[2] = {0};
    if (!succeeded(KernelContext_GetInputCount(call->context, &count))) return false;
    for (size_t index = 0; index < count; index++)
        if (!read_input(call->context, index, index < 2 ? &head[index] : &call->inputs[index - 2]))
            return false;
    call->threads = *(int64_t *)head[0].data;
    call->settings = (int64_t *)head[0].data + 1;
    call->stop = head[1].data;
    return true;
}

static Status compute(const Op *op, void *context) {
    Call call = {.context = context};
    bool is_done = read_call(&call) && op->kernel(&call) && !call.refused;
    return is_done ? NULL : CreateStatus(FAILED, "the native kernel refuses these inputs");
}

#define OP(name, kernel, outputs)                                                           \
    {API_VERSION, NULL, get_name, get_provider, get_input_type, get_input_count,            \
     get_output_type, get_output_count, NULL, destroy, get_input_kind, get_output_kind,     \
     get_input_memory, {NULL}, create, compute, NULL, NULL, NULL, name, kernel, outputs}

static const Op OPS[] = {
    OP("Attention", attention, 1), OP("Convolution", convolution, 1), OP("Dense", dense, 1),
    OP("Depthwise", depthwise, 1), OP("Pool", pool, 1),               OP("Recurrent", recurrent, 4),
    OP("Winograd", winograd, 1),   OP("Bottleneck", bottleneck, 1),   OP("Sum", sum, 1),
    OP("Resize", resize, 1),       OP("Activation", activation, 1),
    OP("NarrowDense", narrow_dense, 2), OP("NarrowConvolution", narrow_convolution, 2),
};

static void *domain;  // outlives every session
static Status set_up(Function *const *table) {
    void *made;
    api = table;
    if (pthread_key_create(&scratch_key, free)) return CreateStatus(FAILED, "no thread key left");
    Status status = CreateCustomOpDomain("savedserve", &made);
    for (size_t index = 0; !status && index < sizeof OPS / sizeof *OPS; index++)
        status = CustomOpDomain_Add(made, &OPS[index]);
    if (!status) domain = made;
    return status;
}

typedef struct {
    Function *const *(*get_api)(uint32_t version);
} ApiBase;

EXPORTED Status RegisterCustomOps(void *options, const ApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    Status status = domain ? NULL : set_up(base->get_api(API_VERSION));
    pthread_mutex_unlock(&lock);
    return status ? status : AddCustomOpDomain(options, domain);
}

EXPORTED const char *savedserve_interface(void) { return interface_text(); }

// 0 if this processor cannot run this build.
EXPORTED __attribute__((target("no-avx"))) int savedserve_lanes(void) {
    return widest_lanes() >= LANES ? LANES : 0;
}
