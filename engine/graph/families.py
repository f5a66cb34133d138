"""Groups of ops that analyses and back ends treat alike."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each output element depends on the same element of the first input alone.
UNARY = _names("""
    Abs Acos Acosh Angle AsString Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e
    Bucketize Cast Ceil CheckNumerics CheckNumericsV2 ComplexAbs Conj Cos Cosh DecodeBase64 Digamma
    Elu EncodeBase64 Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs Floor Imag Inv Invert
    IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p LogicalNot Ndtri Neg OnesLike PopulationCount
    Real Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Square StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper
    Tan Tanh UnicodeScript UnicodeTranscode ZerosLike _Gelu
""")
# The same, of all inputs, which are broadcast against each other.
BROADCASTING = _names("""
    Add AddN AddV2 ApproximateEqual Atan2 BitwiseAnd BitwiseOr BitwiseXor ClipByValue Complex Div
    DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Igamma Igammac LeftShift Less LessEqual
    LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan NextAfter NotEqual Polygamma Pow RealDiv
    RightShift SelectV2 SquaredDifference StringJoin Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    Zeta
""")
# The output has the first input's shape, and its last axis is computed as a whole.
LAST_AXIS = _names("""
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel HSVToRGB LRN LogSoftmax RGBToHSV
    Softmax _LayerNorm
""")
ADDS = _names("Add AddV2")
REDUCTIONS = _names("All Any EuclideanNorm Max Mean Min Prod ReduceJoin Sum")
SCANS = _names("Cumprod Cumsum CumulativeLogsumexp")
BATCH_MATMULS = _names("BatchMatMul BatchMatMulV2 BatchMatMulV3")
CONVOLUTIONS = _names("Conv2D Conv3D DepthwiseConv2dNative")
TRANSPOSED_CONVOLUTIONS = _names("Conv2DBackpropInput Conv3DBackpropInputV2")
POOLS = _names("AvgPool AvgPool3D MaxPool MaxPool3D")
RESIZES = _names("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
BATCH_NORMS = _names("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
PADS = _names("MirrorPad Pad PadV2")
RESHAPES = _names("ExpandDims Reshape Squeeze")
IFS = _names("If StatelessIf")
CASES = _names("Case StatelessCase")
WHILES = _names("StatelessWhile While")
LOOPS = WHILES | {"For"}
