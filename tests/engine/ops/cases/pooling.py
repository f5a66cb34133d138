import numpy as np

from tests.support.oracle import case, const, floats, ints

IMAGES, VOLUMES = floats(2, 6, 7, 4), floats(2, 4, 5, 4, 2)
FLAT = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
DEEP = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 2, 1, 1], "padding": "SAME"}
CHANNELS = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
RATES = {"strides": [1, 1, 2, 1], "rates": [1, 2, 1, 1], "padding": "SAME"}


def explicit(*margins):
    return FLAT | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *margins, 0, 0]}


CASES = [
    case("MaxPool", input=IMAGES, **FLAT),
    case("MaxPool", input=ints(1, 5, 5, 2, dtype="int8"), **FLAT, id="int8"),
    case("MaxPool", input=IMAGES, **explicit(2, 1, 0, 1), id="explicit"),
    case("MaxPool", input=IMAGES, **explicit(3, 0, 0, 0), fails=True, id="only padding"),
    case("MaxPool", input=IMAGES, **CHANNELS, id="channels"),
    case("MaxPool", input=floats(1, 2, 2, 3), **CHANNELS, fails=True, id="uneven channels"),
    case("MaxPool", input=floats(2, 2, 3), **FLAT, fails=True, id="rank"),
    case("MaxPoolV2", input=IMAGES, **FLAT | {"ksize": np.int32([1, 2, 3, 1])}),
    case(
        "MaxPoolV2", input=IMAGES, **FLAT | {"ksize": np.int32([1, 0, 3, 1])}, fails=True, id="zero"
    ),
    case("MaxPool3D", input=VOLUMES, **DEEP),
    case("MaxPoolWithArgmax", input=IMAGES.round(), **FLAT),
    case("MaxPoolWithArgmax", input=IMAGES, **FLAT, include_batch_in_index=True, id="with batch"),
    case("AvgPool", value=IMAGES, **FLAT),
    case("AvgPool", value=IMAGES.astype("float16"), **FLAT | {"padding": "VALID"}, id="half"),
    case("AvgPool", value=IMAGES, **CHANNELS, fails=True, id="channels"),
    case("AvgPool3D", input=VOLUMES, **DEEP),
    case("Dilation2D", input=IMAGES, filter=const(floats(2, 3, 4)), **RATES),
    case("Dilation2D", input=ints(1, 4, 4, 1), filter=ints(2, 2, 1), **RATES, id="int32"),
    case("Dilation2D", input=IMAGES, filter=floats(2, 3, 1), **RATES, fails=True, id="channels"),
    case("ExtractImagePatches", images=IMAGES, ksizes=[1, 2, 3, 1], **RATES),
    case(
        "ExtractVolumePatches",
        input=VOLUMES,
        ksizes=DEEP["ksize"],
        strides=DEEP["strides"],
        padding="SAME",
    ),
]
