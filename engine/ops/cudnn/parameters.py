"""cuDNN's one buffer of parameters, and the ops that pack and unpack it.

It holds every layer's matrices, and then every layer's biases. Each direction counts as a layer.
A layer has a `[units, inputs]` matrix for each gate, then the same for its state, then any
projection. It has two biases for each gate, in the same order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import scalar
from engine.ops.registry import op

# LSTM: input, forget, candidate, output. GRU: reset, update, candidate.
GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


class Layer(NamedTuple):
    """The first axis of all but the projection is the gate."""

    kernel: Array
    recurrent_kernel: Array
    projection: Array | None
    biases: Array  # [2, gates, units]


@dataclass(frozen=True)
class Layout:
    mode: str
    layers: int
    directions: int
    units: int
    features: int
    projected: int  # the size of a projected state, or 0
    skips_input: bool  # the first layer adds its input to each gate as it is

    @property
    def gates(self) -> int:
        return GATES[self.mode]

    @property
    def state_size(self) -> int:
        return self.projected or self.units

    def _matrices_of(self, depth: int) -> list[tuple[int, int]]:
        first = 0 if self.skips_input else self.features
        inputs = self.directions * self.state_size if depth else first
        shapes = [(self.units, inputs)] * self.gates + [(self.units, self.state_size)] * self.gates
        return shapes + [(self.projected, self.units)] * bool(self.projected)

    @property
    def size(self) -> int:
        first, later = (sum(map(math.prod, self._matrices_of(depth))) for depth in (0, 1))
        biases = self.layers * 2 * self.gates * self.units
        return self.directions * (first + (self.layers - 1) * later + biases)

    def split(self, buffer: Array) -> tuple[list[Array], Array]:
        """The matrices, and a row for each bias."""
        if buffer.shape != (self.size,):
            raise InvalidInput(f"The layers need {self.size} parameters, but get {buffer.shape}.")
        matrices, start = [], 0
        for layer in range(self.layers * self.directions):
            check_deadline()
            for shape in self._matrices_of(layer // self.directions):
                matrices.append(buffer[start : (start := start + math.prod(shape))].reshape(shape))
        return matrices, buffer[start:].reshape(-1, self.units)

    def unpack(self, buffer: Array) -> Iterator[Layer]:
        (matrices, biases), gates = self.split(buffer), self.gates
        each = len(self._matrices_of(0))
        for layer, bias in enumerate(biases.reshape(-1, 2, gates, self.units)):
            own = matrices[layer * each : (layer + 1) * each]
            if self.skips_input and layer < self.directions:
                own[:gates] = [np.eye(self.units, dtype=buffer.dtype)] * gates
            projection = own[-1] if self.projected else None
            yield Layer(np.stack(own[:gates]), np.stack(own[gates : 2 * gates]), projection, bias)


def layout_of(
    layers: int,
    units: int,
    features: int,
    mode: str,
    input_mode: str,
    direction: str,
    projected: int,
) -> Layout:
    if min(layers, units, features) < 1 or not 0 <= projected <= units * (mode == "lstm"):
        raise InvalidInput(
            f"There is no {mode} of {layers} layers, {units} units, {features} inputs and a "
            f"projection to {projected}."
        )
    skips = input_mode == "skip_input" or (input_mode == "auto_select" and features == units)
    if skips and features != units:
        raise InvalidInput(f"skip_input needs as many inputs as units, not {features} for {units}.")
    return Layout(
        mode, layers, 1 + (direction == "bidirectional"), units, features, projected, skips
    )


def _sizes(*tensors: Array) -> tuple[int, int, int]:
    layers, units, features = (scalar(tensor, "Each size") for tensor in tensors)
    return layers, units, features


@op("CudnnRNNParamsSize")
def count(
    *sizes: Array, rnn_mode: str, input_mode: str, direction: str, num_proj: int
) -> list[int]:
    return [layout_of(*_sizes(*sizes), rnn_mode, input_mode, direction, num_proj).size]


@op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def pack(
    layers: Array,
    units: Array,
    features: Array,
    weights: list[Array],
    biases: list[Array],
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    num_proj: int = 0,
) -> Array:
    layout = layout_of(*_sizes(layers, units, features), rnn_mode, input_mode, direction, num_proj)
    check_allocation([sum(part.size for part in weights + biases)], weights[0].dtype)
    buffer = np.concatenate([part.ravel() for part in weights + biases])
    matrices, rows = layout.split(buffer)
    if [part.size for part in weights + biases] != [part.size for part in (*matrices, *rows)]:
        raise InvalidInput("The weights and biases do not have the sizes that the layers need.")
    return buffer


@op("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def unpack(
    layers: Array,
    units: Array,
    features: Array,
    buffer: Array,
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    num_proj: int = 0,
) -> list[Array]:
    layout = layout_of(*_sizes(layers, units, features), rnn_mode, input_mode, direction, num_proj)
    matrices, biases = layout.split(buffer)
    return [*matrices, *biases]
