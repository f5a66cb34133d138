"""Unicode normalisation and case folding, and the way back to the original's offsets."""

from collections.abc import Iterator

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Mixed, Splits, State, extent, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.rules.kinds import UNARY
from engine.ops.text.tensors import check_text_size, shaped, total_length
from engine.ops.tokenisers.characters import CHARACTER
from engine.ops.tokenisers.icu_normaliser import CASE_FOLD, FORMS, normalised
from engine.ops.tokenisers.models.fast_bert import NormaliserModel, normaliser_model
from engine.ops.tokenisers.ragged import checked, rows_from, texts_of


class OffsetsMap:
    """Of one string: its spans before and after normalisation."""

    def __init__(self, edits: list[tuple[int, int, bool]]) -> None:
        old, new, is_changed = np.array(edits, np.int64).reshape(-1, 3).T
        self._old, self._new, self._is_changed = row_splits(old), row_splits(new), is_changed

    def sources(self, offsets: Array) -> Array:
        """An offset inside a changed span maps to that span's end."""
        offsets = offsets.clip(0, self._new[-1])
        span = self._new.searchsorted(offsets, "right") - 1
        inside = offsets - self._new[span]
        is_replaced = (inside > 0) & (np.append(self._is_changed, 0)[span] > 0)
        return self._old[span + is_replaced] + inside * ~is_replaced


def known_form(name: str) -> str:
    if name.upper() not in FORMS:
        raise InvalidInput(f"The normalisation form must be one of {FORMS}, but is {name!r}.")
    return name.upper()


def _collected(texts: Iterator[bytes], like: Array) -> Array:
    made, size = [], 0
    for text in texts:
        check_text_size(size := size + len(text))
        made.append(text)
    return shaped(made, like.shape)


@op("CaseFoldUTF8", like=UNARY)
def case_fold(strings: Array) -> Array:
    texts = texts_of(strings)
    return _collected(
        (t.lower() if t.isascii() else normalised(t, CASE_FOLD) for t in texts), strings
    )


@op("NormalizeUTF8", like=UNARY)
def normalize(strings: Array, *, normalization_form: str) -> Array:
    form, texts = known_form(normalization_form), texts_of(strings)
    return _collected((t if t.isascii() else normalised(t, form) for t in texts), strings)


@op("NormalizeUTF8WithOffsetsMap", like=UNARY)
def normalize_with_offsets(strings: Array, *, normalization_form: str) -> tuple[Array, Array]:
    form, maps = known_form(normalization_form), []
    check_allocation([total_length(strings), 3], np.int64)

    def texts() -> Iterator[bytes]:
        for text in texts_of(strings):
            edits: list[tuple[int, int, bool]] = []
            yield normalised(text, form, edits)
            maps.append(OffsetsMap(edits))

    return _collected(texts(), strings), shaped(maps, strings.shape, object)


def _offsets_shape(node: Node) -> Shape:
    return (dims.product(shape(node.inputs[1])),)


@op("FindSourceOffsets", shape=_offsets_shape)
def find_source_offsets(maps: Array, offsets: Array, splits: Array) -> Array:
    """A row without offsets takes no map, so it shifts those of the rows after it."""
    rows = [row for row in rows_from(offsets.ravel(), splits) if row]
    given = np.asarray(maps, object).ravel().tolist()
    if len(given) != len(rows) or not all(isinstance(each, OffsetsMap) for each in given):
        raise InvalidInput(f"{len(rows)} rows of offsets need as many maps, not {len(given)}.")
    found = (m.sources(np.array(row).astype(np.int32)) for m, row in zip(given, rows, strict=True))
    return np.concatenate([np.empty(0, np.int64), *checked(found)])


def _fast_shape(node: Node) -> list[Shape | None]:
    (count,) = shape_of_rank(node.inputs[0], 1)
    offsets = dims.measured(Measure.COUNT) if node.attrs["get_offsets"] else 0
    return [(count,), (offsets,), (dims.add(count, 1),)]


def _fast_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    texts, (count,) = rows_of(states), shape(node.outputs[1])
    groups = extent(node.inputs[0], texts)
    if not node.attrs["get_offsets"]:
        return [texts, *[Mixed(f"{node.place} gives no offsets")] * 2]
    return [texts, laid_out(count, analysis), Splits(groups, count)]


def _replaced(text: bytes, model: NormaliserModel, offsets: list[int] | None) -> bytes:
    made = bytearray()
    for found in checked(CHARACTER.finditer(text)):
        new = model.replacement(found[0])
        made += found[0] if new is None else new
        check_text_size(len(made))
        if offsets is not None:
            offsets += range(*found.span()) if new is None else [found.start()] * len(new)
            check_text_size(8 * len(offsets))
    return bytes(made)


@op("FastBertNormalize", shape=_fast_shape, rows=[_fast_rows], prepare=normaliser_model.of_input(1))
def fast_bert_normalize(
    strings: Array, stored: Array, *, get_offsets: bool
) -> tuple[Array, list[int], list[int]]:
    model, offsets, splits = normaliser_model(stored), list[int](), [0]

    def texts() -> Iterator[bytes]:
        for text in texts_of(strings, 1):
            yield _replaced(text, model, offsets if get_offsets else None)
            offsets.extend([len(text)] * get_offsets)
            splits.append(len(offsets))

    return _collected(texts(), strings), offsets, splits
