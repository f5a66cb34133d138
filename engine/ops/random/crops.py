"""Random crops that cover enough of an object. Sizes are rounded as in TensorFlow's float32."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.op import Effect
from engine.limits import check_deadline
from engine.ops.arguments import of_shape, scalar
from engine.ops.context import Context
from engine.ops.random.draws import of_node, of_seed
from engine.ops.random.philox import Philox, to_uniform
from engine.ops.registry import op

Range = tuple[float, ...]
_FLOAT = np.dtype(np.float32)
_BLOCKS_AT_ONCE = 16


def _words(generator: Philox) -> Iterator[int]:
    for block in count(0, _BLOCKS_AT_ONCE):
        check_deadline()
        yield from generator.skip(block).words(4 * _BLOCKS_AT_ONCE).tolist()


@dataclass(frozen=True)
class _Cropper:
    ratios: Range
    areas: Range
    attempts: int
    boxes_are_optional: bool

    def __post_init__(self) -> None:
        if len(self.ratios) != 2 or len(self.areas) != 2 or min(*self.ratios, *self.areas) <= 0:
            raise InvalidInput("aspect_ratio_range and area_range each need two positive numbers.")
        if max(self.areas) > 1 or self.attempts < 1:
            raise InvalidInput("area_range may not pass 1, and max_attempts must be positive.")

    def sample(
        self, generator: Philox, image_size: Array, boxes: Array, least_covered: float
    ) -> tuple[Array, ...]:
        size = of_shape(image_size, (3,), "image_size")[:2].astype(np.int64)
        if ((size < 0) | (size >= 2**31 - 1)).any() or not least_covered >= 0:
            raise InvalidInput(
                f"image_size {image_size.tolist()} or min_object_covered {least_covered} is "
                "negative or too large."
            )
        objects = self._objects(boxes, size)
        object_areas = np.float32((objects[:, 1] - objects[:, 0]).prod(-1))
        words, crop = _words(generator), np.stack([0 * size, size])
        for _ in range(self.attempts):
            if (tried := self._attempt(words, *size.tolist())) is None:
                continue
            sides = np.minimum(objects[:, 1], tried[1]) - np.maximum(objects[:, 0], tried[0])
            covered = np.float32(sides.clip(0).prod(-1)) / np.maximum(object_areas, 1)
            if ((object_areas >= 1) & (covered >= least_covered)).any():
                crop = tried
                break
        fractions = crop.astype(_FLOAT) / size.astype(_FLOAT)
        return np.append(crop[0], 0), np.append(crop[1] - crop[0], -1), fractions.reshape(1, 1, 4)

    def _objects(self, boxes: Array, size: Array) -> Array:
        """Each box's first and last corner, in pixels."""
        if boxes.ndim != 3 or boxes.shape[2] != 4:
            raise InvalidInput(f"bounding_boxes needs shape (batch, n, 4), not {boxes.shape}.")
        if not ((boxes >= 0) & (boxes <= 1)).all():
            raise InvalidInput("Each coordinate of bounding_boxes must be from 0 to 1.")
        if boxes.size:
            return (boxes.reshape(-1, 2, 2) * size.astype(_FLOAT)).astype(np.int64)
        if not self.boxes_are_optional:
            raise InvalidInput("There is no box, and use_image_if_no_bounding_boxes is not set.")
        return np.stack([0 * size, size])[None]

    def _attempt(self, words: Iterator[int], rows: int, columns: int) -> Array | None:
        def below(bound: int) -> int:
            return next(words) % bound

        narrowest, widest = np.array(self.ratios, _FLOAT)
        fraction = to_uniform(np.array(next(words), np.uint32), _FLOAT)
        ratio = fraction * (widest - narrowest) + narrowest
        least, most = areas = np.array(self.areas, _FLOAT) * columns * rows
        if not rows or not columns or self.areas[0] > self.areas[1]:
            return None

        def area_at(height: int) -> np.float32:
            return np.float32(height * round(height * ratio))

        shortest, tallest = map(round, np.sqrt(areas / ratio))
        if round(tallest * ratio) > columns:
            tallest = int((columns + 0.5 - 1e-7) / float(ratio))
            tallest -= round(tallest * ratio) > columns
        tallest = min(tallest, rows)
        height = shortest + below(tallest - shortest + 1) if shortest < tallest else tallest
        height += bool(area_at(height) < least)
        height -= bool(area_at(height) > most)
        width = round(height * ratio)
        if not (least <= area_at(height) <= most and 0 < height <= rows and 0 < width <= columns):
            return None
        top, left = (below(slack) if slack else 0 for slack in (rows - height, columns - width))
        return np.array([[top, left], [top + height, left + width]])


@op("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", effect=Effect.RANDOM)
def sample_crop(
    image_size: Array,
    boxes: Array,
    covered: Array | None = None,
    *,
    aspect_ratio_range: Range,
    area_range: Range,
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
    seed: int,
    seed2: int,
    context: Context,
    node_name: str,
    min_object_covered: float = 0,
) -> tuple[Array, ...]:
    cropper = _Cropper(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    least = min_object_covered if covered is None else scalar(covered, "min_object_covered")
    generator = of_node(context, node_name, seed, seed2, blocks=max_attempts)
    return cropper.sample(generator, image_size, boxes, least)


@op("StatelessSampleDistortedBoundingBox")
def sample_seeded_crop(
    image_size: Array,
    boxes: Array,
    covered: Array,
    seed: Array,
    *,
    aspect_ratio_range: Range,
    area_range: Range,
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
) -> tuple[Array, ...]:
    cropper = _Cropper(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    return cropper.sample(of_seed(seed), image_size, boxes, scalar(covered, "min_object_covered"))
