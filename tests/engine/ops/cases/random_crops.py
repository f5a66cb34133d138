import numpy as np

from tests.support.oracle import case

GIVEN = {
    "image_size": np.int32([48, 77, 3]),
    "bounding_boxes": np.float32([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.6, 0.6, 1]]]),
    "min_object_covered": 0.7,
}
NO_BOXES = np.zeros((1, 0, 4), np.float32)


def seeded(**changes):
    return case("StatelessSampleDistortedBoundingBox", **{**GIVEN, "seed": [3, 4], **changes})


CASES = [
    case("SampleDistortedBoundingBox", **GIVEN, seed=1, seed2=2),
    case("SampleDistortedBoundingBoxV2", **GIVEN, seed=1, seed2=3),
    seeded(),
    seeded(image_size=np.uint8([200, 250, 1]), id="bytes"),
    seeded(min_object_covered=2.0, id="never covered"),
    seeded(bounding_boxes=NO_BOXES, use_image_if_no_bounding_boxes=True, id="whole image"),
    seeded(bounding_boxes=NO_BOXES, id="no boxes", fails=True),
    seeded(bounding_boxes=np.float32([[[0, 0, 1, 1.5]]]), id="outside", fails=True),
    seeded(image_size=np.int32([4, 4]), id="no depth", fails=True),
    seeded(image_size=np.int32([-4, 4, 1]), id="negative", fails=True),
    seeded(area_range=[0.5, 2], id="large area", fails=True),
]
