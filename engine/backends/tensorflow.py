"""Runs a model on TensorFlow itself, for those who ask. Nothing here confines the model."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from engine import dtypes, errors, limits
from engine.dtypes import STRING, Array
from engine.errors import EngineError, InvalidInput, LoadError, ResourceExhausted
from engine.frontends.savedmodel import hub
from engine.frontends.savedmodel.bundle import Bundle, read_bundle
from engine.frontends.savedmodel.core_ops import library_op
from engine.frontends.savedmodel.frames import node_name, tensor_name
from engine.frontends.savedmodel.signatures import endpoints, quantised_outputs
from engine.ir.op import Effect
from engine.protos import Message
from engine.protos.tensors import to_array
from engine.runtime.artifact import Artifact
from engine.runtime.model import Model
from engine.runtime.options import Options
from engine.runtime.signature import Signature, TensorSpec

# Importing one registers its ops. The second for forests goes with older TensorFlows.
_FORESTS, _TEXT = ("ydf_tf", "tensorflow_decision_forests"), ("tensorflow_text",)
_ERRORS: dict[str, type[EngineError]] = {
    "InvalidArgumentError": InvalidInput,
    "OutOfRangeError": errors.OutOfRange,
    "NotFoundError": errors.NotFound,
    "FailedPreconditionError": errors.FailedPrecondition,
    "UnimplementedError": errors.Unimplemented,
    "UnavailableError": errors.Unavailable,
    "ResourceExhaustedError": ResourceExhausted,
    "DeadlineExceededError": errors.DeadlineExceeded,
}


def load(directory: Path, options: Options) -> Model:
    return load_bundle(read_bundle(directory, options.tags), options, hub.is_module(directory))


def load_bundle(bundle: Bundle, options: Options, is_edited: bool) -> Model:
    """`is_edited`: its graph is no longer the one in its file."""
    tf = _import_tensorflow()
    _register_ops(bundle)
    session = tf.compat.v1.Session(graph=tf.Graph(), config=_config(tf, options))
    try:
        with session.graph.as_default():
            if is_edited:
                _load_edited(tf, session, bundle)
            else:
                tf.compat.v1.saved_model.load(session, list(options.tags), str(bundle.directory))
        signatures = {
            name: _signature(name, definition, session, bundle.meta_graph.graph_def)
            for name, definition in bundle.signature_defs().items()
        }
    except Exception as error:  # its loader raises nearly every kind there is
        session.close()
        cause = str(error).partition("Original stack trace")[0].strip()
        kind, message = _error_class(error), f"TensorFlow cannot load {bundle.file}: {cause}"
        if kind is ResourceExhausted:
            raise kind(message) from error
        raise LoadError(message, None if kind is EngineError else kind.code) from error
    stored = bundle.meta_graph.signature_def
    serialised = {name: stored[name].SerializeToString() for name in stored}
    artifact = Artifact(copied_bytes=_stored_bytes(bundle))
    return Model(bundle.directory, signatures, serialised, artifact=artifact)


def _stored_bytes(bundle: Bundle) -> int:
    """TensorFlow does not say what a session holds, but it reads all of these."""
    prefix = bundle.checkpoint_prefix
    files = {bundle.file, *prefix.parent.glob(f"{prefix.name}.*"), *bundle.assets().values()}
    return sum(file.stat().st_size for file in files if file.is_file())


def _load_edited(tf: Any, session: Any, bundle: Bundle) -> None:
    graph_def = tf.compat.v1.GraphDef.FromString(bundle.meta_graph.graph_def.SerializeToString())
    tf.import_graph_def(graph_def, name="")
    assets = {name: str(path) for name, path in bundle.assets().items()}
    saver, prefix = bundle.meta_graph.saver_def, bundle.checkpoint_prefix
    if saver.restore_op_name and Path(f"{prefix}.index").exists():
        session.run(saver.restore_op_name, {**assets, saver.filename_tensor_name: str(prefix)})
    if init_op := bundle.init_op():
        session.run(node_name(init_op), assets)


class Callback:
    """Lets a PyFunc node with this `token` call the function, for as long as this object lives."""

    def __init__(self, function: Callable[..., Sequence[Array]]) -> None:
        tf = _import_tensorflow()
        with tf.Graph().as_default() as self._graph:
            self.token: bytes = tf.compat.v1.py_func(function, [], []).get_attr("token")


def _import_tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        tf = import_module("tensorflow")
    except ImportError as error:
        raise LoadError(
            f"TensorFlow cannot be imported ({error}). Install savedserve[tensorflow]."
        ) from error
    tf.get_logger().setLevel(logging.ERROR)  # loading into a session is called deprecated
    return tf


def _register_ops(bundle: Bundle) -> None:
    registry = import_module("tensorflow.python.framework.op_def_registry")
    graph_def = bundle.meta_graph.graph_def
    used = _reachable_ops(graph_def, [], [node.name for node in graph_def.node])

    def unknown() -> list[str]:
        return sorted(op for op in used if registry.get(op) is None)

    faults = ""
    for package in (*_FORESTS, *_TEXT):
        is_needed = any(op.startswith("SimpleML") == (package in _FORESTS) for op in unknown())
        if is_needed and find_spec(package):
            try:
                import_module(package)
            except Exception as error:  # most often, it was built for another TensorFlow
                faults += f" {package} is installed, but cannot be imported: {error}"
    if unknown():
        raise LoadError(
            f"{bundle.file} needs ops that TensorFlow lacks: {', '.join(unknown())}. Those of "
            "TensorFlow Text are found once tensorflow-text is installed, and those of decision "
            f"forests once ydf-tf is.{faults}"
        )


def _config(tf: Any, options: Options) -> Any:
    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True, intra_op_parallelism_threads=options.threads
    )
    if options.device in ("cpu", "reference"):
        config.device_count["GPU"] = 0
    config.gpu_options.allow_growth = True  # other models may share the GPU
    config.gpu_options.visible_device_list = options.device.partition(":")[2]
    config.gpu_options.per_process_gpu_memory_fraction = options.per_process_gpu_memory_fraction
    return config


def _signature(name: str, definition: Message, session: Any, graph_def: Message) -> Signature:
    def resolve(infos: Message) -> tuple[list[Any], dict[str, TensorSpec]]:
        tensors, specs = [], {}
        for alias, endpoint in endpoints(infos).items():
            tensors.append(session.graph.get_tensor_by_name(tensor_name(endpoint.tensor_name)))
            dtype = dtypes.from_enum(tensors[-1].dtype.as_datatype_enum)
            specs[alias] = TensorSpec(dtype, endpoint.shape)
        return tensors, specs

    (feeds, inputs), (fetches, outputs) = resolve(definition.inputs), resolve(definition.outputs)
    ops = _reachable_ops(graph_def, [t.name for t in feeds], [t.name for t in fetches])
    return Signature(
        quantised=quantised_outputs(definition),
        name=name,
        method_name=definition.method_name,
        inputs=inputs,
        outputs=outputs,
        defaults={a: to_array(t) for a, t in definition.defaults.items() if a in inputs},
        stateful=any(map(_writes, ops)),
        unbatchable_reason="it runs on TensorFlow, so its rows are not proven independent",
        has_row_outputs=all(spec.shape != () for spec in outputs.values()),
        cost_follows_shapes=False,
        plan=None,
        execute=_SessionCall(session, feeds, fetches),
    )


def _reachable_ops(graph_def: Message, feeds: Iterable[str], fetches: Iterable[str]) -> set[str]:
    nodes = {node.name: node for node in graph_def.node}
    functions = {f.signature.name: f for f in graph_def.library.function}
    for name in feeds:
        nodes.pop(node_name(name), None)

    def take(references: Iterable[str]) -> list[Message]:
        return [nodes.pop(name) for name in map(node_name, references) if name in nodes]

    reached = take(fetches)
    for node in reached:
        reached += take(node.input)
    for node in reached:
        called = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        for name in functions.keys() & {node.op, *called}:
            reached += functions.pop(name).node_def
    return {node.op for node in reached} - {f.signature.name for f in graph_def.library.function}


def _writes(op: str) -> bool:
    if definition := library_op(op):
        return Effect.WRITES in definition.effect
    return "Apply" in op or "Enqueue" in op or "Dequeue" in op  # optimisers and queues


class _SessionCall:
    """Goes below `Session.run`, which enforces declared shapes. TensorFlow Serving does not."""

    def __init__(self, session: Any, feeds: Sequence[Any], fetches: Sequence[Any]) -> None:
        self._session, self._tf = session, import_module("tensorflow")
        self._api = import_module("tensorflow.python.client.pywrap_tf_session")
        self._feeds = [(t._as_tf_output(), t.dtype.as_numpy_dtype) for t in feeds]
        self._fetches = [
            (t._as_tf_output(), dtypes.from_enum(t.dtype.as_datatype_enum)) for t in fetches
        ]
        session._extend_graph()

    def __call__(
        self, inputs: Sequence[Array], declared: bool, positions: tuple[int, ...]
    ) -> Sequence[Array]:
        fetches = [self._fetches[i] for i in positions] if positions else self._fetches
        # A view changes nothing but for quantised dtypes, which are plain integers to us.
        feeds = {
            tensor: array if array.dtype == STRING else array.view(dtype)
            for (tensor, dtype), array in zip(self._feeds, inputs, strict=True)
        }
        run_options = self._run_options()
        try:
            results = self._session._call_tf_sessionrun(
                run_options, feeds, [tensor for tensor, _ in fetches], [], None
            )
        except self._tf.errors.OpError as error:
            raise _error_class(error)(" ".join(error.message.split())) from error
        except UnicodeDecodeError as error:  # its message quotes an input that is not UTF-8
            raise InvalidInput(error.object.decode(errors="replace")) from error
        finally:
            if run_options is not None:
                self._api.TF_DeleteBuffer(run_options)
        return [np.asarray(r, dtype) for r, (_, dtype) in zip(results, fetches, strict=True)]

    def _run_options(self) -> Any:
        left = limits.deadline.get() - time.monotonic()
        if left == math.inf:
            return None
        limits.check_deadline()
        milliseconds = max(1, math.ceil(min(left, 1e6) * 1000))  # 0 would mean no limit
        options = self._tf.compat.v1.RunOptions(timeout_in_ms=milliseconds)
        return self._api.TF_NewBufferFromString(options.SerializeToString())


def _error_class(error: Exception) -> type[EngineError]:
    return _ERRORS.get(type(error).__name__, EngineError)
