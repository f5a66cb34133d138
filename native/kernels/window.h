// A window that slides over images of [batch, height, width, channels].
#pragma once
#include "product.h"

typedef struct {
    int64_t size, stride, dilation, before, inputs, outputs;
} Axis;

typedef struct {
    Call *call;
    const float *images;
    int64_t batch, channels;
    Axis y, x;
    Product layer;  // a row for each output pixel
} Window;

// Works out the geometry for these images. False if they do not fit.
bool place_window(Call *call, const WindowSettings *settings, const Tensor *images, Window *window);

// The same for a call whose settings start with WindowSettings. Makes its output too.
bool start_window(Call *call, Window *window);

// Gives `block` the left side of a convolution, for the output pixels from `first` on.
// `space` holds `patch_step` floats for each of its rows.
void gather_patches(const Window *window, int64_t first, Product *block, float *space);
int64_t patch_step(const Window *window);

bool is_thin(const Window *window);
void thin_convolution(Window *window);

// Row `y` of a depthwise convolution. Input row `i` is row `i % held` of `image`.
void depthwise_row(const Window *window, const float *image, int64_t held, int64_t y, float *out);

INLINE int64_t input_at(const Axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride + tap * axis->dilation - axis->before;
}

INLINE bool is_inside(const Axis *axis, int64_t input) {
    return (uint64_t)input < (uint64_t)axis->inputs;
}

INLINE const float *pixel_at(const Window *w, int64_t image, int64_t y, int64_t x) {
    return w->images + ((image * w->y.inputs + y) * w->x.inputs + x) * w->channels;
}
