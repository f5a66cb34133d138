#!/bin/sh
# Rewrites constraints.txt with the newest versions that pyproject.toml allows. Needs uv.
# LiteRT needs backports-strenum, whose later releases refuse Python 3.11. pip heeds that; uv does not.
echo 'backports-strenum<1.3' |
    uv pip compile -q pyproject.toml --constraints - --extra test --python-version 3.11 \
        --no-annotate --no-header --upgrade -o constraints.txt
