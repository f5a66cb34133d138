import numpy as np

from tests.support.oracle import case, floats, strings

X, IMAGES = floats(2, 3, 4), floats(4, 4, 6, 8)
WORDS = strings([["a", "b", "c"], ["d", "e", ""]])

CASES = [
    case("Transpose", x=X, perm=[0, 2, 1]),
    case("Transpose", x=WORDS, perm=np.int64([1, 0]), id="strings"),
    case("Transpose", x=X, perm=np.int32([0, -1, 1]), id="negative"),
    case("Transpose", x=X, perm=np.int32([0, 1, 1]), fails=True, id="repeated"),
    case("ConjugateTranspose", x=X * (1 + 2j), perm=[2, 0, 1]),
    case("InvertPermutation", x=np.int32([2, 0, 3, 1])),
    case("InvertPermutation", x=np.int64([1, 1]), fails=True, id="repeated"),
    case("InvertPermutation", x=np.int32([0, -1]), fails=True, id="negative"),
    case("ReverseV2", tensor=X, axis=[-1, 1]),
    case("ReverseV2", tensor=WORDS, axis=np.int32([]), id="no axis"),
    case("ReverseV2", tensor=X, axis=np.int32([2, -1]), fails=True, id="repeated"),
    case("Reverse", tensor=WORDS, dims=[False, True]),
    case("ReverseSequence", input=X, seq_lengths=np.int32([2, 3]), seq_dim=1),
    case(
        "ReverseSequence", input=WORDS, seq_lengths=[2, 0, 1], seq_dim=0, batch_dim=1, id="strings"
    ),
    case(
        "ReverseSequence", input=X, seq_lengths=np.int64([4, 1]), seq_dim=1, fails=True, id="long"
    ),
    case("ReverseSequence", input=X, seq_lengths=np.int64([1]), seq_dim=1, fails=True, id="count"),
    case("Roll", input=X, shift=[1, -6, 1], axis=[1, -1, 1]),
    case("Roll", input=WORDS, shift=np.int64(1), axis=1, id="strings"),
    case("Roll", input=X, shift=np.int32([1]), axis=[0, 1], fails=True, id="lengths"),
    case("SpaceToBatchND", input=X, block_shape=[2], paddings=[[0, 1]]),
    case("SpaceToBatchND", input=X, block_shape=[2], paddings=[[0, 0]], fails=True, id="uneven"),
    case("BatchToSpaceND", input=IMAGES, block_shape=[2, 2], crops=[[0, 1], [2, 0]]),
    case("BatchToSpaceND", input=X, block_shape=[3], crops=[[0, 0]], fails=True, id="uneven"),
    case("BatchToSpaceND", input=X, block_shape=[2], crops=[[4, 3]], fails=True, id="crops"),
    case("SpaceToBatch", input=IMAGES, paddings=[[1, 1], [0, 0]], block_size=3),
    case("BatchToSpace", input=IMAGES, crops=[[1, 1], [0, 0]], block_size=2),
    case("SpaceToDepth", input=IMAGES, block_size=2),
    case("SpaceToDepth", input=IMAGES, block_size=3, fails=True, id="uneven"),
    case("SpaceToDepth", input=np.tile(WORDS, (1, 2, 1, 1)), block_size=2, id="strings"),
    case("DepthToSpace", input=IMAGES, block_size=2),
    case("DepthToSpace", input=IMAGES, block_size=3, fails=True, id="uneven"),
]
