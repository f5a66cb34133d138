// A whole recurrent loop, as engine/ops/core/recurrent.py defines it. In the weights and biases, each
// gate's columns are padded to whole vectors. Steps of rank 2 are ids, and the kernel is then a
// table of what each id gives the gates.
#include <string.h>

#include "product.h"

#define CHUNK 96  // rows whose input is multiplied in one go

enum { STEPS, KERNEL, RECURRENT_KERNEL, CANDIDATE_KERNEL, BIASES, FIRST_H, FIRST_C, MASK };
static const int64_t GATES[] = {4, 3, 3, 1};

typedef struct {
    Call *call;
    const RecurrentSettings *settings;
    int64_t batch, width, total;  // of one gate, and of all
    const float *bias;
    float *h, *c, *new_h, *new_c, *inner;
} Loop;

#define EACH_VECTOR(i, count) for (int64_t i = 0; i < (count); i += LANES)

// gates[:, column:] = state @ weights + bias, plus what they held if `adds`.
static void recur(const Loop *l, const float *state, int weights, float *gates, int64_t column,
                  int64_t columns, bool adds) {
    Product product = {l->batch, l->settings->units, columns, state, l->width,
                       l->call->inputs[weights].data, gates + column, l->total, l->bias + column,
                       adds ? gates + column : NULL};
    multiply_in_blocks(l->call, &product, NULL, NULL);
}

static void lstm_step(const Loop *l, float *gates) {
    const int64_t width = l->width;
    recur(l, l->h, RECURRENT_KERNEL, gates, 0, l->total, true);
    for (int64_t row = 0; row < l->batch; row++, gates += l->total) {
        float *admit = gates, *emit = admit + width, *keep = emit + width, *offer = keep + width;
        float *c = l->c + row * width, *new_c = l->new_c + row * width;
        float *new_h = l->new_h + row * width;
        activate(gates, 3 * width, l->settings->gate);
        activate(offer, width, l->settings->candidate);
        EACH_VECTOR(i, width) {
            Vector kept = load(keep + i) * load(c + i) + load(admit + i) * load(offer + i);
            store(new_c + i, kept);
            store(new_h + i, kept);
        }
        activate(new_h, width, l->settings->squash);
        EACH_VECTOR(i, width) store(new_h + i, load(new_h + i) * load(emit + i));
    }
}

static void gru_step(const Loop *l, float *gates) {
    const int64_t width = l->width;
    const bool resets_after = l->settings->cell == GRU_RESET_AFTER;
    recur(l, l->h, RECURRENT_KERNEL, gates, 0, 2 * width, true);
    for (int64_t row = 0; row < l->batch; row++) {
        float *own = gates + row * l->total, *h = l->h + row * width;
        activate(own, 2 * width, l->settings->gate);
        if (!resets_after)
            EACH_VECTOR(i, width)
                store(l->new_h + row * width + i, load(own + width + i) * load(h + i));
    }
    recur(l, resets_after ? l->h : l->new_h, CANDIDATE_KERNEL, l->inner, 2 * width, width, false);
    for (int64_t row = 0; row < l->batch; row++) {
        float *update = gates + row * l->total, *reset = update + width, *offer = reset + width;
        float *inner = l->inner + row * l->total + 2 * width, *h = l->h + row * width;
        EACH_VECTOR(i, width) {
            Vector passed = resets_after ? load(reset + i) : splat(1);
            store(offer + i, load(offer + i) + passed * load(inner + i));
        }
        activate(offer, width, l->settings->candidate);
        EACH_VECTOR(i, width) {
            Vector kept = load(update + i);
            store(l->new_h + row * width + i, kept * load(h + i) + (1 - kept) * load(offer + i));
        }
    }
}

static void simple_step(const Loop *l, float *gates) {
    recur(l, l->h, RECURRENT_KERNEL, gates, 0, l->total, true);
    activate(gates, l->batch * l->width, l->settings->gate);
    memcpy(l->new_h, gates, l->batch * l->width * sizeof(float));
}

// Takes the new states of the rows that are not masked, and writes the step's output.
static void finish_step(const Loop *l, const float *mask, float *out, bool is_first) {
    const int64_t units = l->settings->units, bytes = units * sizeof(float);
    for (int64_t row = 0, at = 0; row < l->batch; row++, at += l->width, out += units) {
        if (!mask || mask[row]) {
            memcpy(out, l->new_h + at, bytes);
            memcpy(l->h + at, l->new_h + at, bytes);
            if (l->settings->cell == LSTM) memcpy(l->c + at, l->new_c + at, bytes);
        } else if (l->settings->repeats_masked && !is_first) {
            memcpy(out, out - l->batch * units, bytes);
        } else {
            memset(out, 0, bytes);
        }
    }
}

static bool ids_fit(const Tensor *ids, const Tensor *table) {
    for (int64_t i = 0; i < ids->count; i++)
        if (!(ids->data[i] >= 0 && ids->data[i] < table->sizes[0])) return false;
    return true;
}

// What the steps from `time` on give the gates.
static void take_inputs(const Loop *l, int64_t time, int64_t steps, float *given) {
    const Tensor *in = l->call->inputs;
    const int64_t first = time * l->batch, rows = steps * l->batch, total = l->total;
    if (in[STEPS].rank == 2) {
        for (int64_t row = 0; row < rows; row++) {
            int64_t id = in[STEPS].data[first + row];
            memcpy(given + row * total, in[KERNEL].data + id * total, total * sizeof(float));
        }
        return;
    }
    const int64_t features = l->settings->features;
    Product product = {rows, features, total, in[STEPS].data + first * features, features,
                       in[KERNEL].data, given, total, in[BIASES].data};
    multiply_in_blocks(l->call, &product, NULL, NULL);
}

static bool has_shape(const Tensor *tensor, int64_t rows, int64_t columns) {
    return !tensor->data ||
           (tensor->rank == 2 && tensor->sizes[0] == rows && tensor->sizes[1] == columns);
}

// The outputs are the sequence, the last h and c, and working space.
bool recurrent(Call *call) {
    const RecurrentSettings *s = call->settings;
    const Tensor *in = call->inputs;
    const int64_t steps = in[STEPS].sizes[0], batch = in[STEPS].sizes[1], units = s->units;
    const bool has_ids = in[KERNEL].rank == 2;
    if (in[STEPS].rank != (has_ids ? 2 : 3)) return false;
    if (has_ids ? !ids_fit(&in[STEPS], &in[KERNEL]) : in[STEPS].sizes[2] != s->features)
        return false;
    if (!has_shape(&in[FIRST_H], batch, units) || !has_shape(&in[FIRST_C], batch, units) ||
        !has_shape(&in[MASK], steps, batch))
        return false;

    const int64_t width = padded(units), total = GATES[s->cell] * width, state = batch * width;
    const int64_t chunk = has_ids ? 1 : LEAST(steps, divide_up(CHUNK, batch));
    float *out = make_output(call, 0, 3, (int64_t[]){steps, batch, units});
    float *last_h = make_output(call, 1, 2, (int64_t[]){batch, units});
    float *last_c = make_output(call, 2, 2, (int64_t[]){batch, units});
    float *space = make_output(call, 3, 1, (int64_t[]){4 * state + (1 + chunk) * batch * total});
    if (!out || !last_h || !last_c || !space) return false;
    Loop l = {call,  s, batch, width, total, in[BIASES].data + total,
              space, space + state, space + 2 * state, space + 3 * state, space + 4 * state};
    float *given = l.inner + batch * total;
    memset(space, 0, 2 * state * sizeof(float));
    for (int64_t row = 0; row < batch; row++)
        for (int i = 0; i < 2 && in[FIRST_H + i].data; i++)
            memcpy(space + i * state + row * width, in[FIRST_H + i].data + row * units,
                   units * sizeof(float));

    void (*step)(const Loop *, float *) =
        s->cell == LSTM ? lstm_step : s->cell == RNN ? simple_step : gru_step;
    for (int64_t time = 0; time < steps; time++) {
        if (is_abandoned(call)) return false;
        if (time % chunk == 0) take_inputs(&l, time, LEAST(chunk, steps - time), given);
        step(&l, given + time % chunk * batch * total);
        finish_step(&l, in[MASK].data ? in[MASK].data + time * batch : NULL,
                    out + time * batch * units, time == 0);
    }
    for (int64_t row = 0; row < batch; row++) {
        memcpy(last_h + row * units, l.h + row * width, units * sizeof(float));
        memcpy(last_c + row * units, l.c + row * width, units * sizeof(float));
    }
    return true;
}
