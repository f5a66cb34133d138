import numpy as np

from tests.support.oracle import case, floats, strings

X = floats(2, 3)
WORDS = strings(["a", "b\0"])

CASES = [
    case("Pad", input=X, paddings=[[0, 0], [1, 2]]),
    case("Pad", input=WORDS, paddings=np.int64([[1, 2]]), id="strings"),
    case("Pad", input=X, paddings=np.int32([[0, 0], [-1, 2]]), fails=True, id="negative"),
    case("Pad", input=X, paddings=[[1, 1]], fails=True, id="too few axes"),
    case("PadV2", input=X, paddings=[[1, 0], [0, 1]], constant_values=np.float32(7)),
    case("PadV2", input=WORDS, paddings=[[1, 1]], constant_values=strings("-\0"), id="strings"),
    case("MirrorPad", input=X, paddings=[[0, 0], [2, 1]], mode="REFLECT"),
    case("MirrorPad", input=WORDS, paddings=[[2, 1]], mode="SYMMETRIC", id="strings"),
    case("MirrorPad", input=X, paddings=[[2, 0], [0, 0]], mode="REFLECT", fails=True, id="wide"),
    case("MirrorPad", input=X, paddings=[[0, 3], [0, 0]], mode="SYMMETRIC", fails=True, id="wider"),
]
