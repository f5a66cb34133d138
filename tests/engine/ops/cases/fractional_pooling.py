import numpy as np

from tests.support.oracle import case, floats, ints

SEEDED = {"deterministic": True, "seed": 3, "seed2": 5}
RATIO = [1, 1.44, 2.6, 1]


def same_frame(got, want):
    """Without a seed, only the sizes and the outer borders are fixed."""
    assert [part.shape for part in got] == [part.shape for part in want]
    for ours, theirs in zip(got[1:], want[1:], strict=True):
        assert sorted(np.diff(ours)) == sorted(np.diff(theirs))


CASES = [
    each
    for op in ("FractionalMaxPool", "FractionalAvgPool")
    for each in [
        *(
            case(
                op,
                value=value,
                pooling_ratio=RATIO,
                pseudo_random=regular,
                overlapping=overlapping,
                id=f"{value.dtype} {regular} {overlapping}",
                **SEEDED,
            )
            for value in (floats(2, 13, 17, 2), ints(1, 20, 11, 1))
            for regular in (False, True)
            for overlapping in (False, True)
        ),
        case(op, value=floats(1, 6, 9, 1), pooling_ratio=[1, 2, 3, 1], id="whole ratios"),
        case(op, value=floats(1, 13, 17, 1), pooling_ratio=RATIO, compare=same_frame, id="no seed"),
        case(op, value=floats(1, 9, 2, 1), pooling_ratio=RATIO, fails=True, id="too small"),
        case(op, value=floats(9, 9, 9), pooling_ratio=RATIO, fails=True, id="rank"),
    ]
]
