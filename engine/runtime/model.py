"""A loaded model."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from engine.errors import InvalidInput, UnsupportedOps
from engine.runtime.artifact import Artifact
from engine.runtime.signature import Signature, Tensors

DEFAULT_SIGNATURE = "serving_default"


NO_SIGNATURES = (
    "The model has no signatures, so nothing can call it. Export it with Keras's `model.export`, "
    "or pass `signatures` to `tf.saved_model.save`."
)


@dataclass(frozen=True, eq=False)
class Model:
    directory: Path
    signatures: Mapping[str, Signature]
    signature_defs: Mapping[str, bytes]  # every stored SignatureDef, serialised
    # The signatures that need ops which we lack. They are not among `signatures`.
    disabled: Mapping[str, UnsupportedOps] = field(default_factory=dict)
    artifact: Artifact = field(default_factory=Artifact)

    def signature(self, name: str = "") -> Signature:
        name = name or DEFAULT_SIGNATURE
        try:
            return self.signatures[name]
        except KeyError:
            if name in self.disabled:
                raise copy(self.disabled[name]) from None
            if not self.signatures:
                raise InvalidInput(NO_SIGNATURES) from None
            raise InvalidInput(
                f"The model has no signature {name!r}, only {list(self.signatures)}."
            ) from None

    def predict(
        self,
        inputs: Mapping[str, Any] | ArrayLike,
        signature: str = DEFAULT_SIGNATURE,
        outputs: Sequence[str] = (),
    ) -> Tensors:
        return self.signature(signature)(inputs, outputs)
