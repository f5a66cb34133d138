"""LiteRT's failures as errors of ours."""

import re

from engine.errors import EngineError, InvalidInput, LoadError, ResourceExhausted


class ShapesRefused(InvalidInput):
    """An op does not take the shapes that follow from the inputs'."""


class Crashed(InvalidInput):
    """The interpreter's process ended in mid-call."""


def error_for(stage: str, cause: str) -> EngineError:
    cause = " ".join(re.sub(r"\.?Node number", ". Node number", cause).lstrip(". ").split())
    if stage == "model":
        is_newer = "Didn't find op" in cause
        return LoadError(f"LiteRT refuses it: {cause}", "UNIMPLEMENTED" if is_newer else None)
    if stage == "limit":
        return InvalidInput(cause)
    if stage == "memory" or not cause:  # LiteRT says nothing if an arena cannot be had
        return ResourceExhausted(
            "The TFLite model needs more memory for these inputs than is left, or than "
            "max_tensor_bytes allows. Send less at once."
        )
    if stage == "shapes":
        return ShapesRefused(f"The TFLite model does not take inputs of these shapes: {cause}")
    if stage == "run":
        if cause.startswith("Node number"):  # as when an op could not get its memory
            cause += " A size may be out of range, or larger than max_tensor_bytes allows."
        return InvalidInput(f"The TFLite model failed on these inputs: {cause}")
    return EngineError(f"LiteRT could not be started: {cause}")
