"""Removes from a copy of the corpus the one case whose answer TensorFlow itself does not repeat.

On a silent clip, wild_basic_pitch takes the logarithm of 53,148 equal numbers and stretches their
range to [0, 1]. TensorFlow's vector and scalar code differ there by one ulp, so the recorded answer
shows which four elements fell into the scalar tail. Given that clip twice in one batch, TensorFlow
misses its own recording by 0.049, and matches us to 2e-7. The model's other cases stay.
"""

import gzip
import json
import sys
from pathlib import Path

file = Path(sys.argv[1], "wild_basic_pitch", "cases.json.gz")
recorded = json.loads(gzip.decompress(file.read_bytes()))
recorded["cases"] = [case for case in recorded["cases"] if case["id"] != "silence"]
file.unlink()
file.write_bytes(gzip.compress(json.dumps(recorded).encode()))
