"""Reads and checks the file, edits it for LiteRT, and tries it there."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from engine.backends.litert.call import Call, Interpreters
from engine.backends.litert.failures import Crashed, ShapesRefused
from engine.backends.litert.in_process import InProcess
from engine.backends.litert.pool import Pool
from engine.backends.litert.worker.session import Entry, Program
from engine.compile.tflite.signatures import blank, compile_signature
from engine.compile.warmup import rehearsal
from engine.errors import (
    DeadlineExceeded,
    EngineError,
    InvalidInput,
    LoadError,
    ResourceExhausted,
    Unavailable,
    UnsupportedOps,
)
from engine.frontends.tflite import FILE_NAME, checks, preprocessing
from engine.frontends.tflite.editing import Edit, edited
from engine.frontends.tflite.guards import add_guards
from engine.frontends.tflite.model import Damaged, LiteModel, Operator, Subgraph
from engine.frontends.tflite.primer import primer
from engine.frontends.tflite.reader import read_model
from engine.frontends.tflite.signatures import LiteSignature, signatures_of
from engine.protos import Message
from engine.runtime.artifact import Artifact
from engine.runtime.model import DEFAULT_SIGNATURE, Model
from engine.runtime.options import Options
from engine.runtime.placement import Placement
from engine.system.memory import check_room

_MAX_TRIED_ELEMENTS = 1 << 24
_TRIAL_SECONDS = 2.0
_WEIGHT_COPIES = 2  # in a worker: as they are stored, and as XNNPACK packs them
_PARTLY_FILLING_OP = "TFLite_Detection_PostProcess"  # only as many rows as it finds objects


def load(directory: Path, options: Options) -> Model:
    file = directory.absolute() / FILE_NAME
    try:
        return _load(_read(file), file.parent, options)
    except (UnsupportedOps, ResourceExhausted, Unavailable):
        raise
    except Damaged as error:
        raise LoadError(f"{file} is corrupt or truncated: {error}.") from error
    except EngineError as error:
        raise LoadError(f"{file} cannot be loaded. {error}", error.code) from error


def signature_defs(directory: Path) -> dict[str, Message]:
    """Of a model that may not run."""
    return {name: s.definition for name, s in signatures_of(_read(directory / FILE_NAME)).items()}


def _read(file: Path) -> LiteModel:
    if not file.is_file():
        raise LoadError("It is not a file.", "NOT_FOUND")
    check_room(file.stat().st_size)
    return read_model(file.read_bytes())


def _load(model: LiteModel, directory: Path, options: Options) -> Model:
    checks.check_model(model)
    stored = signatures_of(model)
    starts = sorted({signature.subgraph for signature in stored.values()})
    called = {n for graph in model.subgraphs for each in graph.operators for n in each.calls}
    leading = {
        n: [] if n in called else preprocessing.leading_ops(model.subgraphs[n]) for n in starts
    }
    missing = {n: preprocessing.missing_ops(model, n, leading[n]) for n in starts}
    disabled = _disabled(stored, missing)
    starts = [n for n in starts if not missing[n]]

    edits = list(map(Edit.of, model.subgraphs))
    for number in filter(leading.get, starts):
        preprocessing.remove(edits[number], leading[number])
    guards = add_guards(edits)
    content = edited(model, edits)
    stateful = any(checks.writes_state(model, n) for n in starts)
    program = Program(
        {n: _entry(model, n, edits[n]) for n in starts},
        keeps_state=stateful or any(checks.is_seeded(model, n) for n in starts),
    )
    interpreters = _interpreters(content, program, options)
    for number, entry in program.entries.items():
        _try(interpreters, entry, model.subgraphs[number], bool(leading[number]))
    if program.keeps_state:  # which the trial has changed
        interpreters = _interpreters(content, program, options)

    signatures = {}
    for name, signature in stored.items():
        if name not in disabled:
            placement = Placement(f"Signature {name!r} of {str(directory)!r}")
            call = Call(interpreters, program.entries[signature.subgraph], guards, placement)
            signatures[name] = compile_signature(
                name,
                signature,
                model,
                leading[signature.subgraph],
                call,
                stateful,
                directory,
                options,
            )
    serialised = {name: each.definition.SerializeToString() for name, each in stored.items()}
    artifact = Artifact(copied_bytes=_WEIGHT_COPIES * len(content))
    return Model(directory, signatures, serialised, disabled, artifact)


def _disabled(
    signatures: Mapping[str, LiteSignature], missing: Mapping[int, set[str]]
) -> dict[str, UnsupportedOps]:
    """Raises UnsupportedOps if they include the default signature, or every one."""
    needs = {name: ops for name, each in signatures.items() if (ops := missing[each.subgraph])}
    if DEFAULT_SIGNATURE in needs or len(needs) == len(signatures):
        raise preprocessing.refusal(op for ops in needs.values() for op in ops)
    return {name: preprocessing.refusal(ops, name) for name, ops in needs.items()}


def _entry(model: LiteModel, number: int, edit: Edit) -> Entry:
    subgraph = edit.original

    def types(indices: tuple[int, ...]) -> tuple[str, ...]:
        found = []
        for tensor in (subgraph.tensors[index] for index in indices):
            if tensor.dtype is None:
                message = f"No request or answer can hold {tensor.name!r}, of type {tensor.type}."
                raise LoadError(message, "UNIMPLEMENTED")
            found.append(tensor.dtype.str)
        return tuple(found)

    types(subgraph.inputs)
    inputs, outputs = tuple(edit.inputs), subgraph.outputs
    cleared = [i for op in subgraph.operators if op.op == _PARTLY_FILLING_OP for i in op.outputs]
    computed = [i for op in subgraph.operators if not _unpacks(subgraph, op) for i in op.outputs]
    return Entry(
        number,
        inputs,
        types(inputs),
        outputs,
        types(outputs),
        tuple(cleared),
        (*inputs, *computed),
        checks.stateful_layers(model, number),
    )


def _unpacks(subgraph: Subgraph, operator: Operator) -> bool:
    """Whether it only gives weights their full size."""
    is_of_weights = all(subgraph.tensors[index].data for index in operator.inputs)
    return is_of_weights and operator.op in ("DENSIFY", "DEQUANTIZE")


def _interpreters(content: bytes, program: Program, options: Options) -> Interpreters:
    if options.runtime == "tensorflow":
        return InProcess(content, program, options.threads)
    shared = np.frombuffer(content, np.uint8)
    return Pool(shared, program, primer(), options.num_tflite_pools, options.threads)


def _try(interpreters: Interpreters, entry: Entry, subgraph: Subgraph, is_cut: bool) -> None:
    """On zeros of the stored shapes. Those have 1 for a free size, which may be too little."""
    inputs = [subgraph.tensors[index] for index in entry.inputs]
    is_fixed = not is_cut and all(
        t.declared is not None and None not in t.declared[1:] for t in inputs
    )
    try:
        interpreters.check(entry, tuple(tensor.shape for tensor in inputs))
        if sum(math.prod(tensor.shape) for tensor in inputs) <= _MAX_TRIED_ELEMENTS:
            with rehearsal(_TRIAL_SECONDS), suppress(DeadlineExceeded):
                try:
                    interpreters.run(entry, list(map(blank, inputs)))
                except InvalidInput as error:  # a sound model may reject zeros
                    if isinstance(error, Crashed | ShapesRefused):
                        raise
    except (Crashed, ShapesRefused) as error:
        if is_fixed:
            raise LoadError(f"It was tried on zeros of its own shapes. {error}") from error
