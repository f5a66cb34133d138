"""Compare bfloat16 and int8 with our own float32: their speed, or their answers.

A model is a folder that make_models.py or make_pretrained.py wrote. Only the latter have the
natural inputs that `answers` needs. None of those is calibrated on.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from narrowed import add_tolerance, in_use, load
from timing import Rows, median_seconds, print_heading, print_row, read_rows

import engine

Models = dict[str, engine.Model]


def speed(folder: Path, exact: engine.Model, models: Models, arguments: argparse.Namespace) -> None:
    rows = read_rows(folder / "rows.npz", arguments.rows)
    runs = [partial(model.predict, rows) for model in (exact, *models.values())]
    base, *times = median_seconds(*runs, seconds=arguments.seconds)
    for (precision, model), taken in zip(models.items(), times, strict=True):
        rates = (f"{arguments.rows / seconds:.1f}" for seconds in (base, taken))
        held = model.artifact.nbytes
        memory = f"{held / 1e6:.0f} MB, {held / exact.artifact.nbytes:.0%}"
        print_row(
            f"`{folder.name}`", precision, in_use(model), *rates, f"{base / taken:.2f}", memory
        )


def answers(folder: Path, exact: engine.Model, models: Models, _: argparse.Namespace) -> None:
    rows = read_rows(folder / "natural.npz")
    wanted = outputs(exact, rows)
    for precision, model in models.items():
        if model.signature().precision.in_use == "float32":
            print_row(f"`{folder.name}`", precision, in_use(model), *[""] * 4)
            continue
        got, is_classifier = outputs(model, rows), "logits" in model.signature().outputs
        agreement = f"{np.mean(got.argmax(1) == wanted.argmax(1)):.1%}" if is_classifier else ""
        lengths = np.linalg.norm(got, axis=1) * np.linalg.norm(wanted, axis=1)
        cosines = (got * wanted).sum(1) / lengths
        spread = ("", "") if is_classifier else (f"{cosines.mean():.5f}", f"{cosines.min():.5f}")
        print_row(f"`{folder.name}`", precision, in_use(model), len(got), agreement, *spread)


def outputs(model: engine.Model, rows: Rows) -> np.ndarray:
    """A row at a time, and a text without its padding."""
    found = []
    for index in range(len(next(iter(rows.values())))):
        length = rows["attention_mask"][index].sum() if "attention_mask" in rows else None
        request = {alias: value[index : index + 1, :length] for alias, value in rows.items()}
        found += model.predict(request).values()
    return np.concatenate(found, dtype=np.float64)


TABLES = {
    "speed": (speed, ("Float32, rows/s", "Rows/s", "Ratio", "Weights")),
    "answers": (answers, ("Inputs", "Top class agrees", "Mean cosine", "Least cosine")),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--precisions", nargs="+", default=["bfloat16", "int8"])
    parser.add_argument("--rows", type=int, default=8, help="in a timed call")
    parser.add_argument("--threads", type=int, default=0, help="0: all")
    parser.add_argument("--seconds", type=float, default=20, help="of timing for each model")
    add_tolerance(parser)
    arguments = parser.parse_args()
    compare, columns = TABLES[arguments.table]
    print_heading("Model", "Asked for", "In use", *columns)
    for folder in arguments.models:
        at = partial(load, folder, tolerance=arguments.tolerance, threads=arguments.threads)
        models = {precision: at(precision) for precision in arguments.precisions}
        compare(folder, at("float32"), models, arguments)
