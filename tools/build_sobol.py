"""Record the numbers that define each dimension of the Sobol sequence. Needs SciPy.

They are Stephen Joe and Frances Kuo's set new-joe-kuo-6.21201, which TensorFlow uses too.
"""

from importlib.resources import files
from pathlib import Path

import numpy as np

TARGET = Path(__file__).resolve().parents[1] / "engine/ops/random/sobol.npz"

if __name__ == "__main__":
    with np.load(str(files("scipy.stats") / "_sobol_direction_numbers.npz")) as published:
        polynomials, first = published["poly"], published["vinit"]
    np.savez_compressed(TARGET, polynomials=np.int32(polynomials), first=np.int32(first.T).copy())
    print(f"Wrote {TARGET.name}")
