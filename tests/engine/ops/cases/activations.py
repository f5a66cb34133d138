import numpy as np

from tests.engine.ops.cases.elementwise import operand
from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import case, floats

X = floats(3, 4)
SPARSE_LOSS = "SparseSoftmaxCrossEntropyWithLogits"

CASES = [
    *(
        in_every_dtype(op, lambda t: [operand(t, low=-9)])
        for op in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign")
    ),
    case("LeakyRelu", features=X, alpha=1.5, id="steep"),
    *(in_every_dtype(op, lambda t: [values(2, 3, 4, dtype=t)]) for op in ("Softmax", "LogSoftmax")),
    case("Softmax", logits=np.float32([[1e9, 0], [-np.inf, 1], [-np.inf, -np.inf]]), id="extremes"),
    case("Softmax", logits=floats(2, 0), id="no classes"),
    case("Softmax", logits=np.float32(1), fails=True, id="scalar"),
    in_every_dtype(
        "SoftmaxCrossEntropyWithLogits",
        lambda t: (values(3, 4, dtype=t), values(1, 4, dtype=t, low=0, high=0.5)),
    ),
    case("SoftmaxCrossEntropyWithLogits", features=X[0], labels=X[0], fails=True, id="vectors"),
    in_every_dtype(SPARSE_LOSS, lambda t: (values(3, 4, dtype=t), np.int64([3, 0, 1]))),
    case(SPARSE_LOSS, features=X, labels=np.int32([0, -1, 1]), fails=True, id="negative label"),
    case(SPARSE_LOSS, features=X, labels=np.int32([0]), fails=True, id="too few labels"),
    in_every_dtype("L2Loss", lambda t: [values(2, 3, dtype=t)]),
    in_every_dtype("BiasAdd", lambda t: (values(2, 3, 4, dtype=t), values(4, dtype=t))),
    case("BiasAdd", value=floats(2, 3, 4), bias=floats(3), data_format="NCHW", id="NCHW"),
    case("BiasAdd", value=X, bias=floats(1), fails=True, id="no broadcast"),
    case("BiasAdd", value=X[0], bias=X[0], fails=True, id="vector"),
    case("BiasAddV1", value=X, bias=X[0]),
]
