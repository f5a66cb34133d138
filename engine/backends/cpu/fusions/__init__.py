"""Patterns for which ONNX Runtime has one kernel, or a faster one.

Each is offered the node that ends its pattern, after the nodes before it were lowered one by one.
What then goes unused is left out of the model. A fusion declines by raising Unknown.
"""

from engine.backends.cpu.fusions import images
from engine.backends.cpu.fusions.attention import attention
from engine.backends.cpu.fusions.embedding import wrapped_gather

FUSIONS = (attention, wrapped_gather, images.hard_sigmoid, images.per_colour)
BLOCKED_LAYOUT_FUSIONS = (images.global_pool, images.scaled_channels)
