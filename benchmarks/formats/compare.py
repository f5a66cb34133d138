"""Time JAX exports, tokenisers, forests and TFLite models beside their own runtimes, in process.

Usage: compare.py MODELS_DIR [NAME ...]      (needs the test extra)

Models that MODELS_DIR lacks are exported first. The contestants take turns, each with every core.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import forests
import numpy as np
import tensorflow as tf
import text
import tflite
from ai_edge_litert.interpreter import Interpreter
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import engine

Request = Mapping[str, np.ndarray]
Runner = Callable[[Request], object]
TURNS, TURN_SECONDS = 7, 0.5


def keras_export(network: str, backend: str, directory: Path) -> dict[str, Request]:
    """One of make_models.py's. Keras chooses its back end once, so each has a process."""
    script, staged = Path(__file__).parents[1] / "make_models.py", directory.parent / "staged"
    environment = os.environ | {"KERAS_BACKEND": backend}
    subprocess.run([sys.executable, script, staged, network], env=environment, check=True)
    (staged / network / "1").rename(directory)
    rows = np.load(staged / network / "rows.npz")
    return {f"{n} rows": {alias: rows[alias][:n] for alias in rows} for n in (1, 8)}


NETWORKS = ("encoder", "resnet50", "mobilenet_v2")
EXPORTS: dict[str, Callable[[Path], Mapping[str, Request]]] = {
    **{f"jax_{name}": partial(keras_export, name, "jax") for name in NETWORKS},
    "text": text.export,
    "boosted_trees": forests.export,
    "random_forest": forests.export_random,
    "tflite_float": tflite.export_float,
    "tflite_int8": tflite.export_int8,
}


def exported(folder: Path, export: Callable[[Path], Mapping[str, Request]]) -> dict[str, Request]:
    if not (saved := folder / "requests.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(saved, np.array(export(folder / "1"), object))
    return np.load(saved, allow_pickle=True).item()


def ours(directory: Path) -> Runner:
    return engine.load(directory, engine.Options(device="cpu")).signature()


def tensorflow(directory: Path) -> Runner:
    import tensorflow_text  # noqa: F401 (they register their ops)
    import ydf_tf  # noqa: F401

    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(directory))
    signature = graph.signature_def["serving_default"]
    aliases = sorted(signature.inputs)
    wanted = CallableOptions(
        feed=[signature.inputs[alias].name for alias in aliases],
        fetch=[signature.outputs[alias].name for alias in sorted(signature.outputs)],
    )
    call = session._make_callable_from_options(wanted)
    return lambda request: dict(
        zip(sorted(signature.outputs), call(*map(request.get, aliases)), strict=True)
    )


def litert(directory: Path) -> Runner:
    cores = len(os.sched_getaffinity(0))
    run = Interpreter(str(directory / "model.tflite"), num_threads=cores).get_signature_runner()
    (name,) = run.get_input_details()
    return lambda request: run(**{name: next(iter(request.values()))})


def milliseconds(runners: Mapping[str, Runner], request: Request) -> dict[str, float]:
    """The median over the turns of each turn's median call."""
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(TURNS):
        for name, run in runners.items():
            run(request)
            times, end = [], time.perf_counter() + TURN_SECONDS
            while (started := time.perf_counter()) < end:
                run(request)
                times.append(time.perf_counter() - started)
            turns[name].append(statistics.median(times))
            time.sleep(0.05)  # its threads stop spinning
    return {name: 1000 * statistics.median(times) for name, times in turns.items()}


def main(models: Path, names: list[str]) -> None:
    for name in names or EXPORTS:
        requests, directory = exported(models / name, EXPORTS[name]), models / name / "1"
        runners = {"savedserve": ours(directory)}
        peer = "LiteRT" if name.startswith("tflite") else "TensorFlow"
        runners[peer] = (litert if peer == "LiteRT" else tensorflow)(directory)
        if name.startswith("jax_"):
            twin = models / name.replace("jax_", "tf_")
            exported(twin, partial(keras_export, name.removeprefix("jax_"), "tensorflow"))
            runners["its TensorFlow export"] = ours(twin / "1")
        for label, request in requests.items():
            for got, want in zip(
                *(runners[n](request).values() for n in ("savedserve", peer)), strict=True
            ):
                assert np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want), f"{name} differs"
            own = (found := milliseconds(runners, request)).pop("savedserve")
            figures = (f"{other} {ms:.3f} ms ({ms / own:.2f})" for other, ms in found.items())
            print(f"{name}, {label}: {own:.3f} ms;", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
