"""Random chains of ops. Broadcasts and transposes are put off, so each op meets many layouts."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.engine.frontends.stablehlo.exported import Export, check
from tests.support.oracle import floats


def is_fixed(size):
    return isinstance(size, int)


def step(rng, x, earlier):
    axis, rank = rng.randrange(x.ndim), x.ndim
    size, order = x.shape[axis], rng.sample(range(rank), rank)
    other = rng.choice([each for each in earlier if each.shape == x.shape])
    picks = np.int32([[0, 2], [-1, 9]])[: rng.randint(1, 2), : rng.randint(1, 2)]
    along = [rng.randint(1, 2) if a == axis else 1 for a in range(rank)]
    margins = [
        (rng.randint(0, 2), rng.randint(0, 1), rng.randint(0, 1) * (a == axis)) for a in range(rank)
    ]
    wider = (*x.shape[:axis], rng.randint(1, 3), *x.shape[axis:])
    first = lax.slice_in_dim(x, 0, 1, axis=axis)
    moves = [
        lambda: x.transpose(order),
        lambda: x.transpose(order),
        lambda: jnp.broadcast_to(jnp.expand_dims(x, axis), wider) if rank < 4 else x.sum(axis),
        lambda: x.mean(axis, keepdims=rank == 1 or rng.random() < 0.5),
        lambda: x - x.max(axis, keepdims=True) + other,
        lambda: jnp.broadcast_to(first, x.shape),
        lambda: jnp.where(x > first, other, lax.broadcasted_iota("float32", x.shape, axis)),
        lambda: jnp.full_like(x, 2) if rng.random() < 0.3 else jnp.flip(x, axis),
        lambda: jnp.concatenate([x, first, other], axis),
        lambda: lax.slice_in_dim(x, 0, size, 2, axis) if is_fixed(size) else first,
        lambda: jnp.take(x, picks if rank < 4 else picks[0], axis, mode="clip"),
        lambda: jnp.take_along_axis(x, jnp.argsort(-other, axis), axis),
        lambda: x + jnp.argmax(x, axis, keepdims=True),
        lambda: x.reshape(*x.shape[:axis], -1),
        lambda: lax.pad(x, 0.5, margins),
        lambda: jnp.cumsum(x, axis),
        lambda: lax.reduce_window(x, -jnp.inf, lax.max, along, [1] * rank, "SAME"),
        lambda: jnp.tensordot(x, jnp.ones((size, 2)).at[0].set(3), (axis, 0)),
        lambda: jnp.einsum(x, order, other, order, order[: max(axis, 1)]),
        lambda: lax.dynamic_update_slice_in_dim(x, -first, jnp.argmax(x.ravel()), axis),
        lambda: x.at[(slice(None),) * axis + (picks[0],)].add(first),
        lambda: lax.scan(lambda c, v: (c + v, c - v), other[0], x, reverse=axis > 0)[1],
        lambda: lax.cond(x.sum() > 0, lambda: x, lambda: jnp.broadcast_to(first, x.shape)),
    ]
    return rng.choice(moves)()


def case_for(seed):
    def function(x):
        rng, made = random.Random(seed), [x]
        for _ in range(8):
            # Small whole numbers, so that no rounding decides a comparison.
            made.append(jnp.round(step(rng, made[-1], made) + 0.123) % 7 - 3)
        return made[4], made[-1]

    rng = random.Random(seed)
    shape = [rng.randint(1, 3) for _ in range(rng.randint(2, 4))]
    return Export(
        function, (np.round(floats(*shape) * 2),), rng.choice([None, "b, ...", "b, t, ..."])
    )


@pytest.mark.parametrize("seed", range(12))
def test_chains(seed):
    check(case_for(seed))
