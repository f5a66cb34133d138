"""Groups of nodes for which a back end may have one kernel.

Their nodes stay in the graph, and say what the group means. A back end that lacks the kernel runs
those. One that has it computes the last node from the composite's operands, and leaves out what
then goes unused.
"""

from collections import Counter
from dataclasses import dataclass

from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.graph import Graph, Node, Tensor


@dataclass(frozen=True)
class Activation:
    kind: str  # an op's name, or Swish, HardSwish, GeluTanh, or Relu6Sixth for relu6(x) / 6
    x: Tensor
    uses: int = 1  # of `x`


@dataclass(frozen=True)
class ChannelScale:
    """`image * scale`: part of a batch norm with no convolution before it to fold into."""

    image: Tensor
    scale: Array


@dataclass(frozen=True)
class Layer:
    """`activation(core + bias + addend)`, in float32."""

    core: Node | ChannelScale  # a convolution, or a Dot with a constant matrix
    result: Tensor  # of the core
    bias: Array | None = None  # for each channel
    addend: Tensor | None = None
    activation: str = "Affine"
    views: tuple[Node, ...] = ()  # reshapes of the result
    feeder: "Layer | None" = None  # the layer whose output the core alone reads

    @property
    def source(self) -> Tensor:
        return self.core.inputs[0] if isinstance(self.core, Node) else self.core.image


MAX_MASKED_SCORE = 1e8


@dataclass(frozen=True)
class Attention:
    """`softmax(queries @ keys.T * scale + sum(biases)) @ values`.

    Each is `[batch, heads, steps, depth]`. Where `mask` is false, `floor` replaces the biases. It
    is so low that its sum with a score rounds to it. The model's own may be as high as -1e9, so a
    back end must refuse a masked call whose scores may pass `MAX_MASKED_SCORE` in size.
    """

    queries: Tensor
    keys: Tensor
    values: Tensor
    has_transposed_keys: bool  # they are `[batch, heads, depth, steps]`
    biases: tuple[Tensor, ...]
    scale: float
    weights: Tensor  # the softmax's result
    broadcasts: tuple[bool, bool]  # whether each product may, over the batch and the heads
    mask: Tensor | None = None
    floor: float = 0.0
    is_masked_twice: bool = False  # the weights too, so a query that sees no key gets zeros


@dataclass(frozen=True)
class GatedAttention:
    """The scaled scores are multiplied by `gate` before the biases are added, as in GPT-2."""

    attention: Attention
    gate: Tensor


@dataclass(frozen=True)
class WrappedGather:
    """A look-up that counts negative ids from the end, as Keras 3's does."""

    table: Tensor
    ids: Tensor
    axis: int


@dataclass(frozen=True)
class EmbeddedSteps:
    """A recurrent layer whose steps are rows of a constant table."""

    table: Array
    ids: Tensor
    moves: tuple[Node, ...]  # transposes and reversals of the first two axes, after the look-up


Composite = Activation | Attention | EmbeddedSteps | GatedAttention | Layer | WrappedGather


class Scope:
    """The graph in which composites are sought, and the layers found so far."""

    def __init__(self, graph: Graph) -> None:
        self.uses: Counter[Tensor] = graph.uses()
        self.layers: dict[Tensor, Layer] = {}

    def require_inside(self, *tensors: Tensor) -> None:
        require(all(self.uses[t] == 1 for t in tensors), "a tensor inside it has other uses")
