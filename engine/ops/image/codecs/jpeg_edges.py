"""Turns a window cut from a whole JPEG into what libjpeg-turbo gives when it decodes that alone.

It interpolates colour that was stored at half the width, but not across the window's sides.
"""

import numpy as np

from engine.dtypes import Array

# From Cb and Cr to what red, green and blue add to Y, in units of 2^-16.
_TO_RGB = np.array([[0, -22554, 116130], [91881, -46802, 0]])


def edge_columns(left: int, width: int, block: int) -> list[int]:
    """Those that may differ. Decoding starts at a multiple of `block`, and ends with the window."""
    last = left + width - 1
    return [left] * (left % block == 0) + [last] * (last % 2)


def edge_pixels(planes: Array, columns: list[int], half_height: bool) -> Array:
    """`planes` has Y, Cb and Cr last, with each stored colour repeated over its pixels."""
    chosen = planes[:, columns].astype(np.int64)
    luma, colour = chosen[..., :1], chosen[..., 1:]
    if half_height:  # three parts of a row's own colour, and one of the nearest other
        rows = np.arange(len(planes))
        others = (rows + rows % 2 * 2 - 1).clip(0, len(rows) - 1)
        rounding = 8 - np.array(columns)[:, None] % 2
        colour = (4 * (3 * colour + colour[others]) + rounding) >> 4
    return (luma + ((colour - 128) @ _TO_RGB + (1 << 15) >> 16)).clip(0, 255).astype(np.uint8)
