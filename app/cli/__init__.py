"""The `savedserve` command."""

import sys
from importlib import import_module

# Each module has `main(arguments) -> int`, and is imported only when its command is run.
_COMMANDS = {
    "serve": ("app.cli.serve", "serve models over REST and gRPC"),
    "inspect": ("app.cli.inspect", "say whether a model will run, and how"),
    "verify": (
        "app.cli.verify",
        "compare answers and speed with TensorFlow's or another version's",
    ),
    "profile": ("app.cli.profile", "time a model by step, back end and batch size"),
    "publish": ("app.cli.publish", "check a model, and make it the next version"),
}


def main() -> None:
    command, *arguments = sys.argv[1:] or [""]
    if command in _COMMANDS:
        sys.exit(import_module(_COMMANDS[command][0]).main(arguments))
    if command == "--version":
        from app.about import version_line

        print(version_line())
    elif command in ("-h", "--help"):
        print(_usage())
    else:
        print(_usage(), file=sys.stderr)
        sys.exit(2)


def _usage() -> str:
    commands = [f"  {name:<10}{summary}" for name, (_, summary) in _COMMANDS.items()]
    return "\n".join(["usage: savedserve COMMAND [--help] | --version", "", *commands])
