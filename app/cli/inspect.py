"""`savedserve inspect`: will this model run, and how?"""

import argparse
import json
import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from app.cli.arguments import exit_code, new_parser, options_of
from app.cli.checks import load_whole, warm
from app.cli.terminal import commonest, counted, say, table
from app.config.settings import Settings
from app.protocols.codecs.json_writing import tensor_json, to_json
from app.server.startup_banner import predict_command
from engine import EngineError, Options, Signature, TensorSpec, UnsupportedOps, dtypes
from engine.compile.breakdown import ops_by_backend
from engine.compile.sample_inputs import find_recipe
from engine.compile.warmup import example_inputs
from engine.frontends import tflite
from engine.frontends.savedmodel.bundle import read_bundle
from engine.frontends.savedmodel.signatures import endpoints
from engine.protos import Message
from engine.runtime.model import DEFAULT_SIGNATURE
from engine.runtime.precision import Precision

_Report = dict[str, Any]
_MAX_PASTED_BYTES = 20_000
_BACKENDS = {
    "cpu": "cpu (ONNX Runtime)",
    "host": "host (native)",
    "litert": "litert (TFLite)",
    "reference": "reference (NumPy)",
}


def main(arguments: list[str]) -> int:
    parser = new_parser("inspect", "Say whether a model will run, and how. Exits 1 if it will not.")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    parser.add_argument(
        "--why", action="store_true", help="Say why patterns and fast back ends declined ops."
    )
    return exit_code(_inspect, parser.parse_args(arguments))


def _inspect(arguments: argparse.Namespace) -> bool:
    report = _report(arguments.directory, options_of(arguments))
    for signature in () if arguments.why else report["signatures"].values():
        signature.pop("declined", None)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return report["runs"]


def _report(directory: Path, options: Options) -> _Report:
    report: _Report = {
        "directory": str(directory),
        "runtime": options.runtime,
        "runs": False,
        "error": None,
        "unsupported_ops": [],
        "disabled_signatures": {},
        "memory_bytes": None,
        "warmup_records": 0,
        "signatures": {},
    }
    try:
        model = load_whole(directory, options)
        report["memory_bytes"] = model.artifact.nbytes or None
        report["warmup_records"] = warm(model)
    except (EngineError, OSError) as error:
        with suppress(EngineError, OSError, ValueError):
            stored = _stored_signatures(directory, options)
            report["signatures"] = {name: _declared(stored[name]) for name in stored}
        missing = error.ops if isinstance(error, UnsupportedOps) else []
        return report | {"error": str(error), "unsupported_ops": missing}
    name = directory.parent.name if directory.name.isdigit() else "NAME"
    url = f"http://localhost:{Settings.rest_api_port}/v1/models/{quote(name, safe='')}:predict"
    signatures = {key: _loaded(signature, url) for key, signature in model.signatures.items()}
    disabled = {key: error.ops for key, error in model.disabled.items()}
    return report | {"runs": True, "signatures": signatures, "disabled_signatures": disabled}


def _stored_signatures(directory: Path, options: Options) -> Mapping[str, Message]:
    if not tflite.is_chosen(directory, options.prefer_tflite_model):
        return read_bundle(directory, options.tags).signature_defs()
    return import_module("engine.compile.tflite.loading").signature_defs(directory)


def _declared(definition: Message) -> _Report:
    def described(infos: Mapping[str, Message]) -> _Report:
        found = {}
        for alias, endpoint in endpoints(infos).items():
            number = infos[alias].dtype if alias in infos else 0  # else, part of a composite
            dtype = dtypes.name(dtypes.from_enum(number)) if number else "?"
            found[alias] = {"dtype": dtype, "shape": _shape(endpoint.shape)}
        return found

    return {
        "method_name": definition.method_name,
        "inputs": described(definition.inputs),
        "outputs": described(definition.outputs),
    }


def _loaded(signature: Signature, url: str) -> _Report:
    def described(specs: Mapping[str, TensorSpec]) -> _Report:
        return {
            a: {"dtype": dtypes.name(s.dtype), "shape": _shape(s.shape)} for a, s in specs.items()
        }

    return {
        "method_name": signature.method_name,
        "inputs": described(signature.inputs),
        "outputs": described(signature.outputs),
        "stateful": signature.stateful,
        "batched": signature.unbatchable_reason is None,
        "unbatched_because": signature.unbatchable_reason,
        "backends": ops_by_backend(signature.plan) if signature.plan else {},
        "precision": _precision(signature.precision),
        "declined": [
            {"by": each.what, "op": each.op, "node": each.name, "reason": each.reason}
            for each in signature.declined
        ],
        "request": _request(signature, url),
    }


def _precision(precision: Precision | None) -> _Report | None:
    if not precision:
        return None
    return {
        "wanted": precision.wanted,
        "in_use": precision.in_use,
        "reason": precision.reason or None,
        "layers": precision.layers,
        "narrowed_layers": precision.narrowed,
        "checked_examples": precision.checked,
        "errors": {alias: each._asdict() for alias, each in precision.errors.items()},
        "summary": str(precision),
    }


def _shape(shape: tuple[int | None, ...] | None) -> list[int] | None:
    return None if shape is None else [-1 if size is None else size for size in shape]


def _request(signature: Signature, url: str) -> str | None:
    """A command whose inputs the model has been seen to accept."""
    with suppress(EngineError):
        inputs = find_recipe(signature).inputs(rows=1)
        with suppress(EngineError):
            command = predict_command(url, signature)
            signature(example_inputs(signature))
            return command
        body = {} if signature.name == DEFAULT_SIGNATURE else {"signature_name": signature.name}
        text = to_json(body | {"inputs": {a: tensor_json(t) for a, t in inputs.items()}}).decode()
        if inputs and len(text) <= _MAX_PASTED_BYTES:
            return f"curl {url} -d {shlex.quote(text)}"
    return None


def _print(report: _Report) -> None:
    say(report["directory"])
    for name, signature in report["signatures"].items():
        say("", f"Signature {name}")
        tensors = [
            (kind, alias, spec["dtype"], "any shape" if spec["shape"] is None else spec["shape"])
            for kind in ("input", "output")
            for alias, spec in signature[f"{kind}s"].items()
        ]
        say(table(tensors, "<<<<") if tensors else "  It has no inputs or outputs.")
        if report["runs"]:
            _print_how_it_runs(signature, report["runtime"])
    for name, ops in report["disabled_signatures"].items():
        say("", f"Signature {name} is disabled. It needs ops that we lack: {', '.join(ops)}.")
    if size := report["memory_bytes"]:
        say("", f"Its weights and tables take {size / 1e6:.1f} MB of memory.")
    if not report["runs"]:
        say("", "This model will NOT run.", textwrap.fill(report["error"], 100, **_WHOLE_WORDS))
    elif records := report["warmup_records"]:
        say("", f"This model will run. It passed its {counted(records, 'warm-up request')}.")
    else:
        say("", "This model will run.")


_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


def _print_how_it_runs(signature: _Report, runtime: str) -> None:
    backends = [
        (_BACKENDS.get(name, name), counted(sum(ops.values()), "op"), commonest(Counter(ops), 5))
        for name, ops in signature["backends"].items()
    ]
    if backends:
        say("", "  Runs on", textwrap.indent(table(backends, "<><"), "  "))
    elif runtime == "tensorflow":
        say("", "  Runs on TensorFlow.")
    if precision := signature["precision"]:
        text = f"  Precision: {precision['summary']}"
        say(textwrap.fill(text, 100, subsequent_indent="    ", **_WHOLE_WORDS))
    if signature["batched"]:
        say("  Batched: requests that wait together run as one.")
    else:
        say(f"  Not batched: {signature['unbatched_because'].rstrip('.')}.")
    if "declined" in signature:
        _print_declined(signature["declined"])
    if signature["stateful"]:
        say("  It keeps state between requests, so replicas will differ.")
    if signature["request"]:
        say("  Once it is served, try:", f"    {signature['request']}")
    else:
        say("  No request to paste could be made up for it.")


def _print_declined(declined: list[_Report]) -> None:
    nodes: dict[tuple[str, ...], list[str]] = {}
    for each in declined:
        nodes.setdefault((each["by"], each["op"], each["reason"]), []).append(each["node"])
    say("  Declined" if nodes else "  No pattern or back end declined an op.")
    for (by, op, reason), (first, *others) in sorted(nodes.items()):
        more = f" and {len(others)} more" if others else ""
        say(f"    {by}: {op} at {first!r}{more}: {reason}")
