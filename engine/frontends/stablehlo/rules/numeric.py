"""Fourier transforms, linear algebra, batch norm and random numbers."""

from engine.frontends.stablehlo.lowering import Lowering, held_as, lowers
from engine.frontends.stablehlo.module import Operation, Unsupported
from engine.frontends.stablehlo.values import Value
from engine.ir import facts
from engine.ir.graph import Tensor


@lowers("fft")
def fft(g: Lowering, op: Operation, value: Value) -> Value:
    kind, lengths, dtype = op.attrs["fft_type"], op.ints("fft_length"), op.type.dtype
    name = kind + {1: "", 2: "2D", 3: "3D"}[len(lengths)]
    if "RFFT" not in kind:
        return g.value(g.call(name, g.dense(value)), range(value.rank), value.shape)
    attrs = {"Tcomplex" if kind == "RFFT" else "Treal": dtype}
    return Value.of(g.add(name, [g.dense(value), g.constant(lengths)], attrs, [dtype])[0])


def _flipped(value: Value) -> Value:
    *outer, rows, columns = value.shape
    return value.moved(
        [*range(len(outer)), value.rank - 1, value.rank - 2], [*outer, columns, rows]
    )


def _conjugate(g: Lowering, value: Value) -> Value:
    return g.pointwise("Conj", value) if value.tensor.dtype.kind == "c" else value


@lowers("cholesky")
def cholesky(g: Lowering, op: Operation, matrices: Value) -> Value:
    is_lower = op.attrs["lower"]
    lower = matrices if is_lower else _flipped(matrices)
    factors = g.value(g.call("Cholesky", g.dense(lower)), range(lower.rank), lower.shape)
    return factors if is_lower else _flipped(factors)


@lowers("triangular_solve")
def triangular_solve(g: Lowering, op: Operation, matrices: Value, targets: Value) -> Value:
    is_lower, is_left, form = op.attrs["lower"], op.attrs["left_side"], op.attrs["transpose_a"]
    if op.attrs["unit_diagonal"]:
        places = (g.iota(matrices.shape, matrices.rank - back) for back in (1, 2))
        one = g.filled(1, matrices.tensor.dtype)
        matrices = g.pointwise("Select", g.pointwise("Equal", *places), one, matrices)
    if form == "ADJOINT":
        matrices = _conjugate(g, matrices)
    if (form != "NO_TRANSPOSE") == is_left:  # x A = b is the transpose of A' x' = b'
        matrices, is_lower = _flipped(matrices), not is_lower
    targets = targets if is_left else _flipped(targets)
    made = g.call("MatrixTriangularSolve", g.dense(matrices), g.dense(targets), lower=is_lower)
    solved = g.value(made, range(targets.rank), targets.shape)
    return solved if is_left else _flipped(solved)


@lowers("batch_norm_inference")
def batch_norm(g: Lowering, op: Operation, value: Value, *statistics: Value) -> Value:
    def build(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        factor = g.call("Mul", scale, g.call("Rsqrt", g.call("Add", variance, op.attrs["epsilon"])))
        return g.call("Add", g.call("Mul", g.call("Sub", x, mean), factor), offset)

    by_channel = (each.moved([op.attrs["feature_index"]], value.shape) for each in statistics)
    return g.pointwise(build, value, *by_channel)


@lowers("rng_bit_generator")
def random_bits(g: Lowering, op: Operation, state: Value, *given: Value) -> list[Value]:
    dtype, fixed = op.results[1].type
    if op.attrs["rng_algorithm"] == "THREE_FRY":
        raise Unsupported("rng_bit_generator's THREE_FRY")
    shape = g.sizes(given[0]) if given else list(map(facts.known, fixed))
    inputs = [g.dense(state), g.vector(shape)]
    after, bits = g.add("PhiloxBits", inputs, {"dtype": dtype}, [state.tensor.dtype, dtype])
    return [g.value(after, [0], state.shape), g.value(bits, range(len(shape)), shape)]


@lowers("rng")
def random_numbers(g: Lowering, op: Operation, first: Value, second: Value, sizes: Value) -> Value:
    """They have no seed, so only their distribution is defined."""
    dtype, shape = held_as(op.type.dtype), g.sizes(sizes)
    a, b, target = g.dense(first), g.dense(second), g.vector(shape)
    if dtype.kind != "f":
        made = g.call("RandomUniformInt", target, a, b, dtype=dtype, Tout=dtype)
    else:
        is_normal = op.attrs["rng_distribution"] == "NORMAL"
        name = "RandomStandardNormal" if is_normal else "RandomUniform"
        (draws,) = g.add(name, [target], {"dtype": dtype}, [dtype])
        made = g.call("Add", g.call("Mul", draws, b if is_normal else g.call("Sub", b, a)), a)
    return g.value(made, range(len(shape)), shape)
