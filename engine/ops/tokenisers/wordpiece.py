"""WordPiece over a lookup table."""

from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import Rules, op
from engine.ops.state.table_types import Table
from engine.ops.text.tensors import as_bytes, check_text_size
from engine.ops.tokenisers.characters import CHARACTER
from engine.ops.tokenisers.ragged import gathered, texts_of, tokenising
from engine.ops.tokenisers.splitting import Token

_ABSENT = np.array(-1, np.int64)
_LONG_WORD = 128


def _rules(node: Node) -> Rules:
    partition = node.attrs["output_row_partition_type"].removeprefix("row_")
    return tokenising(
        "tokens", "splits" if partition == "splits" else "lengths", "tokens", "tokens"
    )


def _shape(node: Node) -> Any:
    rule = _rules(node).shape
    assert rule
    return rule(node)


def _rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    return _rules(node).rows[0](node, states, analysis)


@op("WordpieceTokenizeWithOffsets", effect=Effect.READS, shape=_shape, rows=[_rows])
def wordpiece_tokenize(
    words: Array,
    table: Table,
    *,
    suffix_indicator: str,
    max_bytes_per_word: int,
    max_chars_per_token: int,
    use_unknown_token: bool,
    unknown_token: str,
    split_unknown_characters: bool,
    output_row_partition_type: str,
) -> tuple[Any, ...]:
    if not isinstance(table, Table) or table.key_dtype != STRING:
        raise InvalidInput("The vocabulary is no lookup table of strings.")
    suffix, unknown = as_bytes(suffix_indicator), as_bytes(unknown_token)
    # Without it, a long word would take cubic time.
    longest_token = cache(lambda: max([1, *map(len, table.export()[0].flat)]))

    def pieces(word: bytes) -> list[Token]:
        if len(word) > max_bytes_per_word:
            whole = unknown if use_unknown_token else word
            return [(whole, 0, len(whole))]  # so TensorFlow ends it where "[UNK]" would end
        made, start = list[Token](), 0
        most = longest_token() if len(word) > _LONG_WORD else len(word)
        most = min(most, max_chars_per_token) if max_chars_per_token > 0 else most
        while start < len(word):
            check_deadline()
            check_allocation([len(made), 16], np.int64)
            prefix = suffix if start else b""
            ends = [found.end() for found in islice(CHARACTER.finditer(word, start), most)]
            if end := _longest_match(table, prefix, word, start, ends):
                made.append((prefix + word[start:end], start, end))
            elif split_unknown_characters:
                end = ends[0]
                made.append(
                    (prefix + (unknown if use_unknown_token else word[start:end]), start, end)
                )
            else:
                return [(unknown if use_unknown_token else word, 0, len(word))]
            start = end
        return made

    (tokens, starts, ends), splits = gathered(map(pieces, texts_of(words)), 3)
    return (
        tokens,
        splits if output_row_partition_type == "row_splits" else np.diff(splits),
        starts,
        ends,
    )


def _longest_match(table: Table, prefix: bytes, word: bytes, start: int, ends: list[int]) -> int:
    """Its end, or 0."""
    check_text_size(len(ends) * (ends[-1] - start))
    keys = np.array([prefix + word[start:end] for end in ends], STRING)
    return int(np.where(table.find(keys, _ABSENT) == _ABSENT, 0, ends).max())
