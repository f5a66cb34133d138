import numpy as np

from engine.dtypes import BFLOAT16
from tests.engine.ops.array_checks import compiled
from tests.support.oracle import case, const, floats, ints

IMAGES, VOLUMES = floats(2, 6, 7, 4), floats(2, 4, 5, 4, 2)
FILTER, FILTER_3D = const(floats(3, 2, 4, 3)), const(floats(2, 3, 2, 2, 3))
ONE, TWO = [1, 1, 1, 1], [1, 2, 2, 1]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 3, 0, 0]}
MIRROR = {"paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "strides": TWO, "padding": "SAME"}


def conv(op="Conv2D", input=IMAGES, filter=FILTER, strides=ONE, padding="SAME", by=case, **more):
    return by(op, input=input, filter=filter, strides=strides, padding=padding, **more)


def transposed(sizes, values, op="Conv2DBackpropInput", by=case, **more):
    arguments = {"filter": FILTER, "strides": TWO, "padding": "SAME"} | more
    return by(op, input_sizes=sizes, out_backprop=values, **arguments)


CASES = [
    conv(),
    conv(strides=[1, 2, 3, 1], padding="VALID", id="strided"),
    conv(dilations=[1, 2, 3, 1], id="dilated"),
    conv(**EXPLICIT, id="explicit"),
    conv(filter=const(floats(3, 3, 2, 6)), id="grouped", falls_back=True),  # on any channels
    conv(filter=floats(1, 1, 4, 5), id="fed filter"),
    conv(input=floats(0, 6, 7, 4), id="no rows"),
    conv(input=floats(1, 2, 7, 4), padding="VALID", id="empty output"),
    conv(input=floats(2, 200, 150, 4), filter=const(floats(3, 4, 4, 1)), id="several chunks"),
    conv(input=ints(1, 4, 4, 2), filter=ints(2, 2, 2, 3), id="int32"),
    conv(input=IMAGES.astype("float64"), filter=floats(2, 2, 4, 1, dtype="float64"), id="float64"),
    conv(input=IMAGES.astype("float16"), filter=floats(1, 1, 4, 2, dtype="float16"), id="half"),
    conv(input=IMAGES.astype(BFLOAT16), filter=floats(1, 1, 4, 2, dtype=BFLOAT16), id="bfloat16"),
    conv(input=floats(1, 6, 7, 3), fails=True, id="channels"),
    conv(input=floats(6, 7, 4), fails=True, id="rank"),
    conv(input=floats(1, 1, 7, 4), padding="VALID", fails=True, id="too small"),
    conv("Conv3D", VOLUMES, FILTER_3D, [1, 2, 1, 2, 1]),
    conv("Conv", floats(2, 3, 5, 5, 4), batch_dims=2),
    conv("Conv", VOLUMES, FILTER_3D, [1, 1, 2, 1, 1], "VALID", id="3-D"),
    conv("DepthwiseConv2dNative", strides=TWO),
    conv("DepthwiseConv2dNative", filter=const(floats(3, 3, 4, 1)), **EXPLICIT, id="one each"),
    conv("DepthwiseConv2dNative", floats(1, 6, 7, 8), fails=True, id="channels"),
    # One image only: for every image of a batch, TensorFlow gives the answer for the first.
    conv("FusedPadConv2D", IMAGES[:1], mode="REFLECT", **MIRROR),
    conv("FusedResizeAndPadConv2D", IMAGES[:1], size=[9, 5], mode="SYMMETRIC", **MIRROR),
    transposed([2, 6, 7, 4], floats(2, 3, 4, 3)),
    transposed(np.int32([7, 7]), floats(2, 3, 3, 3), padding="VALID", id="height and width"),
    transposed([2, 6, 7, 4], floats(2, 4, 5, 3), **EXPLICIT, id="explicit"),
    transposed([2, 6, 7, 4], floats(2, 3, 3, 3), fails=True, id="size"),
    transposed([1, 6, 7, 4], floats(2, 3, 4, 3), fails=True, id="batch"),
    transposed([2, 6, 7, 4], floats(2, 3, 4, 12), "DepthwiseConv2dNativeBackpropInput"),
    transposed(
        [2, 4, 5, 4, 2],
        floats(2, 2, 5, 2, 3),
        "Conv3DBackpropInputV2",
        filter=FILTER_3D,
        strides=[1, 2, 1, 2, 1],
    ),
    conv(
        "Conv3DBackpropInput",
        VOLUMES,
        FILTER_3D,
        [1] * 5,
        out_backprop=floats(2, 4, 5, 4, 3),
        producer=9,
    ),
    # TensorFlow's CPU kernels lack these options.
    conv("Conv", filter=floats(2, 2, 2, 4), groups=2, by=compiled, id="grouped"),
    conv(
        "Conv3D",
        floats(1, 4, 5, 4, 4),
        floats(2, 2, 2, 2, 4),
        [1] * 5,
        dilations=[1, 2, 1, 2, 1],
        by=compiled,
        id="dilated and grouped",
    ),
    conv("DepthwiseConv2dNative", dilations=TWO, by=compiled, id="dilated"),
    transposed(
        [2, 6, 7, 4], floats(2, 6, 7, 3), strides=ONE, dilations=TWO, by=compiled, id="dilated"
    ),
    transposed(
        [2, 6, 7, 4], floats(2, 3, 4, 6), filter=floats(2, 2, 2, 6), by=compiled, id="grouped"
    ),
]
