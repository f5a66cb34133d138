"""Damages requests, and compares what two readers make of them."""

from engine import EngineError

TOKENS = [
    *b'[ ] { } , : " \\ - . e [] {} null true NaN 1e999 -0 "\\ud800" \xff \0 {"b64":"="}'.split(),
    b"9" * 30,
    b"9" * 5000,
]


def damaged(rng, data, tokens=None):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        if rng.random() < 0.5:
            start = min(start, rng.randrange(60))  # the structure is mostly at the front
        new = rng.choice(tokens) if tokens else rng.randbytes(1)
        data[start : start + rng.choice([0, 1, 1, 1, 4])] = rng.choice([b"", new, new, new])
    return bytes(data)


def outcome(function, *arguments):
    try:
        result = function(*arguments)
    except EngineError:
        return "refused"
    arrays = result if isinstance(result, dict) else {"": result}
    return {
        name: (
            a.dtype,
            a.shape,
            a.ravel().tolist() if a.dtype == object else (a + a.dtype.type(0)).tobytes(),
        )
        for name, a in arrays.items()
    }


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        # Headers are short, and hold most of what can go wrong.
        at = rng.integers(min(len(data), 48 if rng.random() < 0.4 else 1 << 30) or 1)
        end = at + rng.integers(1, 9)
        data[at:end] = [
            rng.bytes(end - at),
            rng.bytes(1) + data[at + 1 : end],
            b"\xff" * (end - at),
            bytes(end - at),
            b"",
            data[at:end] * 3,
        ][rng.integers(6)]
    return bytes(data[: rng.integers(len(data) + 1)] if rng.random() < 0.1 else data)
