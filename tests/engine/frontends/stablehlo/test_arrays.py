"""Moving, indexing, reducing and sorting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.engine.frontends.stablehlo.exported import check, export
from tests.support.oracle import floats, ints

X, TABLE = floats(4, 5, 6), floats(7, 3, 2)
IDS = np.int32([[0, 6, -1], [7, -8, 3], [2, 2, 2], [2**31 - 1, 1, -(2**31)]])
TIES = np.float32([[1, 0, -0.0, np.nan, 1, -np.inf], [-0.0, 0, np.inf, -np.nan, -0.0, np.nan]])
TIES = np.concatenate([TIES, np.full((1, 6), -np.inf, "f"), np.float32([[3, 5, 5, 1, 1, 2]])])


def moves(x):
    b, t, d = x.shape
    return (
        x.transpose(0, 2, 1).reshape(b, t * d) + 1,
        jnp.concatenate([x, x[:, ::-1], jnp.ones((b, 2, d))], 1),
        x[:, 1:, ::2] - x[:, :-1, 1::2],
        jnp.tile(x[:, :1], (1, 2, 2)),
        jnp.broadcast_to(x[:, None, :, :1], (b, 3, t, 2)),
        lax.pad(x, 9.0, [(0, 0, 0), (2, -1, 1), (-2, 1, 2)]),
        jnp.pad(x, [(0, 0), (1, t), (0, 0)]),
        jnp.roll(x, 2, 2) * jnp.arange(t)[:, None] / t,
        jnp.where(jnp.tril(jnp.ones((t, t), bool)), x @ x.transpose(0, 2, 1), 0),
        x[:, :0] * 2,
        x[:, : t // 2],
    )


def look_ups(ids):
    table = jnp.asarray(TABLE)
    modes = [jnp.take(table, ids, 0, mode=mode) for mode in ("fill", "clip", "wrap")]
    windows = jax.vmap(jax.vmap(lambda i: lax.dynamic_slice(table, (i, i, 0), (3, 2, 1))))(ids)
    return modes, table[ids], table[ids, ids % 3], table[ids.astype("uint8"), :, 1], windows


def own_rows(x, ids):
    per_row = jax.vmap(lambda row, i: lax.dynamic_slice_in_dim(row, i, 2, 1))(x, ids[:, 0])
    along = jnp.take_along_axis(x, ids[:, :, None], 1), jnp.take_along_axis(x[:, 0], ids, 1)
    return per_row, along, x[:, np.array([4, 0, 0])], x[:, np.array([1, 2]), np.array([5, 0])]


def counted_rows(x, ids):
    rows, steps = jnp.arange(x.shape[0]), jnp.arange(x.shape[1])
    read = x[rows, ids[:, 0]], x[rows[:, None], ids], x[rows[:, None], steps, ids[:, :1]]
    written = x.at[rows, ids[:, 0]].set(0), x.at[rows[:, None], :, ids].add(1)
    return read, written, x.swapaxes(0, 1)[ids[:, 0], rows]


def other_rows(x, ids):
    rows, first = jnp.arange(x.shape[0]), ids[:, 0]
    counters = rows + 1, rows * 2, rows[::-1], rows - 1
    return [(x[r, first], x.at[r, first].add(1)) for r in counters], x[rows, rows], x[first, rows]


def scatters(x, ids):
    at = jnp.zeros((7, 5, 6)).at[ids[:, 1]]
    cells = jnp.asarray(TABLE).at[ids[:, 0], ids[:, 2] % 3, 1]
    combined = [getattr(cells, how)(x[:, 0, 0]) for how in ("add", "mul", "min", "max", "subtract")]
    sums = jax.ops.segment_sum(x, ids[:, 2], 4), jax.ops.segment_max(x, ids[:, 2], 4)
    return (
        at.set(x),
        at.add(x),
        at.add(x, mode="clip"),
        combined,
        sums,
        jnp.bincount(ids[:, 1], length=7),
    )


def scatters_by_function(x, ids):
    return x.at[:, ids[:, 0] % 4].apply(jnp.cos), x.at[:, ids[3, 0]].apply(jnp.sin)


def scatters_by_row(x, ids):
    each = jax.vmap(lambda row, i: row.at[i].add(1.0))(x, ids)
    window = jax.vmap(lambda row, i: lax.dynamic_update_slice(row, -row[:2], (i, 0)))(x, ids[:, 0])
    return each, window, x.at[:, 1].set(0), x.at[:, np.array([0, 3])].mul(x[:, :2])


def boxes(x, start):
    box = lax.dynamic_slice(x, (0, start, -start), (x.shape[0], 2, 3))
    return box, lax.dynamic_update_slice(x, box * 2, (0, start + 1, start))


def reductions(x):
    whole = x.astype("int32") + 3
    usual = [
        f(x, axis) for f in (jnp.sum, jnp.mean, jnp.max, jnp.prod, jnp.var) for axis in (1, (1, 2))
    ]
    bitwise = [
        lax.reduce(whole, np.int32(n), f, [2])
        for n, f in ((0, lax.bitwise_xor), (-1, lax.bitwise_and))
    ]
    pair = lax.reduce((x, whole), (0.0, 0), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), [2, 1])
    logical = (x > 1).any(1), (x > -1.9).all(2), jnp.ones_like(x).sum(1)
    return (
        usual,
        bitwise,
        pair,
        logical,
        x.max(1, initial=1.5),
        jax.nn.logsumexp(x, 1),
        jax.nn.softmax(x, 1),
    )


def rankings(x):
    whole = jnp.nan_to_num(x, posinf=9, neginf=-9).astype("int32")
    extremes = [f(v, 1) for f in (jnp.argmax, jnp.argmin) for v in (x, whole, whole > 0)]
    keys = lax.sort((whole % 2, x, whole), 1, num_keys=2)
    return extremes, jnp.sort(x), jnp.argsort(x), jnp.argsort(x, descending=True), keys


def running(x):
    kinds = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp
    return [f(x, 1, reverse=reverse) for f in kinds for reverse in (False, True)]


def algebra(x):
    square = x @ x.transpose(0, 2, 1) + 3 * jnp.eye(5)
    spectra = (
        jnp.fft.rfft(x),
        jnp.fft.fft2(x),
        jnp.fft.irfft(jnp.fft.rfft(x) * 2),
        jnp.fft.ifft(x, axis=1),
    )
    return spectra, square, jnp.linalg.norm(x, axis=2)


@pytest.mark.parametrize(
    "case",
    [
        export("moves", moves, X, shapes="b, t + 2, _", batches=True),
        export("moves, fixed", moves, X[:1], shapes=None),
        export("across rows", lambda x: (x.reshape(-1, 6)[::-1], x.sum(0), x.T), X, batches=False),
        export("look-ups", look_ups, IDS, batches=True),
        export("own rows", own_rows, X, IDS, batches=True),
        export("counted rows", counted_rows, X, IDS, shapes=["b, t, _", "b, _"], batches=True),
        export("other rows", other_rows, X, IDS, batches=False),
        export("scatters", scatters, X, IDS),
        export("scatters by a function", scatters_by_function, X, IDS),
        export("scatters by row", scatters_by_row, X, IDS, batches=True),
        export("boxes", boxes, X, np.int32(1), shapes=["b, ...", None]),
        export("boxes outside", boxes, X, np.int32(9), shapes=None),
        export("reductions", reductions, X, shapes="b, t, _", batches=True),
        export("rankings", rankings, TIES, shapes="b, t", batches=True),
        export(
            "top k", lambda x: (lax.top_k(x, 4), lax.top_k(x.astype("int32"), 1)), TIES, shapes=None
        ),
        export("extremes skip NaN", lambda x: (x.max(1), x.min(1), lax.cummax(x, 1)), TIES),
        export("approximate", lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, 3, 1)), X),
        export("search", lambda x: jnp.searchsorted(jnp.sort(x[0, 0]), x), X, shapes=None),
        export(
            "unique",
            lambda x: (jnp.unique(x, size=9), jnp.nonzero(x, size=5)),
            ints(8),
            shapes=None,
        ),
        export("running", running, X, shapes="b, t, _", batches=True),
        export("running, fixed", running, X, shapes=None),
        export("algebra", algebra, X, batches=True),
    ],
)
def test_answers(case):
    check(case)
