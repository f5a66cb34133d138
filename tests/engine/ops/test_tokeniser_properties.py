"""TensorFlow Text's ops on many seeded inputs, against TensorFlow."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text as text

from tests.engine.ops import tokeniser_samples as samples
from tests.engine.ops.cases import tokenisers as cases
from tests.engine.ops.tokeniser_samples import VALID_ATOMS, random_texts, sentencepiece_model
from tests.support import oracle
from tests.support.oracle import floats, ints, rng_for, strings

COUNT = 300
TEXTS, VALID = random_texts(COUNT), random_texts(COUNT, VALID_ATOMS)
WORDS = random_texts(COUNT, [b"a", b"b", b"c", b"ab", b"#", b"##", b".", "é".encode(), b"\xc3"], 7)
ENDINGS = [
    *(
        each.encode()
        for each in "..!?  ()[]<>'\"`:;-=^_*|\\/#$&@{}~,0338ABDOPSTUXcopsux…。」\u2003"
    ),
    *(b"...", b"''", b"U.S.", b":-", b":)", b">:", b";-", b"X-", b"\xff"),
]


def check(function, *inputs):
    assert not oracle.check(oracle.program(function, *inputs), oracle.HOST_VARIANTS)


def random_splits(rows, seed=0, most=6):
    return np.cumsum([0, *ints(rows, low=0, high=most + 1, seed=seed)])


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normalisation(form):
    long = strings(
        [b"".join(TEXTS), "\u1100\u1161\u0323\u0301é".encode() * 3000, "a" + "\u0301\u0323" * 2000]
    )
    check(partial(samples.source_offsets, form=form), np.append(TEXTS, long))
    check(lambda x: text.normalize_utf8(text.case_fold_utf8(x), form), np.append(TEXTS, long))


@pytest.mark.parametrize(("lower_case", "offsets"), [(True, False), (False, True)])
def test_fast_normalisation(lower_case, offsets):
    check(
        lambda x: samples.fast_normalised(x, samples.normaliser_model(lower_case), offsets), TEXTS
    )


def test_regex_split():
    patterns = [
        (r"(\s+|[!-/])", r"[!-/]"),
        (r"(^a|b$)", "b"),
        (r"a(b*)", "b*"),
        (r"(a)b|(?:c)+\b\B", ""),
        ("a", "a"),
    ]
    check(lambda x: [cases.regex_split(*pair)(x) for pair in patterns], TEXTS)


def test_unicode_classes_are_those_of_tensorflow():
    patterns = [
        r"\pL",
        r"\P{L}",
        r"[^\s\p{L}\pN]",
        r"[\p{^Han}]",
        r"[]\pS]",
        r"\\pL",
        r"(?i)\p{Lo}",
        r"\Q[\E\p{So}",
    ]
    texts = strings(["aÉ 海\U0002ebf0\U0002ee5d\u2ffb\u2ffc\u31ef+]\\pL[\u2ffc[\u2ffb"])
    check(lambda x: [tf.strings.regex_replace(x, pattern, "_") for pattern in patterns], texts)


def test_splitting_at_spaces_and_scripts():
    check(lambda x: text.WhitespaceTokenizer().tokenize_with_offsets(x), TEXTS)
    splits = random_splits(COUNT)
    points = rng_for("points").choice(cases.POINTS, splits[-1])
    check(lambda *x: [cases.runs(*x, keep) for keep in (False, True)], points, splits)


@pytest.mark.parametrize(
    "settings",
    [
        {"partition": "row_lengths", "use_unknown_token": False},
        {"split_unknown_characters": True, "max_chars_per_token": 2},
        {"split_unknown_characters": True, "use_unknown_token": False, "max_bytes_per_word": 99},
    ],
    ids=str,
)
def test_wordpiece(settings):
    check(cases.wordpieces(**settings), WORDS)


@pytest.mark.parametrize(
    "settings", [(True, 100), (True, 4), (False, 6), (True, 100, "##a"), (False, 99, "")], ids=str
)
def test_fast_wordpiece(settings):
    model = samples.wordpiece_model(*settings)
    check(lambda x: samples.wordpieces_both_ways(x, model), np.append(TEXTS, WORDS))


PLAIN = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"add_bos": True, "add_eos": True, "reverse": True}),
        ({"byte_fallback": True, **PLAIN, "add_dummy_prefix": False}, {}),
        ({"treat_whitespace_as_suffix": True, "unused": True, "denormalises": True}, {}),
        ({"kind": "bpe"}, {"add_eos": True}),
        ({"kind": "bpe", "byte_fallback": True, **PLAIN}, {"add_bos": True}),
        ({"kind": "bpe", "unused": True, **PLAIN}, {}),
        ({"kind": "word", **PLAIN}, {}),
        ({"kind": "char", **PLAIN}, {}),
    ],
    ids=str,
)
def test_sentencepiece(settings, options):
    model = sentencepiece_model(**settings)
    check(lambda x: samples.pieces_both_ways(x, model, **options), TEXTS[: COUNT // 2])


def test_sentencepiece_decodes_any_ids():
    model, ids = sentencepiece_model(byte_fallback=True), ints(COUNT, 6, low=0, high=290)
    check(lambda x: text.SentencepieceTokenizer(model).detokenize(x), ids)


@pytest.mark.parametrize("count", [1, 7])
def test_the_best_few_segmentations(count):
    check(partial(cases.best_few, count=count), TEXTS[: COUNT // 5])


@pytest.mark.parametrize(("kind", "count"), [("unigram", -1), ("unigram", 3), ("bpe", -1)])
def test_sampled_segmentations_are_as_frequent_as_in_tensorflow(kind, count):
    def lengths(texts):
        model = sentencepiece_model(kind)
        return (
            text.SentencepieceTokenizer(model, nbest_size=count, alpha=0.2)
            .tokenize(texts)
            .row_lengths()
        )

    def compare(got, want):
        # Over seven standard errors, so chance does not fail it.
        assert want[0].std() > 0.4
        assert abs(got[0].mean() - want[0].mean()) < 0.35 * want[0].std()

    case = oracle.program(lengths, strings(["the boat"] * 900), compare=compare)
    oracle.check(case, oracle.HOST_VARIANTS[1:])


@pytest.mark.parametrize(
    ("settings", "options"),
    [({}, {"add_bos": True, "add_eos": True, "reverse": True}), (PLAIN, {})],
)
def test_fast_sentencepiece(settings, options):
    model = sentencepiece_model(**settings)
    check(lambda x: samples.fast_pieces_both_ways(x, model, **options), TEXTS)


@pytest.mark.parametrize("settings", [(0, True), (100, False)], ids=str)
def test_phrases(settings):
    texts = random_texts(
        COUNT, [b"the ", b"boat ", b"and", b" ", b"a", b"b", b".", b"'s", b"\xc2\xa0"]
    )
    check(lambda x: samples.phrases_both_ways(x, samples.phrase_model(*settings)), texts)


def test_trimming():
    splits = [random_splits(COUNT, seed) for seed in range(3)]

    def trim(*inputs):
        ops = samples.raw("trimmer_ops", "trimmer_ops")
        return [ops.tf_text_round_robin_trim(n, inputs[:3], inputs[3:]) for n in (-1, 1, 5, 10, 99)]

    check(trim, *(np.arange(each[-1]) for each in splits), *splits)


def test_split_and_merge():
    check(partial(cases.by_labels, force=False), VALID, ints(COUNT, 60, low=0, high=3))
    check(partial(cases.by_logits, force=True), VALID, floats(COUNT, 60, 2))


def test_sentences():
    check(cases.fragments_of_texts, random_texts(5 * COUNT, ENDINGS))
    splits, rng = random_splits(COUNT, most=12), rng_for("tokens")
    words, properties = (
        rng.choice(cases.WORDS, splits[-1]),
        rng.choice([0] * 6 + [128, 256], splits[-1]),
    )
    check(cases.fragments, np.diff(splits), words, properties)


def test_boise_tags():
    def ranges(seed):
        splits = random_splits(COUNT, seed)
        steps = np.split(ints(splits[-1], 2, low=0, high=4, seed=seed), splits[1:-1])
        bounds = np.concatenate([row.cumsum(dtype=np.int32) for row in steps])
        return bounds[::2], bounds[1::2], splits

    tokens, (*spans, splits), rng = ranges(0), ranges(1), rng_for("tags")
    labels = rng.choice(strings(["x", "y"]), splits[-1])
    check(
        lambda *x: [cases.to_tags(*x, strict) for strict in (False, True)],
        *tokens,
        *spans,
        labels,
        splits,
    )
    tags = rng.choice(strings(["O", "Other", "B-x", "I-y", "E-z", "S-", "B", "?"]), tokens[2][-1])
    check(cases.to_spans, tokens[0], tags, tokens[2])


def test_rouge():
    splits = [random_splits(COUNT, seed) for seed in (0, 1)]
    tokens = [ints(each[-1], low=0, high=3) for each in splits]
    check(lambda *x: [cases.rouge(*x, alpha=alpha) for alpha in (-1.0, 0.0, 0.5)], *tokens, *splits)


@pytest.mark.parametrize(
    "scores", [floats(60, 8, 8), ints(60, 8, 8, low=0, high=3)], ids=["floats", "ties"]
)
def test_spanning_trees(scores):
    counts = ints(60, low=1, high=9)
    check(
        lambda *x: [text.max_spanning_tree(*x, forest) for forest in (False, True)], counts, scores
    )


@pytest.mark.parametrize("boundary", [False, True])
def test_constrained_sequences(boundary):
    def every_way(scores, lengths, allowed, weights):
        return [
            cases.constrained(
                scores, lengths, *given, viterbi=viterbi, logs=logs, boundary=boundary
            )
            for given in [(allowed, weights), (tf.zeros(0, bool), weights), (allowed, tf.zeros(0))]
            for viterbi in (False, True)
            for logs in (False, True)
        ]

    size, scores = 4 + boundary, floats(30, 5, 4, low=0).round(1)
    allowed, weights = floats(size, size) > 0.3, floats(size, size, low=0).round(1)
    check(every_way, scores, ints(30, low=0, high=6), allowed, weights)
