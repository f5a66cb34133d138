"""Lets JSON spell a float feature `1`, as JavaScript must.

A signature does not say what its examples hold. So when the model rejects a feature that was
spelled with integers, it is offered floats, and if it takes them that is remembered.
"""

from collections.abc import Collection
from weakref import WeakKeyDictionary

from app.call import Call
from app.service import Service, off_loop_if_large
from app.tfserving.calls import run_examples
from engine import InvalidInput, Signature
from engine.protos import Message
from engine.serving.lifecycle import Servable

_KNOWN: WeakKeyDictionary[Signature, frozenset[str]] = WeakKeyDictionary()


async def run_with_floats(
    service: Service, call: Call, servable: Servable, request: Message, size: int
) -> Message:
    signature = servable.model.signature(request.model_spec.signature_name)
    if known := _KNOWN.get(signature, frozenset()):
        await off_loop_if_large(size, _to_floats, request.input, known)
    complaints: dict[str, str] = {}  # about each feature that was changed, as it was sent
    while True:
        try:
            response = await run_examples(service, call, request, servable)
        except InvalidInput as error:
            name = _rejected_feature(request.input, str(error))
            # A call that failed may have changed a stateful model, and so is not made again.
            if name is None or signature.stateful:
                raise
            if not await off_loop_if_large(size, _to_floats, request.input, {name}):
                if name not in complaints:
                    raise
                raise InvalidInput(f"{complaints[name]} As floats: {error}") from None
            complaints[name] = str(error)
        else:
            if complaints:
                _KNOWN[signature] = known.union(complaints)
            return response


def _feature_maps(given: Message) -> list[Message]:
    examples = [*getattr(given, given.WhichOneof("kind") or "example_list").examples]
    if given.HasField("example_list_with_context"):
        examples.append(given.example_list_with_context.context)
    return [example.features.feature for example in examples]


def _rejected_feature(given: Message, complaint: str) -> str | None:
    names = set().union(*_feature_maps(given))
    return next((name for name in names if f"Feature {name!r} " in complaint), None)


def _to_floats(given: Message, names: Collection[str]) -> bool:
    """Returns whether any was integers."""
    changed = False
    for features in _feature_maps(given):
        for name in names:
            if name in features and (values := list(features[name].int64_list.value)):
                features[name].float_list.value.extend(values)
                changed = True
    return changed
