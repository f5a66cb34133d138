#include "window.h"

static bool resolve(const AxisSettings *s, int64_t inputs, Axis *axis) {
    int64_t span = (s->size - 1) * s->dilation + 1;
    *axis = (Axis){s->size, s->stride, s->dilation, s->before, inputs, 0};
    if (s->before < 0) {
        axis->outputs = divide_up(inputs, s->stride);
        axis->before = MOST(0, (axis->outputs - 1) * s->stride + span - inputs) / 2;
        return true;
    }
    int64_t slack = inputs + s->before + s->after - span;
    axis->outputs = slack / s->stride + 1;
    return slack >= 0;
}

bool place_window(Call *call, const WindowSettings *s, const Tensor *images, Window *w) {
    *w = (Window){call, images->data, images->sizes[0], s->channels};
    if (images->rank != 4 || images->sizes[3] != s->channels) return false;
    if (!resolve(&s->y, images->sizes[1], &w->y) || !resolve(&s->x, images->sizes[2], &w->x))
        return false;
    w->layer.rows = w->batch * w->y.outputs * w->x.outputs;
    w->layer.depth = s->y.size * s->x.size * s->channels;
    w->layer.columns = w->layer.out_step = s->outputs;
    w->layer.activation = s->activation;
    return true;
}

bool start_window(Call *call, Window *w) {
    if (!place_window(call, call->settings, &call->inputs[0], w)) return false;
    int64_t sizes[] = {w->batch, w->y.outputs, w->x.outputs, w->layer.columns};
    return start_layer(call, &w->layer, 4, sizes);
}
