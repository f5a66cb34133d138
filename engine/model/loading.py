"""From a directory to a model that is ready to call."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from engine.errors import EngineError, InvalidInput, LoadError, ResourceExhausted, UnsupportedOps
from engine.graph.build import Environment
from engine.graph.importer import Importer
from engine.graph.ir import Graph
from engine.graph.passes import optimise
from engine.model.compiling import compile_signature
from engine.model.initialise import Initialiser, missing_ops, written_resources
from engine.model.options import Options
from engine.model.placement import choose_gpus
from engine.model.signature import Signature, Tensors
from engine.ops.context import Context
from engine.protos import Message
from engine.savedmodel.bundle import Bundle, read_bundle
from engine.savedmodel.signatures import endpoints

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True, eq=False)
class Model:
    directory: Path
    signatures: Mapping[str, Signature]
    signature_defs: Mapping[str, bytes]  # every stored SignatureDef, serialised

    def signature(self, name: str = "") -> Signature:
        try:
            return self.signatures[name or DEFAULT_SIGNATURE]
        except KeyError:
            raise InvalidInput(
                f"The model has no signature {name or DEFAULT_SIGNATURE!r}, "
                f"only {list(self.signatures)}."
            ) from None

    def predict(
        self,
        inputs: Mapping[str, Any],
        signature: str = DEFAULT_SIGNATURE,
        outputs: Sequence[str] = (),
    ) -> Tensors:
        return self.signature(signature)(inputs, outputs)


def load(directory: str | os.PathLike[str], options: Options | None = None) -> Model:
    """Load the folder that holds `saved_model.pb`. Raises LoadError if it cannot be served."""
    options = options or Options()
    if options.runtime == "tensorflow":
        return import_module("engine.model.tensorflow_runtime").load(Path(directory), options)
    return load_bundle(read_bundle(Path(directory), options.tags), options)


def load_bundle(bundle: Bundle, options: Options) -> Model:
    choose_gpus(options)  # fails before the work of loading
    context = Context(bundle.directory)
    definitions = bundle.signature_defs()
    with _blaming(bundle):
        importer = Importer(bundle.meta_graph.graph_def)
        graphs = [_import(importer, definition) for definition in definitions.values()]
        initialiser = Initialiser(bundle, importer)
        if missing := missing_ops([*graphs, *initialiser.graphs]):
            raise UnsupportedOps(missing)
        initialiser.run(context)
        written = written_resources(graphs, context)
        environment = Environment(context, written)
        graphs = [optimise(graph, graph.inputs, environment) for graph in graphs]
        initialiser.check_bound(graphs, written)
    # Graphs now hold what they use. The rest, such as an optimiser's slots, can go.
    context.resources.clear()

    state_lock = threading.Lock()
    signatures = {
        name: compile_signature(name, definition, graph, options, environment, state_lock)
        for (name, definition), graph in zip(definitions.items(), graphs, strict=True)
    }
    stored = bundle.meta_graph.signature_def
    return Model(bundle.directory, signatures, {n: stored[n].SerializeToString() for n in stored})


def _import(importer: Importer, definition: Message) -> Graph:
    feeds = [endpoint.tensor_name for endpoint in endpoints(definition.inputs).values()]
    fetches = [endpoint.tensor_name for endpoint in endpoints(definition.outputs).values()]
    return importer.graph(feeds, fetches)


@contextmanager
def _blaming(bundle: Bundle) -> Iterator[None]:
    """Report whatever a malformed graph causes as a LoadError that names a file."""
    try:
        yield
    except (UnsupportedOps, ResourceExhausted):
        raise
    except (EngineError, DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, LoadError) and str(bundle.directory) in str(error):
            raise
        raise LoadError(f"{bundle.file} cannot be loaded: {error}") from error
