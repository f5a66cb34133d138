// A product along the last axis, with constant weights.
#include "product.h"

bool dense(Call *call) {
    const DenseSettings *s = call->settings;
    Tensor x = call->inputs[0];
    if (x.rank < 2 || x.sizes[x.rank - 1] != s->depth) return false;
    x.sizes[x.rank - 1] = s->columns;
    Product layer = {
        .depth = s->depth, .left = x.data, .left_step = s->depth, .activation = s->activation};
    if (!start_layer(call, &layer, x.rank, x.sizes)) return false;
    multiply_in_blocks(call, &layer, NULL, NULL);
    return true;
}
