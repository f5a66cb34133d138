#!/usr/bin/env bash
# Builds manylinux wheels of this checkout, on any Linux machine that has Python and its headers.
# Usage: tools/build_wheels.sh [FOLDER [MACHINE...]]. The defaults are dist, x86_64 and aarch64.
# BUILD_FROM=git+URL builds that instead of the checkout.
set -euo pipefail
folder=$(realpath -m "${1:-dist}") machines=("${@:2}")
[ $# -gt 1 ] || machines=(x86_64 aarch64)
for machine in "${machines[@]}"; do
    if [[ ! $machine =~ ^(x86_64|aarch64)$ ]]; then
        echo "There is no wheel for '$machine'. Name x86_64 or aarch64." >&2 && exit 2
    fi
done
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m venv "$work/tools"
PATH=$work/tools/bin:$PATH
pip install --quiet --no-compile 'auditwheel>=6.4' patchelf

# From a copy, so that nothing an earlier build left behind gets in.
mkdir "$work/source"
tar -c --exclude='*.so' --exclude=__pycache__ app engine native pyproject.toml README.md setup.py |
    tar -x -C "$work/source"

for machine in "${machines[@]}"; do
    # With no compiler to be found, setup.py uses Zig's.
    CC=false CXX=false BUILD_FOR_MACHINE=$machine \
        pip wheel --no-deps --no-cache-dir --wheel-dir "$work/$machine" "${BUILD_FROM:-$work/source}"
    auditwheel repair --wheel-dir "$folder" "$work/$machine"/*.whl
done
