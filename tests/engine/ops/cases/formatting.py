import numpy as np

from engine.dtypes import BFLOAT16
from tests.support.oracle import case, floats, ints, strings

FLOATS = np.float32([np.inf, -np.inf, np.nan, -np.nan, -0.0, 1.5, 0.1234567, 1e10, -2.5e-7])
SHOWN = [
    FLOATS,
    np.float64([0.1, 1 / 3]),
    np.float16([0.1]),
    np.array([0.1], BFLOAT16),
    np.array([[True], [False]]),
    np.int8(65),
    np.complex64([1, 2]),
    floats(0, 2),
    floats(2, 0),
    ints(3, 5, 3),
    strings("a\"é\n\x01'\\"),
    strings([b"\xff1", b""]),
]

CASES = [
    *(
        case("AsString", input=tensor, width=7, fill=fill, id=f"{tensor.dtype} {fill!r}")
        for fill in ("", " ", "+", "-", "0", "#")
        for tensor in (FLOATS, np.int64([-(2**63), 0, 5]), np.uint8([3]), strings(["ab"]))
    ),
    case("AsString", input=FLOATS, id="plain"),
    case("AsString", input=FLOATS, shortest=True, id="shortest"),
    case("AsString", input=FLOATS.astype(float), scientific=True, precision=0, id="scientific"),
    case("AsString", input=floats(2, 2, dtype=BFLOAT16), precision=3, id="bfloat16"),
    case("AsString", input=np.complex64([1 - 2j]), precision=1, id="complex"),
    case("AsString", input=np.array([True, False]), width=9, id="bool"),
    case("AsString", input=np.uint64(2**64 - 1), id="scalar"),
    case("AsString", input=strings(["abc"]), width=4, precision=2, id="cut"),
    case("AsString", input=ints(2), precision=2, fails=True, id="integer precision"),
    case("AsString", input=FLOATS, fill="x", fails=True, id="fill"),
    case("AsString", input=FLOATS, shortest=True, scientific=True, fails=True, id="notation"),
    *(
        case("StringFormat", inputs=SHOWN, template="%s;" * len(SHOWN), summarize=n, id=str(n))
        for n in (-1, 0, 1, 3)
    ),
    case("StringFormat", inputs=[], template="%s", placeholder="{}", id="no inputs"),
]
