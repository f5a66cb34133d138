"""Messages stay usable while a collection runs, as one does after every load and unload."""

import subprocess
import sys

import pytest

PROGRAM = """
import gc
import numpy as np

{setup}

class Meanwhile:
    def __del__(self):
        print(nested().SerializeToString().hex())

gc.collect()
gc.disable()
message = nested()
# The collector cannot see into an array, so this runs midway, where another thread could.
earlier = [np.array([Meanwhile()])]
earlier.append(earlier)
later = [message]
later.append(later)
del message, earlier, later
gc.collect()
"""

OWN_SCHEMA = """
from engine.protos import message_class
Graph = message_class("tensorflow.GraphDef")
nested = lambda: Graph().node.add(name="a")
"""

MODEL_SCHEMA = """
from google.protobuf import descriptor_pb2
from engine.ops.records.proto_messages import _schema
files = descriptor_pb2.FileDescriptorSet()
outer = files.file.add(name="outer.proto").message_type.add(name="Outer")
outer.field.add(name="inner", number=1, label="LABEL_REPEATED", type_name="Inner")
outer.nested_type.add(name="Inner").field.add(name="name", number=1, type="TYPE_STRING")
Outer = _schema(files.SerializeToString(), "Outer", ("inner",)).whole
nested = lambda: Outer().inner.add(name="a")
"""


@pytest.mark.parametrize("setup", [OWN_SCHEMA, MODEL_SCHEMA], ids=["ours", "a model's"])
def test_a_nested_message_is_used_in_the_middle_of_a_collection(setup):
    command = [sys.executable, "-c", PROGRAM.format(setup=setup)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout.strip()) == (0, "0a0161"), done.stderr
