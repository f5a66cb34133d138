"""The ops that mean the same in float32, by how a rounding of their inputs shows in the result."""

from engine.ir.graph import Node


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move or pick values, or ignore them, so rounding before or after comes to the same.
_MOVES = _names("""
    Abs AfterChecks BatchToSpace BatchToSpaceND BroadcastTo Check ClipByValue Concat DepthToSpace
    DynamicPartition DynamicStitch EnsureShape ExpandDims ExtractImagePatches Fill Gather GatherNd
    Identity IsNan MatrixBandPart Maximum Minimum MirrorPad Neg OneHot OnesLike Pack Pad
    ParallelDynamicStitch Rank Relu Relu6 Reshape ResizeNearestNeighbor Reverse ReverseSequence Roll
    Select SelectRows Shape Size Slice SpaceToBatch SpaceToBatchND SpaceToDepth Split SplitV Squeeze
    StridedSlice TensorScatterUpdate Tile Transpose Unpack XlaDynamicSlice XlaDynamicUpdateSlice
    ZerosLike
""")
# Their last digits depend on the order of a sum, which differs from kernel to kernel.
_SUMS = _names("""
    BatchNorm Convolution Dot Einsum LayerNorm LogSoftmax Pool Recurrent Reduce Softmax
    TransposedConvolution
""")
# A small change of an input makes a small change of the result.
_SMOOTH = _names("""
    Add AddN BiasAdd Div DivNoNan Elu Erf Erfc Exp Expm1 Gelu LeakyRelu Log Log1p Mul MulNoNan Pow
    Reciprocal ResizeBilinear Rsqrt Selu Sigmoid Softplus Softsign Sqrt Square SquaredDifference Sub
    Tanh
""")
# They get their inputs as TensorFlow would have rounded them.
_SENSITIVE = _names("""
    Acos Acosh ArgMax ArgMin Asin Asinh Atan Atan2 Atanh Ceil CheckNumerics Cos Cosh Cumsum Equal
    Floor FloorMod Greater GreaterEqual IsFinite IsInf Less LessEqual NotEqual Round ScatterNd
    SegmentMean SegmentSum Sign Sin Sinh SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum
    SparseTensorDenseMatMul Tan TensorScatterAdd TopK UnsortedSegmentSum Where
""")
CONTROL_FLOW = _names("Case For If While")


def is_move(node: Node) -> bool:
    picks = node.op in ("Pool", "Reduce") and node.attrs["kind"] in ("Max", "Min")
    return picks or node.op in _MOVES


def is_sum(node: Node) -> bool:
    return node.op in _SUMS and not is_move(node)


def is_smooth(node: Node) -> bool:
    return node.op in _SMOOTH or is_sum(node)


def is_sensitive(node: Node) -> bool:
    return node.op in _SENSITIVE


def is_list_op(node: Node) -> bool:
    return node.op.startswith("TensorList") or node.op in ("EmptyTensorList", "Restack")
