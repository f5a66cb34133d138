import numpy as np

from tests.support.oracle import case, strings

VALID = strings([["aé€😀", ""], ["\ufeff\ufffd\x01", "z\0"]])
BROKEN = strings([b"a\xffb\x02", b"\xed\xa0\x80\xf0\x90\x80c", b"", b"\xc0\xaf\xe2\x82"])
OTHER_ENCODINGS = {
    "UTF-16": [b"\xff\xfea\0\x3d\xd8\x00\xde"],
    "utf16": [b"\0a\0b"],
    "UTF16": [b"\xfe\xff\0a\0b"],  # TensorFlow keeps the first byte order that it meets
    "UTF-16-BE": [b"\xfe\xff\xd8\0\0a\0"],
    "UTF-32": [b"\0\0\0a", b"\xff\xfe\0\0a\0\0\0b\0\0\0"],
    "UTF-32-LE": [b"a\0\0\0\0\0\x11\0b"],
    "shift_jis": [b"\x82\xa0a"],
    "latin1": [b"\xe9\x80"],
    "US ASCII": [b"\xe9a"],
}
POINTS = np.int32([97, 0x1F600, -1, 0xD800, 0xFFFE, 0x110000, 0])


def decoders(texts, id, encoding="UTF-8", **arguments):
    shared = {"input": texts, "input_encoding": encoding, "id": id, **arguments}
    return [
        case("UnicodeDecode", **shared, Tsplits="int32"),
        case("UnicodeDecodeWithOffsets", **shared),  # TensorFlow aborts on int32 splits here
        case("UnicodeTranscode", **shared, output_encoding="UTF-16-BE"),
    ]


def encode(splits, encoding, errors, **expectations):
    return case(
        "UnicodeEncode",
        input_values=POINTS,
        input_splits=np.int64(splits),
        output_encoding=encoding,
        errors=errors,
        id=f"{splits} {encoding} {errors}",
        **expectations,
    )


CASES = [
    *decoders(VALID, "valid", errors="strict"),
    *decoders(strings([]), "no strings"),
    *decoders(BROKEN, "replaced", replacement_char=0x1F600, replace_control_characters=True),
    *decoders(BROKEN, "ignored", errors="ignore", replace_control_characters=True),
    *decoders(BROKEN, "strict", errors="strict", fails=True),
    *decoders(VALID, "unknown encoding", "klingon", fails=True),
    *(
        case("UnicodeDecodeWithOffsets", input=strings(texts), input_encoding=name, id=name)
        for name, texts in OTHER_ENCODINGS.items()
    ),
    encode([0, 2, 2, 7], "UTF-8", "replace"),
    encode([0, 3, 7], "UTF-16-BE", "ignore"),
    encode([0, 7], "UTF-32-BE", "replace"),
    encode([0, 7], "UTF-8", "strict", fails=True),
    encode([0, 8], "UTF-8", "replace", fails=True),
    case("UnicodeScript", input=np.int32([-(2**31), *range(-1, 0x110100, 61), 2**31 - 1])),
]
