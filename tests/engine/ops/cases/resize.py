import numpy as np

from tests.support.oracle import case, floats, ints

IMAGES, PIXELS = floats(2, 5, 8, 3), ints(1, 7, 4, 1, dtype="uint8", low=0, high=256)
MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"


def scaled(scale=(1.8, 0.4), translation=(0.0, 0.0), **more):
    return case(
        "ScaleAndTranslate",
        images=IMAGES,
        size=[9, 3],
        scale=list(scale),
        translation=list(translation),
        **more,
    )


CASES = [
    *(
        test
        for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic")
        for test in (
            *(case(op, images=IMAGES, size=[9, 3], **mode, id="".join(mode)) for mode in MODES),
            case(op, images=PIXELS, size=np.int32([1, 9]), tolerance=1e-4, id="uint8"),
            case(op, images=IMAGES, size=np.int32([0, 2]), fails=True, id="zero size"),
        )
    ),
    case(
        "ResizeBilinear", images=IMAGES, size=[2, 2], **MODES[1], **MODES[2], fails=True, id="both"
    ),
    case("ResizeBilinear", images=IMAGES[0], size=[2, 2], fails=True, id="rank"),
    case("ResizeArea", images=IMAGES, size=[9, 3]),
    case("ResizeArea", images=PIXELS, size=[3, 6], align_corners=True, id="corners"),
    *(scaled(kernel_type=name, id=name) for name in FILTERS.split()),
    scaled(translation=(2.5, -1.0), antialias=False, id="moved"),
    scaled(scale=(0.0, 1.0), fails=True, id="zero scale"),
    scaled(kernel_type="sinc", fails=True, id="unknown filter"),
]
