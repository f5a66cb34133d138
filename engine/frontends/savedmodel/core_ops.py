"""Gives TensorFlow's many spellings of an op one, and decodes their layouts and flags."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.dtypes import RESOURCE, STRING, DType
from engine.errors import InvalidInput
from engine.ir.graph import Node, Tensor, make_constant
from engine.ir.op import Effect, Op
from engine.ops.core.windows import Sliding, by_axis, has_channels_last, sliding_of, spatial_steps
from engine.ops.registry import all_ops, find_op, get_op

# These differ from an op of ours only in name.
RENAMED = {
    "AccumulateNV2": "AddN",
    "AddV2": "Add",
    "ConcatV2": "Concat",
    "GatherV2": "Gather",
    "Inv": "Reciprocal",
    "MatrixDiagV3": "MatrixDiag",
    "PadV2": "Pad",
    "RealDiv": "Div",
    "Reverse": "ReverseByMask",
    "ReverseV2": "Reverse",
    "Rint": "Round",
    "Select": "SelectRows",
    "SelectV2": "Select",
    "StatelessCase": "Case",
    "StatelessIf": "If",
    "StatelessWhile": "While",
    "TopKV2": "TopK",
    "TruncateMod": "Mod",
}


def library_op(name: str) -> Op | None:
    """The op of ours that takes the same arguments as TensorFlow's op of this name."""
    if name in RENAMED:
        return get_op(RENAMED[name])
    found = None if name in TRANSLATIONS else find_op(name)
    return found if found and found.schema == name else None


def kernel_for(name: str) -> Op | None:
    """The op of ours that does the work of TensorFlow's op of this name."""
    return get_op(TRANSLATIONS[name][0]) if name in TRANSLATIONS else library_op(name)


def supported_ops() -> dict[str, Op]:
    names = sorted({*RENAMED, *TRANSLATIONS, *all_ops()})
    return {name: op for name in names if (op := kernel_for(name))}


def missing_op(name: str, is_stateful: bool) -> Op:
    """One that may do something must be reported rather than pruned."""
    return Op(name, effect=Effect.CHECKS if is_stateful else Effect.NONE)


class _Translator:
    """Adds the nodes that stand for one of TensorFlow's."""

    def __init__(self, stored: Node, nodes: list[Node]) -> None:
        self.op, self.inputs, self.attrs = stored.source, stored.inputs, stored.attrs
        self.dtypes, self._stored, self._nodes = stored.dtypes, stored, nodes

    def add(
        self, op: str, inputs: Sequence[Tensor], dtypes: Sequence[DType] = (), **attrs: Any
    ) -> list[Tensor]:
        name, serves = self._stored.name, self._stored.serves
        node = Node(get_op(op), name, inputs, attrs, dtypes or self.dtypes, serves, self.op)
        self._nodes.append(node)
        return list(node.outputs)


_Translation = Callable[[_Translator], list[Tensor]]
TRANSLATIONS: dict[str, tuple[str, _Translation]] = {}  # with the op that does the work


def add_in_core_ops(stored: Node, nodes: list[Node]) -> Sequence[Tensor]:
    if stored.source not in TRANSLATIONS:
        nodes.append(stored)
        return stored.outputs
    translator = _Translator(stored, nodes)
    try:
        return TRANSLATIONS[stored.source][1](translator)
    except InvalidInput as error:  # it may sit in a branch that never runs
        return translator.add("Refuse", stored.inputs, message=str(error))


def _translates(core: str, *names: str) -> Callable[[_Translation], _Translation]:
    def register(translation: _Translation) -> _Translation:
        TRANSLATIONS.update(dict.fromkeys(names, (core, translation)))
        return translation

    return register


def _constant(value: Any, dtype: Any = np.int32) -> Tensor:
    return make_constant("constant", np.array(value, dtype), np.dtype(dtype))


def _zero(dtype: DType) -> Tensor:
    return _constant(b"" if dtype == STRING else 0, dtype)


@_translates("Dot", "MatMul", "SparseMatMul")
def _matrix_product(t: _Translator) -> list[Tensor]:
    matrices = [
        t.add("Check", [tensor], [tensor.dtype], rank=2, subject=f"The {side} matrix")[0]
        for side, tensor in zip(("left", "right"), t.inputs, strict=True)
    ]
    transposes = t.attrs["transpose_a"], t.attrs["transpose_b"]
    return t.add("Dot", matrices, transposes=transposes, broadcasts=True, dtype=t.dtypes[0])


@_translates("Dot", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batched_product(t: _Translator) -> list[Tensor]:
    adjoints = t.attrs["adj_x"], t.attrs["adj_y"]
    matrices = [
        t.add("Conj", [tensor], [tensor.dtype])[0] if flag and tensor.dtype.kind == "c" else tensor
        for tensor, flag in zip(t.inputs, adjoints, strict=True)
    ]
    broadcasts = t.op != "BatchMatMul"
    return t.add("Dot", matrices, transposes=adjoints, broadcasts=broadcasts, dtype=t.dtypes[0])


def _sliding(t: _Translator) -> Sliding:
    strides, layout = t.attrs["strides"], t.attrs["data_format"]
    if len(strides) != len(layout):
        raise InvalidInput(f"strides {list(strides)} do not fit the layout {layout}.")
    dilations, pads = t.attrs.get("dilations", ()), t.attrs.get("explicit_paddings", ())
    return sliding_of(strides, t.attrs["padding"], layout, dilations, pads)


@_translates("Convolution", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(t: _Translator) -> list[Tensor]:
    depthwise = t.op == "DepthwiseConv2dNative"
    return t.add("Convolution", t.inputs, sliding=_sliding(t), depthwise=depthwise)


@_translates("TransposedConvolution", "Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed_convolution(t: _Translator) -> list[Tensor]:
    return t.add("TransposedConvolution", t.inputs, sliding=_sliding(t))


@_translates("Pool", "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
def _pool(t: _Translator) -> list[Tensor]:
    sizes, layout = t.attrs["ksize"], t.attrs["data_format"]
    if t.op == "MaxPool" and len(sizes) == 4 and by_axis(sizes, layout)[-1] > 1:
        return t.add("MaxOverChannels", t.inputs, **t.attrs)
    sliding, kind = _sliding(t), "Max" if t.op.startswith("Max") else "Mean"
    window = spatial_steps(sizes, len(sliding.strides), layout, "ksize")
    return t.add("Pool", t.inputs, kind=kind, window=window, sliding=sliding)


@_translates("Reduce", "All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
def _reduce(t: _Translator) -> list[Tensor]:
    return t.add("Reduce", t.inputs, kind=t.op, keep_dims=t.attrs["keep_dims"])


@_translates("BiasAdd", "BiasAdd", "BiasAddV1")
def _bias_add(t: _Translator) -> list[Tensor]:
    is_first = t.attrs.get("data_format") == "NCHW"  # which means axis 1 at every rank
    return t.add("BiasAdd", t.inputs, axis=1 if is_first else -1)


@_translates("BatchNorm", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(t: _Translator) -> list[Tensor]:
    """The sixth output is working memory for a GPU's gradient."""
    attrs = {name: t.attrs[name] for name in ("epsilon", "exponential_avg_factor", "is_training")}
    axis = -1 if has_channels_last(t.attrs["data_format"]) else 1
    results = t.add("BatchNorm", t.inputs, t.dtypes[:5], axis=axis, **attrs)
    return [*results, *map(_zero, t.dtypes[5:])]


@_translates("DepthToSpace", "DepthToSpace")
@_translates("SpaceToDepth", "SpaceToDepth")
def _depth_and_space(t: _Translator) -> list[Tensor]:
    axis = 3 if has_channels_last(t.attrs["data_format"]) else 1
    return t.add(t.op, t.inputs, block_size=t.attrs["block_size"], axis=axis)


def _named_forest(t: _Translator) -> Tensor:
    name = {"container": "simple_ml_model_serving", "shared_name": t.attrs["model_identifier"]}
    return t.add("SimpleMLCreateModelResource", [], [RESOURCE], **name)[0]


@_translates("SimpleMLLoadModelFromPathWithHandle", "SimpleMLLoadModelFromPath")
def _load_forest(t: _Translator) -> list[Tensor]:
    return t.add(f"{t.op}WithHandle", [_named_forest(t), *t.inputs], keeps_first=True)


@_translates("SimpleMLInferenceOpWithHandle", "SimpleMLInferenceOp")
def _run_forest(t: _Translator) -> list[Tensor]:
    width = t.attrs["dense_output_dim"]
    return t.add(f"{t.op}WithHandle", [*t.inputs, _named_forest(t)], dense_output_dim=width)


@_translates("Gather", "Gather")
def _gather_rows(t: _Translator) -> list[Tensor]:
    return t.add("Gather", [*t.inputs, _constant(0)], batch_dims=0)


@_translates("Concat", "Concat")
def _concat(t: _Translator) -> list[Tensor]:
    return t.add("Concat", [*t.inputs[1:], t.inputs[0]], N=t.attrs["N"])


@_translates("Pad", "Pad")
def _pad(t: _Translator) -> list[Tensor]:
    return t.add("Pad", [*t.inputs, _zero(t.dtypes[0])])


@_translates("Shape", "ShapeN")
def _shapes(t: _Translator) -> list[Tensor]:
    return [t.add("Shape", [tensor], t.dtypes[:1])[0] for tensor in t.inputs]


@_translates("MatrixDiag", "BatchMatrixDiag", "MatrixDiag", "MatrixDiagV2")
def _matrix_diag(t: _Translator) -> list[Tensor]:
    settings = t.inputs[1:] or [*map(_constant, (0, -1, -1)), _zero(t.dtypes[0])]
    return t.add("MatrixDiag", [t.inputs[0], *settings], align="LEFT_LEFT")
