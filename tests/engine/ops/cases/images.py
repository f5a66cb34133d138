import numpy as np

from tests.support.oracle import case, floats, ints

f32, i32 = np.float32, np.int32
IMAGES = floats(2, 7, 9, 3, low=0, high=1)
BYTES = ints(2, 7, 9, 3, dtype="uint8", low=0, high=256)
COLOURS = f32([[[[0, 0, 0], [1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [-1, -2, -3], [9, 3, 7]]]])
BOXES = f32([[0, 0, 1, 1], [0.2, 0.1, 0.7, 0.9], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.4, 0.6, 1.4]])
TRANSFORMS = f32([[0.9, -0.7, 1.3, 0.6, 1.2, -9.2, 0.01, 0.02], [3.1, 0, -20.4, 0.1, 4, 0.3, 0, 0]])


def crop(images=IMAGES, boxes=BOXES, owners=(0, 1, 1, 0), size=(4, 5), **options):
    arguments = {"image": images, "boxes": boxes, "box_ind": i32(owners), "crop_size": i32(size)}
    return case("CropAndResize", **arguments, **options)


def transform(images=IMAGES, transforms=TRANSFORMS, size=(8, 11), version=3, **options):
    options = {"interpolation": "BILINEAR", **options}
    if version == 3:
        options["fill_value"] = f32(7)
    arguments = {"images": images, "transforms": transforms, "output_shape": i32(size)}
    return case(f"ImageProjectiveTransformV{version}", **arguments, **options)


def glimpse(op, offsets, size=(3, 4), **options):
    options = {"noise": "zero", "uniform_noise": False, **options}
    return case(op, input=IMAGES, size=i32(size), offsets=f32(offsets), **options)


def noise_around_the_corner(got, want):
    np.testing.assert_array_equal(got[0][:, 3:, 3:], want[0][:, 3:, 3:])
    noise = got[0][:, :3]
    assert IMAGES.min() <= noise.min() < noise.max() <= IMAGES.max()


CASES = [
    case("RGBToHSV", images=IMAGES),
    case("RGBToHSV", images=COLOURS.astype("float64"), id="ties and negatives"),
    case("RGBToHSV", images=floats(3), id="one pixel"),
    case("RGBToHSV", images=floats(2, 4), fails=True, id="four channels"),
    case("HSVToRGB", images=IMAGES),
    case("HSVToRGB", images=floats(9, 3), id="out of range"),
    case("HSVToRGB", images=IMAGES.astype("float16"), id="half"),
    case("AdjustHue", images=IMAGES, delta=f32(0.3)),
    case("AdjustHue", images=COLOURS, delta=f32(-0.9), id="ties and negatives"),
    case("AdjustHue", images=floats(2, 3), delta=f32(0), fails=True, id="rank"),
    case("AdjustSaturation", images=IMAGES, scale=f32(1.7)),
    case("AdjustSaturation", images=COLOURS, scale=f32(0.4), id="ties and negatives"),
    case("AdjustSaturation", images=IMAGES, scale=f32([1]), fails=True, id="vector"),
    case("AdjustContrastv2", images=IMAGES, contrast_factor=f32(1.5)),
    case("AdjustContrastv2", images=floats(2, 0, 3), contrast_factor=f32(2), id="empty"),
    case("AdjustContrastv2", images=floats(2, 3), contrast_factor=f32(2), fails=True, id="rank"),
    case(
        "AdjustContrast",
        images=BYTES,
        contrast_factor=f32(2),
        min_value=f32(20),
        max_value=f32(240),
        producer=1,
    ),
    case("DrawBoundingBoxes", images=IMAGES, boxes=np.stack([BOXES, BOXES + 0.5])),
    case(
        "DrawBoundingBoxes",
        images=floats(1, 30, 30, 4),
        boxes=np.sort(floats(1, 40, 4) / 2),
        id="many",
    ),
    case("DrawBoundingBoxes", images=IMAGES[:1, ..., :1], boxes=BOXES[None], id="gray"),
    case("DrawBoundingBoxes", images=IMAGES, boxes=BOXES[None], fails=True, id="batch"),
    case("DrawBoundingBoxesV2", images=IMAGES[:1], boxes=BOXES[None], colors=floats(3, 4)),
    case(
        "DrawBoundingBoxesV2", images=IMAGES[:1], boxes=BOXES[None], colors=floats(0, 4), id="none"
    ),
    crop(extrapolation_value=-5.0),
    crop(BYTES, method="nearest", id="nearest"),
    crop(size=(1, 1), id="centres"),
    crop(boxes=BOXES[:0], owners=[], id="no boxes"),
    crop(owners=(0, 1, 2, 0), fails=True, id="no such image"),
    crop(owners=(0, 1, -1, 0), fails=True, id="negative image"),
    crop(boxes=BOXES * np.nan, fails=True, id="NaN"),
    crop(size=(0, 2), fails=True, id="size"),
    *(
        transform(fill_mode=mode, interpolation=method, id=f"{mode} {method}")
        for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
        for method in ("NEAREST", "BILINEAR")
    ),
    transform(BYTES, f32([[1, 0, 0.5, 0, 1, -0.25, 0, 0]]), version=2),
    transform(transforms=f32([[1, 0, 0, 0, 1, 0, -0.5, 0]]), id="points at infinity"),
    transform(transforms=TRANSFORMS[:, :6], fails=True, id="six numbers"),
    *(
        glimpse(op, offsets, centered=centered, normalized=unit, id=f"{centered=} {unit=}")
        for op in ("ExtractGlimpse", "ExtractGlimpseV2")
        for unit, offsets in ((True, [[0.3, 0.4], [-0.8, 0.9]]), (False, [[2, 3], [-1.5, 30]]))
        for centered in (True, False)
    ),
    *(
        glimpse(
            "ExtractGlimpseV2",
            [[-3, -3]] * 2,
            (6, 6),
            centered=False,
            normalized=False,
            noise=noise,
            compare=noise_around_the_corner,
            id=noise,
        )
        for noise in ("uniform", "gaussian")
    ),
    glimpse("ExtractGlimpseV2", [[0, 0]], fails=True, id="batch"),
]
