"""Says which precision a model's signatures run in."""

import logging
from dataclasses import replace

from engine.runtime.model import Model
from engine.runtime.options import Options
from engine.runtime.precision import LOWER_PRECISIONS, Precision

log = logging.getLogger(__name__)


def unchanged(model: Model, options: Options, reason: str) -> Model:
    """For a runtime that has no lower precision."""
    if options.precision not in LOWER_PRECISIONS:
        return model
    precision = Precision(options.precision, reason=reason)
    signatures = {key: replace(each, precision=precision) for key, each in model.signatures.items()}
    return logged(replace(model, signatures=signatures))


def logged(model: Model) -> Model:
    for name, signature in model.signatures.items():
        if precision := signature.precision:
            level = logging.WARNING if precision.reason else logging.INFO
            log.log(level, "Signature %r of %r runs in %s", name, str(model.directory), precision)
    return model
