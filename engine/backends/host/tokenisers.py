"""What the native kernels for TensorFlow Text need. Only a model with such an op imports this."""

from typing import Any

import numpy as np

from engine.backends.host.library import Address
from engine.backends.host.regex import regex_attributes
from engine.backends.host.tables import packed
from engine.dtypes import STRING
from engine.ir.decline import require
from engine.ir.facts import constant
from engine.ir.graph import Node
from engine.ir.op import Attrs, Effect
from engine.ops.state.tables import table_of
from engine.ops.text.regex import compiled, is_one_group
from engine.ops.text.tensors import string_scalar
from engine.ops.tokenisers import icu_normaliser
from engine.ops.tokenisers.characters import WHITESPACE, bitmap, script_ranges
from engine.ops.tokenisers.fast_wordpiece import STANDS_ALONE
from engine.ops.tokenisers.models.fast_bert import normaliser_model, wordpiece_model
from engine.ops.tokenisers.models.fast_sentencepiece import decoder_model, encoder_model
from engine.ops.tokenisers.models.sentencepiece import Algorithm, Kind, SentencepieceModel
from engine.ops.tokenisers.normalising import known_form
from engine.ops.tokenisers.sentencepiece import is_plain

Lowered = tuple[str, Attrs]  # the native op, and its attributes


def _picked(model: object, names: str) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names.split()}


def normalise(node: Node) -> Lowered:
    folds_case = node.op == "CaseFoldUTF8"
    form = icu_normaliser.CASE_FOLD if folds_case else known_form(node.attrs["normalization_form"])
    symbols = icu_normaliser.symbols(form)
    return "NormaliseUnicode", {
        **{name: Address(icu_normaliser.LIBRARY, symbol) for name, symbol in symbols.items()},
        "folds_case": folds_case,
        "stretch": icu_normaliser.STRETCH,
        "growth": icu_normaliser.GROWTH,
    }


def normalise_by_trie(node: Node) -> Lowered:
    model = normaliser_model(constant(node.inputs[1]))
    return "NormaliseByTrie", {**node.attrs, **vars(model), "trie": model.trie.units}


def split_at_matches(node: Node) -> Lowered:
    delimiter, kept = (compiled(string_scalar(constant(t), "It")) for t in node.inputs[1:])
    require(delimiter.groups, "its pattern has no group")
    # RE2 finds the whole match much faster than a group.
    group = 0 if is_one_group(delimiter) else 1
    return "SplitAtMatches", {**regex_attributes(delimiter), "kept": kept.pattern, "group": group}


def split_by_script(node: Node) -> Lowered:
    firsts, scripts = script_ranges()
    tables = {"firsts": firsts, "scripts": scripts, "spaces": bitmap(WHITESPACE)}
    return "SplitByScript", {**node.attrs, **tables}


def wordpiece_by_table(node: Node) -> Lowered:
    table = table_of(node, 1)
    require(node.effect is Effect.NONE, "requests may change the table")
    require(table.key_dtype == STRING and table.value_dtype == np.int64)
    return "WordpieceByTable", {**node.attrs, "block": packed(table).block}


def wordpiece_by_trie(node: Node) -> Lowered:
    model = wordpiece_model(constant(node.inputs[1]))
    return "WordpieceByTrie", {
        **_picked(model, "popped tokens_of_suffix suffix unknown unknown_id"),
        **_picked(model, "suffix_root after_punctuation max_bytes splits_words"),
        "trie": model.trie.units,
        "failures": model.failures.ravel(),
        "spaces": bitmap(WHITESPACE),
        "alone": bitmap(STANDS_ALONE),
    }


def join_wordpieces(node: Node) -> Lowered:
    model = wordpiece_model(constant(node.inputs[2]))
    require(model.can_detokenise)
    pieces = list(zip(model.vocabulary, model.is_suffix, strict=True))
    first = [model.suffix + piece if is_suffix else piece for piece, is_suffix in pieces]
    later = [piece if is_suffix else b" " + piece for piece, is_suffix in pieces]
    return "JoinPieces", {"first": first, "later": later, "id_offset": 0, "input": 0}


def _normaliser(spec: Any) -> dict[str, Any]:
    rules = {"rules": spec.rules.trie.units, "pool": np.frombuffer(spec.rules.pool, np.uint8)}
    return rules | _picked(spec, "adds_space trims escapes")


def _pieces(node: Node) -> tuple[SentencepieceModel, dict[str, Any]]:
    model: Any = constant(node.inputs[0])
    require(isinstance(model, SentencepieceModel) and model.has_distinct_pieces)
    return model, _picked(model, "text ends kinds unknown_id")


def map_pieces(node: Node) -> Lowered:
    return "PiecesOfIds" if node.dtypes[0] == STRING else "IdsOfPieces", _pieces(node)[1]


def decode_pieces(node: Node) -> Lowered:
    model, vocabulary = _pieces(node)
    require(not model.denormaliser, "it has rules for denormalising")
    return "DecodePieces", {
        **vocabulary,
        "unknown_surface": model.unknown_surface,
        "drops_space": model.normaliser.adds_space or model.normaliser.trims,
        "has_start": model.kinds.item(model.start_id) == Kind.CONTROL,
        "has_end": model.kinds.item(model.end_id) == Kind.CONTROL,
    }


def encode_pieces(node: Node) -> Lowered:
    model, vocabulary = _pieces(node)
    require(is_plain(node), "it samples, or gives several segmentations")
    require(model.algorithm in (Algorithm.UNIGRAM, Algorithm.BPE), "its pieces are not subwords")
    return "EncodePieces", {
        **_normaliser(model.normaliser),
        **vocabulary,
        **_picked(model, "scores byte_ids start_id end_id unknown_score top_score"),
        "is_unigram": model.algorithm is Algorithm.UNIGRAM,
        "space_is_suffix": model.normaliser.space_is_suffix,
    }


def encode_pieces_simply(node: Node) -> Lowered:
    model = encoder_model(constant(node.inputs[0]))
    return "EncodePiecesSimply", {
        **_normaliser(model),
        **_picked(model, "scores start_id end_id unknown_id unknown_score id_offset"),
        "pieces": model.pieces.units,
    }


def join_pieces(node: Node) -> Lowered:
    model = decoder_model(constant(node.inputs[0]))
    first = [piece.removeprefix(b" " * model.drops_space) for piece in model.pieces]
    attrs = {"first": first, "later": model.pieces, "id_offset": model.id_offset, "input": 1}
    return "JoinPieces", attrs


def merge_byte_pairs(node: Node) -> Lowered:
    return "MergeByPackedRanks", {**node.attrs, "block": packed(table_of(node, 1)).block}
