"""Compile each folder of `.proto` files into its `descriptors.binpb`. Needs grpcio-tools."""

import sys
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]


def proto_folders() -> list[Path]:
    packages = (ROOT / "engine", ROOT / "app")
    return sorted({file.parent for package in packages for file in package.rglob("*.proto")})


def build(folder: Path, target: Path) -> None:
    sources = sorted(str(file) for file in folder.glob("*.proto"))
    includes = [f"-I{ROOT}", f"-I{files('grpc_tools') / '_proto'}"]
    if protoc.main(["protoc", *includes, "--include_imports", f"-o{target}", *sources]):
        sys.exit(f"protoc failed in {folder}")


if __name__ == "__main__":
    for folder in proto_folders():
        build(folder, folder / "descriptors.binpb")
