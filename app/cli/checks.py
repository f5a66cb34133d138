"""All that the server does before a version takes traffic."""

from pathlib import Path

from app.protocols.tfserving.warmup import WARMUP_FILE, replay_warmup
from engine import EngineError, Model, Options, load
from engine.compile.warmup import warm_up
from engine.runtime.model import NO_SIGNATURES
from engine.serving.sources.copies import refuse_unfinished_assets


def load_whole(directory: Path, options: Options, served: Path | None = None) -> Model:
    refuse_unfinished_assets(directory, served)
    model = load(directory, options)
    if not model.signatures:
        raise EngineError(NO_SIGNATURES)
    return model


def warm(model: Model) -> int:
    """Returns the number of warm-up records."""
    warm_up(model)
    return replay_warmup(model, 1) if (model.directory / WARMUP_FILE).exists() else 0
