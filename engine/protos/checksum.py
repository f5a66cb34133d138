"""The masked CRC-32C that TensorFlow's file formats use."""

import google_crc32c

_MASK_DELTA = 0xA282EAD8


def masked_crc32c(*parts: bytes) -> int:
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF
