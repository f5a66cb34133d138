"""ONNX Runtime itself. It is imported here alone, after its telemetry is switched off."""

import os
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from engine.dtypes import BFLOAT16, Array, DType
from native.binding import DOMAIN, Library

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the API's switch comes too late

import onnxruntime
from onnxruntime.capi import _pybind_state

OPSETS = {"": 21, "com.microsoft": 1, DOMAIN: 1}  # the others' ops are named with their domain
_SPIN_MICROSECONDS = 200  # bridges the gap between two kernels; an idle server still sleeps
# ONNX Runtime's rewrites match loosely, and move scales and divisions. It takes only a list of
# those to leave out, so a test names the ones that remain, and fails on any other.
_DISABLED_REWRITES = """
    AttentionFusion BiasDropoutFusion BiasGeluFusion BiasSkipLayerNormFusion BiasSoftmaxFusion
    ConstantSharing DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EmbedLayerNormFusion
    FastGeluFusion FreeDimensionOverrideTransformer GatherSliceToSplitFusion GatherToSliceFusion
    GeluFusionL1 GeluFusionL2 GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion
    LayerNormFusionL1 LayerNormFusionL2 Level1_RuleBasedTransformer Level2_RuleBasedTransformer
    MatMulActivationFusion MatMulIntegerToFloatFusion MatMulNBitsFusion MatMulScaleFusion
    NhwcTransformer QDQFinalCleanupTransformer QDQPropagationTransformer QDQS8ToU8Transformer
    QDQSelectorActionTransformer QuickGeluFusion ReshapeFusion SimplifiedLayerNormFusion
    SkipLayerNormFusion SliceConcatToSpaceToDepthFusion SwiGluFusion WeightBiasQuantization
    WhereDummyDq FuseFp16InitializerToFp32NodeTransformer
""".split()  # noqa: SIM905
_USE_FILES_IN_PLACE = "session.use_external_initializer_file_buffers_directly"
_FATAL = 4  # a failed run is handed to the reference kernels, and is nothing to log
# ONNX's number and name for each dtype that a region may hold.
ELEMENT_TYPES: dict[DType, tuple[int, str]] = {
    np.dtype(dtype): (number, f"tensor({name or dtype})")
    for dtype, number, name in (
        ("float32", 1, "float"),
        ("uint8", 2, ""),
        ("int8", 3, ""),
        ("uint16", 4, ""),
        ("int16", 5, ""),
        ("int32", 6, ""),
        ("int64", 7, ""),
        ("bool", 9, ""),
        ("float16", 10, ""),
        ("float64", 11, "double"),
        ("uint32", 12, ""),
        ("uint64", 13, ""),
        ("bfloat16", 16, ""),  # but not at its border, which NumPy's own dtypes alone can cross
    )
}


@cache
def _kernel_types() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for kernel in _pybind_state.get_all_opkernel_def():
        first, last = kernel.version_range
        opset = OPSETS.get(kernel.domain, 0)
        if kernel.provider == "CPUExecutionProvider" and first <= opset <= last:
            types = kernel.type_constraints
            main = next((types[name] for name in ("T", "T1", "V") if name in types), ())
            found.setdefault(f"{kernel.domain}.{kernel.op_name}".lstrip("."), set()).update(main)
    return found


def has_kernel(op: str, dtype: DType) -> bool:
    return dtype in ELEMENT_TYPES and ELEMENT_TYPES[dtype][1] in _kernel_types().get(op, ())


def _as_value(array: Array) -> Any:
    if array.dtype == BFLOAT16:
        number = ELEMENT_TYPES[BFLOAT16][0]
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("u2"), number)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def create_session(
    model: bytes,
    weights: Mapping[str, Array],
    threads: int,
    library: Library | None,
    in_place: Collection[str] = (),
) -> Any:
    """`weights` are the model's external initializers. Those `in_place` are never copied."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it keeps a plan for every shape that it ever saw
    options.log_severity_level = _FATAL
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    if library:
        options.register_custom_ops_library(library.path)
    arrays = [np.ascontiguousarray(array) for array in weights.values()]
    values = dict(zip(weights, map(_as_value, arrays), strict=True))
    if copied := {name: value for name, value in values.items() if name not in in_place}:
        options.add_external_initializers(list(copied), list(copied.values()))
    if in_place:  # as initializers, they too would be copied for a while
        files = [weights[name].reshape(-1).view(np.uint8) for name in in_place]
        options.add_session_config_entry(_USE_FILES_IN_PLACE, "1")
        options.add_external_initializers_from_files_in_memory(
            list(in_place), files, list(map(len, files))
        )
    for name in in_place:
        options.add_initializer(name, values[name])
    session = onnxruntime.InferenceSession(
        model,
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
        disabled_optimizers=_DISABLED_REWRITES,
    )
    session._model_bytes = None  # it would keep them, with the weights that are inline
    # Once it may read some in place, it does so with every one that it does not pack.
    session.lent = (arrays, values) if in_place else ()
    return session
