"""How one model's requests are divided among its versions. Pure functions."""

import math
from collections.abc import Collection, Mapping
from hashlib import blake2b

Shares = Mapping[int, float]  # by version; they add up to 1


def shares_of(weights: Mapping[int, float], among: Collection[int]) -> Shares:
    kept = {version: weight for version, weight in weights.items() if weight and version in among}
    return {version: kept[version] / sum(kept.values()) for version in sorted(kept)}


def choose(shares: Shares, key: bytes) -> int:
    """Weighted rendezvous hashing: every replica agrees, and a raised share only gains keys."""
    return max(shares, key=lambda version: math.log(_uniform(version, key)) / shares[version])


def _uniform(version: int, key: bytes) -> float:
    """Replicas of different releases serve side by side, so this must never change."""
    digest = blake2b(b"%d:%s" % (version, key), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / (1 << 48)
