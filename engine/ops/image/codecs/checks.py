"""What every reader checks before it decodes."""

import math

import numpy as np

from engine.errors import InvalidInput
from engine.limits import check_allocation

_MAX_SAMPLES = 1 << 29  # TensorFlow's own bound on a JPEG


def check_size(*shape: int) -> None:
    check_allocation(shape, np.uint8)
    if math.prod(shape) >= _MAX_SAMPLES:
        raise InvalidInput(
            f"The image has shape {list(shape)}, but must have under {_MAX_SAMPLES} values."
        )


def check_channels(name: str, channels: int, *allowed: int) -> None:
    if channels not in (0, *allowed):
        raise InvalidInput(f"This {name} image has {list(allowed)} channels, not {channels}.")
