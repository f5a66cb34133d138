// All that Python and the kernels must agree on. The library carries this text, and binding.py
// reads it from there, so neither keeps a copy.
#pragma once
#include <stdint.h>

#define INTERFACE(...) \
    __VA_ARGS__        \
    static inline const char *interface_text(void) { return #__VA_ARGS__; }

INTERFACE(
    typedef enum { MAX_RANK = 8, MAX_INPUTS = 8, MAX_DEPTHWISE_HEIGHT = 64, AMX_WORDS = 16 } Limit;

    // Those up to HARD_SIGMOID only clamp.
    typedef enum {
        AFFINE, RELU, RELU6, HARD_SIGMOID, SIGMOID, TANH, SOFTSIGN, SWISH, HARD_SWISH, GELU,
        GELU_TANH
    } Activation;

    typedef enum { LSTM, GRU, GRU_RESET_AFTER, RNN } Cell;

    // For narrowed products. BYTE_PAIRS is exact only for weights whose pairs cannot saturate.
    typedef enum { BYTE_PAIRS, WIDENED_BYTES, VNNI, AMX_INT8, BF16, AMX_BF16 } Instructions;

    // Each op's settings. A field is an int64_t, or another of these.
    typedef struct { int64_t activation; } ActivationSettings;
    typedef struct { int64_t heads; } AttentionSettings;
    typedef struct { int64_t activation, depth, columns; } DenseSettings;
    typedef struct { int64_t aligns_corners, has_half_pixel_centres; } ResizeSettings;
    typedef struct { int64_t first_axis, end_axis, keeps_axes, is_mean; } SumSettings;
    typedef struct {
        int64_t cell, features, units, repeats_masked, gate, candidate, squash;
    } RecurrentSettings;

    // The padding is negative for SAME.
    typedef struct { int64_t size, stride, dilation, before, after; } AxisSettings;
    typedef struct { int64_t activation, channels, outputs; AxisSettings y, x; } WindowSettings;
    typedef WindowSettings ConvolutionSettings, DepthwiseSettings, WinogradSettings;
    typedef struct { WindowSettings window; int64_t is_mean, reaches_minus_infinity; } PoolSettings;
    typedef struct { WindowSettings first, middle, last; } BottleneckSettings;
    typedef struct { DenseSettings layer; int64_t instructions; } NarrowDenseSettings;
    typedef struct { WindowSettings layer; int64_t instructions; } NarrowConvolutionSettings;

    // Places in ONNX Runtime's table of functions, which only ever grows at its end. Its wheels
    // have no header, so a test tries each against the running library.
    typedef enum {
        SlotCreateStatus = 0,
        SlotCreateCustomOpDomain = 26,
        SlotCustomOpDomain_Add = 27,
        SlotAddCustomOpDomain = 28,
        SlotGetTensorMutableData = 51,
        SlotGetDimensionsCount = 61,
        SlotGetDimensions = 62,
        SlotGetTensorTypeAndShape = 65,
        SlotKernelContext_GetInputCount = 88,
        SlotKernelContext_GetInput = 90,
        SlotKernelContext_GetOutput = 91,
        SlotReleaseStatus = 93,
        SlotReleaseTensorTypeAndShapeInfo = 99,
        SlotKernelContext_ParallelFor = 274
    } OrtSlot;
)
