"""What we ask of cuDNN, and how each problem is put to its front end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.backends.cuda.layouts import Sizes
from engine.backends.cuda.values import FLOAT16, FLOAT32, Value
from engine.dtypes import BFLOAT16, DType
from engine.ops.core.windows import Windows

_DATA_TYPES = {FLOAT32: "FLOAT", FLOAT16: "HALF", BFLOAT16: "BFLOAT16"}
# The front end's method for each activation, and its arguments.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Gelu": ("gelu", {}),
    "GeluTanh": ("gelu_approx_tanh", {}),
    "Relu": ("relu", {}),
    "Relu6": ("relu", {"lower_clip": 0.0, "upper_clip": 6.0}),
    "Sigmoid": ("sigmoid", {}),
    "Swish": ("sigmoid", {}),  # times its input: the binding of `swish` mixes up its arguments
    "Tanh": ("tanh", {}),
}


class Layout(NamedTuple):
    sizes: Sizes
    strides: Sizes
    storage: DType


def layout_of(value: Value) -> Layout:
    """cuDNN tells layouts apart by strides, so an axis of size one needs a likely one."""
    strides, beyond = list(value.position.strides), 1
    for axis in reversed(range(value.ndim)):
        if value.shape[axis] == 1:
            strides[axis] = beyond
        beyond = max(beyond, strides[axis] * value.shape[axis])
    return Layout(value.shape, tuple(strides), value.storage)


def image_layout(value: Value) -> Layout:
    """Its channels lie last, but cuDNN lists them second."""
    *lists, storage = layout_of(value)
    sizes, strides = ((first, last, *middle) for first, *middle, last in lists)
    return Layout(sizes, strides, storage)


class Builder:
    """Numbers the tensors from 1, in the order in which they are named."""

    def __init__(self, cudnn: Any, graph: Any) -> None:
        self._cudnn, self.graph, self._count = cudnn, graph, 0

    def input(self, layout: Layout) -> Any:
        self._count += 1
        kind = getattr(self._cudnn.data_type, _DATA_TYPES[layout.storage])
        sizes, strides = list(layout.sizes), list(layout.strides)
        return self.graph.tensor(dim=sizes, stride=strides, data_type=kind, uid=self._count)

    def output(self, tensor: Any, layout: Layout) -> None:
        kind = getattr(self._cudnn.data_type, _DATA_TYPES[layout.storage])
        tensor.set_output(True).set_data_type(kind).set_uid(self._count + 1)
        tensor.set_dim(list(layout.sizes)).set_stride(list(layout.strides))


@dataclass(frozen=True)
class Convolution:
    """`activation(convolution(images, filters) + addend + bias)`"""

    images: Layout
    filters: Layout  # outputs first
    addend: Layout | None
    bias: Layout | None
    result: Layout
    windows: Windows
    activation: str
    exact: bool  # without tensor cores, on which float32 means TF32

    @property
    def storage(self) -> DType:
        return self.images.storage

    def describe(self, builder: Builder) -> None:
        graph, windows = builder.graph, self.windows
        result = graph.conv_fprop(
            image=builder.input(self.images),
            weight=builder.input(self.filters),
            pre_padding=[before for before, _ in windows.margins],
            post_padding=[after for _, after in windows.margins],
            stride=list(windows.strides),
            dilation=list(windows.dilations),
        )
        if self.addend:  # in the order of cuDNN's own fused engines
            result = graph.add(a=result, b=builder.input(self.addend))
        if self.bias:
            result = graph.bias(input=result, bias=builder.input(self.bias))
        if self.activation != "Affine":
            method, arguments = ACTIVATIONS[self.activation]
            activated = getattr(graph, method)(input=result, **arguments)
            result = graph.mul(a=result, b=activated) if self.activation == "Swish" else activated
        builder.output(result, self.result)


@dataclass(frozen=True)
class Attention:
    """`softmax(queries @ keys.T * scale + bias) @ values`, over [batch, heads, steps, depth]."""

    inputs: Sequence[Layout]  # queries, keys, values, and perhaps a bias
    result: Layout
    scale: float
    exact = False

    @property
    def storage(self) -> DType:
        return self.result.storage

    def describe(self, builder: Builder) -> None:
        q, k, v, *bias = map(builder.input, self.inputs)
        result, _ = builder.graph.sdpa(
            q=q, k=k, v=v, bias=next(iter(bias), None), attn_scale=self.scale, generate_stats=False
        )
        builder.output(result, self.result)


Problem = Convolution | Attention


def described(cudnn: Any, problem: Problem, **device: Any) -> Any:
    """`device` is a `handle`, or a `device_property` that describes one."""
    single = cudnn.data_type.FLOAT
    graph = cudnn.pygraph(
        io_data_type=getattr(cudnn.data_type, _DATA_TYPES[problem.storage]),
        intermediate_data_type=single,
        compute_data_type=single,
        **device,
    )
    problem.describe(Builder(cudnn, graph))
    return graph
