"""Products, windows and loops, and the fusions that JAX's spellings of layers must reach."""

from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from engine.compile.breakdown import every_step
from engine.ir.graph import Graph
from engine.rewrite.fuse.composites import Attention, Layer
from engine.rewrite.fuse.search import find_composites
from tests.engine.frontends.stablehlo.exported import Export, check, export, signature_of
from tests.support.oracle import floats

IMAGES, STEPS = floats(2, 9, 8, 4), floats(3, 5, 8)
SPOILT = IMAGES.copy()
SPOILT[0, 2, 3], SPOILT[1, :4, :4], SPOILT[1, 7, 7] = np.nan, -np.inf, np.inf
MASK = np.arange(5) < np.array([[5], [2], [0]])
conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def weights(*shape, seed=0):
    return jnp.asarray(floats(*shape, seed=seed, low=-0.5, high=0.5))


def products(x):
    whole = (x * 40).astype("int8")
    return (
        jnp.einsum("btd,dhk->bhtk", x, weights(8, 2, 3)),
        jnp.einsum("btd,bsd->bst", x, x + 1),
        jnp.einsum("btd,btd->b", x, x),
        jnp.einsum("bt,bd->btd", x[..., 0], x[:, 0]),
        x @ weights(8),
        x[..., :0] @ weights(0, 2),
        lax.dot_general(whole, whole, (((2,), (2,)), ((0,), (0,))), preferred_element_type="int32"),
    )


def convolutions(x):
    w = weights(3, 2, 4, 6)
    return (
        conv(x, w, (2, 1), "SAME"),
        conv(x, w, (1, 1), [(3, -1), (0, 2)], rhs_dilation=(2, 1)),
        conv(x, w, (2, 3), [(1, 1), (0, 2)], lhs_dilation=(2, 2)),
        conv(x, w[:, :, :2], (1, 1), "VALID", feature_group_count=2),
        conv(x, weights(3, 3, 1, 8), (2, 2), "SAME", feature_group_count=4),
        [lax.conv_transpose(x, w, (2, 3), padding) for padding in ("SAME", "VALID")],
        lax.conv(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), (1, 2), "SAME"),
        conv(x[:, 0], w[0], (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")),
        conv(
            x[..., None],
            w[:, :, :, None],
            (1, 1, 2),
            "SAME",
            dimension_numbers=("NHWDC", "HWDIO", "NHWDC"),
        ),
    )


def pools(x):
    def largest(*geometry, **options):
        return lax.reduce_window(x, -jnp.inf, lax.max, *geometry, **options)

    return (
        largest((1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        largest((1, 1, 2, 3), (1, 1, 2, 1), "VALID"),
        largest((1, 2, 2, 1), (1, 1, 1, 1), "VALID", window_dilation=(1, 2, 1, 1)),
        largest((1, 2, 1, 1), (1, 1, 1, 1), [(0, 0), (3, 0), (0, 0), (1, 0)]),
        lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "SAME") / 4,
        lax.reduce_window(x, 0.0, lax.add, (1, 3, 1, 1), (1, 1, 1, 1), "VALID", (1, 2, 1, 1)),
        lax.reduce_window(x, jnp.inf, lax.min, (1, 2, 3, 1), (1, 2, 1, 1), "SAME"),
    )


def saliency(x):
    return jax.grad(lambda v: (pools(conv(v, weights(3, 3, 4, 4), (2, 2), "SAME"))[0] ** 2).sum())(
        x
    )


def filter_gradient(x):
    loss = lambda w: (conv(x, w, (1, 1), "SAME", feature_group_count=2) ** 2).sum()  # noqa: E731
    return jax.grad(loss)(weights(2, 2, 2, 4))


def lstm(x, reverse=False):
    def cell(state, item):
        i, f, g, o = jnp.split(
            item @ weights(8, 16) + state[0] @ weights(4, 16) + weights(16), 4, -1
        )
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    blank = jnp.zeros((x.shape[0], 4))
    last, steps = lax.scan(cell, (blank, blank), x.transpose(1, 0, 2), reverse=reverse)
    return last, steps.transpose(1, 0, 2)


def loops(x):
    def shifted(i, v):
        return lax.dynamic_update_index_in_dim(v, lax.dynamic_index_in_dim(v, i - 1, 0) + i, i, 0)

    nested = lax.fori_loop(0, 3, lambda i, v: lax.fori_loop(0, i, lambda j, u: u * 0.5 + j, v), x)
    reads_its_own = lax.fori_loop(0, 5, shifted, x.transpose(1, 0, 2)).transpose(1, 0, 2)
    return (
        nested,
        reads_its_own,
        lax.fori_loop(2, 4, lambda i, v: v + x * i, x),
        lax.map(jnp.sin, x),
    )


def branches(x, n):
    grown = lax.while_loop(lambda v: jnp.abs(v).sum() < 500, lambda v: v * 2, x)
    choices = [jnp.sin, lambda v: v + x, jnp.zeros_like]
    counted = (
        lax.fori_loop(0, n, lambda i, v: v + i, x),
        lax.fori_loop(0, -n, lambda i, v: v + 1, x),
    )
    return (
        grown,
        counted,
        lax.cond(n > 1, *choices[:2], x),
        [lax.switch(i, choices, x) for i in (n, -n, n - 1)],
    )


def normalised(x):
    """As Flax spells it."""
    mean = x.mean(-1)
    variance = jnp.maximum(0, (x * x).mean(-1) - mean * mean)
    return (x - mean[..., None]) * (lax.rsqrt(variance[..., None] + 1e-6) * weights(8)) + weights(
        8, seed=1
    )


def transformer(x, mask):
    q, k, v = (jnp.einsum("btd,dhk->bthk", x, weights(8, 2, 4, seed=n)) for n in range(3))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q / 2, k)
    shares = jax.nn.softmax(jnp.where(mask[:, None, None], scores, jnp.finfo("float32").min))
    own = jnp.einsum("bhqk,bkhd->bqhd", shares, v)
    built_in = jax.nn.dot_product_attention(k, v, q, mask=mask[:, None, None])
    x = normalised(x + (own + built_in).reshape(x.shape))
    hidden = jax.nn.gelu(x @ weights(8, 16) + weights(16), approximate=False)
    return jax.nn.standardize(jax.nn.gelu(hidden @ weights(16, 8)) + x)


def masked_twice(x, mask):
    """As Keras spells attention that has dropout."""
    q, mask = x.reshape(*x.shape[:2], 2, 4), mask[:, None, None]
    shares = jax.nn.softmax(jnp.where(mask, jnp.einsum("bqhd,bkhd->bhqk", q, q + 1), -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", jnp.where(mask, shares, 0), q)


def speech(x):
    """A norm behind a 1-D convolution, and attention with a head mask."""
    x = conv(x, weights(3, 8, 8), (1,), "SAME", dimension_numbers=("NHC", "HIO", "NHC"))
    q = normalised(x).reshape(*x.shape[:2], 2, 4)
    shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, q + 1))
    kept = jnp.einsum("...hqk,h->...hqk", shares, jnp.ones((3, 2))[1])
    return jnp.einsum("bhqk,bkhd->bqhd", kept, q), jnp.einsum("btd,d->bdt", x, weights(8))


def channels_first(x):
    for seed in range(2):
        x = lax.conv(x, weights(9, 9, 3, 3, seed=seed), (1, 1), "SAME")
        x = jax.nn.silu((x - weights(9, 1, 1)) * lax.rsqrt(weights(9, 1, 1) + 1))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").mean((2, 3))


def in_bfloat16(x):
    x = x.astype("bfloat16")
    return jax.nn.softmax(jax.nn.gelu(x @ weights(8, 8).astype("bfloat16"))).astype("float32")


@pytest.mark.parametrize(
    "case",
    [
        export("products", products, STEPS, shapes="b, t, _", batches=True),
        export("masked twice", masked_twice, STEPS, MASK, shapes="b, t, ...", batches=True),
        export("speech", speech, STEPS, batches=True),
        export("convolutions", convolutions, IMAGES, batches=True),
        export("convolutions of any size", convolutions, IMAGES, shapes="b, h + 4, w + 4, _"),
        export("pools", pools, IMAGES, batches=True),
        export("pools of any size", pools, IMAGES, shapes="b, h + 4, w + 4, _", falls_back=True),
        export("pools of NaN and infinity", pools, SPOILT, shapes=None),
        export("saliency", saliency, IMAGES),
        export("batch groups", filter_gradient, IMAGES, tolerance=1e-4),
        export(
            "resize",
            lambda x: jax.image.resize(x, (x.shape[0], 5, 11, 4), "cubic"),
            IMAGES,
            batches=True,
        ),
        export("scans", lambda x: (lstm(x), lstm(x, True)), STEPS, shapes="b, t, _", batches=True),
        export("loops", loops, STEPS, batches=True),
        export("branches", branches, STEPS, np.int32(2), shapes=["b, ...", None]),
        export("transformer", transformer, STEPS, MASK, shapes="b, t, ...", batches=True),
        export("one fixed row", transformer, STEPS[1:2], MASK[1:2], shapes=None),
        export(
            "NaN under the mask",
            lambda x, m: transformer(jnp.where(m[..., None], x, jnp.nan), m),
            STEPS,
            MASK,
            falls_back=True,
        ),
        export("channels first", channels_first, IMAGES, batches=True),
        export("bfloat16", in_bfloat16, STEPS, tolerance=5e-3, batches=True),
        export("platforms", products, STEPS, platforms=("tpu", "cpu", "cuda")),
    ],
)
def test_answers(case):
    check(case)


def compiled(function, *inputs, shapes):
    """The ops and the composites that run."""
    signature = signature_of(Export(function, inputs, shapes), "cpu")
    nodes = [node for step in every_step(signature.plan) for node in step.nodes]
    found = find_composites(Graph((), nodes, signature.plan.outputs))
    return Counter(node.op for node in nodes), [each[0] for each in found.values() if each]


def test_a_transformer_fuses():
    ops, composites = compiled(transformer, STEPS, MASK, shapes="b, t, ...")
    assert (ops["LayerNorm"], ops["Gelu"], ops["Reduce"], ops["Exp"]) == (2, 2, 0, 0)
    assert sum(isinstance(each, Attention) for each in composites) == 2


def test_a_spare_axis_and_a_mask_of_ones_stop_no_fusion():
    ops, composites = compiled(speech, STEPS, shapes="b, ...")
    assert ops["LayerNorm"] == sum(isinstance(each, Attention) for each in composites) == 1


def test_attention_that_is_masked_twice_fuses():
    _, composites = compiled(masked_twice, STEPS, MASK, shapes="b, t, ...")
    assert sum(isinstance(each, Attention) for each in composites) == 1


@pytest.mark.parametrize("masks", ["scores", "weights", "both"])
@pytest.mark.parametrize("size", [1, 1e5])
def test_attention_whose_scores_may_fall_below_the_mask(masks, size):
    def attend(x, mask):
        q, mask = x.reshape(*x.shape[:2], 2, 4), mask[:, None, None]
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, 1 - q)
        shares = jax.nn.softmax(scores if masks == "weights" else jnp.where(mask, scores, -1e9))
        kept = shares if masks == "scores" else jnp.where(mask, shares, 0)
        return jnp.einsum("bhqk,bkhd->bqhd", kept, q)

    x = (np.abs(floats(3, 5, 8)) + 1) * np.float32(size)
    mask = np.arange(5) < np.array([[0], [2], [5]])
    check(Export(attend, (x, mask), "b, t, ...", falls_back=size > 1))


def test_channels_first_are_moved_once_and_batch_norm_is_folded():
    ops, composites = compiled(channels_first, IMAGES, shapes="b, ...")
    assert (ops["Transpose"], ops["Sub"]) == (1, 0)
    assert sum(isinstance(each, Layer) and each.activation == "Swish" for each in composites) == 2


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_of_a_cell_fuses(reverse):
    ops, _ = compiled(partial(lstm, reverse=reverse), STEPS, shapes="b, t, _")
    assert (ops["Recurrent"], ops["For"]) == (1, 0)
