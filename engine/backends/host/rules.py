"""What a native kernel needs beyond its node's own attributes."""

from collections.abc import Callable
from functools import cache
from typing import Any

from engine.backends.host.library import Address, native_ops, prepare
from engine.backends.host.regex import regex_attributes
from engine.backends.host.tables import packed
from engine.dtypes import Array
from engine.ir.decline import Attempt, require
from engine.ir.explanation import note
from engine.ir.facts import constant
from engine.ir.graph import Node
from engine.ir.op import Attrs, Effect
from engine.ops.binding import watcher_of
from engine.ops.context import Context
from engine.ops.text.tensors import as_bytes, string_scalar

NAME = "host"
_Rule = Callable[[Node, Context], tuple[str, Attrs]]  # the native op, and its attributes
_RULES: dict[str, _Rule] = {}
_LAST_CASED = 0x1F000
_SIGMA = "\u03a3"  # it has another small form at the end of a word
# By op: the function in tokenisers.py that lowers it.
_TOKENISERS = {
    "CaseFoldUTF8": "normalise",
    "FastBertNormalize": "normalise_by_trie",
    "FastWordpieceTokenizeWithOffsets": "wordpiece_by_trie",
    "MergeBytePairs": "merge_byte_pairs",
    "NormalizeUTF8": "normalise",
    "RegexSplitWithOffsets": "split_at_matches",
    "SentencepieceDetokenizeOp": "decode_pieces",
    "SentencepieceIdToStringOp": "map_pieces",
    "SentencepieceStringToIdOp": "map_pieces",
    "SentencepieceTokenizeOp": "encode_pieces",
    "SentencepieceTokenizeWithOffsetsOp": "encode_pieces",
    "TFText>FastSentencepieceDetokenize": "join_pieces",
    "TFText>FastSentencepieceTokenize": "encode_pieces_simply",
    "TFText>FastWordpieceDetokenize": "join_wordpieces",
    "UnicodeScriptTokenizeWithOffsets": "split_by_script",
    "WordpieceTokenizeWithOffsets": "wordpiece_by_table",
}
_RENAMED = {  # C++ allows no ">" in a name
    "TFText>NgramsStringJoin": "JoinRaggedNgrams",
    "TFText>RoundRobinTrim": "TrimInTurn",
    "TFText>WhitespaceTokenizeWithOffsetsV2": "SplitAtSpaces",
}


def lowered_ops() -> set[str]:
    return {*native_ops(), *_RULES}


def kernel_for(node: Node, context: Context) -> Any:
    with Attempt() as attempt:
        require(not watcher_of(node), "its inputs are being watched")
        require(node.op in _RULES or node.op in native_ops(), "it has no kernel for this op")
        op, attrs = _RULES[node.op](node, context) if node.op in _RULES else (node.op, node.attrs)
        kernel = prepare(op, attrs, [tensor.dtype for tensor in node.inputs], node.dtypes)
        require(kernel, "its kernel does not take these dtypes or attributes")
        return kernel
    note(NAME, node, attempt.reason)
    return None


def _lowers(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_lowers("LookupTableFind", "LookupTableFindV2")
def _find(node: Node, _: Context) -> tuple[str, Attrs]:
    table: Any = constant(node.inputs[0])
    require(node.effect is Effect.NONE, "requests may change the table")
    require(not node.inputs[2].shape, "each key has a default of its own")
    require([t.dtype for t in node.inputs[1:]] == [table.key_dtype, table.value_dtype])
    return "FindPacked", {"block": packed(table).block}


def _regex(node: Node, *names: str) -> tuple[Any, Attrs]:
    """`names` are attributes of the static form, and inputs of the other."""
    from engine.ops.text.regex import compiled

    given = [string_scalar(constant(tensor), "It") for tensor in node.inputs[1:]]
    texts = dict(zip(names, given or [as_bytes(node.attrs[n]) for n in names], strict=True))
    regex = compiled(texts["pattern"])
    return regex, {**node.attrs, **texts, **regex_attributes(regex)}


@_lowers("StaticRegexFullMatch", "RegexFullMatch")
def _match(node: Node, _: Context) -> tuple[str, Attrs]:
    return "MatchWhole", _regex(node, "pattern")[1]


@_lowers("StaticRegexReplace", "RegexReplace")
def _replace(node: Node, _: Context) -> tuple[str, Attrs]:
    from engine.ops.text.regex import character_class, usable_template

    regex, attrs = _regex(node, "pattern", "rewrite")
    template = usable_template(regex, attrs["rewrite"], attrs["replace_global"]) or [0]
    attrs = {
        **attrs,
        "groups": [part if isinstance(part, int) else -1 for part in template],
        "literals": [part if isinstance(part, bytes) else b"" for part in template],
    }
    if b"\\" not in attrs["rewrite"] and (found := character_class(regex)):
        return "ReplaceClass", {**attrs, **found._asdict()}
    return "ReplaceMatches", attrs


@_lowers("StringLower", "StringUpper")
def _change_case(node: Node, _: Context) -> tuple[str, Attrs]:
    require(node.attrs["encoding"] in ("", "utf-8"))
    change = str.lower if node.op == "StringLower" else str.upper
    changes = _case_changes(change) if node.attrs["encoding"] else {}
    return node.op, {**node.attrs, "sources": list(changes), "targets": list(changes.values())}


@cache
def _case_changes(change: Callable[[str], str]) -> dict[int, int]:
    pairs = ((letter, change(letter)) for letter in map(chr, range(0x80, _LAST_CASED)))
    return {
        ord(old): -1 if len(new) > 1 or old == _SIGMA else ord(new)
        for old, new in pairs
        if old != new
    }


@_lowers("DecodeImage", "DecodeJpeg", "DecodePng")
def _decode(node: Node, _: Context) -> tuple[str, Attrs]:
    require(node.attrs.get("ratio", 1) == 1)
    require(node.attrs.get("dct_method", "") in ("", "INTEGER_FAST", "INTEGER_ACCURATE"))
    functions = {name: Address("zlib", name) for name in ("crc32", "uncompress2")}
    return "DecodePlainPng", {**node.attrs, **functions}


@_lowers("RandomUniform")
def _uniform(node: Node, context: Context) -> tuple[str, Attrs]:
    from engine.ops.random.draws import of_node
    from engine.ops.random.philox import BLOCKS_PER_VALUE

    name, seeds = node.name, (node.attrs["seed"], node.attrs["seed2"])

    def reserve(count: int) -> Array:
        return of_node(context, name, *seeds, count * BLOCKS_PER_VALUE).state()

    return node.op, {"reserve": reserve}


@_lowers("SimpleMLInferenceLeafIndexOpWithHandle", "SimpleMLInferenceOpWithHandle")
def _forest(node: Node, _: Context) -> tuple[str, Attrs]:
    from engine.ops.forests.kernels import native_form

    return native_form(node)


@_lowers("NarrowBag")
def _narrow_bag(node: Node, _: Context) -> tuple[str, Attrs]:
    return node.attrs["base"], node.attrs


@_lowers("Restack")
def _restack(node: Node, _: Context) -> tuple[str, Attrs]:
    length = node.attrs["length"]
    return node.op, {**node.attrs, "lengths": None if length is None else [length]}


@_lowers(*_TOKENISERS)
def _tokenise(node: Node, _: Context) -> tuple[str, Attrs]:
    from engine.backends.host import tokenisers

    return getattr(tokenisers, _TOKENISERS[node.op])(node)


@_lowers(*_RENAMED)
def _rename(node: Node, _: Context) -> tuple[str, Attrs]:
    return _RENAMED[node.op], node.attrs


@_lowers("ShapeAssertion")
def _assertion(_node: Node, _: Context) -> tuple[str, Attrs]:
    return "Assert", {}


@_lowers("AfterChecks")
def _after_checks(_node: Node, _: Context) -> tuple[str, Attrs]:
    return "Print", {}  # which only passes its input on
