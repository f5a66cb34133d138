"""Loads a benchmark model at a precision."""

import argparse
from pathlib import Path

from timing import read_rows

import engine

WARM_UP = "1/assets.extra/tf_serving_warmup_requests"


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tolerance", type=float, default=0.0, help="0: the engine's default")


def load(model: Path, precision: str, tolerance: float, threads: int) -> engine.Model:
    """It calibrates on its warm-up requests, or else on its sample rows."""
    requests = None if (model / WARM_UP).exists() else [read_rows(model / "rows.npz")]
    options = engine.Options(
        device="cpu",
        threads=threads,
        precision=precision,
        precision_tolerance=tolerance,
        calibration_requests=requests or (),
    )
    return engine.load(model, options)


def in_use(model: engine.Model) -> str:
    found = model.signature().precision
    if found.in_use == "float32":
        return f"float32: {found.reason}"
    return f"{found.in_use}, {found.narrowed} of {found.layers} layers"
