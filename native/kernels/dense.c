// A product along the last axis, with constant weights.
#include "product.h"

bool start_dense(Call *call, Product *layer) {
    const DenseSettings *s = call->settings;
    Tensor x = call->inputs[0];
    if (x.rank < 2 || x.sizes[x.rank - 1] != s->depth) return false;
    x.sizes[x.rank - 1] = s->columns;
    *layer = (Product){
        .depth = s->depth, .left = x.data, .left_step = s->depth, .activation = s->activation};
    return start_layer(call, layer, x.rank, x.sizes);
}

bool dense(Call *call) {
    Product layer;
    if (!start_dense(call, &layer)) return false;
    multiply_in_blocks(call, &layer, NULL, NULL);
    return true;
}
