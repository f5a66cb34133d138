#!/bin/sh
# Rewrites constraints.txt with the newest versions that pyproject.toml allows. Needs uv.
# LiteRT needs backports-strenum, whose later releases refuse Python 3.11. pip heeds that; uv does not.
# The tests' tritonclient holds ml-dtypes at 0.5, which would add 23 MB to every install.
echo 'backports-strenum<1.3' |
    uv pip compile -q pyproject.toml --constraints - --extra test --python-version 3.11 \
        --no-emit-package ml-dtypes --no-annotate --no-header --upgrade |
    grep -v '^#\|^$' >constraints.new && mv constraints.new constraints.txt
