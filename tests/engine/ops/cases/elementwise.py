import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import INTEGER, NUMERIC, REAL, in_every_dtype, values
from tests.support.oracle import case, floats, ints, program, strings

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Conj Cos Cosh Exp Expm1 Floor Inv Invert
    IsFinite IsInf IsNan Log Log1p Neg PopulationCount Reciprocal Rint Rsqrt Sigmoid Sign Sin Sinh
    Sqrt Square Tan Tanh"""
BINARY = """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor DivNoNan Equal Greater GreaterEqual
    Less LessEqual Maximum Minimum Mul MulNoNan NextAfter NotEqual SquaredDifference Sub Xdivy
    Xlog1py Xlogy"""
DIVISIONS = ["Div", "RealDiv", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"]
EDGES = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -3, 50, -50, np.inf, -np.inf, np.nan]
BOOLS = values(3, 4, dtype="bool")
X = floats(3, 4)


def operand(dtype, low=-4, seed=0):
    x = values(len(EDGES), 2, dtype=dtype, low=low, seed=seed)
    if dtype in ("float32", "float64"):
        x[:, 0] = EDGES
    return x


def pairs(dtype, low=-4):
    return operand(dtype)[..., None], operand(dtype, low, seed=1).ravel()


def with_divisor(dtype):
    x, y = pairs(dtype)
    return x, np.where(y == 0, y.dtype.type(3), y) if dtype in INTEGER else y


def exact_quotients(dtype):
    """Rounding a 16-bit quotient first could carry it over a whole number."""
    x, y = with_divisor(dtype)
    return (np.round(x * 2), np.round(y * 2)) if "16" in dtype else (x, y)


def powers(dtype):
    if "complex" in dtype or "16" in dtype:
        return values(3, 4, dtype=dtype), values(4, dtype=dtype, low=0, high=2)
    return pairs(dtype, low=0)


def casts(sources, targets, truncate):
    def build(*tensors):
        return [tf.raw_ops.Cast(x=x, DstT=to, Truncate=truncate) for x in tensors for to in targets]

    inputs = [values(5, dtype=dtype, low=0, high=100) for dtype in sources]
    return program(build, *inputs, ops=["Cast"], id=f"truncate={truncate}", tolerance=0)


CASES = [
    *(in_every_dtype(op, lambda dtype: [operand(dtype)]) for op in UNARY.split()),
    in_every_dtype("Round", lambda dtype: [operand(dtype)], only=REAL),
    *(
        in_every_dtype(op, lambda t: [operand(t)], only=[whole], Tout=part, id=whole)
        for op in ("Angle", "ComplexAbs", "Imag", "Real")
        for whole, part in [("complex64", "float32"), ("complex128", "float64")]
    ),
    *(in_every_dtype(op, pairs) for op in BINARY.split()),
    *(in_every_dtype(op, exact_quotients) for op in DIVISIONS),
    *(case(op, x=ints(2), y=np.int32([1, 0]), fails=True, id="by zero") for op in DIVISIONS),
    case("FloorDiv", x=ints(0), y=np.int32(0), id="nothing by zero"),
    case("FloorDiv", x=np.float64([1]), y=np.float64([0.1]), id="floors the rounded quotient"),
    case("TruncateDiv", x=np.int64([-(2**62) - 1]), y=np.int64(3), id="above 2^53"),
    in_every_dtype("Pow", powers),
    case("Pow", x=np.float32(EDGES), y=np.float32(0.5), id="root"),
    case("Pow", x=ints(2), y=np.int32([1, -1]), fails=True, id="negative integer"),
    *(
        in_every_dtype(
            op, lambda t: (values(9, 1, dtype=t), np.array([-1, 0, 3, 31, 70]).astype(t))
        )
        for op in ("LeftShift", "RightShift")
    ),
    case("Add", x=strings([["a"], ["b\0"]]), y=strings(["c", ""]), id="strings"),
    case("Add", x=strings("a"), y=strings("b\0"), id="scalar strings"),
    case("Equal", x=strings(["a", "a\0"]), y=strings("a"), id="strings"),
    case("AddV2", x=X, y=floats(3), fails=True, id="shapes"),
    case("Equal", x=X, y=floats(3), fails=True, id="shapes"),
    case("Equal", x=X, y=floats(3), incompatible_shape_error=False, id="lenient"),
    case("NotEqual", x=X, y=floats(3), incompatible_shape_error=False, id="lenient"),
    program(
        lambda x, y: tf.raw_ops.ApproximateEqual(x=x, y=y, tolerance=0.5),
        X,
        X.round() / 2,
        ops=["ApproximateEqual"],
    ),
    case("ApproximateEqual", x=X, y=X[0], fails=True, id="no broadcast"),
    case("LogicalNot", x=BOOLS),
    case("LogicalAnd", x=BOOLS, y=BOOLS[0]),
    case("LogicalOr", x=BOOLS, y=BOOLS[:, :1]),
    case("Complex", real=X, imag=np.float32([1, np.inf, 0, -2])),
    case("Complex", real=np.float64(1), imag=np.float64([2]), Tout=tf.complex128, id="double"),
    case("AddN", inputs=[X, X * 2, X]),
    case("AddN", inputs=[ints(2, dtype="int8")], id="one"),
    case("AddN", inputs=[X, X[:1]], fails=True, id="no broadcast"),
    case("AccumulateNV2", inputs=[X, X], shape=[3, 4]),
    case("Select", condition=BOOLS, x=X, y=-X),
    case("Select", condition=BOOLS[:, 0], x=X, y=-X, id="rows"),
    case("Select", condition=np.False_, x=strings(["a"]), y=strings(["b"]), id="scalar"),
    case("Select", condition=BOOLS[0], x=X, y=X, fails=True, id="columns"),
    case("Select", condition=BOOLS, x=X, y=X[:1], fails=True, id="no broadcast"),
    in_every_dtype("SelectV2", lambda t: (BOOLS[0], values(3, 1, dtype=t), values(dtype=t))),
    case("SelectV2", condition=BOOLS[0], t=strings("a\0"), e=strings([[""], ["b"]]), id="strings"),
    case("SelectV2", condition=BOOLS[:, 0], t=X, e=X, fails=True, id="shapes"),
    in_every_dtype(
        "ClipByValue", lambda t: (operand(t), np.ones((), t), np.array(3, t)), only=NUMERIC[:-3]
    ),
    case("ClipByValue", t=X, clip_value_min=-X, clip_value_max=np.float32(0), id="crossed"),
    case("ClipByValue", t=X, clip_value_min=X[0], clip_value_max=X, fails=True, id="shapes"),
    in_every_dtype(
        "Cross", lambda t: (values(2, 3, dtype=t, high=1, low=-1), values(2, 3, dtype=t, seed=1))
    ),
    case("Cross", a=floats(2), b=floats(2), fails=True, id="two components"),
    casts(NUMERIC, NUMERIC, truncate=False),
    casts([*REAL, "complex64", "complex128"], REAL, truncate=True),
    case("Cast", x=np.float32([-2.7, 2.7, np.nan, 3e9]), DstT=tf.int32, id="toward zero"),
    case("Cast", x=np.int32([-1, 300]), DstT=tf.uint8, id="wraps"),
    case("Cast", x=np.float32([0, np.nan, -0.1]), DstT=tf.bool, id="to bool"),
    case("Cast", x=np.complex64([0, 1j, 1]), DstT=tf.bool, id="complex to bool"),
    case("Cast", x=strings(["1"]), DstT=tf.int32, fails=True, id="string"),
    case("Bitcast", input=X, type=tf.int32),
    case("Bitcast", input=np.float32(1), type=tf.uint8, id="split"),
    case("Bitcast", input=ints(3, 2), type=tf.int64, id="join"),
    case("Bitcast", input=ints(4), type=tf.int64, fails=True, id="wrong last axis"),
]
