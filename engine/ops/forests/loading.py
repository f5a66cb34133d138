"""From a forest's files to its flat arrays."""

import os
from array import array
from collections.abc import Iterator

import numpy as np

from engine.dtypes import Array
from engine.errors import LoadError
from engine.limits import check_deadline
from engine.ops.context import Context
from engine.ops.forests.conditions import Engine, Splits
from engine.ops.forests.files import Damaged, ForestFiles
from engine.ops.forests.forest import Forest
from engine.ops.forests.learners import LEARNERS, Learner
from engine.protos import Message

MAX_DEPTH = 10_000


def load_forest(
    context: Context, directory: bytes, prefix: bytes, gives_leaves: bool, may_be_slow: bool
) -> Forest:
    try:
        with np.errstate(all="ignore"):
            return _load(ForestFiles(context, directory, prefix), gives_leaves, may_be_slow)
    except Damaged as error:
        place = os.fsdecode(os.path.join(os.path.basename(directory.rstrip(b"/")), prefix))
        raise LoadError(f"The forest in {place}* is damaged: {error}.") from error


def _load(files: ForestFiles, gives_leaves: bool, may_be_slow: bool) -> Forest:
    model = files.message("header.pb", "Model")
    columns = files.message("data_spec.pb", "DataSpec").columns
    splits = Splits(columns, model.input_features)
    if is_multitask := model.name == b"MULTITASKER":  # as a whole, it answers for its first task
        files = files.within(b"_0")
        model = files.message("header.pb", "Model")
    if model.name not in LEARNERS:
        raise Damaged(f"header.pb names no known kind of forest, but {model.name[:40]!r}")
    kind = LEARNERS[model.name]
    header = files.message(kind.file, kind.header_type)
    learner = kind(model, header, columns)
    starts, first_leaves, skipped = _read_trees(
        files.nodes(header), header.num_trees, splits, learner
    )
    engine = Engine.SLOW if gives_leaves or is_multitask else learner.engine(splits, starts)
    is_fast = engine is not Engine.SLOW
    if not (is_fast or may_be_slow or gives_leaves):
        raise LoadError(
            "The forest needs YDF's slow engine, which allow_slow_inference forbids.", "UNKNOWN"
        )
    trees = splits.pack(starts, first_leaves, skipped, engine)
    return Forest(trees, learner.head(starts, is_fast), gives_leaves)


def _read_trees(
    nodes: Iterator[Message], count: int, splits: Splits, learner: Learner
) -> tuple[Array, Array, Array]:
    """Each tree's first leaf, each split's, and the number of leaves of its negative child."""
    if count < 0:
        raise Damaged(f"it claims {count} trees")
    starts, first_leaves, skipped, leaves = array("i", [0]), array("i"), array("i"), 0
    # The splits whose positive child is yet to come, with that child's depth and ancestry.
    waiting: list[tuple[int, int, bool]] = []
    depth, is_below_oblique = 0, False
    while len(starts) <= count:
        if (node := next(nodes, None)) is None:
            raise Damaged(f"its nodes end in tree {len(starts)} of {count}")
        if node.HasField("condition"):
            is_below_oblique |= splits.add(node.condition, is_below_oblique)
            if (depth := depth + 1) > MAX_DEPTH:
                raise Damaged(f"a tree is more than {MAX_DEPTH} splits deep")
            waiting.append((len(skipped), depth, is_below_oblique))
            first_leaves.append(leaves)
            skipped.append(0)
            continue
        learner.add_leaf(node, depth)
        leaves += 1
        if waiting:
            split, depth, is_below_oblique = waiting.pop()
            skipped[split] = leaves - first_leaves[split]
        else:
            starts.append(leaves)
            depth, is_below_oblique = 0, False
            check_deadline()
    return np.array(starts), np.array(first_leaves), np.array(skipped)
