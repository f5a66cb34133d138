"""Non-max suppression: keep the best boxes, and drop those that overlap a kept one."""

from collections.abc import Callable, Iterator

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.dims import Shape
from engine.ir.facts import integer, known, one_size, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.rules.rows import per_image_pair_rows
from engine.ops.sparse.tensor import check_ranks

_BLOCK = 128  # candidates that are compared with each other at once
_NO_THRESHOLD = np.array(np.finfo(np.float32).min)
# Given kept boxes and candidates, a matrix that says which suppresses which.
_Suppresses = Callable[[Array, Array], Array]


def _corners(boxes: Array) -> Array:
    """Rows of top, left, bottom, right and area. Any two opposite corners may be given."""
    y1, x1, y2, x2 = boxes.astype(np.float32, copy=False).T
    sides = np.minimum(y1, y2), np.minimum(x1, x2), np.maximum(y1, y2), np.maximum(x1, x2)
    return np.array([*sides, (sides[2] - sides[0]) * (sides[3] - sides[1])])


def _iou(first: Array, second: Array) -> Array:
    """Intersection over union of each pair of `_corners`. It is NaN for two empty boxes."""
    first, second = first[:, :, None], second[:, None, :]
    extent = np.minimum(first[2:4], second[2:4])
    extent -= np.maximum(first[:2], second[:2])
    np.maximum(extent, 0, out=extent)
    shared = extent[0] * extent[1]
    return shared / (first[4] + second[4] - shared)


def _ranked_blocks(scores: Array, threshold: Array) -> Iterator[Array]:
    """Positions of the scores above `threshold`, best first. Most are never sorted."""
    remaining, wanted = np.flatnonzero(scores > threshold), 4 * _BLOCK
    while len(remaining):
        values = scores[remaining]
        cut = max(len(values) - wanted, 0)
        is_best = values >= np.partition(values, cut)[cut]
        ranked = remaining[is_best][np.argsort(-values[is_best], kind="stable")]
        for start in range(0, len(ranked), _BLOCK):
            yield ranked[start : start + _BLOCK]
        remaining, wanted = remaining[~is_best], wanted * 8


def _select(
    blocks: Iterator[Array], suppresses: _Suppresses, limit: int, room: list[int] | None = None
) -> Array:
    """Greedy selection. `room` is how many each class may have; position p is of class p % C."""
    room = [limit] if room is None else room
    kept: list[int] = []
    while len(kept) < limit and (block := next(blocks, None)) is not None:
        check_deadline()
        if kept:
            block = block[np.array(room)[block % len(room)] > 0]
            block = block[~suppresses(np.array(kept), block).any(axis=0)]
        # Each row of the matrix becomes the bits of one integer, which keeps the loop cheap.
        rows = np.packbits(suppresses(block, block), axis=1, bitorder="little")
        suppressed = 0
        for bit, position in enumerate(block.tolist()):
            if not suppressed >> bit & 1 and room[position % len(room)]:
                room[position % len(room)] -= 1
                suppressed |= int.from_bytes(rows[bit].tobytes(), "little")
                kept.append(position)
    return np.array(kept[:limit], np.intp)


def _select_softly(
    boxes: Array, scores: Array, threshold: Array, sigma: Array, limit: int
) -> tuple[Array, Array]:
    """Overlap lowers a box's score instead of removing the box."""
    positions = np.flatnonzero(scores > threshold)
    corners, original = _corners(boxes[positions]), scores[positions]
    current, alive = original.copy(), np.ones(len(positions), bool)
    scale = np.float32(-0.5 / sigma)
    kept: list[np.intp] = []
    while len(kept) < limit and alive.any():
        check_deadline()
        # Decay raises a negative score, but does not move its box up the queue.
        best = np.where(alive, np.minimum(current, original), -np.inf).argmax()
        kept.append(best)
        alive[best] = False
        overlap = np.fmax(_iou(corners[:, [best]], corners)[0], 0)
        np.multiply(current, np.exp(scale * overlap * overlap), out=current, where=alive)
        alive &= current > threshold
    return positions[kept], current[kept]


def _check_iou(threshold: Array) -> None:
    if not 0 <= threshold <= 1:
        raise InvalidInput(f"iou_threshold must be in [0, 1], but is {threshold}.")


def _limit(max_output_size: Array, **other_scalars: Array) -> int:
    check_ranks(0, max_output_size=max_output_size, **other_scalars)
    if max_output_size < 0:
        raise InvalidInput(f"max_output_size must not be negative, but is {max_output_size}.")
    return int(max_output_size)


def _suppression_shape(node: Node) -> list[Shape | None]:
    padded = node.attrs.get("pad_to_max_output_size")
    kept = sizes(node.inputs[2]) if padded else dims.unknowns(1)
    return [kept, kept, ()] if node.op.endswith("V5") else [kept, ()]


@op("NonMaxSuppressionV5", shape=_suppression_shape)
def non_max_suppression_v5(
    boxes: Array,
    scores: Array,
    max_output_size: Array,
    iou: Array,
    threshold: Array,
    sigma: Array,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Array, Array, int]:
    limit = _limit(max_output_size, iou_threshold=iou, score_threshold=threshold, sigma=sigma)
    _check_iou(iou)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise InvalidInput(
            f"Boxes and scores need shapes [n, 4] and [n], not {list(boxes.shape)} and "
            f"{list(scores.shape)}."
        )
    if not sigma >= 0:
        raise InvalidInput(f"soft_nms_sigma must not be negative, but is {sigma}.")

    def suppresses(kept: Array, candidates: Array) -> Array:
        return _iou(_corners(boxes[kept]), _corners(boxes[candidates])) > iou

    if sigma > 0:
        chosen, chosen_scores = _select_softly(boxes, scores, threshold, sigma, limit)
    else:
        chosen = _select(_ranked_blocks(scores, threshold), suppresses, limit)
        chosen_scores = scores[chosen]
    if not pad_to_max_output_size:
        return chosen, chosen_scores, len(chosen)
    check_allocation([limit], chosen.dtype)
    padding = (0, limit - len(chosen))
    return np.pad(chosen, padding), np.pad(chosen_scores, padding), len(chosen)


@op("NonMaxSuppressionV4", shape=_suppression_shape)
def non_max_suppression_v4(*inputs: Array, pad_to_max_output_size: bool) -> tuple[Array, int]:
    boxes, scores, limit, iou, threshold = inputs
    chosen, _, count = non_max_suppression_v5(
        boxes,
        scores,
        limit,
        iou,
        threshold,
        np.zeros(()),
        pad_to_max_output_size=pad_to_max_output_size,
    )
    return chosen, count


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", shape=_suppression_shape)
def non_max_suppression_v3(
    boxes: Array, scores: Array, limit: Array, iou: Array, threshold: Array = _NO_THRESHOLD
) -> Array:
    inputs = boxes, scores, limit, iou, threshold
    return non_max_suppression_v4(*inputs, pad_to_max_output_size=False)[0]


@op("NonMaxSuppression", shape=_suppression_shape)
def non_max_suppression(
    boxes: Array, scores: Array, limit: Array, *, iou_threshold: float
) -> Array:
    return non_max_suppression_v3(boxes, scores, limit, np.array(iou_threshold, np.float32))


@op("NonMaxSuppressionWithOverlaps", shape=_suppression_shape)
def with_overlaps(
    overlaps: Array, scores: Array, max_output_size: Array, most: Array, threshold: Array
) -> Array:
    limit = _limit(max_output_size, overlap_threshold=most, score_threshold=threshold)
    if scores.ndim != 1 or overlaps.shape != scores.shape * 2:
        raise InvalidInput(
            f"Overlaps and scores need shapes [n, n] and [n], not {list(overlaps.shape)} and "
            f"{list(scores.shape)}."
        )

    def suppresses(kept: Array, candidates: Array) -> Array:
        return overlaps[candidates, kept[:, None]] > most

    return _select(_ranked_blocks(scores, threshold), suppresses, limit)


def _detect(
    boxes: Array, scores: Array, per_class: int, total: int, iou: Array, threshold: Array
) -> tuple[Array, Array, Array]:
    """One image's boxes, scores and classes. All classes share a ranking, so it ends early."""
    class_count = scores.shape[1]

    def boxes_at(positions: Array) -> Array:
        return boxes[positions // class_count, positions % boxes.shape[1]]

    def suppresses(kept: Array, candidates: Array) -> Array:
        overlapping = _iou(_corners(boxes_at(kept)), _corners(boxes_at(candidates))) > iou
        return overlapping & (kept[:, None] % class_count == candidates % class_count)

    blocks = _ranked_blocks(scores.ravel(), threshold)
    chosen = _select(
        blocks, suppresses, min(total, per_class * class_count), [per_class] * class_count
    )
    return boxes_at(chosen), scores.ravel()[chosen], chosen % class_count


def _combined_suppression_shape(node: Node) -> list[Shape | None]:
    batch, _, classes = shape_of_rank(node.inputs[1], 3)
    width = one_size(node.inputs[3])
    if node.attrs["pad_per_class"]:
        width = min(known(width), integer(node.inputs[2]) * known(classes))
    return [(batch, width, 4), (batch, width), (batch, width), (batch,)]


@op("CombinedNonMaxSuppression", shape=_combined_suppression_shape, rows=[per_image_pair_rows])
def combined_non_max_suppression(
    boxes: Array,
    scores: Array,
    per_class: Array,
    total: Array,
    iou: Array,
    threshold: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, Array, Array, Array]:
    check_ranks(3, scores=scores)
    check_ranks(0, max_size_per_class=per_class, max_total_size=total)
    check_ranks(0, iou_threshold=iou, score_threshold=threshold)
    _check_iou(iou)
    batch, box_count, class_count = scores.shape
    if boxes.shape not in [(batch, box_count, shared, 4) for shared in (1, class_count)]:
        raise InvalidInput(
            f"Scores of shape {list(scores.shape)} need boxes of shape "
            f"[{batch}, {box_count}, 1 or {class_count}, 4], not {list(boxes.shape)}."
        )
    if per_class <= 0 or total <= 0:
        raise InvalidInput(f"The size limits must be positive, but are {per_class} and {total}.")
    width = min(int(total), int(per_class) * class_count) if pad_per_class else int(total)
    best_boxes = np.zeros(check_allocation((batch, width, 4), np.float32), np.float32)
    best_scores, classes = np.zeros((2, batch, width), np.float32)
    counts = np.zeros(batch, np.int32)
    for image in range(batch):
        found = _detect(boxes[image], scores[image], int(per_class), width, iou, threshold)
        counts[image] = len(found[0])
        filled = image, slice(counts[image])
        best_boxes[filled], best_scores[filled], classes[filled] = found
    return best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, classes, counts
