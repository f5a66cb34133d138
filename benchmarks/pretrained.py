"""Time the models of make_pretrained.py in float32, against TensorFlow in the same process."""

import argparse
import os
import sys
from pathlib import Path

import tensorflow as tf
from timing import median_seconds, print_heading, print_row, read_rows, relative_error

import engine

TEXTS = ("rows_16", "rows", "rows_384")
FILES = {
    "distilbert": TEXTS,
    "minilm": TEXTS,
    "vit": ("rows",),
    "resnet": ("rows",),
    "distilgpt2": TEXTS,
}


def measure(model: Path, arguments: argparse.Namespace) -> None:
    engine_model = engine.load(model, engine.Options(device="cpu", threads=arguments.threads))
    loaded = tf.saved_model.load(str(model / "1"))
    for file in FILES[model.name]:
        rows = read_rows(model / f"{file}.npz", arguments.rows)
        tensors = {alias: tf.constant(value) for alias, value in rows.items()}

        def theirs(tensors: dict = tensors) -> dict:
            outputs = loaded.signatures["serving_default"](**tensors)
            return {alias: value.numpy() for alias, value in outputs.items()}

        def ours(rows: dict = rows) -> dict:
            return engine_model.predict(rows)

        got = ours()
        if not all(relative_error(got[alias], want) < 1e-4 for alias, want in theirs().items()):
            sys.exit(f"{model.name}: the two answers differ")
        mine, other = median_seconds(ours, theirs, seconds=arguments.seconds)
        tokens = rows["input_ids"].shape[1] if "input_ids" in rows else ""
        times = f"{mine * 1e3:.1f}", f"{other * 1e3:.1f}"
        print_row(f"`{model.name}`", tokens, *times, f"{other / mine:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=FILES)
    parser.add_argument("--rows", type=int, default=1, help="in a call")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=8, help="for each line")
    arguments = parser.parse_args()
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(arguments.threads)
    tf.config.threading.set_inter_op_parallelism_threads(arguments.threads)
    print_heading("Model", "Tokens", "Engine, ms", "TensorFlow, ms", "Ratio")
    for name in arguments.names:
        measure(arguments.models / name, arguments)
