#!/bin/sh
# Rewrites constraints.txt with the newest versions that pyproject.toml allows. Needs uv.
uv pip compile -q pyproject.toml --extra test --python-version 3.11 --no-annotate --no-header \
    --upgrade -o constraints.txt
