"""Makes TFLite models, by TensorFlow's converter or by hand, and asks its interpreter."""

import tempfile
import warnings
from contextlib import suppress

import flatbuffers
import numpy as np
import psutil
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import engine


def spec(*shape, dtype=tf.float32, name="x"):
    return tf.TensorSpec(shape, dtype, name)


def convert(function, *specs, **settings):
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return _converted(tf.lite.TFLiteConverter.from_concrete_functions([concrete]), settings)


def convert_module(signatures, module=None, **settings):
    """`signatures` has a function and its specs for each name."""
    concrete = {
        name: tf.function(function, autograph=False).get_concrete_function(*specs)
        for name, (function, *specs) in signatures.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module or tf.Module(), folder, concrete)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[*concrete])
        return _converted(converter, settings)


def _converted(converter, settings):
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return converter.convert()


def interpreter(content):
    with warnings.catch_warnings(action="ignore"):
        return tf.lite.Interpreter(model_content=content)


def interpret(content, *inputs):
    """The first subgraph's outputs, from a new interpreter."""
    new = interpreter(content)
    pairs = list(zip(new.get_input_details(), inputs, strict=True))
    for detail, array in pairs:
        new.resize_tensor_input(detail["index"], array.shape)
    new.allocate_tensors()
    for detail, array in pairs:
        new.set_tensor(detail["index"], array)
    new.invoke()
    return [new.get_tensor(detail["index"]) for detail in new.get_output_details()]


def store(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(content)
    return folder


def load(folder, content, **options):
    return engine.load(store(folder, content), engine.Options(**options))


def call(model, *inputs):
    signature = model.signature()
    return [*signature(dict(zip(signature.inputs, inputs, strict=True))).values()]


def is_worker(process):
    with suppress(psutil.NoSuchProcess):
        return "worker.main" in str(process.cmdline())
    return False


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_signatures(content, **definitions):
    """As TensorFlow Serving reads them. Each is a SignatureDef."""
    model, builder = unpack(content), flexbuffers.Builder()
    with builder.Map():
        for name, definition in definitions.items():
            builder.Key(name)
            # The library writes only UTF-8 as a string, and these bytes may be none.
            builder._WriteBlob(definition.SerializeToString(), True, flexbuffers.Type.STRING)
    model.buffers.append(schema.BufferT(data=np.frombuffer(builder.Finish(), np.uint8)))
    stored = schema.MetadataT("signature_defs_metadata", len(model.buffers) - 1)
    model.metadata = [*(model.metadata or ()), stored]
    return pack(model)


class Writer:
    """For what TensorFlow 2.21's converter does not write."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.begin()

    def begin(self):
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, shape=(), dtype="float32", **fields):
        stored = schema.TensorT(
            shape=[1 if size is None else size for size in shape],
            shapeSignature=[-1 if size is None else size for size in shape],
            type=getattr(schema.TensorType, dtype.upper()),
            name=name,
            hasRank=True,
            **fields,
        )
        self.graph.tensors.append(stored)
        return len(self.graph.tensors) - 1

    def input(self, *arguments):
        self.graph.inputs.append(self.tensor(*arguments))
        return self.graph.inputs[-1]

    def output(self, *arguments):
        self.graph.outputs.append(self.tensor(*arguments))
        return self.graph.outputs[-1]

    def constant(self, value, dtype="float32"):
        array = np.array(value, dtype)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor("constant", array.shape, dtype, buffer=len(self.model.buffers) - 1)

    def add(self, op, inputs, outputs, options=None, custom=None):
        """An op that is no builtin is a custom one."""
        number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        name = op if number == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), name, 1, number))
        stored = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if options:
            kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            stored.builtinOptionsType, stored.builtinOptions = kind, options
        if custom:
            stored.customOptions = np.frombuffer(flexbuffers.Dumps(custom), np.uint8)
        self.graph.operators.append(stored)

    def finish(self):
        return pack(self.model)


def doubling(factor=2.0):
    """It takes `x` and gives `y`, of any length."""
    writer = Writer()
    x, y = writer.input("x", [None]), writer.output("y", [None])
    writer.add("MUL", [x, writer.constant(factor)], [y])
    return writer


def counting_down():
    """It loops until `x` is zero, which a negative one never is."""
    writer = Writer()
    x, y = writer.input("x"), writer.output("y")
    writer.add("WHILE", [x], [y], schema.WhileOptionsT(1, 2))
    for op, operand, dtype in (("NOT_EQUAL", 0, "bool"), ("SUB", 1, "float32")):
        writer.begin()
        writer.add(
            op, [writer.input("x"), writer.constant(operand)], [writer.output("y", (), dtype)]
        )
    return writer
