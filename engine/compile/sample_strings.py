"""Made-up strings of the kinds that a graph reads: words, sentences, images and examples."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from engine.dtypes import STRING
from engine.ir.graph import Node
from engine.ops.records.declared_features import Feature, declared_features
from engine.ops.state.table_types import Table
from engine.protos import message_class

_WORDS = (b"the", b"good", b"Bad", b"movie,", b"42", "caf\xe9".encode())
_SPLITS_TEXT = re.compile("(String|Regex)Split|Tokenize")
_IMAGE_DECODERS = frozenset({"DecodeJpeg", "DecodePng", "DecodeImage", "DecodeAndCropJpeg"})


def string_kinds(nodes: Sequence[Node]) -> list[Callable[[Generator], bytes]]:
    """What the model's strings may be, most likely first."""
    ops, words = {node.op for node in nodes}, _vocabulary(nodes) or _WORDS

    def word(rng: Generator) -> bytes:
        return words[rng.integers(len(words))]

    def sentence(rng: Generator) -> bytes:
        return b" ".join(word(rng) for _ in range(rng.integers(1, 12)))

    kinds: list[Callable[[Generator], bytes]] = [word, number_text]
    if any(map(_SPLITS_TEXT.search, ops)):
        kinds.insert(0, sentence)
    if ops & _IMAGE_DECODERS:
        kinds[:0] = [_image, lambda rng: base64.urlsafe_b64encode(_image(rng))]
    if features := list(declared_features(nodes)):
        kinds[:0] = [partial(_example, features, kind) for kind in kinds]
    return kinds


def _vocabulary(nodes: Sequence[Node]) -> list[bytes]:
    """Some keys of the model's tables: other words would all be looked up as unknown."""
    tables = dict.fromkeys(n.inputs[0].value for n in nodes if n.op.startswith("LookupTableFind"))
    keys = (key for t in tables if isinstance(t, Table) and t.size for key in t.export()[0][:200])
    return [key for key in keys if isinstance(key, bytes)]


def number_text(rng: Generator) -> bytes:
    return b"%d" % rng.integers(10)


def _image(rng: Generator) -> bytes:
    from PIL import Image

    coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
    coarse.resize((224, 224)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _example(
    features: Sequence[Feature], text: Callable[[Generator], bytes], rng: Generator
) -> bytes:
    example = message_class("tensorflow.Example")()
    for key, dtype, count in features:
        feature = example.features.feature[key.decode(errors="replace")]
        if dtype == STRING:
            feature.bytes_list.value[:] = [text(rng) for _ in range(count)]
        elif dtype.kind == "f":
            feature.float_list.value[:] = rng.random(count).tolist()
        else:
            feature.int64_list.value[:] = rng.integers(0, 2, count).tolist()
    return example.SerializeToString(deterministic=True)
