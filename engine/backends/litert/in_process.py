"""TensorFlow's own TFLite interpreter, unconfined. It is what `verify` compares with."""

import threading
import warnings
from collections.abc import Sequence
from importlib import import_module

from engine import limits
from engine.backends.litert.failures import error_for
from engine.backends.litert.worker.session import Entry, Failure, Program, Session
from engine.backends.litert.worker.wire import Shapes
from engine.dtypes import Array
from engine.errors import LoadError


class InProcess:
    """It stands in for a Pool."""

    def __init__(self, content: bytes, program: Program, threads: int) -> None:
        try:
            library = import_module("tensorflow.lite.python.interpreter")
        except ImportError as error:
            raise LoadError(
                f"TensorFlow cannot be imported ({error}). Install savedserve[tensorflow]."
            ) from error
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter is deprecated")
        self._session, self._threads = Session(library, content, program), threads or 1
        self._lock = threading.Lock()

    def check(self, entry: Entry, shapes: Shapes) -> None:
        try:
            self._session.check(entry.subgraph, shapes, limits.max_tensor_bytes)
        except Failure as failure:
            raise error_for(*failure.args) from None

    def run(self, entry: Entry, inputs: Sequence[Array]) -> tuple[Sequence[Array], str]:
        session, limit = self._session, limits.max_tensor_bytes
        shapes = tuple(array.shape for array in inputs)
        with self._lock:
            try:
                return session.run(entry.subgraph, inputs, shapes, self._threads, limit), ""
            except Failure as failure:
                raise error_for(*failure.args) from None
