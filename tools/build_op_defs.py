"""Record each op's argument names and attribute defaults. Needs the test extra.

Bundles leave out attributes that have their default value, and name function outputs by
argument, so they cannot be read without this table.
"""

from importlib import import_module
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

from engine.protos import message_class

TARGET = Path(__file__).resolve().parents[1] / "engine/ops/schemas.binpb"
CUSTOM_OPS = ("tensorflow_text", "ydf_tf")


def build() -> bytes:
    for package in CUSTOM_OPS:
        import_module(package)
    registered = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    public = [op for op in op_def_pb2.OpList.FromString(registered).op if op.name[0] != "_"]
    whole = op_def_pb2.OpList(op=sorted(public, key=lambda op: op.name)).SerializeToString()
    subset = message_class("tensorflow.OpList").FromString(whole)
    subset.DiscardUnknownFields()
    return subset.SerializeToString(deterministic=True)


if __name__ == "__main__":
    TARGET.write_bytes(build())
    print(f"Wrote {TARGET.name} from TensorFlow {tf.__version__}")
