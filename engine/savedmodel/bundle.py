"""Finds the meta graph to serve, and what it says about restoring and initialising."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from engine.errors import LoadError
from engine.protos import POOL, Message, message_class

INIT_SIGNATURE = "__saved_model_init_op"
TRAIN_SIGNATURE = "__saved_model_train_op"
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
                    raise LoadError(f"{self.file} names {len(names)} ops in {key}; expected one.")
                return names[0]
        return None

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
    wanted = set(tags)
    if not offered:
        raise LoadError(f"{file} is empty or truncated: it holds no graph.")
    if wanted not in offered:
        raise LoadError(
            f"{file} has no graph tagged {sorted(wanted)}, only {[sorted(t) for t in offered]}."
        )
    return Bundle(file, saved_model.meta_graphs[offered.index(wanted)])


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
        raise LoadError(f"{directory} has no saved_model.pb or saved_model.pbtxt.") from error
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise LoadError(f"{file} is corrupt or truncated: {error}") from error
