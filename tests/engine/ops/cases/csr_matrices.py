import numpy as np
import tensorflow as tf

from tests.engine.ops.sparse_samples import sparse, values_of
from tests.support.oracle import floats, ints, program

raw = tf.raw_ops
DTYPES = ["float32", "float64", "complex64", "complex128"]
VIEWS = ["CSRSparseMatrixToSparseTensor", "CSRSparseMatrixToDense", "SparseMatrixNNZ"]
FACTORS = ["SparseMatrixOrderingAMD", "SparseMatrixSparseCholesky"]


def fed(components):
    """TensorFlow must know the rank when it builds the graph, so each size is fed apart."""
    return *components[:2], list(components[2])


def csr(indices, values, sizes):
    indices = tf.ensure_shape(indices, [None, len(sizes)])
    shape = tf.reshape(tf.stack(sizes), [len(sizes)])
    return raw.SparseTensorToCSRSparseMatrix(indices=indices, values=values, dense_shape=shape)


def views(matrix, dtype):
    return (
        raw.CSRSparseMatrixToSparseTensor(sparse_matrix=matrix, type=dtype),
        raw.CSRSparseMatrixToDense(sparse_input=matrix, type=dtype),
        raw.SparseMatrixNNZ(sparse_matrix=matrix),
    )


def changed(components, change=lambda matrix, dtype: matrix, ops=(), **expectations):
    def build(indices, values, shape):
        return views(change(csr(indices, values, shape), values.dtype), values.dtype)

    ops = [*ops, "SparseTensorToCSRSparseMatrix", *VIEWS]
    return program(build, *fed(components), ops=ops, **expectations)


def transposed(components, conjugate):
    def change(matrix, dtype):
        return raw.SparseMatrixTranspose(input=matrix, type=dtype, conjugate=conjugate)

    return changed(components, change, ["SparseMatrixTranspose"])


def from_dense(dense, indices, **expectations):
    def build(values, places):
        values, places = (
            tf.ensure_shape(values, dense.shape),
            tf.ensure_shape(places, indices.shape),
        )
        return views(raw.DenseToCSRSparseMatrix(dense_input=values, indices=places), dense.dtype)

    return program(build, dense, indices, ops=["DenseToCSRSparseMatrix"], **expectations)


def components_of(components, index, dtype=tf.float32, **expectations):
    def build(index, *parts):
        index = tf.ensure_shape(index, [])
        return raw.CSRSparseMatrixComponents(csr_sparse_matrix=csr(*parts), index=index, type=dtype)

    ops = ["CSRSparseMatrixComponents"]
    return program(build, np.int32(index), *fed(components), ops=ops, **expectations)


def times_dense(components, dense, fails=False, **flags):
    def build(dense, *parts):
        return raw.SparseMatrixMatMul(a=csr(*parts), b=dense, **flags)

    return program(build, dense, *fed(components), ops=["SparseMatrixMatMul"], fails=fails)


def times_sparse(left, right, fails=False, **flags):
    def build(*parts):
        a, b, dtype = csr(*parts[:3]), csr(*parts[3:]), parts[1].dtype
        return views(raw.SparseMatrixSparseMatMul(a=a, b=b, type=dtype, **flags), dtype)

    return program(build, *fed(left), *fed(right), ops=["SparseMatrixSparseMatMul"], fails=fails)


def entries(dense):
    return np.argwhere(dense), dense[dense != 0], np.int64(dense.shape)


def definite(*shape, dtype="float32", density=0.2, seed=0):
    indices, values, _ = sparse(*shape, shape[-1], dtype=dtype, density=density, seed=seed)
    dense = np.zeros((*shape, shape[-1]), dtype)
    dense[tuple(indices.T)] = values
    return entries(dense + dense.conj().mT + 6 * shape[-1] * np.eye(shape[-1], dtype=dtype))


def cholesky(components, order, **expectations):
    def change(matrix, dtype):
        return raw.SparseMatrixSparseCholesky(input=matrix, permutation=order, type=dtype)

    return changed(components, change, FACTORS[1:], **expectations)


def ordered(components):
    """Ties between rows may be broken otherwise, so the orders are compared by their fill."""

    def build(indices, values, shape):
        matrix = csr(indices, values, shape)
        order = raw.SparseMatrixOrderingAMD(input=matrix)
        factor = raw.SparseMatrixSparseCholesky(input=matrix, permutation=order, type=values.dtype)
        return order, raw.SparseMatrixNNZ(sparse_matrix=factor)

    def compare(got, want):
        assert (got[0].dtype, np.sort(got[0]).tolist()) == (np.int32, np.sort(want[0]).tolist())
        assert (got[1] <= 1.1 * want[1]).all()

    return program(build, *fed(components), ops=FACTORS, compare=compare)


UNSORTED = np.int64([[1, 1], [0, 1], [0, 0], [0, 0]]), floats(4), np.int64([2, 2])
CANCELLING = entries(np.float32([[1, 1]])), entries(np.float32([[1], [-1]]))
ARROW = entries(np.pad(np.eye(8), (1, 0), constant_values=0.1) + np.eye(9))
CASES = [
    *(changed(sparse(3, 4, 5, dtype=dtype), id=dtype) for dtype in DTYPES),
    changed(sparse(4, 5), id="one matrix"),
    changed(sparse(2, 4, 5, density=0), id="no entries"),
    changed(sparse(0, 2), id="no rows"),
    changed(UNSORTED, id="unsorted"),
    changed(sparse(0, 2, 2), id="empty batch", fails=True),
    changed((np.int64([[0, 5]]), floats(1), np.int64([2, 2])), id="outside", fails=True),
    changed(sparse(2, 3, 4, dtype="complex64"), lambda x, _: raw.Conj(input=x), ["Conj"]),
    *(transposed(sparse(2, 3, 4, dtype="complex64"), conjugate) for conjugate in (False, True)),
    transposed(UNSORTED, False),
    from_dense(floats(2, 3, 4), sparse(2, 3, 4)[0]),
    from_dense(floats(3, 4), np.int64([[3, 0]]), id="outside", fails=True),
    components_of(sparse(3, 4, 5), 1),
    components_of(sparse(4, 5), 0, id="one matrix"),
    components_of(sparse(3, 4, 5), 3, id="outside", fails=True),
    components_of(sparse(4, 5), 0, tf.float64, id="other dtype", fails=True),
    *(times_dense(sparse(2, 3, 4, dtype=t), values_of(2, 4, 5, dtype=t)) for t in DTYPES),
    times_dense(UNSORTED, floats(2, 3)),
    times_dense(sparse(3, 4), floats(5, 2), fails=True),
    times_dense(sparse(1, 3, 4), floats(2, 4, 2), fails=True),
    *(times_sparse(sparse(2, 3, 4, dtype=t), sparse(2, 4, 5, dtype=t)) for t in DTYPES),
    times_sparse(*CANCELLING),
    times_sparse(sparse(1, 3, 4), sparse(2, 4, 5)),
    times_sparse(sparse(2, 3, 4), sparse(1, 4, 5)),
    times_sparse(sparse(3, 4), sparse(5, 2), fails=True),
    times_sparse(sparse(2, 3, 4), sparse(3, 4, 2), fails=True),
    *(
        cholesky(definite(7, dtype=dtype), np.int32(ints(7).argsort()), id=dtype)
        for dtype in DTYPES
    ),
    cholesky(definite(2, 5), np.int32(ints(2, 5).argsort()), id="batch"),
    cholesky(entries(np.tril(np.float32([[4, 9], [1, 3]]))), [1, 0], id="lower triangle"),
    cholesky(entries(np.float32([[1, 2], [2, 1]])), [0, 1], id="indefinite", fails=True),
    cholesky(sparse(2, 3), [0, 1], id="not square", fails=True),
    cholesky(definite(3), [0, 1], id="short permutation", fails=True),
    ordered(ARROW),
    ordered(definite(2, 60, density=0.03)),
]
