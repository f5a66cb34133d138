"""Runs a module on the stand-in: python -m tests.gpu.stand_in app serve ..."""

import runpy
import sys

from tests.gpu.stand_in import stand_in

if __name__ == "__main__":
    del sys.argv[0]
    with stand_in():
        runpy.run_module(sys.argv[0], run_name="__main__")
