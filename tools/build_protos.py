"""Compile each folder of `.proto` files into its `descriptors.binpb`. Needs grpcio-tools."""

import sys
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]
# The client carries its own compiled copy of these, and of what they import.
CLIENT_SOURCES = [ROOT / "app/protos/model_service.proto"]
CLIENT_TARGET = ROOT / "client/savedserve_client/descriptors.binpb"


def proto_folders() -> list[Path]:
    packages = (ROOT / "engine", ROOT / "app")
    return sorted({file.parent for package in packages for file in package.rglob("*.proto")})


def build(files_to_compile: Iterable[Path], target: Path) -> None:
    sources = sorted(map(str, files_to_compile))
    includes = [f"-I{ROOT}", f"-I{files('grpc_tools') / '_proto'}"]
    if protoc.main(["protoc", *includes, "--include_imports", f"-o{target}", *sources]):
        sys.exit(f"protoc failed for {target}")


if __name__ == "__main__":
    for folder in proto_folders():
        build(folder.glob("*.proto"), folder / "descriptors.binpb")
    build(CLIENT_SOURCES, CLIENT_TARGET)
