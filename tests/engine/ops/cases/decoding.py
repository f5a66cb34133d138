import gzip
import zlib

import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, ints, strings

DATA = strings([[bytes(range(16))], [bytes(range(40, 56))]])
NOISE = ints(20_000, dtype="uint8", low=0, high=256).tobytes()
ZLIB, GZIP = zlib.compress(NOISE), gzip.compress(NOISE, mtime=0)
TENSORS = [
    floats(2, 3),
    floats(0, 2),
    floats(2, dtype="float16"),
    np.int64(-3),
    np.array([True, False]),
    np.complex64([1 + 2j]),
    strings([["a\0", ""]]),
]
JSON = '{"features": {"feature": {"a": {"%s": {"value": %s}}}}}'


def same_examples(got, want):
    """We pack repeated numbers and TensorFlow does not; every parser takes both."""
    ours, theirs = ([str(tf.train.Example.FromString(e)) for e in side[0]] for side in (got, want))
    assert ours == theirs


def compressed(kind, *data, **expectations):
    return case("DecodeCompressed", bytes=strings(data), compression_type=kind, **expectations)


def parse_tensor(tensor, dtype=None, **expectations):
    proto = tf.make_tensor_proto(tensor)
    data = strings(proto.SerializeToString())
    return case("ParseTensor", serialized=data, out_type=dtype or proto.dtype, **expectations)


def padded(length, dtype=tf.int16, **arguments):
    data = strings([b"", b"\1\2\3", b"\1\2\3\4\5"])
    return case(
        "DecodePaddedRaw", input_bytes=data, fixed_length=length, out_type=dtype, **arguments
    )


CASES = [
    *(
        case("DecodeRaw", bytes=DATA, out_type=dtype, little_endian=little, id=f"{dtype} {little}")
        for dtype in ("uint8", "int16", "int64", "float16", "bfloat16", "float64", "complex64")
        for little in (True, False)
    ),
    case("DecodeRaw", bytes=strings(b"\0\1"), out_type=tf.bool, id="bool"),
    case("DecodeRaw", bytes=strings(["", ""]), out_type=tf.int32, id="empty strings"),
    case("DecodeRaw", bytes=strings([]), out_type=tf.int32, id="no strings"),
    case("DecodeRaw", bytes=strings(["a", "abc"]), out_type=tf.uint8, fails=True, id="uneven"),
    case("DecodeRaw", bytes=strings(["abc", "abc"]), out_type=tf.int16, fails=True, id="odd"),
    padded(4),
    padded(4, little_endian=False, id="big-endian"),
    padded(np.int32(3), fails=True, id="odd"),
    padded(np.int32(0), fails=True, id="zero"),
    case("EncodeBase64", input=strings([b"", b"\xfb\xff", b"a"])),
    case("EncodeBase64", input=strings([b"", b"\xfb\xff", b"a"]), pad=True, id="padded"),
    case("DecodeBase64", input=strings(["", "YQ", "YQ==", "YR", "-_8", "YWI=", "YWJj"])),
    *(
        case("DecodeBase64", input=strings(text), fails=True, id=repr(text))
        for text in ("YQ=", "Y", "+/==", "YQ==YQ==", "====", "YWI\n")
    ),
    compressed("", b"abc"),
    compressed("ZLIB", ZLIB, ZLIB + b"more", zlib.compress(b"hello")[:-6], b"", id="zlib"),
    compressed("GZIP", GZIP, GZIP + GZIP, b"", id="gzip"),
    compressed("GZIP", ZLIB, fails=True, id="wrong kind"),
    compressed("GZIP", GZIP + b"more", fails=True, id="trailing bytes"),
    *(parse_tensor(tensor, id=f"{tensor.dtype} {tensor.shape}") for tensor in TENSORS),
    *(case("SerializeTensor", tensor=t, id=f"{t.dtype} {t.shape}") for t in TENSORS),
    parse_tensor(floats(2), tf.int32, fails=True, id="dtype"),
    case("ParseTensor", serialized=strings(b"\xff"), out_type=tf.int32, fails=True, id="garbage"),
    case(
        "DecodeJSONExample",
        json_examples=strings(
            [
                "{}",
                JSON % ("int64List", '["-1", 2]'),
                JSON % ("float_list", '[0.5, "NaN"]'),
                JSON % ("bytes_list", '["YQ=="]'),
            ]
        ),
        compare=same_examples,
    ),
    *(
        case("DecodeJSONExample", json_examples=strings([text]), fails=True, id=repr(text))
        for text in ("", '{"x": 1}', "[]", "3", JSON % ("int64List", "[0.5]"))
    ),
]
