"""Random ops: the samplers, joined to each of the four places that a generator comes from."""

import math
import secrets
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_rank, sizes
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.limits import check_allocation
from engine.ops.context import Context, is_rehearsal
from engine.ops.operands import check_rank, int_scalar
from engine.ops.random import distributions
from engine.ops.random.philox import BLOCKS_PER_VALUE, Philox
from engine.ops.registry import op
from engine.ops.rules.shapes import filled_shape, same_shape
from engine.ops.variable import Variable

Sampler = Callable[..., Array]
_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for algorithms
_ADVANCES = Effect.RANDOM | Effect.READS | Effect.WRITES


def _shape(sizes: Array, *more: int) -> tuple[int, ...]:
    check_rank(sizes, 1, "shape")
    return check_allocation((*sizes, *more), np.float64)


def _check_algorithm(algorithm: Array) -> None:
    if int_scalar(algorithm, "The algorithm") not in (_PHILOX, _AUTOMATIC):
        raise InvalidInput(f"Algorithm {algorithm} is not Philox (1), the only one on a CPU.")


class NodeGenerator:
    """The generator of an op with seed attributes, which goes on from call to call."""

    def __init__(self, seed: int, seed2: int) -> None:
        if seed == seed2 == 0:
            seed, seed2 = secrets.randbits(64), secrets.randbits(64)
        self._generator = Philox.of(seed, 0, seed2)
        self._lock = threading.Lock()

    def reserve(self, blocks: int) -> Philox:
        with self._lock:
            generator, self._generator = self._generator, self._generator.skip(blocks)
        return generator


def of_node(context: Context, node_name: str, seed: int, seed2: int, blocks: int) -> Philox:
    key = ("rehearsal" if is_rehearsal.get() else "random", node_name, str(seed), str(seed2))
    return context.resource(key, lambda: NodeGenerator(seed, seed2)).reserve(blocks)


def of_seed(seed: Array) -> Philox:
    if seed.shape != (2,):
        raise InvalidInput(f"The seed must have shape (2,), but has shape {seed.shape}.")
    return Philox.from_seed(*seed.tolist())


def _of_key(key: Array, counter: Array, algorithm: Array) -> Philox:
    _check_algorithm(algorithm)
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        raise InvalidInput(
            f"The key and counter need 1 and 2 values, but have shapes {key.shape} and "
            f"{counter.shape}."
        )
    return Philox.of(key[0], counter[0], counter[1])


def _of_variable(variable: Variable, algorithm: Array, count: int) -> Philox:
    _check_algorithm(algorithm)
    state = variable.read()
    if state.dtype != np.int64 or state.ndim != 1 or len(state) < 3:
        raise InvalidInput(f"The state must be 3 int64 values, but has shape {state.shape}.")
    generator = Philox.of(state[2], state[0], state[1])
    advanced = generator.skip(count * BLOCKS_PER_VALUE).state().view(np.int64)
    variable.value = np.concatenate([advanced, state[3:]])
    return generator


def _register_node(name: str, sample: Sampler, appends_shape: bool = False) -> None:
    @op(name, effect=Effect.RANDOM, shape=None if appends_shape else filled_shape)
    def seeded_by_attributes(
        sizes: Array,
        *parameters: Array,
        seed: int,
        seed2: int,
        context: Context,
        node_name: str,
        dtype: DType | None = None,
    ) -> Array:
        shape = _shape(sizes, *(parameters[0].shape if appends_shape else ()))
        generator = of_node(context, node_name, seed, seed2, math.prod(shape) * BLOCKS_PER_VALUE)
        return sample(
            generator, shape, parameters[0].dtype if dtype is None else dtype, *parameters
        )


def _register_seed(name: str, sample: Sampler) -> None:
    @op(name, shape=filled_shape)
    def seeded_by_input(sizes: Array, seed: Array, *parameters: Array, dtype: DType) -> Array:
        return sample(of_seed(seed), _shape(sizes), dtype, *parameters)


def _register_key(name: str, sample: Sampler) -> None:
    @op(name, shape=filled_shape)
    def keyed(
        sizes: Array, key: Array, counter: Array, algorithm: Array, *parameters: Array, dtype: DType
    ) -> Array:
        return sample(_of_key(key, counter, algorithm), _shape(sizes), dtype, *parameters)


def _register_variable(name: str, sample: Sampler) -> None:
    @op(name, effect=_ADVANCES)
    def stateful(
        variable: Variable, algorithm: Array, sizes: Array, *parameters: Array, dtype: DType
    ) -> Array:
        shape = _shape(sizes)
        generator = _of_variable(variable, algorithm, math.prod(shape))
        return sample(generator, shape, dtype, *parameters)


_register_node("RandomUniform", distributions.uniform)
_register_node("RandomUniformInt", distributions.integers)
_register_node("RandomStandardNormal", distributions.normal)
_register_node("TruncatedNormal", distributions.truncated_normal)
_register_node("ParameterizedTruncatedNormal", distributions.bounded_normal_by_row)
_register_node("RandomGamma", distributions.gamma, appends_shape=True)
_register_node("RandomPoisson", distributions.poisson, appends_shape=True)
_register_node("RandomPoissonV2", distributions.poisson, appends_shape=True)

_register_seed("StatelessRandomUniform", distributions.uniform)
_register_seed("StatelessRandomUniformInt", distributions.integers)
_register_seed("StatelessRandomUniformFullInt", distributions.full_integers)
_register_seed("StatelessRandomNormal", distributions.normal)
_register_seed("StatelessTruncatedNormal", distributions.truncated_normal)
_register_seed("StatelessParameterizedTruncatedNormal", distributions.bounded_normal)
_register_seed("StatelessRandomGammaV2", distributions.gamma)
_register_seed("StatelessRandomPoisson", distributions.poisson)
_register_seed("StatelessRandomBinomial", distributions.binomial)

_register_key("StatelessRandomUniformV2", distributions.uniform)
_register_key("StatelessRandomUniformIntV2", distributions.integers)
_register_key("StatelessRandomUniformFullIntV2", distributions.full_integers)
_register_key("StatelessRandomNormalV2", distributions.normal)
_register_key("StatelessTruncatedNormalV2", distributions.truncated_normal)
_register_key("StatelessRandomGammaV3", distributions.gamma)

_register_variable("StatefulUniform", distributions.uniform)
_register_variable("StatefulUniformInt", distributions.integers)
_register_variable("StatefulUniformFullInt", distributions.full_integers)
_register_variable("StatefulStandardNormalV2", distributions.normal)
_register_variable("StatefulTruncatedNormal", distributions.truncated_normal)


@op("StatefulStandardNormal", effect=_ADVANCES)
def normal_by_stored_algorithm(variable: Variable, sizes: Array, *, dtype: DType) -> Array:
    """In this first version, the state starts with the algorithm's number."""
    shape, stored = _shape(sizes), variable.read()
    state = Variable(variable.name)
    state.value = stored[1:]
    generator = _of_variable(state, np.array(stored[0]), math.prod(shape))
    variable.value = np.concatenate([stored[:1], state.read()])
    return distributions.normal(generator, shape, dtype)


@op("StatefulRandomBinomial", effect=_ADVANCES)
def stateful_binomial(
    variable: Variable, algorithm: Array, sizes: Array, counts: Array, probs: Array, *, dtype: DType
) -> Array:
    shape = _shape(sizes)
    leading = len(shape) - max(counts.ndim, probs.ndim)
    reserved = 50 * math.prod(shape[leading:]) * (math.prod(shape[:leading]) + 3)
    generator = _of_variable(variable, algorithm, reserved)
    return distributions.binomial(generator, shape, dtype, counts, probs)


def _multinomial_shape(logits: Array, num_samples: Array) -> tuple[int, ...]:
    if logits.ndim != 2 or not logits.shape[1]:
        raise InvalidInput(f"Logits must be a matrix with a class, but have shape {logits.shape}.")
    return check_allocation((len(logits), int_scalar(num_samples, "num_samples")), np.float64)


def _draws_shape(node: Node) -> Shape:
    return (shape_of_rank(node.inputs[0], 2)[0], *sizes(node.inputs[1]))


@op("Multinomial", effect=Effect.RANDOM, shape=_draws_shape)
def multinomial(
    logits: Array, num_samples: Array, *, seed: int, seed2: int, context: Context, node_name: str
) -> Array:
    rows, samples = shape = _multinomial_shape(logits, num_samples)
    values = 2 * rows * (samples + -samples % 4)
    generator = of_node(context, node_name, seed, seed2, values * BLOCKS_PER_VALUE)
    return distributions.categories(generator, shape, logits)


@op("StatelessMultinomial", shape=_draws_shape)
def stateless_multinomial(logits: Array, num_samples: Array, seed: Array) -> Array:
    return distributions.categories(of_seed(seed), _multinomial_shape(logits, num_samples), logits)


@op("RandomShuffle", effect=Effect.RANDOM, shape=same_shape)
def random_shuffle(
    value: Array, *, seed: int, seed2: int, context: Context, node_name: str
) -> Array:
    blocks = (len(value) + 2) // 4 if value.size > 1 else 0
    return distributions.shuffled(of_node(context, node_name, seed, seed2, blocks), value)


@op("StatelessShuffle", shape=same_shape)
def stateless_shuffle(value: Array, key: Array, counter: Array, algorithm: Array) -> Array:
    return distributions.shuffled(_of_key(key, counter, algorithm), value)


@op("NonDeterministicInts", effect=Effect.RANDOM)
def fresh_integers(sizes: Array, *, dtype: DType) -> Array:
    shape = _shape(sizes)
    return np.frombuffer(secrets.token_bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(
        shape
    )


@op("StatelessRandomGetKeyCounter")
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    state = of_seed(seed).state()
    return state[2:], state[:2]


@op("StatelessRandomGetAlg")
def default_algorithm() -> int:
    return _PHILOX


@op("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(seed: Array) -> tuple[Any, ...]:
    return *key_and_counter(seed), _PHILOX


@op("RngReadAndSkip", "RngSkip", effect=_ADVANCES)
def read_and_skip(variable: Variable, algorithm: Array, delta: Array) -> Array:
    return _of_variable(variable, algorithm, int_scalar(delta, "delta")).state().view(np.int64)
