import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import REAL
from tests.support.oracle import case, floats, ints, program, strings

SHAPE = {"shape": np.int32([7, 9])}
SEED = {"seed": np.int32([-3, 7])}
SEEDS = {"seed": 5, "seed2": -6}
KEY = {"key": np.uint64([2**63 + 5]), "counter": np.uint64([2**64 - 3, 9]), "alg": 3}
INTEGERS = ["int32", "int64"]
FULL = [*INTEGERS, "uint32", "uint64"]
PARAMETERS = np.float32([0.3, 1, 2.5, 9, 10, 400])
LOGITS = np.float32([[0, 1, -np.inf, 0.5], [3, 2, 1, 0]])
BOUNDS = {"minvals": np.float32([-1, 4]), "maxvals": np.float32([np.inf, 5]), "means": 0.5}
COINS = {
    "counts": np.float32([[0], [5], [300], [1e6]]),
    "probs": np.float32([0, 0.02, 0.3, 0.8, 0.99, 1]),
    "dtype": tf.int32,
}


def draws(op, dtypes, **arguments):
    def build(*tensors):
        given = dict(zip(arguments, tensors, strict=True))
        return [getattr(tf.raw_ops, op)(dtype=dtype, **given) for dtype in dtypes]

    return program(build, *arguments.values(), ops=[op])


def from_variable(op, algorithm="algorithm", **arguments):
    """Two calls, then the state that they leave."""

    def build():
        state = tf.Variable(np.int64([-2, 3, 4]))
        # TensorFlow's binomial loses its update while the state shares a constant's buffer.
        unshared, results = state.assign_add(np.int64([0, 0, 0]), read_value=False), []
        for _ in range(2):
            with tf.control_dependencies([unshared, *results]):
                given = {"resource": state.handle, algorithm: 1, **arguments}
                results.append(getattr(tf.raw_ops, op)(**given))
        with tf.control_dependencies(results):
            return [*filter(tf.is_tensor, results), state.read_value()]

    return program(build, ops=[op])


def first_stateful_normal():
    state = tf.Variable(np.int64([1, -2, 3, 4]))
    drawn = tf.raw_ops.StatefulStandardNormal(resource=state.handle, shape=[5])
    with tf.control_dependencies([drawn]):
        return drawn, state.read_value()


def same_moments(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        axis = np.argmax(theirs.shape)
        spread = theirs.std(axis)
        assert (abs(ours.mean(axis) - theirs.mean(axis)) < 0.1 * spread).all()
        np.testing.assert_allclose(ours.std(axis), spread, 0.1)


def bounded(op, dtype, **source):
    low, high = np.array(np.iinfo(dtype).min + 5, dtype), np.array(1000, dtype)
    return case(op, **SHAPE, minval=low, maxval=high, **source, id=dtype)


CASES = [
    *(
        draws(op, REAL, **SHAPE, **SEEDS)
        for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
    ),
    case("RandomUniform", shape=[9000, 2], dtype=tf.float32, compare=same_moments, id="unseeded"),
    case("RandomUniform", shape=np.int32([-1]), dtype=tf.float32, fails=True, id="negative size"),
    *(bounded("RandomUniformInt", dtype, **SEEDS) for dtype in INTEGERS),
    case("RandomUniformInt", **SHAPE, minval=np.int32(2), maxval=2, fails=True, id="no range"),
    case("RandomGamma", **SHAPE, alpha=PARAMETERS, **SEEDS),
    case("RandomPoisson", **SHAPE, rate=PARAMETERS, **SEEDS, producer=24),
    case("RandomPoissonV2", **SHAPE, rate=PARAMETERS.reshape(2, 3), **SEEDS),
    case("Multinomial", logits=LOGITS, num_samples=9, **SEEDS),
    case("Multinomial", logits=floats(2, 0), num_samples=9, fails=True, id="no classes"),
    case("RandomShuffle", value=ints(20, 2), **SEEDS),
    case(
        "ParameterizedTruncatedNormal",
        shape=[2, 9000],
        stdevs=1.5,
        **BOUNDS,
        **SEEDS,
        compare=same_moments,
    ),
    *(
        draws(f"Stateless{kind}{version}", FULL if "Full" in kind else REAL, **SHAPE, **source)
        for kind in ("RandomUniform", "RandomNormal", "TruncatedNormal", "RandomUniformFullInt")
        for version, source in [("", SEED), ("V2", KEY)]
    ),
    *(bounded("StatelessRandomUniformInt", dtype, **SEED) for dtype in INTEGERS),
    *(bounded("StatelessRandomUniformIntV2", dtype, **KEY) for dtype in INTEGERS),
    case("StatelessRandomUniform", **SHAPE, seed=np.int32([1]), fails=True, id="short seed"),
    case("StatelessRandomUniformV2", **SHAPE, **KEY | {"alg": 2}, fails=True, id="ThreeFry"),
    case("StatelessRandomGammaV2", shape=[30, 6], **SEED, alpha=PARAMETERS),
    case("StatelessRandomGammaV3", shape=[30, 6], **KEY, alpha=PARAMETERS.astype(float)),
    case("StatelessRandomGammaV2", **SHAPE, **SEED, alpha=PARAMETERS, fails=True, id="shape"),
    case("StatelessRandomPoisson", shape=[30, 6], **SEED, lam=PARAMETERS, dtype=tf.int32),
    case("StatelessRandomBinomial", shape=[200, 4, 6], **SEED, **COINS),
    *(
        case(
            "StatelessRandomBinomial",
            shape=[20, 3],
            **SEED,
            counts=np.array(50, dtype),
            probs=np.array([0.2, 0.9, np.nan], dtype),
            dtype=dtype,
            id=dtype,
        )
        for dtype in ("float16", "float64")
    ),
    case("StatelessRandomBinomial", shape=[4, 6, 2], **SEED, **COINS, fails=True, id="shape"),
    case(
        "StatelessParameterizedTruncatedNormal",
        shape=[9000, 2],
        **SEED,
        stddevs=1.5,
        **BOUNDS,
        compare=same_moments,
    ),
    case("StatelessMultinomial", logits=LOGITS, num_samples=9, **SEED, output_dtype=tf.int32),
    case("StatelessShuffle", value=strings(list("abcdefgh")), **KEY),
    case("StatelessRandomGetKeyCounter", seed=np.int64([2**40, -1])),
    case("StatelessRandomGetKeyCounterAlg", **SEED),
    case("StatelessRandomGetAlg"),
    *(
        from_variable(op, shape=[5])
        for op in (
            "StatefulUniform",
            "StatefulStandardNormalV2",
            "StatefulTruncatedNormal",
            "StatefulUniformFullInt",
        )
    ),
    from_variable("StatefulUniformInt", shape=[5], minval=2, maxval=90),
    from_variable("StatefulRandomBinomial", shape=[5, 4, 6], **COINS),
    program(first_stateful_normal, ops=["StatefulStandardNormal"], producer=28),
    from_variable("RngSkip", delta=3),
    from_variable("RngReadAndSkip", algorithm="alg", delta=3),
]
