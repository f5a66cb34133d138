"""Each builtin as the ops of TensorFlow's that have the same shapes, and mix the same rows.

Dynamic-range kernels take a scale from their input. LiteRT's products do so for each row of the
left matrix, and its convolutions for each image, which are the units that their float forms keep
apart too. Its recurrent layers have no rule here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.frontends.tflite.importer import Rule, Site
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_least_rank
from engine.ir.graph import Node, Tensor, make_constant
from engine.ops.registry import Rules
from engine.ops.rules.kinds import BROADCASTING, LAST_AXIS, UNARY
from engine.ops.rules.rows import along_last_axis_rows

RULES: dict[str, Rule] = {}
# These only give a tensor another shape, so their rules may be run too.
RESHAPES = frozenset({"EXPAND_DIMS", "RESHAPE", "SQUEEZE"})
_Outputs = Sequence[Tensor]


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _like(rules: Rules, names: str) -> None:
    _rule(*names.split())(lambda site: site.add_like(rules, site.inputs))


def _same(name: str, op: str, **options: str) -> None:
    """It takes the inputs of TensorFlow's op. `options` has its name for each attribute."""

    @_rule(name)
    def rule(site: Site) -> _Outputs:
        attrs = {attr: site.option(option) for attr, option in options.items()}
        return _activated(site, site.add(op, site.inputs, **attrs, **_types(site)))


def _types(site: Site) -> dict[str, Any]:
    """The attributes by which TensorFlow's ops are told their outputs' dtypes."""
    return dict.fromkeys(("DstT", "out_type", "output_type", "index_type"), site.dtypes[-1])


def _activated(site: Site, outputs: _Outputs) -> _Outputs:
    return site.add_like(UNARY, outputs) if site.option("fusedActivationFunction") else outputs


def _integers(values: Any) -> Tensor:
    array = np.array(values, np.int32)
    return make_constant("constant", array, array.dtype)


_like(
    UNARY,
    "ABS BUCKETIZE CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE ELU EXP FAKE_QUANT FLOOR GELU "
    "HARD_SWISH IMAG LEAKY_RELU LOG LOGISTIC QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 "
    "ROUND RSQRT SIGN SIN SQRT SQUARE TANH",
)
_like(BROADCASTING, "ADD_N ATAN2 BITWISE_XOR DIV POW PRELU RIGHT_SHIFT SQUARED_DIFFERENCE")
_like(LAST_AXIS, "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX SOFTMAX")

_RENAMED = {
    "ADD": "AddV2",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "PADV2": "PadV2",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "TOPK_V2": "TopKV2",
}
_ALIKE = (
    "ARG_MAX ARG_MIN BROADCAST_ARGS BROADCAST_TO CAST EQUAL EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD "
    "GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM "
    "MINIMUM MUL NEG NOT_EQUAL PAD RANGE RANK REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE SUB TILE "
    "TRANSPOSE ZEROS_LIKE"
)
for _name in (*_RENAMED, *_ALIKE.split()):
    _same(_name, _RENAMED.get(_name, _name.title().replace("_", "")))
for _name in ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
    _same(_name, _name.removeprefix("REDUCE_").title(), keep_dims="keepDims")
_same("CUMSUM", "Cumsum", exclusive="exclusive", reverse="reverse")
_same("DEPTH_TO_SPACE", "DepthToSpace", block_size="blockSize")
_same("ONE_HOT", "OneHot", axis="axis")
_same("PACK", "Pack", axis="axis", N="valuesCount")
_same("RESIZE_BILINEAR", "ResizeBilinear")
_same("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
_same("REVERSE_SEQUENCE", "ReverseSequence", seq_dim="seqDim", batch_dim="batchDim")
_same("SPACE_TO_DEPTH", "SpaceToDepth", block_size="blockSize")
_same("SPLIT", "Split", num_split="numSplits")
_same("SPLIT_V", "SplitV", num_split="numSplits")
_same("UNPACK", "Unpack", axis="axis", num="num")


@_rule("RESHAPE")
def _reshape(site: Site) -> _Outputs:
    """The options hold the shape unless a vector does. Old files spell a scalar's as [0]."""
    indices = site.operator.inputs[1:]
    if indices and len(site.scope.subgraph.tensors[indices[0]].shape) == 1:
        return site.add("Reshape", site.inputs)
    sizes = site.option("newShape") or ()
    return site.add("Reshape", [site.inputs[0], _integers(() if sizes == (0,) else sizes)])


@_rule("SQUEEZE")
def _squeeze(site: Site) -> _Outputs:
    return site.add("Squeeze", site.inputs, squeeze_dims=site.option("squeezeDims") or ())


@_rule("STRIDED_SLICE")
def _strided_slice(site: Site) -> _Outputs:
    if site.option("offset"):  # its ends are lengths
        return site.add_like(Rules(), site.inputs)
    masks = {"new_axis": "newAxis", "shrink_axis": "shrinkAxis"}
    kinds = ("begin", "end", "ellipsis", *masks)
    attrs = {f"{kind}_mask": site.option(f"{masks.get(kind, kind)}Mask") for kind in kinds}
    return site.add("StridedSlice", site.inputs, **attrs)


@_rule("CONCATENATION")
def _concatenation(site: Site) -> _Outputs:
    axis = _integers(site.option("axis"))
    return _activated(site, site.add("ConcatV2", [*site.inputs, axis], N=len(site.inputs)))


@_rule("MIRROR_PAD")
def _mirror_pad(site: Site) -> _Outputs:
    mode = "SYMMETRIC" if site.option("mode") else "REFLECT"
    return site.add("MirrorPad", site.inputs, mode=mode)


@_rule("GATHER")
def _gather(site: Site) -> _Outputs:
    axis = _integers(site.option("axis"))
    return site.add("GatherV2", [*site.inputs, axis], batch_dims=site.option("batchDims"))


@_rule("EMBEDDING_LOOKUP")
def _embedding_lookup(site: Site) -> _Outputs:
    ids, table = site.inputs
    return site.add("GatherV2", [table, ids, _integers(0)])


@_rule("HASHTABLE_FIND")
def _find(site: Site) -> _Outputs:
    table, keys, default = site.inputs
    return site.add_like(UNARY, [keys, table, default])


@_rule("READ_VARIABLE")
def _read_variable(site: Site) -> _Outputs:
    """No proof is tried of a model that writes any."""
    return [site.scope.weight(site.results[0])]


@_rule("BATCH_MATMUL")
def _batch_matmul(site: Site) -> _Outputs:
    left, right = (site.scope.subgraph.tensors[index] for index in site.operator.inputs)
    if site.option("adjX") and right.is_quantised and not left.is_quantised:
        return site.add_like(Rules(), site.inputs)  # a scale may be taken across its rows
    adjoints: dict[str, Any] = {"adj_x": site.option("adjX"), "adj_y": site.option("adjY")}
    return site.add("BatchMatMulV2", site.inputs, **adjoints)


@_rule("FULLY_CONNECTED")
def _fully_connected(site: Site) -> _Outputs:
    """Unless it keeps its input's axes, it reads the input as rows as long as the weights'."""
    data, *others = site.inputs
    if site.option("quantSpec"):  # a scheme of its own
        return site.add_like(Rules(), site.inputs)
    if not site.option("keepNumDims"):
        _, depth = site.scope.subgraph.tensors[site.operator.inputs[1]].declared or ()
        if depth is None:
            return site.add_like(Rules(), site.inputs)
        (data,) = site.add("Reshape", [data, _integers([-1, depth])], [data.dtype])
    return site.add_like(Rules(_kept_shape, [along_last_axis_rows]), [data, *others])


def _kept_shape(node: Node) -> Shape:
    return (*shape_of_least_rank(node.inputs[0], 1)[:-1], shape_of_least_rank(node.inputs[1], 1)[0])


def _window(site: Site, axes: str) -> dict[str, Any]:
    return {
        "padding": "VALID" if site.option("padding") else "SAME",
        "strides": (1, *(site.option(f"stride{axis}") for axis in axes), 1),
        "dilations": (1, *(site.option(f"dilation{axis}Factor") or 1 for axis in axes), 1),
    }


def _transposed(site: Site, filters: Tensor, *order: int) -> Tensor:
    return site.add("Transpose", [filters, _integers(order)], [filters.dtype])[0]


def _biased(site: Site, outputs: _Outputs, bias: Sequence[Tensor]) -> _Outputs:
    return site.add_like(UNARY, [*outputs, *bias])


@_rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(site: Site) -> _Outputs:
    """A depthwise filter has a first axis of one, and so reads as a grouped one."""
    images, filters, *bias = site.inputs
    order = (1, 2, 3, 0) if site.operator.op == "CONV_2D" else (1, 2, 0, 3)
    inputs = [images, _transposed(site, filters, *order)]
    return _biased(site, site.add("Conv2D", inputs, **_window(site, "HW")), bias)


@_rule("CONV_3D")
def _convolution_3d(site: Site) -> _Outputs:
    outputs = site.add("Conv3D", site.inputs[:2], **_window(site, "DHW"))
    return _biased(site, outputs, site.inputs[2:])


@_rule("TRANSPOSE_CONV")
def _transposed_convolution(site: Site) -> _Outputs:
    sizes, filters, images, *bias = site.inputs
    inputs = [sizes, _transposed(site, filters, 1, 2, 0, 3), images]
    return _biased(site, site.add("Conv2DBackpropInput", inputs, **_window(site, "HW")), bias)


@_rule("CONV_3D_TRANSPOSE")
def _transposed_convolution_3d(site: Site) -> _Outputs:
    outputs = site.add("Conv3DBackpropInputV2", site.inputs[:3], **_window(site, "DHW"))
    return _biased(site, outputs, site.inputs[3:])


@_rule("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def _pool(site: Site) -> _Outputs:
    window = (1, site.option("filterHeight"), site.option("filterWidth"), 1)
    return site.add("AvgPool", site.inputs, ksize=window, **_window(site, "HW"))


@_rule("IF")
def _if(site: Site) -> _Outputs:
    then, otherwise = map(site.scope.callee, site.operator.calls)
    given = tuple(tensor.dtype for tensor in site.inputs[1:])
    branches: dict[str, Any] = {"then_branch": then, "else_branch": otherwise}
    return site.add("If", site.inputs, Tin=given, Tout=tuple(site.dtypes), **branches)


@_rule("WHILE")
def _while(site: Site) -> _Outputs:
    condition, body = map(site.scope.callee, site.operator.calls)
    return site.add("While", site.inputs, cond=condition, body=body, T=tuple(site.dtypes))
