"""A model of our own, which makes LiteRT read the processor's description and a random seed."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def primer() -> bytes:
    """It draws a number, and doubles it."""
    size = schema.TensorT(shape=[1], type=schema.TensorType.INT32, buffer=1)
    number = schema.TensorT(shape=[1])
    draw = schema.OperatorT(
        0, [0], [1], schema.BuiltinOptions.RandomOptions, schema.RandomOptionsT()
    )
    graph = schema.SubGraphT(
        [size, number, number], [], [2], [draw, schema.OperatorT(1, [1, 1], [2])]
    )
    codes = [
        schema.OperatorCodeT(min(code, 127), builtinCode=code)
        for code in (schema.BuiltinOperator.RANDOM_UNIFORM, schema.BuiltinOperator.ADD)
    ]
    buffers = [schema.BufferT(), schema.BufferT(np.ones(1, "<i4").view(np.uint8))]
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, codes, [graph], buffers=buffers).Pack(builder), b"TFL3")
    return bytes(builder.Output())
