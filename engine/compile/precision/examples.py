"""Turns recorded requests into distinct examples, to calibrate on and to check on."""

import hashlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from engine.dtypes import STRING
from engine.errors import EngineError, InvalidInput
from engine.ir.decline import Decline, require
from engine.runtime.model import DEFAULT_SIGNATURE
from engine.runtime.options import Options, Recorded
from engine.runtime.signature import Signature, Tensors

_MOST_EXAMPLES = 512
_FEW_REQUESTS = 8  # with fewer, the rows of one may fall on both sides
Decoder = Callable[[Signature], Tensors]


class Recordings:
    """A version's requests, which are read only if a signature has a use for them."""

    def __init__(self, directory: Path, options: Options, originals: Mapping[str, str]) -> None:
        self._directory, self._options, self._originals = directory, options, originals

    @cached_property
    def _all(self) -> list[Recorded]:
        options = self._options
        if len(given := options.calibration_requests):
            by_name = given if isinstance(given, Mapping) else {DEFAULT_SIGNATURE: given}
            return [
                (name, partial(Signature.converted, inputs=inputs))
                for name in by_name
                for inputs in by_name[name]
            ]
        read = options.read_requests
        return list(read(self._directory, options.calibration_file)) if read else []

    def of(self, signature: str) -> list[Decoder]:
        """Those of its duplicates too. Declines if there are none."""
        try:
            found = [decode for name, decode in self._all if self._originals.get(name) == signature]
        except (EngineError, OSError) as error:
            raise Decline(f"the requests to calibrate on cannot be read: {error}") from error
        require(
            found,
            "there are no requests for it to calibrate on. Set calibration_file, or add warm-up "
            "records to the version",
        )
        return found


def two_halves(signature: Signature, requests: Sequence[Decoder]) -> list[list[Tensors]]:
    """No example is in both. Their order is random, but the same at every load."""
    shuffled = random.Random(0).sample(requests, len(requests))[:_MOST_EXAMPLES]
    groups, known, refusal = [], set[bytes](), ""
    for decode in shuffled:
        try:
            inputs = signature.check(decode(signature))
            if not signature.admits(inputs):
                raise InvalidInput("Its inputs do not have the declared shapes.")
        except EngineError as error:
            refusal = str(error)
            continue
        rows = list(examples_of(signature, inputs))
        random.Random(0).shuffle(rows)
        if group := _unseen(rows, known, _MOST_EXAMPLES // len(shuffled)):
            groups.append(group)
    require(groups, f"no request to calibrate on fits it: {refusal}")
    if len(groups) < _FEW_REQUESTS:
        groups = [[example] for group in groups for example in group]
    require(
        len(groups) > 1,
        "its requests hold only one distinct example, and the check needs others than the "
        "calibration. Set calibration_file",
    )
    return [_in_turns(groups[side::2]) for side in (0, 1)]


def examples_of(signature: Signature, inputs: Tensors) -> Iterator[Tensors]:
    """Each row by itself, where that is proven to give the same answers."""
    sizes = {array.shape[:1] for array in inputs.values()}
    if signature.unbatchable_reason or len(sizes) != 1 or () in sizes:
        yield inputs
        return
    for row in range(sizes.pop()[0]):
        yield {alias: array[row : row + 1] for alias, array in inputs.items()}


def digest(example: Tensors) -> bytes:
    hashed = hashlib.blake2b(digest_size=16)
    for _, array in sorted(example.items()):
        content = repr(array.tolist()).encode() if array.dtype == STRING else array.tobytes()
        hashed.update(repr(array.shape).encode() + content)
    return hashed.digest()


def _unseen(examples: Iterable[Tensors], known: set[bytes], most: int) -> list[Tensors]:
    found: list[Tensors] = []
    for example in examples:
        if len(found) == most:
            break
        if (key := digest(example)) not in known:
            known.add(key)
            found.append(example)
    return found


def _in_turns(groups: Sequence[Sequence[Tensors]]) -> list[Tensors]:
    """So that the first few, which are all that a large model gets, come from many requests."""
    turns = range(max(map(len, groups)))
    return [group[turn] for turn in turns for group in groups if turn < len(group)]
