"""Finds the meta graph to serve, and what it says about restoring and initialising."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from engine.errors import LoadError
from engine.frontends.savedmodel import hub
from engine.protos import POOL, Message, message_class
from engine.protos.varint import read_varint

INIT_SIGNATURE = "__saved_model_init_op"
TRAIN_SIGNATURE = "__saved_model_train_op"
_VERSION_TAG, _GRAPH_TAG = 0x08, 0x12
_SavedModel = message_class("tensorflow.SavedModel")
_AssetFileDef = message_class("tensorflow.AssetFileDef")


@dataclass(frozen=True)
class Bundle:
    file: Path  # saved_model.pb or saved_model.pbtxt
    meta_graph: Message

    @property
    def directory(self) -> Path:
        return self.file.parent

    @property
    def checkpoint_prefix(self) -> Path:
        return self.directory / "variables" / "variables"

    def signature_defs(self) -> dict[str, Message]:
        """The signatures that can be called."""
        stored = self.meta_graph.signature_def
        return {n: stored[n] for n in sorted(stored) if n not in (INIT_SIGNATURE, TRAIN_SIGNATURE)}

    def init_op(self) -> str | None:
        if INIT_SIGNATURE in self.meta_graph.signature_def:
            return self.meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name
        for key in ("saved_model_main_op", "legacy_init_op"):
            if key in self.meta_graph.collection_def:
                names = self.meta_graph.collection_def[key].node_list.value
                if len(names) != 1:
                    message = f"{self.file} names {len(names)} ops in {key}; expected one."
                    raise LoadError(message, "FAILED_PRECONDITION")
                return names[0]
        return None

    def stand_ins(self) -> dict[str, str]:
        """The variable that the checkpoint restores in the place of another, by their nodes' names.

        Given a Keras 3 model, `tf.saved_model.save` restores copies of the variables that the
        signatures read. Only each copy's initialiser, which nothing runs, tells whose it is.
        """
        if not self.meta_graph.HasField("object_graph_def"):
            return {}
        nodes = self.meta_graph.graph_def.node
        read = {n.name: n.input[0] for n in nodes if n.name.endswith("/Initializer/ReadVariableOp")}
        assignments = (node.input for node in nodes if node.op == "AssignVariableOp")
        return {read[value]: copy for copy, value, *_ in assignments if value in read}

    def assets(self) -> dict[str, Path]:
        """The path to feed to each asset tensor: the graph's own are the exporter's machine's."""
        assets = list(self.meta_graph.asset_file_def)
        if not assets and "saved_model_assets" in self.meta_graph.collection_def:
            packed = self.meta_graph.collection_def["saved_model_assets"].any_list.value
            assets = [_AssetFileDef.FromString(item.value) for item in packed]
        return {a.tensor_info.name: self.directory / "assets" / a.filename for a in assets}


def read_bundle(directory: Path, tags: Iterable[str]) -> Bundle:
    file, saved_model = _read_saved_model(directory.absolute())
    offered = [set(graph.meta_info_def.tags) for graph in saved_model.meta_graphs]
    wanted, is_module = set(tags), hub.is_module(directory)
    if is_module and wanted == {"serve"} and wanted not in offered:
        wanted = set()  # a module's graph for inference has no tags
    if not offered:
        raise LoadError(f"{file} is empty or truncated: it holds no graph.", "NOT_FOUND")
    if wanted not in offered:
        raise LoadError(
            f"{file} has no graph tagged {sorted(wanted)}, only {[sorted(t) for t in offered]}.",
            "NOT_FOUND",
        )
    bundle = Bundle(file, saved_model.meta_graphs[offered.index(wanted)])
    if is_module:
        try:
            hub.complete(bundle.meta_graph, bundle.assets())
        except (DecodeError, LoadError) as error:
            raise LoadError(f"{file} is a corrupt Hub module: {error}") from error
    return bundle


def _read_saved_model(directory: Path) -> tuple[Path, Message]:
    binary, text = directory / "saved_model.pb", directory / "saved_model.pbtxt"
    file = binary if binary.exists() else text
    try:
        if file == binary:
            return file, _SavedModel.FromString(file.read_bytes())
        source = file.read_text("utf-8-sig")
        return file, text_format.Parse(
            source, _SavedModel(), descriptor_pool=POOL, allow_unknown_field=True
        )
    except (FileNotFoundError, NotADirectoryError) as error:
        message = f"{directory} has no saved_model.pb or saved_model.pbtxt."
        raise LoadError(message, "NOT_FOUND") from error
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        if file == binary and _is_cut_short(file.read_bytes()):
            raise LoadError(f"{file} is truncated.", "OUT_OF_RANGE") from error
        raise LoadError(f"{file} is corrupt or truncated: {error}") from error


def _is_cut_short(data: bytes) -> bool:
    """Whether it starts as a SavedModel does, and a graph in it runs past its end."""
    position = 0
    with suppress(ValueError):
        while position < len(data) and (tag := data[position]) in (_VERSION_TAG, _GRAPH_TAG):
            number, position = read_varint(data, position + 1)
            position += number if tag == _GRAPH_TAG else 0
    return position > len(data)
