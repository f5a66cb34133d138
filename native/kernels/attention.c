// softmax(queries @ keys.T * scale * gate + bias) @ values, over [batch, steps, heads * depth].
// The bias and the gate are [batch, heads, queries, keys], with 1 for any of the first three.
#include "product.h"

#define BLOCK (8 * TILE_ROWS)  // queries whose scores are held at once
#define RUN (64 * LANES)       // weights that are summed in float32

typedef struct {
    Call *call;
    const Tensor *queries, *keys, *values, *bias, *gate;
    float scale, *out;
    int64_t heads, parts;
} Job;

static void pack_keys(const float *keys, int64_t step, int64_t count, int64_t depth, float *to) {
    for (int64_t first = 0; first < count; first += PANEL) {
        int64_t held = LEAST(PANEL, count - first), width = padded(held);
        for (int64_t d = 0; d < depth; d++, to += width) {
            store(to + width - LANES, splat(0));
            for (int64_t key = 0; key < held; key++) to[key] = keys[(first + key) * step + d];
        }
    }
}

static void pack_values(const float *values, int64_t step, int64_t count, int64_t depth,
                        float *to) {
    for (int64_t first = 0; first < depth; first += PANEL)
        for (int64_t key = 0; key < count; key++)
            for (int64_t d = first; d < LEAST(depth, first + PANEL); d += LANES, to += LANES)
                store(to, load_some(values + key * step + d, depth - d));
}

// Leaves the division to the caller, who has fewer numbers to divide, and returns the divisor.
INLINE float exponentiate(float *scores, int64_t count, float scale, const float *bias,
                          const float *gate) {
    Vector largest = splat(-INFINITY);
    for (int64_t i = 0; gate && i < count; i += LANES)
        store(scores + i, load(scores + i) * scale * load_some(gate + i, count - i));
    if (gate) scale = 1;
    for (int64_t i = count; i < padded(count); i++) scores[i] = -INFINITY;
    for (int64_t i = 0; i < count; i += LANES) {
        Vector score = load(scores + i) * scale;
        store(scores + i, score);
        if (bias) store(scores + i, score += load_some(bias + i, count - i));
        largest = larger(largest, score);
    }
    float peak = largest_lane(largest);
    double total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        Vector part = splat(0);
        for (int64_t i = first; i < LEAST(count, first + RUN); i += LANES) {
            Vector weight = exponential(load(scores + i) - peak);
            store(scores + i, weight);
            part += weight;
        }
        total += sum_of_lanes(part);
    }
    return total;
}

static const float *bias_row(const Tensor *bias, int64_t image, int64_t head, int64_t query) {
    const int64_t *sizes = bias->sizes;
    if (!bias->data) return NULL;
    int64_t matrix = image % sizes[0] * sizes[1] + head % sizes[1];
    return bias->data + (matrix * sizes[2] + query % sizes[2]) * sizes[3];
}

static void attend(void *shared, size_t index) {
    const Job *job = shared;
    const int64_t part = index % job->parts, head = index / job->parts % job->heads;
    const int64_t row = index / job->parts / job->heads;
    const int64_t queries = job->queries->sizes[1], keys = job->keys->sizes[1];
    const int64_t step = job->keys->sizes[2], value_step = job->values->sizes[2];
    const int64_t depth = step / job->heads, value_depth = value_step / job->heads;
    const int64_t width = padded(keys);
    float *key_panels = scratch(job->call, width * (depth + padded(value_depth) + BLOCK));
    if (!key_panels) return;
    float *value_panels = key_panels + width * depth;
    float *scores = value_panels + width * padded(value_depth), sums[BLOCK];
    pack_keys(job->keys->data + row * keys * step + head * depth, step, keys, depth, key_panels);
    pack_values(job->values->data + row * keys * value_step + head * value_depth, value_step, keys,
                value_depth, value_panels);

    const int64_t end = part_start(queries, part + 1, job->parts);
    for (int64_t first = part_start(queries, part, job->parts); first < end; first += BLOCK) {
        if (is_abandoned(job->call)) return;
        int64_t count = LEAST(BLOCK, end - first);
        const float *asked = job->queries->data + (row * queries + first) * step + head * depth;
        float *out = job->out + (row * queries + first) * value_step + head * value_depth;
        multiply(&(Product){count, depth, width, asked, step, key_panels, scores, width});
        for (int64_t i = 0; i < count; i++)
            sums[i] = exponentiate(scores + i * width, keys, job->scale,
                                   bias_row(job->bias, row, head, first + i),
                                   bias_row(job->gate, row, head, first + i));
        multiply(
            &(Product){count, keys, value_depth, scores, width, value_panels, out, value_step});
        for (int64_t i = 0; i < count; i++, out += value_step)
            for (int64_t d = 0; d < value_depth; d += LANES)
                store_some(out + d, load_some(out + d, value_depth - d) / sums[i], value_depth - d);
    }
}

static bool bias_fits(const Tensor *bias, const int64_t scores[4]) {
    for (int axis = 0; axis < 3; axis++)
        if (bias->sizes[axis] != 1 && bias->sizes[axis] != scores[axis]) return false;
    return bias->rank == 4 && bias->sizes[3] == scores[3];
}

bool attention(Call *call) {
    const Tensor *in = call->inputs;
    const int64_t *q = in[0].sizes, *k = in[1].sizes, *v = in[2].sizes;
    const int64_t heads = ((const AttentionSettings *)call->settings)->heads;
    if (in[0].rank != 3 || in[1].rank != 3 || in[2].rank != 3) return false;
    if (q[0] != k[0] || q[0] != v[0] || k[1] != v[1] || q[2] != k[2]) return false;
    if (q[2] % heads || v[2] % heads) return false;
    for (int i = 4; i <= 5; i++)
        if (in[i].data && !bias_fits(&in[i], (int64_t[]){q[0], heads, q[1], k[1]})) return false;
    Job job = {call, &in[0], &in[1], &in[2], &in[4], &in[5], *in[3].data, NULL, heads};
    if (!(job.out = make_output(call, 0, 3, (int64_t[]){q[0], q[1], v[2]}))) return false;
    int64_t threads = threads_for(call, q[0] * q[1] * k[1] * (k[2] + v[2]));
    job.parts = LEAST(divide_up(threads, q[0] * heads), divide_up(q[1], BLOCK));
    run_tasks(call, threads, attend, &job, q[0] * heads * job.parts);
    return true;
}
