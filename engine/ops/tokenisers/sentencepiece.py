"""The ops of SentencepieceTokenizer."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput, LoadError
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.arguments import scalar
from engine.ops.context import Context
from engine.ops.registry import op
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.shapes import scalar_shape
from engine.ops.text.tensors import as_bytes, check_text_size, each
from engine.ops.tokenisers.fast_wordpiece import listed_piece
from engine.ops.tokenisers.lattice import best_paths, drawn_path
from engine.ops.tokenisers.models.flatbuffer import Damaged, damage
from engine.ops.tokenisers.models.sentencepiece import (
    BYTE_PIECES,
    Algorithm,
    Kind,
    Lexicon,
    SentencepieceModel,
)
from engine.ops.tokenisers.ragged import (
    checked,
    detokenising,
    gathered,
    joined,
    rows_from,
    texts_of,
    tokenising,
)
from engine.ops.tokenisers.segmenting import (
    SPACE,
    Segments,
    best_segments,
    byte_pairs,
    normalised,
)

Piece = tuple[bytes, int, int, int]  # the text, the id, the start and the end
_MOST_SAMPLED = 512
_TOKENISING = tokenising("tokens", "splits", "tokens", "tokens", position=1)
# Each model by the digest of its bytes, while some graph holds it.
_models: WeakValueDictionary[bytes, SentencepieceModel] = WeakValueDictionary()


def _read(attribute: str) -> SentencepieceModel:
    key = hashlib.sha256(serialised := as_bytes(attribute)).digest()
    try:
        return _models.get(key) or _models.setdefault(key, SentencepieceModel(serialised))
    except Damaged as fault:
        raise LoadError(damage("SentencePiece", fault)) from fault


def _check_model(node: Node) -> None:
    if node.attrs["model"]:
        _read(node.attrs["model"])


@op("SentencepieceOp", prepare=_check_model)
def sentencepiece_model(
    *, model: str, container: str, shared_name: str, context: Context
) -> SentencepieceModel:
    """Of the nodes that share a name, only the first needs to hold the model."""
    key = ("sentencepiece", container, shared_name)
    return context.resource(key, partial(_read, model)) if shared_name else _read(model)


def _model(handle: Any) -> SentencepieceModel:
    if not isinstance(handle, SentencepieceModel):
        raise InvalidInput("The handle is not that of a SentencePiece model.")
    return handle


def _pieces(
    text: bytes, origins: list[int], found: Segments, model: SentencepieceModel
) -> list[Piece]:
    """An unknown piece becomes its bytes, or else joins an unknown one before it."""
    pieces, start = list[Piece](), 0
    for is_unknown, run in groupby(found, lambda segment: segment[1] == model.unknown_id):
        segments = list(run)
        for end, number in segments[-1:] if is_unknown and not model.byte_fallback else segments:
            if model.kinds.item(number) == Kind.CONTROL:
                raise InvalidInput(f"The text holds the control piece {model.pieces[number]!r}.")
            first, last = origins[start], origins[end]
            if is_unknown and model.byte_fallback:
                pieces += [
                    (BYTE_PIECES[b], model.byte_ids[b], first, first) for b in text[start:end]
                ]
                pieces[-1] = (*pieces[-1][:3], last)
            else:
                pieces.append((text[start:end], number, first, last))
            start = end
    return pieces


def _marks(model: SentencepieceModel, options: tuple[Array, ...]) -> tuple[Any, Any, int]:
    """What goes before and after the pieces, and the step through them all."""
    add_bos, add_eos, reverse = (scalar(option, "An option") for option in options)
    marks = [model.start_id] * add_bos, [model.end_id] * add_eos
    if model.unknown_id in marks[0] + marks[1]:
        raise InvalidInput("The SentencePiece model has no piece for a text's start or end.")
    before, after = ([(model.pieces[number], number, 0, 0) for number in ids] for ids in marks)
    return before, after, -1 if reverse else 1


def _paths(
    text: bytes, model: SentencepieceModel, count: int, alpha: float, gives_all: bool
) -> list[Segments]:
    is_unigram = model.algorithm is Algorithm.UNIGRAM
    if gives_all:
        if count < 1 or not is_unigram:
            raise InvalidInput(
                "return_nbest needs a unigram model, and an nbest_size of 1 or more."
            )
        return [path for path, _ in best_paths(text, model, count)]
    if count in (0, 1):
        return [best_segments(text, model)]
    if count > _MOST_SAMPLED or model.algorithm in (Algorithm.WORD, Algorithm.CHAR):
        raise InvalidInput(
            f"Sampling needs a unigram or BPE model, and an nbest_size of at most {_MOST_SAMPLED}."
        )
    return [drawn_path(text, model, count, alpha) if is_unigram else byte_pairs(text, model, alpha)]


def is_plain(node: Node) -> bool:
    """Whether each text gets its one best segmentation."""
    count = node.inputs[2].value
    is_best = count is not None and not count.ndim and count in (0, 1)
    return is_best and not node.attrs["return_nbest"]


def _mark_sampling(node: Node) -> None:
    if not is_plain(node) and not node.attrs["return_nbest"]:
        node.effect |= Effect.RANDOM


def _tokens_shape(node: Node) -> Any:
    assert _TOKENISING.shape
    shapes: Any = _TOKENISING.shape(node)
    if node.attrs["return_nbest"]:
        shapes[1] = (dims.unknown(),)
    return shapes


def _tokens_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(is_plain(node))
    return _TOKENISING.rows[0](node, states, analysis)


@op(
    "SentencepieceTokenizeWithOffsetsOp",
    shape=_tokens_shape,
    rows=[_tokens_rows],
    prepare=_mark_sampling,
)
def tokenize_with_offsets(
    handle: Any,
    strings: Array,
    counts: Array,
    alphas: Array,
    *options: Array,
    out_type: DType,
    return_nbest: bool,
) -> tuple[Any, ...]:
    model = _model(handle)
    before, after, step = _marks(model, options)
    if return_nbest:
        scalar(counts, "With return_nbest, nbest_size")
    settings = (np.broadcast_to(given, strings.size).tolist() for given in (counts, alphas))

    def rows() -> Iterator[list[Piece]]:
        for given, count, alpha in zip(texts_of(strings), *settings, strict=True):
            text, origins = normalised(given, model.normaliser, model.user_defined)
            for path in _paths(text, model, count, alpha, return_nbest):
                yield [*before, *_pieces(text, origins, path, model), *after][::step]

    (pieces, ids, starts, ends), splits = gathered(rows(), 4)
    return pieces if out_type == STRING else ids, splits, starts, ends


@op("SentencepieceTokenizeOp", shape=_tokens_shape, rows=[_tokens_rows], prepare=_mark_sampling)
def tokenize(*inputs: Any, out_type: DType, return_nbest: bool) -> tuple[Any, ...]:
    return tokenize_with_offsets(*inputs, out_type=out_type, return_nbest=return_nbest)[:2]


def _mended(text: bytes) -> bytes:
    """Each byte that is not valid UTF-8 is replaced."""
    return re.sub("[\udc80-\udcff]", "\ufffd", text.decode(errors="surrogateescape")).encode()


def _decoded(pieces: list[bytes], model: SentencepieceModel) -> bytes:
    spec, made = model.normaliser, bytearray()
    for kind, run in groupby(checked(pieces), lambda piece: model.kinds.item(model.id_of(piece))):
        if kind == Kind.BYTE:
            made += _mended(bytes(int(piece[3:5], 16) for piece in run))
            continue
        for piece in () if kind == Kind.CONTROL else run:
            if kind == Kind.UNKNOWN:
                made += model.unknown_surface if piece == model.pieces[model.unknown_id] else piece
            else:
                is_first = not made and (spec.adds_space or spec.trims)
                made += (piece.removeprefix(SPACE) if is_first else piece).replace(SPACE, b" ")
            check_text_size(len(made))
    if model.denormaliser:
        return normalised(bytes(made), model.denormaliser, Lexicon({}))[0]
    return bytes(made)


@op("SentencepieceDetokenizeOp", like=detokenising(1))
def detokenize(handle: Any, values: Array, splits: Array, *options: Array) -> Array:
    model = _model(handle)
    before, after, step = _marks(model, options)

    def text(row: list[Any]) -> list[bytes]:
        pieces = row if values.dtype == STRING else [listed_piece(model.pieces, n) for n in row]
        marked = [*(mark[0] for mark in before), *pieces, *(mark[0] for mark in after)]
        return [_decoded(marked[::step], model)] if values.size else []

    return joined(map(text, rows_from(values.ravel(), splits)))


@op("SentencepieceVocabSizeOp", shape=scalar_shape)
def vocabulary_size(handle: Any) -> int:
    return len(_model(handle).kinds)


def _mapped_shape(node: Node) -> Shape:
    return shape(node.inputs[1])


def _mapped_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    return rows_of(states, 1)


@op("SentencepieceIdToStringOp", shape=_mapped_shape, rows=[step_by_step_rows, _mapped_rows])
def id_to_string(handle: Any, ids: Array) -> Array:
    return each(partial(listed_piece, _model(handle).pieces), ids)


@op("SentencepieceStringToIdOp", shape=_mapped_shape, rows=[step_by_step_rows, _mapped_rows])
def string_to_id(handle: Any, pieces: Array) -> Array:
    return each(_model(handle).id_of, pieces, np.int32)
