import numpy as np

from tests.support.oracle import case, floats, rng_for

f32 = np.float32


def boxes_of(*shape, seed=0):
    """Some have their corners swapped, and some reach outside the unit square."""
    corners = floats(*shape, 2, low=0, high=1, seed=seed)
    return np.concatenate(
        [corners, corners + floats(*shape, 2, low=-0.2, high=0.5, seed=seed + 1)], -1
    )


def distinct_scores(*shape, seed=0):
    """TensorFlow leaves the order of ties in the combined op to chance."""
    count = int(np.prod(shape))
    return f32((rng_for(shape, seed).permutation(count) + 1) / (count + 1)).reshape(shape)


BOXES, SCORES = boxes_of(40), distinct_scores(40)


def nms(version, boxes=BOXES, scores=SCORES, limit=15, iou=0.3, threshold=0.2, sigma=0, **options):
    scalars = {"iou_threshold": iou, "score_threshold": threshold, "soft_nms_sigma": sigma}
    used = list(scalars)[: {2: 1, 3: 2, 4: 2, 5: 3}[version]]
    options |= {name: np.asarray(scalars[name], boxes.dtype) for name in used}
    op = f"NonMaxSuppressionV{version}"
    return case(op, boxes=boxes, scores=scores, max_output_size=np.int32(limit), **options)


def combined(boxes, scores, per_class=4, total=10, iou=0.3, threshold=0.2, **options):
    return case(
        "CombinedNonMaxSuppression",
        boxes=boxes,
        scores=scores,
        max_output_size_per_class=np.int32(per_class),
        max_total_size=np.int32(total),
        iou_threshold=f32(iou),
        score_threshold=f32(threshold),
        **options,
    )


def with_overlaps(overlaps, **options):
    return case(
        "NonMaxSuppressionWithOverlaps",
        overlaps=overlaps,
        scores=SCORES,
        max_output_size=np.int32(30),
        overlap_threshold=f32(1.5),
        score_threshold=f32(0.1),
        **options,
    )


SHARED, PER_CLASS, CLASS_SCORES = boxes_of(2, 30, 1), boxes_of(2, 30, 3), distinct_scores(2, 30, 3)
CASES = [
    case("NonMaxSuppression", boxes=BOXES, scores=SCORES - 1, max_output_size=np.int32(99)),
    nms(2),
    nms(3),
    nms(3, boxes_of(900), distinct_scores(900).round(2), 900, id="many boxes, with ties"),
    nms(3, BOXES.astype("float16"), SCORES.astype("float16"), id="half"),
    nms(3, np.zeros((3, 4), f32), f32([1, np.nan, 1]), iou=0, id="empty boxes and a NaN score"),
    nms(3, boxes_of(0), floats(0), id="no boxes"),
    nms(3, limit=0, id="none wanted"),
    nms(3, limit=-1, fails=True, id="negative limit"),
    nms(3, iou=1.5, fails=True, id="threshold"),
    nms(3, scores=SCORES[1:], fails=True, id="lengths"),
    nms(3, boxes=BOXES[:, :3], fails=True, id="three columns"),
    nms(4, limit=50, pad_to_max_output_size=True),
    nms(5),
    nms(5, limit=50, sigma=0.2, pad_to_max_output_size=True, id="soft"),
    nms(5, scores=SCORES - 0.5, limit=40, threshold=-9, sigma=0.2, id="soft, negative scores"),
    nms(5, sigma=-1, fails=True, id="sigma"),
    with_overlaps(floats(40, 40)),
    with_overlaps(floats(40, 39), fails=True, id="not square"),
    combined(SHARED, CLASS_SCORES),
    combined(PER_CLASS, CLASS_SCORES, total=50, clip_boxes=False, id="boxes for each class"),
    combined(SHARED, CLASS_SCORES, 2, pad_per_class=True, id="padded by class"),
    combined(boxes_of(1, 300, 1), distinct_scores(1, 300, 7), 60, 400, id="many boxes"),
    combined(SHARED, CLASS_SCORES, threshold=1, id="nothing found"),
    combined(SHARED, CLASS_SCORES, total=0, fails=True, id="no room"),
    combined(PER_CLASS[:, :, :2], CLASS_SCORES, fails=True, id="classes"),
]
