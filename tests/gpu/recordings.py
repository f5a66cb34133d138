"""Graphs with TensorFlow's answers, in files, because a GPU machine may have no TensorFlow.

`python -m tests.gpu.record` writes them.
"""

import base64
import io
import json
import lzma
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from engine import Options
from engine.compile.loading import load_bundle
from engine.frontends.savedmodel.bundle import Bundle
from engine.protos import message_class

FOLDER = Path(__file__).parent / "recorded"


@dataclass(frozen=True)
class Recording:
    id: str
    meta_graph: bytes
    inputs: dict
    outputs: dict | None  # None: TensorFlow rejects the inputs
    tolerances: dict
    spreads: dict  # the standard deviation of each constant whose values were left out

    def bundle(self):
        meta_graph = message_class("tensorflow.MetaGraphDef").FromString(self.meta_graph)
        rng = np.random.default_rng(0)
        for node in meta_graph.graph_def.node:
            if node.name in self.spreads:
                tensor = node.attr["value"].tensor
                shape = [dim.size for dim in tensor.tensor_shape.dim]
                values = rng.standard_normal(shape, np.float32) * self.spreads[node.name]
                tensor.tensor_content = values.tobytes()
        return Bundle(FOLDER / "saved_model.pb", meta_graph)

    def of_any_size(self, axes=None):
        """With every axis of its inputs left free, or that many of the first."""
        meta_graph = self.bundle().meta_graph
        inputs = meta_graph.signature_def["serving_default"].inputs
        shapes = [x.tensor_shape for x in inputs.values()]
        for node in meta_graph.graph_def.node:
            node.attr.pop("_output_shapes", None)
            shapes += [node.attr["shape"].shape] if node.op == "Placeholder" else []
        for dim in (dim for shape in shapes for dim in shape.dim[:axes]):
            dim.size = -1
        return replace(self, meta_graph=meta_graph.SerializeToString())

    def load(self, device="cuda", precision="float32", **options):
        options = Options(device=device, precision=precision, **{"threads": 1, **options})
        return load_bundle(self.bundle(), options).signature()

    def export(self, directory):
        saved_model = message_class("tensorflow.SavedModel")()
        saved_model.meta_graphs.append(self.bundle().meta_graph)
        directory.mkdir(parents=True)
        (directory / "saved_model.pb").write_bytes(saved_model.SerializeToString())

    def rows(self, chosen):
        return {alias: array[chosen] for alias, array in self.inputs.items()}

    def check(self, results, chosen=..., tolerance=None):
        assert results.keys() == self.outputs.keys()
        for alias, got in results.items():
            want, limit = self.outputs[alias][chosen], tolerance or self.tolerances[alias]
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got.astype(float), want.astype(float), limit, limit)
            else:
                assert got.tolist() == want.tolist()


def _encode(value):
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


def _decode(fields):
    if fields.keys() == {"npy"}:
        return np.load(io.BytesIO(base64.b64decode(fields["npy"])))
    return base64.b64decode(fields["bytes"]) if fields.keys() == {"bytes"} else fields


def write(name, recordings):
    text = json.dumps([vars(recording) for recording in recordings], default=_encode)
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


@cache
def read(name):
    text = lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes())
    return {item["id"]: Recording(**item) for item in json.loads(text, object_hook=_decode)}
