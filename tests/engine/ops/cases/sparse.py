import numpy as np
import tensorflow as tf

from tests.engine.ops.sparse_samples import named, sparse, values_of
from tests.support.oracle import case, floats, ints, program, strings

i64 = np.int64
A, B = sparse(4, 5), sparse(4, 5, seed=1)
CUBE, SHUFFLED = sparse(3, 2, 4), sparse(5, 4, density=0.3, shuffled=True)
WORDS, EMPTY = sparse(5, 3, dtype="string", density=0.3), sparse(3, 4, density=0)
OUTSIDE = i64([[0, 1], [4, 0]]), np.float32([1, 2]), i64([4, 5])
NEGATIVE = i64([[-1, 1]]), np.float32([1]), i64([4, 5])
REPEATED = i64([[1, 1], [1, 1]]), np.float32([1, 2]), i64([4, 5])
MISMATCHED = A[0], A[1][:-1], A[2]
ZERO = np.float32(0)


def to_dense(tensor, default=ZERO, **options):
    indices, values, shape = tensor
    arguments = {"sparse_indices": indices, "sparse_values": values, "output_shape": shape}
    return case("SparseToDense", default_value=default, **arguments, **options)


def reshape(tensor, new, **options):
    arguments = {"input_indices": tensor[0], "input_shape": tensor[2], "new_shape": i64(new)}
    return case("SparseReshape", **arguments, **options)


def fill(tensor, default=ZERO, **options):
    arguments = named("", tensor, "dense_shape")
    return case("SparseFillEmptyRows", default_value=default, **arguments, **options)


def concat(*tensors, **options):
    indices, values, shapes = map(list, zip(*tensors, strict=True))
    return case("SparseConcat", indices=indices, values=values, shapes=shapes, **options)


def split(tensor, axis, parts, **options):
    return case("SparseSplit", split_dim=i64(axis), num_split=parts, **named("", tensor), **options)


def cut(tensor, start, size, **options):
    return case("SparseSlice", start=i64(start), size=i64(size), **named("", tensor), **options)


def pair(op, a, b, **options):
    return case(op, **named("a_", a), **named("b_", b), **options)


def cwise(name, tensor, dense, **options):
    return case(f"SparseDenseCwise{name}", dense=dense, **named("sp_", tensor), **options)


def with_dense(name, tensor, b, **options):
    return case(f"SparseTensorDense{name}", b=b, **named("a_", tensor), **options)


def reduce(name, tensor, axes, **options):
    axes = np.int32(axes)
    return case(f"SparseReduce{name}", reduction_axes=axes, **named("input_", tensor), **options)


def round_trip(serialize, deserialize, tensor, out_type, copies=0):
    def run(*components):
        arguments = named("sparse_", components)
        serialized = getattr(tf.raw_ops, serialize)(out_type=out_type, **arguments)
        if copies:
            serialized = tf.stack([serialized] * copies)
        return getattr(tf.raw_ops, deserialize)(
            serialized_sparse=serialized, dtype=components[1].dtype
        )

    return program(run, *tensor, ops=[serialize, deserialize], id=f"{out_type.name} {copies}")


def serialized(*tensors):
    parts = [[tf.make_tensor_proto(p).SerializeToString() for p in tensor] for tensor in tensors]
    return strings(parts)


def deserialize(items, dtype=tf.float32, **options):
    return case("DeserializeSparse", serialized_sparse=items, dtype=dtype, **options)


CASES = [
    to_dense(CUBE, np.float32(7)),
    to_dense(WORDS, strings("none"), id="strings"),
    to_dense(EMPTY, id="no values"),
    to_dense((np.int32([1, 3]), np.True_, np.int32([5])), np.False_, id="vector, one value"),
    to_dense((i64(2), np.float32(4), i64([3])), id="scalar index"),
    to_dense(SHUFFLED, validate_indices=False, id="unordered"),
    to_dense(REPEATED, validate_indices=False, id="the last repeat wins"),
    to_dense(SHUFFLED, fails=True, id="out of order"),
    to_dense(REPEATED, fails=True, id="repeated"),
    to_dense(OUTSIDE, validate_indices=False, fails=True, id="outside"),
    to_dense(NEGATIVE, fails=True, id="negative"),
    to_dense(MISMATCHED, fails=True, id="mismatched"),
    reshape(CUBE, [-1, 4]),
    reshape(A, [2, 5, 2], id="more axes"),
    reshape(A, [4, -1], id="same"),
    reshape(sparse(3, 0), [3, -1], id="no columns"),
    reshape(sparse(0, 3), [0, -1], fails=True, id="cannot infer"),
    reshape(A, [3, -1], fails=True, id="indivisible"),
    reshape(A, [-1, -1], fails=True, id="two unknowns"),
    reshape(A, [-4, -5], fails=True, id="negative"),
    fill(SHUFFLED, np.float32(9)),
    fill(WORDS, strings(""), id="strings"),
    fill(sparse(2, 3, density=1), id="full"),
    fill(EMPTY, id="all empty"),
    fill(sparse(0, 3), id="no rows"),
    fill(OUTSIDE, fails=True, id="outside"),
    fill(NEGATIVE, fails=True, id="negative"),
    fill(MISMATCHED, fails=True, id="mismatched"),
    case("SparseReorder", **named("input_", SHUFFLED)),
    case("SparseReorder", **named("input_", MISMATCHED), fails=True, id="mismatched"),
    concat(A, sparse(4, 2), B, concat_dim=-1),
    concat(WORDS, WORDS, concat_dim=0, id="strings"),
    concat(A, EMPTY, concat_dim=1, fails=True, id="other axis differs"),
    concat(A, B, concat_dim=2, fails=True, id="axis"),
    split(A, -1, 3),
    split(WORDS, 0, 1, id="one part"),
    split(A, 0, 5, fails=True, id="too many parts"),
    cut(CUBE, [1, 0, 1], [5, 1, 2]),
    cut(A, [6, 0], [2, 2], id="past the end"),
    cut(A, [0], [2], fails=True, id="rank"),
    pair("SparseAdd", A, B, thresh=np.float32(1)),
    pair("SparseAdd", EMPTY, EMPTY, thresh=ZERO, id="empty"),
    pair("SparseAdd", A, EMPTY, thresh=ZERO, fails=True, id="shapes"),
    pair("SparseSparseMaximum", A, B),
    pair("SparseSparseMinimum", sparse(4, 5, dtype="int8"), sparse(4, 5, dtype="int8", seed=1)),
    pair("SparseSparseMinimum", A, CUBE, fails=True, id="shapes"),
    cwise("Add", CUBE, floats(2, 1)),
    cwise("Mul", A, floats(), id="scalar"),
    cwise("Div", A, floats(4, 5)),
    cwise("Div", sparse(4, 5, dtype="int32"), np.int32([2, -2, 3, -3, 1]), id="truncates"),
    cwise("Mul", A, floats(2, 4, 5), fails=True, id="sparse side would broadcast"),
    cwise("Mul", OUTSIDE, floats(4, 5), fails=True, id="outside"),
    with_dense("Add", REPEATED, floats(4, 5)),
    with_dense("Add", NEGATIVE, floats(4, 5), fails=True, id="negative"),
    with_dense("Add", A, floats(1, 5), fails=True, id="no broadcasting"),
    with_dense("MatMul", SHUFFLED, floats(4, 3)),
    with_dense("MatMul", EMPTY, floats(4, 3), id="empty"),
    with_dense(
        "MatMul",
        sparse(4, 5, dtype="complex64"),
        values_of(3, 4, dtype="complex64"),
        adjoint_a=True,
        adjoint_b=True,
        id="adjoints",
    ),
    with_dense("MatMul", A, floats(4, 3), fails=True, id="inner sizes"),
    with_dense("MatMul", NEGATIVE, floats(5, 3), fails=True, id="negative"),
    *(reduce(name, CUBE, [-1, 0]) for name in ("Sum", "Max", "SumSparse", "MaxSparse")),
    reduce("Sum", CUBE, [0, 1, 2], id="to a scalar"),
    reduce("SumSparse", SHUFFLED, 1, keep_dims=True, id="kept"),
    reduce("Max", A, [2], fails=True, id="axis"),
    case("SparseSoftmax", **named("sp_", CUBE)),
    case("SparseSoftmax", **named("sp_", SHUFFLED), id="unordered"),
    case("SparseSoftmax", **named("sp_", sparse(4)), fails=True, id="vector"),
    case("SerializeSparse", **named("sparse_", A)),
    case("SerializeManySparse", **named("sparse_", WORDS)),
    case("SerializeManySparse", **named("sparse_", SHUFFLED), fails=True, id="unordered"),
    round_trip("SerializeManySparse", "DeserializeManySparse", CUBE, tf.string),
    round_trip("SerializeManySparse", "DeserializeSparse", WORDS, tf.string, copies=2),
    round_trip("SerializeManySparse", "DeserializeSparse", WORDS, tf.variant),
    round_trip("SerializeSparse", "DeserializeSparse", A, tf.variant),
    deserialize(serialized(A, EMPTY, sparse(2, 7)), id="shapes differ"),
    deserialize(serialized(A, CUBE), fails=True, id="ranks differ"),
    deserialize(serialized(A), tf.int32, fails=True, id="dtype"),
    deserialize(strings(["no", "such", "proto"]), fails=True, id="corrupt"),
]

SET, OTHER_SET = sparse(3, 2, 6, dtype="int32"), sparse(3, 2, 9, dtype="int32", seed=1)
UNORDERED_SET = sparse(3, 6, dtype="int64", shuffled=True)
MEMBERS = ints(3, 2, 7)


def dense_sets(a, b, operation="union", **options):
    return case("DenseToDenseSetOperation", set1=a, set2=b, set_operation=operation, **options)


def distance(hypothesis, truth, **options):
    arguments = named("hypothesis_", hypothesis) | named("truth_", truth)
    return case("EditDistance", **arguments, **options)


CASES += [
    *(
        dense_sets(MEMBERS, ints(3, 2, 5), operation, id=operation)
        for operation in ("a-b", "b-a", "union", "intersection")
    ),
    dense_sets(values_of(2, 6, dtype="string"), values_of(2, 3, dtype="string"), id="strings"),
    dense_sets(MEMBERS, ints(2, 2, 5), fails=True, id="outer shapes"),
    dense_sets(ints(3), ints(3), fails=True, id="vectors"),
    dense_sets(MEMBERS, MEMBERS, "xor", fails=True, id="unknown"),
    case("DenseToSparseSetOperation", set1=MEMBERS, **named("set2_", SET), set_operation="a-b"),
    case(
        "SparseToSparseSetOperation",
        **named("set1_", SET),
        **named("set2_", OTHER_SET),
        set_operation="intersection",
    ),
    case("SetSize", **named("set_", OTHER_SET)),
    case("SetSize", **named("set_", UNORDERED_SET), fails=True, id="unordered"),
    distance(SET, OTHER_SET),
    distance(WORDS, sparse(6, 2, dtype="string"), id="missing rows"),
    distance(WORDS, sparse(6, 2, dtype="string"), normalize=False, id="counts"),
    distance(A, CUBE, fails=True, id="ranks"),
]

IDS = sparse(4, 6)[0], ints(len(sparse(4, 6)[0]), low=0, high=7), i64([4, 6])
FLAT_IDS = i64([[0], [2], [3]]), i64([1, 1, 9]), i64([5])
WEIGHTS, NO_WEIGHTS = floats(len(IDS[1])), floats(0)
SPLITS = i64([0, 3, 3, len(IDS[1])])


def count(op, tensor, weights=NO_WEIGHTS, binary_output=False, **options):
    if op.startswith("Sparse"):
        options |= named("", tensor, "dense_shape")
    else:
        options["values"] = tensor
    return case(op, weights=weights, binary_output=binary_output, **options)


FIVE = np.int32(5)
CASES += [
    count("SparseBincount", IDS, WEIGHTS, size=FIVE),
    count("SparseBincount", IDS, size=FIVE, binary_output=True, id="binary"),
    count("SparseBincount", FLAT_IDS, ints(0), size=i64(4), id="vector"),
    count("SparseBincount", IDS, size=np.int32(-1), fails=True, id="size"),
    count("RaggedBincount", IDS[1], splits=SPLITS, size=FIVE),
    count("RaggedBincount", IDS[1], WEIGHTS, splits=SPLITS, size=FIVE, id="weights"),
    count("RaggedBincount", IDS[1], splits=SPLITS, size=FIVE, binary_output=True, id="binary"),
    count("RaggedBincount", -IDS[1], splits=SPLITS, size=FIVE, fails=True, id="negative"),
    count("RaggedBincount", IDS[1], splits=SPLITS[:-1], size=FIVE, fails=True, id="splits"),
    count("DenseCountSparseOutput", abs(ints(3, 8)), floats(3, 8), maxlength=6),
    count("DenseCountSparseOutput", abs(ints(8)), ints(0), minlength=20, id="vector"),
    count("DenseCountSparseOutput", ints(0), id="empty"),
    count("DenseCountSparseOutput", ints(0, 2), fails=True, id="no rows"),
    count("DenseCountSparseOutput", np.int32([-1]), fails=True, id="negative"),
    count("SparseCountSparseOutput", IDS, WEIGHTS),
    count("SparseCountSparseOutput", FLAT_IDS, binary_output=True, id="vector"),
    count("RaggedCountSparseOutput", IDS[1], splits=SPLITS, maxlength=4),
]
