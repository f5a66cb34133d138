import numpy as np

from tests.engine.ops.numeric import in_every_dtype
from tests.support.oracle import case, floats

POSITIVE = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1, 1.49, 1.51, 2, 2.1, 3.7, 9.9, 19.5, 21, 45.2])
SIGNED = np.concatenate([POSITIVE, -POSITIVE[1:] - 0.125, [0, np.nan]])
UNIT = np.array([0, 1e-30, 1e-7, 0.1, 0.5, 0.51, 0.9, 0.9999, 1, 1.5, -0.3, -1, np.nan])
UNARY = """Erf Erfc Lgamma Digamma Dawsn Expint FresnelCos FresnelSin Spence BesselI0 BesselI0e
    BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0"""
WIDE = ["float32", "float64"]


def on(op, *inputs, **options):
    return in_every_dtype(op, lambda t: [np.asarray(x).astype(t) for x in inputs], **options)


CASES = [
    *(on(op, SIGNED) for op in UNARY.split()),
    on("BesselY1", SIGNED[SIGNED != 0]),  # at zero, TensorFlow's dtypes disagree
    *(on(op, [np.inf, -np.inf, -1, -2, 1e30], id="ends") for op in ("Erfc", "Lgamma")),
    case("Erf", x=np.float32([np.inf, -np.inf, 5, -1e30]), tolerance=0, id="ends"),
    on("Digamma", [-1, -2, 1e30], id="poles"),
    on("Erfinv", UNIT[UNIT != 0.9999]),
    on("Ndtri", UNIT),
    *(on(op, [[0], [-1], [0.1], [1], [2.5], [20]], SIGNED) for op in ("Igamma", "Igammac")),
    on("Igamma", [1e3, 1e4, 2], [990, 10100, np.inf], only=["float64"], id="large"),
    on("Zeta", [[0.5], [1], [1.5], [2], [3], [12]], [*POSITIVE[1:], 0, -1, -0.3, -2.25]),
    on("Polygamma", [[0], [1], [2], [5]], [*POSITIVE[1:], -0.3]),
    on("Betainc", *np.meshgrid([-1, 0.2, 1, 3, 15], [0.5, 2, 11], UNIT)),
    on("Betainc", 2, POSITIVE[:11], 0.3, id="scalars"),
    case("Betainc", a=floats(2), b=floats(1), x=floats(2), fails=True, id="no broadcast"),
]
