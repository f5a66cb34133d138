"""Convolution, pooling and resizing against TensorFlow, over sizes, attributes and layouts."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.ops.array_checks import NUMBERS, agree, check_equivalent, integers, tensor
from tests.support import oracle
from tests.support.oracle import const, floats

BATCHES = st.sampled_from([2, 1, 3, 2, 0])
PADDINGS = st.sampled_from(["SAME", "VALID"])


def spatial(rank, most):
    return integers(rank, 1, most).map(lambda values: [1, *values.tolist(), 1])


def padding_attrs(data, window):
    if data.draw(st.booleans()):
        return {"padding": data.draw(PADDINGS)}
    margins = [data.draw(st.integers(0, size - 1)) for size in np.repeat(window, 2).tolist()]
    return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *margins, 0, 0]}


@given(BATCHES, integers(2, 5, 9), integers(2, 1, 3), integers(3, 1, 3), spatial(2, 3), st.data())
def test_convolution(any_kernels, batch, sizes, window, channels, strides, data):
    groups, inputs, outputs = channels
    agree(
        "Conv2D",
        input=floats(batch, *sizes, groups * inputs),
        filter=const(floats(*window, inputs, groups * outputs)),
        strides=strides,
        dilations=data.draw(spatial(2, 2)),
        falls_back=groups > 1,  # where the channels are not declared
        **padding_attrs(data, window),
    )


@given(BATCHES, integers(2, 3, 8), integers(4, 1, 3), st.integers(1, 3), st.data())
def test_depthwise_convolution(any_kernels, batch, sizes, filter_shape, stride, data):
    agree(
        "DepthwiseConv2dNative",
        input=floats(batch, *sizes, filter_shape[2]),
        filter=const(floats(*filter_shape)),
        strides=[1, stride, stride, 1],
        **padding_attrs(data, filter_shape[:2]),
    )


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"])
@pytest.mark.parametrize(("window", "stride"), [(2, 3), (2, 4), (3, 8), (1, 4)])
def test_windows_with_gaps_between_them_start_at_the_edge(any_kernels, op, window, stride):
    arguments = {"value" if op == "AvgPool" else "input": floats(2, 8, 16, 8)}
    if "Conv" in op:
        arguments["filter"] = const(floats(window, window, 8, 2))
    else:
        arguments["ksize"] = [1, window, window, 1]
    agree(op, strides=[1, stride, stride, 1], padding="SAME", **arguments)


@given(BATCHES, st.sampled_from([2, 3]), PADDINGS, st.data())
def test_transposed_convolution(batch, rank, padding, data):
    sizes, strides = data.draw(integers(rank, 3, 7)), data.draw(spatial(rank, 3))
    filter_shape = data.draw(integers(rank + 2, 1, 3))
    room = sizes if padding == "SAME" else sizes - filter_shape[:rank] + 1
    agree(
        "Conv2DBackpropInput" if rank == 2 else "Conv3DBackpropInputV2",
        input_sizes=const(np.int32([batch, *sizes, filter_shape[-2]])),
        filter=const(floats(*filter_shape)),
        out_backprop=floats(batch, *-(-room // strides[1:-1]), filter_shape[-1]),
        strides=strides,
        padding=padding,
    )


@given(BATCHES, st.sampled_from(["MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"]), st.data())
def test_pooling(any_kernels, batch, op, data):
    rank = 3 if op.endswith("3D") else 2
    x, ksize = floats(batch, *data.draw(integers(rank, 3, 6)), 2), data.draw(spatial(rank, 4))
    attrs = (
        padding_attrs(data, ksize[1:-1]) if op == "MaxPool" else {"padding": data.draw(PADDINGS)}
    )
    attrs["value" if op == "AvgPool" else "input"] = x
    # With a stride two past the window, TensorFlow's 3-D kernel pads SAME by a negative amount.
    agree(op, ksize=ksize, strides=data.draw(spatial(rank, 3 if rank == 2 else 2)), **attrs)


@given(integers(2, 5, 8), spatial(2, 3), spatial(2, 3), spatial(2, 2), PADDINGS, st.booleans())
def test_patches_and_dilation(sizes, ksizes, strides, rates, padding, patches):
    x, attrs = floats(2, *sizes, 2), {"strides": strides, "rates": rates, "padding": padding}
    if patches:
        agree("ExtractImagePatches", images=x, ksizes=ksizes, **attrs)
    else:
        agree("Dilation2D", input=x, filter=floats(*ksizes[1:3], 2), **attrs)


@given(
    st.sampled_from(["Bilinear", "NearestNeighbor", "Bicubic", "Area"]),
    st.sampled_from(["half_pixel_centers", "align_corners", None]),
    integers(4, 1, 24),
    integers(1, 1, 4),
    st.sampled_from(NUMBERS),
)
def test_resize(method, mode, sizes, channels, dtype):
    attrs = {mode: True} if mode and (method, mode) != ("Area", "half_pixel_centers") else {}
    images = tensor((2, *sizes[:2], *channels), dtype)
    agree(f"Resize{method}", images=images, size=sizes[2:], **attrs)


@given(
    st.sampled_from(["lanczos3", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]),
    integers(4, 1, 16),
    integers(2, -3, 3),
    st.booleans(),
)
def test_scale_and_translate(kernel_type, sizes, shift, antialias):
    agree(
        "ScaleAndTranslate",
        images=floats(1, *sizes[:2], 2),
        size=sizes[2:],
        scale=np.float32(sizes[2:] / sizes[:2]),
        translation=np.float32(shift / 2),
        kernel_type=kernel_type,
        antialias=antialias,
    )


IMAGES, VOLUMES = floats(2, 6, 8, 4), floats(2, 4, 5, 6, 2)
FLAT = {"strides": [1, 2, 2, 1], "padding": "SAME"}
DEEP = {"strides": [1, 2, 1, 3, 1], "padding": "SAME"}
EXPLICIT = FLAT | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
FILTER = floats(3, 2, 4, 4)


@pytest.mark.parametrize(
    ("op", "name", "x", "attrs"),
    [
        ("Conv2D", "input", IMAGES, EXPLICIT | {"filter": FILTER, "dilations": [1, 1, 2, 1]}),
        ("Conv3D", "input", VOLUMES, DEEP | {"filter": floats(2, 3, 2, 2, 3)}),
        ("Conv", "input", IMAGES, FLAT | {"filter": FILTER}),
        ("DepthwiseConv2dNative", "input", IMAGES, FLAT | {"filter": FILTER}),
        (
            "Conv2DBackpropInput",
            "out_backprop",
            IMAGES,
            FLAT | {"filter": FILTER, "input_sizes": [2, 12, 15, 4]},
        ),
        ("MaxPool", "input", IMAGES, EXPLICIT | {"ksize": [1, 3, 2, 1]}),
        ("MaxPoolV2", "input", IMAGES, FLAT | {"ksize": [1, 3, 2, 1]}),
        ("AvgPool", "value", IMAGES, FLAT | {"ksize": [1, 3, 2, 1]}),
        ("MaxPool3D", "input", VOLUMES, DEEP | {"ksize": [1, 3, 2, 2, 1]}),
        ("AvgPool3D", "input", VOLUMES, DEEP | {"ksize": [1, 3, 2, 2, 1]}),
        ("SpaceToDepth", "input", IMAGES, {"block_size": 2}),
        ("DepthToSpace", "input", IMAGES, {"block_size": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_channels_first_is_channels_last_transposed(op, name, x, attrs):
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    moved = {
        key: np.reshape(value, (x.ndim, -1))[order].ravel().tolist()
        for key, value in attrs.items()
        if isinstance(value, list)
    }
    moved["data_format"] = "CHANNELS_FIRST" if op == "Conv" else {4: "NCHW", 5: "NCDHW"}[x.ndim]
    run = getattr(tf.raw_ops, op)
    check_equivalent(
        oracle.program(lambda x: run(**{name: x}, **attrs | moved), x.transpose(order)),
        oracle.program(lambda x: tf.transpose(run(**{name: x}, **attrs), order), x),
    )
