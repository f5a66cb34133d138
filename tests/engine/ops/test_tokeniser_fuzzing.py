"""A damaged tokeniser model is refused at the load, or else it cannot harm a call."""

import time

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.core.pybinds import pywrap_model_converter as converter

from engine import InvalidInput, LoadError, limits
from engine.errors import DeadlineExceeded, FailedPrecondition
from engine.ops.tokenisers.models.fast_bert import wordpiece_model
from engine.ops.tokenisers.models.flatbuffer import Damaged
from engine.ops.tokenisers.models.trie import Trie
from tests.engine.ops import tokeniser_samples as samples
from tests.engine.ops.cases import tokenisers as cases
from tests.engine.ops.tokeniser_samples import TEXTS, as_array, sentencepiece_model
from tests.support import oracle
from tests.support.fuzzing import damaged_bytes
from tests.support.oracle import rng_for, strings

ROUNDS = 60
FAST = samples.raw("fast_sentencepiece_tokenizer", "fast_sentencepiece_tokenizer")


def small_pieces(kind="unigram"):
    return sentencepiece_model(kind, normalization_rule_name="identity")


def by_pieces(texts, model):
    ops = samples.raw("sentencepiece_tokenizer", "sentencepiece_tokenizer")
    handle, options = ops.sentencepiece_op(model=model), (True, False, False)
    made = ops.sentencepiece_tokenize_with_offsets_op(handle, texts, 0, 1.0, *options)
    return made, ops.sentencepiece_detokenize_op(handle, *made[:2], *options)


def by_fast_pieces(texts, model):
    return FAST.tf_text_fast_sentencepiece_tokenize(
        as_array(model), texts, 0, 0.0, True, True, False
    )


def from_fast_pieces(texts, model):
    ids = tf.strings.length(texts)
    return FAST.tf_text_fast_sentencepiece_detokenize(
        as_array(model), ids, np.int64([0, len(TEXTS)])
    )


MODELS = {
    "WordPiece": (samples.wordpieces_both_ways, samples.wordpiece_model),
    "normaliser": (samples.fast_normalised, lambda: samples.normaliser_model(False)),
    "phrases": (samples.phrases_both_ways, samples.phrase_model),
    "unigram": (by_pieces, small_pieces),
    "BPE": (by_pieces, lambda: small_pieces("bpe")),
    "with rules": (by_pieces, sentencepiece_model),
    "fast encoder": (
        by_fast_pieces,
        lambda: converter.convert_sentencepiece_model(sentencepiece_model()),
    ),
    "fast decoder": (
        from_fast_pieces,
        lambda: converter.convert_sentencepiece_model_for_decoder(small_pieces()),
    ),
}


def damaged(model, rng):
    """Mostly in place, for a change of length is found at once."""
    if rng.random() < 0.3:
        return damaged_bytes(model, rng)
    changed = as_array(model).copy()
    for _ in range(rng.integers(1, 4)):
        changed[rng.integers(min(len(changed), rng.choice([120, 1 << 30])))] ^= 1 << rng.integers(8)
    return changed.tobytes()


def outcome(signature):
    try:
        return [array.tolist() for array in signature({"in000": TEXTS}).values()]
    except (InvalidInput, FailedPrecondition) as error:
        return str(error)


@pytest.mark.parametrize("name", MODELS)
def test_damaged_models(name):
    build, whole = MODELS[name][0], MODELS[name][1]()
    rng, refusals = rng_for(name), 0
    for _ in range(ROUNDS):
        model = damaged(whole, rng) or b"?"
        traced = oracle.trace(oracle.program(lambda x, model=model: build(x, model), TEXTS))
        try:
            loaded = [
                oracle.engine_signature(traced, d, lambda _: [None]) for d in ("reference", "host")
            ]
        except LoadError as error:
            assert "model is damaged: " in str(error)
            refusals += 1
        else:
            is_random = "random" in (loaded[0].unbatchable_reason or "")
            assert outcome(loaded[0]) == outcome(loaded[1]) or is_random
    assert 0 < refusals < ROUNDS


def test_links_that_form_a_loop_are_refused():
    whole = samples.wordpiece_model()
    model = wordpiece_model(as_array(whole))
    failures, ends = model.failures.copy(), model.trie.ends
    failures[ends[:2], 0] = ends[1::-1]
    with pytest.raises(InvalidInput, match="links have a loop"):
        wordpiece_model(as_array(whole.replace(model.failures.tobytes(), failures.tobytes())))


def test_a_trie_with_a_loop_is_refused():
    units = np.zeros(256, np.uint32)
    units[1], units[3] = (1 ^ 8) << 10 | 1, 3 << 10 | (8 ^ 3)  # from base 0 to 8, and back
    with pytest.raises(Damaged, match="has a loop"):
        Trie(units)


def signature_of(build, device):
    return oracle.engine_signature(
        oracle.trace(oracle.program(build, TEXTS)), device, lambda _: [None]
    )


TOKENISERS = {
    "case folding": lambda x: text.case_fold_utf8(x + "\ufdfa"),
    "regex": cases.regex_split("( )"),
    "whitespace": lambda x: text.WhitespaceTokenizer().tokenize(x),
    "WordPiece": cases.wordpieces(max_bytes_per_word=10**9, split_unknown_characters=True),
    "fast WordPiece": lambda x: samples.wordpieces_both_ways(x, samples.wordpiece_model()),
    "unigram": lambda x: by_pieces(x, small_pieces()),
    "BPE": lambda x: by_pieces(x, small_pieces("bpe")),
    "best few": cases.best_few,
    "fast unigram": lambda x: samples.fast_pieces_both_ways(x, small_pieces()),
    "sentences": cases.fragments_of_texts,
}


@pytest.mark.parametrize("name", TOKENISERS)
def test_a_long_text_stops_at_the_limits(name, monkeypatch):
    inputs = {"in000": strings(["a. \ufdfa b " * 20_000])}
    reference, host = (signature_of(TOKENISERS[name], device) for device in ("reference", "host"))
    token = limits.deadline.set(time.monotonic() - 1)
    try:
        with pytest.raises(DeadlineExceeded):
            reference(inputs)
    finally:
        limits.deadline.reset(token)
    monkeypatch.setattr(limits, "max_tensor_bytes", 200_000)
    for signature in (reference, host):
        with pytest.raises(InvalidInput, match="max_tensor_bytes"):
            signature(inputs)


@pytest.mark.parametrize("device", ["reference", "host"])
def test_what_would_never_end_is_refused(device):
    with pytest.raises(InvalidInput, match="combining marks"):
        signature_of(text.normalize_utf8, device)(
            {"in000": strings(["a" + "\u0301\u0323" * 10**6])}
        )
    with pytest.raises(InvalidInput, match="never end"):
        signature_of(cases.regex_split("(x*)"), device)({"in000": strings(["xxa"])})
