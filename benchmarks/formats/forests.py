"""Forests of 300 trees on a table of twelve numbers, three strings and a boolean."""

from pathlib import Path

import numpy as np
import ydf

TREES, EXAMPLES = 300, 10_000
_VOCABULARIES = {"plan": 5, "device": 20, "town": 200}
Requests = dict[str, dict[str, np.ndarray]]


def export(directory: Path) -> Requests:
    settings = {"early_stopping": "NONE", "validation_ratio": 0.0}
    return _export(ydf.GradientBoostedTreesLearner("label", num_trees=TREES, **settings), directory)


def export_random(directory: Path) -> Requests:
    settings = {"compute_oob_performances": False}
    return _export(ydf.RandomForestLearner("label", num_trees=TREES, **settings), directory)


def _export(learner: ydf.GenericLearner, directory: Path) -> Requests:
    rng = np.random.default_rng(0)
    features = _features(rng, EXAMPLES)
    x = np.nan_to_num([features[f"x{i}"] for i in range(12)])
    score = x[0] * x[1] + np.sin(2 * x[2]) + rng.normal(size=9) @ x[3:] / 3 + features["member"]
    for name in _VOCABULARIES:
        words, ids = np.unique(features[name], return_inverse=True)
        score += rng.normal(size=len(words))[ids] / 2
    label = score + rng.normal(size=EXAMPLES) / 2 > np.median(score)
    model = learner.train({**features, "label": label}, verbose=0)
    model.to_tensorflow_saved_model(str(directory), mode="tf")
    return {"1 row": _features(rng, 1), "200 rows": _features(rng, 200)}


def _features(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    numbers = rng.normal(size=(12, rows)).astype(np.float32)
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    features = {f"x{i}": column for i, column in enumerate(numbers)}
    for name, size in _VOCABULARIES.items():
        words = [f"{name} {i}".encode() for i in rng.integers(size, size=rows)]
        features[name] = np.array(words, object)
    return {**features, "member": rng.random(rows) < 0.3}
