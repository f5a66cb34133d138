"""Loads a benchmark model at a precision."""

import argparse
from pathlib import Path

from timing import read_rows

import engine
from app.protocols.tfserving.warmup import WARMUP_FILE


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tolerance", type=float, default=0.0, help="0: the engine's default")


def load(model: Path, precision: str, tolerance: float, threads: int) -> engine.Model:
    """It calibrates on its warm-up requests, or else on its sample rows."""
    requests = () if (model / "1" / WARMUP_FILE).exists() else [read_rows(model / "rows.npz")]
    options = engine.Options(
        device="cpu",
        threads=threads,
        precision=precision,
        precision_tolerance=tolerance,
        calibration_requests=requests,
    )
    return engine.load(model, options)


def in_use(model: engine.Model) -> str:
    found = model.signature().precision
    if found.in_use == "float32":
        return f"float32: {found.reason}"
    return f"{found.in_use}, {found.narrowed} of {found.layers} layers"
