"""Which graphs of TensorFlow Text are batched. TensorFlow decides, as in test_uneven_rows."""

import pytest
import tensorflow as tf
import tensorflow_text as text

from tests.engine.analysis.test_uneven_rows import check_batched, check_near_miss
from tests.engine.ops import tokeniser_samples as samples
from tests.support.oracle import floats, strings

TEXTS = strings(["The boats, selling tea.", "", "ab", "a b c abc at the tide and 海", "é x"])
OTHERS = TEXTS[::-1].copy()


def bert(texts):
    return (
        text.BertTokenizer(samples.vocabulary_table(), lower_case=True)
        .tokenize(texts)
        .merge_dims(1, 2)
    )


def fast_bert(texts):
    return text.FastBertTokenizer(samples.VOCABULARY, lower_case_nfd_strip_accents=True).tokenize(
        texts
    )


def pieces(texts, **options):
    return text.SentencepieceTokenizer(samples.sentencepiece_model(), **options).tokenize(texts)


def packed(trimmer, *segments):
    ids, kinds = text.combine_segments(trimmer(7).trim(list(segments)), 2, 3)
    return text.pad_model_inputs(ids, 10), text.pad_model_inputs(kinds, 10)


def dense(ragged):
    return ragged.to_tensor(shape=[None, 12])


def decoded(texts):
    return text.SentencepieceTokenizer(samples.sentencepiece_model()).detokenize(
        dense(pieces(texts))
    )


def chosen(texts):
    words = text.regex_split(texts, " ")
    return dense(tf.where(tf.strings.length(words) > 2, words, text.case_fold_utf8(words)))


def with_splits(ragged, splits):
    return dense(tf.RaggedTensor.from_row_splits(ragged.values, splits, validate=False))


def one_below_the_other(texts):
    """Its rows are picked as tf.concat would for axis 1, but without the transpose."""
    both = tf.concat([bert(texts), fast_bert(texts)], 0)
    picked = tf.gather(both, tf.range(2 * tf.size(texts)))
    return with_splits(picked, picked.row_splits[::2])


BATCHED = {
    "BERT pair": (lambda a, b: packed(text.RoundRobinTrimmer, bert(a), bert(b)), TEXTS, OTHERS),
    "waterfall": (lambda a, b: packed(text.WaterfallTrimmer, fast_bert(a), bert(b)), TEXTS, OTHERS),
    "sum of embeddings": (lambda x: tf.reduce_sum(tf.gather(floats(99, 3), pieces(x)), 1), TEXTS),
    "decoded": (decoded, TEXTS),
    "n-grams": (
        lambda x: dense(
            text.ngrams(
                text.WhitespaceTokenizer().tokenize(x), 2, reduction_type=text.Reduction.STRING_JOIN
            )
        ),
        TEXTS,
    ),
    "by script": (lambda x: dense(text.UnicodeScriptTokenizer().tokenize(x)), TEXTS),
    "chosen": (chosen, TEXTS),
    "replaced": (
        lambda x: dense(tf.where((ids := bert(x)) > 9, tf.constant(2, tf.int64), ids)),
        TEXTS,
    ),
    "masked": (lambda x: dense(tf.ragged.boolean_mask(ids := bert(x), ids > 9)), TEXTS),
}
NEAR_MISSES = {
    "padded to the longest": (lambda x: bert(x).to_tensor(), TEXTS),
    "all tokens counted": (lambda x: dense(ids := bert(x)) + ids.row_splits[-1], TEXTS),
    "starts of rows": (lambda x: bert(x).row_splits[:-1], TEXTS),
    "another's splits": (
        lambda a, b: with_splits(
            bert(a), tf.minimum(bert(b).row_splits, tf.size(bert(a), tf.int64))
        ),
        TEXTS,
        OTHERS,
    ),
    "stacked": (one_below_the_other, TEXTS),
    "budget from the batch": (
        lambda x: dense(text.RoundRobinTrimmer(tf.size(x)).trim([bert(x)])[0]),
        TEXTS,
    ),
    "best two": (lambda x: dense(pieces(x, nbest_size=2, return_nbest=True)), TEXTS),
}


@pytest.mark.parametrize("name", BATCHED)
def test_rows_that_stay_apart_are_batched(name):
    check_batched(*BATCHED[name])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_run_alone(name):
    check_near_miss(*NEAR_MISSES[name])
