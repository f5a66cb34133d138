import numpy as np

from tests.support.oracle import case, floats, ints, strings

# FarmHash takes another route at 4, 8, 17, 33 and 65 bytes.
NOISE = ints(300, dtype="uint8", low=0, high=256).tobytes()
TEXTS = strings([b"\0", *(NOISE[:size] for size in [*range(70), 128, 129, 300])]).reshape(2, -1)
BUCKETS = 2**63 - 1


def fingerprint(data, id, method="farmhash64", fails=False):
    return case("Fingerprint", data=data, method=strings(method), id=id, fails=fails)


CASES = [
    case("StringToHashBucket", string_tensor=TEXTS, num_buckets=BUCKETS),
    case("StringToHashBucketFast", input=TEXTS, num_buckets=BUCKETS),
    case("StringToHashBucketFast", input=strings("a"), num_buckets=7, id="scalar"),
    case("StringToHashBucketFast", input=strings([]), num_buckets=7, id="empty"),
    case("StringToHashBucketStrong", input=TEXTS, num_buckets=BUCKETS, key=[-5, 2**62]),
    case("StringToHashBucketStrong", input=TEXTS, num_buckets=9, key=[1], fails=True, id="key"),
    fingerprint(TEXTS, "string rows"),
    fingerprint(TEXTS[0], "string vector"),
    fingerprint(TEXTS[:, 5:6], "string column"),
    fingerprint(floats(2, 3, 2), "floats"),
    fingerprint(ints(3, dtype="int8"), "bytes"),
    fingerprint(floats(0, 3), "no rows"),
    fingerprint(np.int32(1), "scalar", fails=True),
    fingerprint(ints(2), "method", "md5", fails=True),
]
