import numpy as np

from tests.support.oracle import case, floats


def loss(id, labels, lengths=(6, 5), dtype="float32", **more):
    places = [(row, i) for row, held in enumerate(labels) for i in range(len(held))]
    return case(
        "CTCLoss",
        inputs=floats(6, 2, 4, dtype=dtype),
        labels_indices=np.int64(places).reshape(-1, 2),
        labels_values=np.int32([label for held in labels for label in held]),
        sequence_length=np.int32(lengths),
        tolerance=1e-4,
        id=id,
        **more,
    )


REPEATS = [[0, 0, 2], [1, 2, 2, 1]]
CASES = [
    loss("repeats", REPEATS),
    loss("float64", REPEATS, dtype="float64"),
    loss("collapsed", REPEATS, preprocess_collapse_repeated=True),
    loss("not merged", REPEATS, ctc_merge_repeated=False),
    loss("a row with no labels", [[], [1]], fails=True),
    loss("no steps", REPEATS, (0, 5), ignore_longer_outputs_than_inputs=True),
    loss("no path", REPEATS, (3, 5)),
    loss("padded with blanks", [[0, 3, 3], [1, 2, 9]]),
    loss("padding is too long", [[0, 3, 3], [1]], (2, 5), fails=True),
    loss("too long, ignored", REPEATS, (6, 3), ignore_longer_outputs_than_inputs=True),
    loss("too long", REPEATS, (6, 3), fails=True),
    loss("a label after a blank", [[3, 0], [1]], fails=True),
    loss("negative label", [[-1], [1]], fails=True),
    loss("length past the end", REPEATS, (7, 5), fails=True),
]
