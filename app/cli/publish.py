"""`savedserve publish`: checks a model, and makes it a base path's next version."""

import argparse
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from app.cli.arguments import add_settings, exit_code, options_of, plain_parser
from app.cli.checks import load_whole, warm
from app.cli.terminal import byte_progress, counted, note, say, size_text
from engine import EngineError, InvalidInput, Options
from engine.errors import Cancelled, LoadError
from engine.library import version_directory
from engine.serving.sources.copies import is_start_of
from engine.serving.sources.manifest import Manifest, measure
from engine.serving.sources.publishing import Destination, destination, list_files, publish
from engine.serving.sources.storage import checked_base_path

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(arguments: list[str]) -> int:
    parser = plain_parser(
        "publish",
        "Check that a model loads, then make it the next version under a base path, in one step. "
        "Exits 1, and leaves nothing, if it cannot.",
    )
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="The model's folder, or a local base path for its latest version.",
    )
    parser.add_argument(
        "base",
        metavar="BASE",
        type=_base_path,
        help="A local folder, s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or az://CONTAINER/FOLDER.",
    )
    add_settings(parser)
    return exit_code(_publish, parser.parse_args(arguments))


def _base_path(text: str) -> str:
    try:
        return checked_base_path("BASE", text)
    except InvalidInput as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _publish(arguments: argparse.Namespace) -> bool:
    base, stop = arguments.base, threading.Event()
    # A signal only asks, except during the checks: no copy or clean-up may be cut short.
    with _on_stop(lambda *_: stop.set()):
        try:
            with _on_stop(signal.default_int_handler):
                source = version_directory(arguments.source)
                target = destination(base, source)
                manifest = _check(source, options_of(arguments), target)
            version = _copy(source, manifest, target, stop)
        except KeyboardInterrupt:
            raise Cancelled("Interrupted.\nNothing was published.") from None
        except (EngineError, OSError) as error:
            error.add_note(f"Nothing was published to {base}.")
            raise
        say(f"Published version {version}: {os.path.join(base, str(version))}")
    return True


def _check(source: Path, options: Options, target: Destination) -> Manifest:
    """The checksums come first, and the copy is held to them: what is published is what loaded."""
    sizes = list_files(source)
    total = sum(sizes.values())
    note(f"Checking {source}: {counted(len(sizes), 'file')}, {size_text(total)}")
    with byte_progress("Reading", total) as progress:
        manifest = {name: measure(source / name, progress) for name in sizes}
    assets = [name for name in sizes if name.startswith("assets/")]
    with target.newest_assets() if assets else nullcontext() as newest:
        model = load_whole(source, options, newest)
        for name in assets:
            if newest and is_start_of(source / name, newest / name):
                note(f"Warning: {name} is only the start of the newest version's. Was it cut off?")
    records = warm(model)
    if list_files(source) != sizes:
        raise LoadError(f"{source} changed while it was checked. Publish it once it is finished.")
    for fault in model.disabled.values():
        note(f"Warning: {fault}")
    passed = f", and passes {counted(records, 'warm-up record')}" if records else ""
    note(f"It loads, with {counted(len(model.signatures), 'signature')}{passed}")
    return manifest


def _copy(source: Path, manifest: Manifest, target: Destination, stop: threading.Event) -> int:
    total = sum(entry.size for entry in manifest.values())
    note(f"Copying {size_text(total)}")
    with byte_progress("Copying", total) as show:

        def progress(size: int) -> None:
            if stop.is_set():
                raise Cancelled("Interrupted.")
            show(size)

        return publish(source, manifest, target, progress)


@contextmanager
def _on_stop(handler: Callable[..., object]) -> Iterator[None]:
    # Under `nohup`, a hang-up stays ignored.
    stops = [s for s in _STOPS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, earlier in before.items():
            signal.signal(stop, earlier)
