"""From a directory to a model that is ready to call."""

import logging
import os
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from google.protobuf.message import DecodeError

from engine.compile.devices import choose_gpus
from engine.compile.half_precision import widen_halves
from engine.compile.initialise import Initialiser, missing_ops, written_resources
from engine.compile.precision.examples import Recordings
from engine.compile.precision.report import logged, unchanged
from engine.compile.signatures import compile_signature
from engine.compile.weight_spill import settle, spill_filters
from engine.errors import (
    EngineError,
    LoadError,
    ResourceExhausted,
    Unavailable,
    UnsupportedOps,
)
from engine.frontends import tflite
from engine.frontends.savedmodel.bundle import Bundle, read_bundle
from engine.frontends.savedmodel.importer import Importer
from engine.frontends.savedmodel.reciprocal import multiply_by_reciprocals
from engine.frontends.savedmodel.signatures import endpoints, quantised_outputs
from engine.ir.fingerprint import fingerprint
from engine.ir.graph import Graph
from engine.ir.recipes import is_recording
from engine.ops.context import Context
from engine.ops.schemas import schema_of
from engine.protos import Message
from engine.rewrite.builder import Environment
from engine.rewrite.fuse.byte_pairs import skip_byte_pair_caches
from engine.rewrite.passes import optimise
from engine.rewrite.simplify.bad_ids import forgive_bad_ids
from engine.runtime.model import DEFAULT_SIGNATURE, Model
from engine.runtime.options import Options
from engine.runtime.precision import LOWER_PRECISIONS
from engine.system.memory import release_memory

log = logging.getLogger(__name__)


def load(directory: str | os.PathLike[str], options: Options | None = None) -> Model:
    """Load the folder of a SavedModel or a `model.tflite`. Raises LoadError if it is unfit."""
    options = options or Options()
    if tflite.is_chosen(Path(directory), options.prefer_tflite_model):
        model = import_module("engine.compile.tflite.loading").load(Path(directory), options)
        _warn_of_bad_ids(model, options, "Serve the SavedModel that it was converted from")
        return unchanged(model, options, "a TFLite model keeps the types that it was converted to")
    if options.runtime == "tensorflow":
        model = import_module("engine.backends.tensorflow").load(Path(directory), options)
        _warn_of_bad_ids(model, options, "Set its runtime to native")
        return unchanged(model, options, "it runs on TensorFlow")
    return load_bundle(read_bundle(Path(directory), options.tags), options)


def _warn_of_bad_ids(model: Model, options: Options, remedy: str) -> None:
    """No error: the setting may have been given for all of a server's models."""
    if options.zeros_for_bad_ids:
        log.warning(
            "zeros_for_bad_ids has no effect on %r, whose look-ups another runtime makes: "
            "an id out of range may still fail. %s.",
            str(model.directory),
            remedy,
        )


def load_bundle(bundle: Bundle, options: Options) -> Model:
    has_gpu = bool(choose_gpus(options))  # fails before the work of loading
    context = Context(bundle.directory)
    definitions = bundle.signature_defs()
    with _blaming(bundle):
        importer = Importer(bundle.meta_graph)
        imported = {name: _import(importer, definitions[name]) for name in definitions}
        initialiser = Initialiser(bundle, importer)
        disabled = _disabled(imported, initialiser)
        definitions = {name: definitions[name] for name in definitions if name not in disabled}
        originals = _first_duplicates(definitions, imported)
        compiled = list(dict.fromkeys(originals.values()))
        graphs = [imported[name] for name in compiled]
        initialiser.run(context)
        graphs = [skip_byte_pair_caches(multiply_by_reciprocals(g), context) for g in graphs]
        if options.zeros_for_bad_ids:
            graphs = list(map(forgive_bad_ids, graphs))
        written = written_resources(graphs, context)
        environment = Environment(context, written)
        graphs = [optimise(graph, graph.inputs, environment) for graph in graphs]
        initialiser.check_bound(graphs, written)
        if options.device != "reference":
            graphs = [widen_halves(graph, environment, has_gpu) for graph in graphs]
    # Graphs now hold what they use. The rest, such as an optimiser's slots, can go.
    context.resources.clear()
    if is_recording():  # in a process of its own, where a collection holds up no request
        spill_filters(graphs)
        release_memory()

    state_lock = threading.Lock()
    is_lower = options.precision in LOWER_PRECISIONS
    recordings = Recordings(bundle.directory, options, originals) if is_lower else None
    with _blaming(bundle):
        signatures = {
            key: compile_signature(
                key, definitions[key], graph, options, environment, state_lock, recordings
            )
            for key, graph in zip(compiled, graphs, strict=True)
        }
    plans = [signature.plan for signature in signatures.values() if signature.plan]
    is_on_cpu = not any(signature.placement.gpus() for signature in signatures.values())
    is_narrowed = any(s.precision and s.precision.narrowed for s in signatures.values())
    artifact = settle(graphs, plans, environment.weights, is_on_cpu, is_narrowed)
    signatures = {
        name: replace(
            signatures[originals[name]],
            name=name,
            method_name=definition.method_name,
            quantised=quantised_outputs(definition),
        )
        for name, definition in definitions.items()
    }
    stored = bundle.meta_graph.signature_def
    serialised = {name: stored[name].SerializeToString() for name in stored}
    return logged(Model(bundle.directory, signatures, serialised, disabled, artifact))


def _disabled(graphs: Mapping[str, Graph], initialiser: Initialiser) -> dict[str, UnsupportedOps]:
    """Raises UnsupportedOps if they include the default signature, or every one."""
    needed = {name: missing_ops([graph, *initialiser.graphs]) for name, graph in graphs.items()}
    disabled = {name: UnsupportedOps(ops, name) for name, ops in needed.items() if ops}
    is_useless = DEFAULT_SIGNATURE in disabled or len(disabled) == len(graphs)
    if is_useless and (missing := missing_ops([*graphs.values(), *initialiser.graphs])):
        is_custom = any(schema_of(op) is None for op in missing)  # TensorFlow lacks it too
        raise UnsupportedOps(missing, code="NOT_FOUND" if is_custom else None)
    return disabled


def _first_duplicates(
    definitions: Mapping[str, Message], graphs: Mapping[str, Graph]
) -> dict[str, str]:
    """For each signature, the one to compile in its place. Keras exports each of its own twice."""
    if len(definitions) == 1:
        return {name: name for name in definitions}
    first: dict[Hashable, str] = {}
    originals = {}
    for name in sorted(definitions, key=lambda name: name != DEFAULT_SIGNATURE):
        definition = definitions[name]
        interface = tuple(
            tuple((alias, endpoint.shape) for alias, endpoint in endpoints(infos).items())
            for infos in (definition.inputs, definition.outputs)
        )
        key = name if definition.defaults else (interface, fingerprint(graphs[name]))
        originals[name] = first.setdefault(key, name)
    return originals


def _import(importer: Importer, definition: Message) -> Graph:
    feeds = [endpoint.tensor_name for endpoint in endpoints(definition.inputs).values()]
    fetches = [endpoint.tensor_name for endpoint in endpoints(definition.outputs).values()]
    return importer.graph(feeds, fetches)


@contextmanager
def _blaming(bundle: Bundle) -> Iterator[None]:
    """Report whatever a malformed graph causes as a LoadError that names a file."""
    try:
        yield
    except (UnsupportedOps, ResourceExhausted, Unavailable):
        raise
    except (EngineError, DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, LoadError) and str(bundle.directory) in str(error):
            raise
        code = error.code if isinstance(error, EngineError) else "INVALID_ARGUMENT"
        raise LoadError(f"{bundle.file} cannot be loaded: {error}", code) from error
