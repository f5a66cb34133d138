from functools import partial

import numpy as np
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.metrics import text_similarity_metric_ops

from tests.engine.ops import tokeniser_samples as samples
from tests.engine.ops.tokeniser_samples import SENTENCES, TEXTS, raw, sentencepiece_model
from tests.support.oracle import floats, ints, program, strings

VALID = samples.random_texts(8, samples.VALID_ATOMS)
POINTS = np.int32([*map(ord, " ab  c海 船,\u3000\u0416 1"), -1, 0x110000, 0x10D4A, 0x378])
POINT_SPLITS = np.int64([0, 0, 3, 13, 18])
SEGMENTS = [ints(9), ints(7, seed=1), np.int64([0, 1, 7, 7, 9]), np.int64([0, 5, 6, 6, 7])]
WORDS = strings(samples.words("( Go on ! ! ) U.S. ... :) ? '' > no . <"))


def text_case(ops, function, *inputs, **expectations):
    return program(function, *inputs, ops=ops.split(), **expectations)


def regex_split(delimiter, kept=""):
    ops = raw("regex_split_ops", "regex_split_ops")
    return lambda texts: ops.regex_split_with_offsets(texts, delimiter, kept)


def wordpieces(partition="row_splits", **changed):
    def build(words):
        settings = {"max_bytes_per_word": 9, "use_unknown_token": True, **changed}
        return raw("wordpiece_tokenizer", "wordpiece_tokenizer").wordpiece_tokenize_with_offsets(
            words,
            samples.vocabulary_table().resource_handle,
            suffix_indicator="##",
            unknown_token="[UNK]",
            output_row_partition_type=partition,
            **settings,
        )

    return build


def trimmed(budget, first, second, *splits):
    ops = raw("trimmer_ops", "trimmer_ops")
    arguments = budget, [first, second], list(splits)
    return ops.tf_text_round_robin_trim(*arguments), ops.tf_text_round_robin_generate_masks(
        *arguments
    )


def ngrams(tokens, *splits, width=2):
    return raw("ngrams_op", "ngrams_op").tf_text_ngrams_string_join(
        tokens, list(splits), width=width, axis=-1, string_separator="|"
    )


def runs(points, splits, keep=False):
    by_script = raw("unicode_script_tokenizer", "unicode_script_tokenizer")
    return [
        by_script.unicode_script_tokenize_with_offsets(points, splits, keep_whitespace=keep),
        raw("whitespace_tokenizer", "whitespace_tokenizer").whitespace_tokenize_with_offsets(
            points, splits
        ),
    ]


def pieces_and_ids(ids, pieces):
    tokeniser = text.SentencepieceTokenizer(sentencepiece_model())
    return tokeniser.id_to_string(ids), tokeniser.string_to_id(pieces), tokeniser.vocab_size()


def decoded(ids):
    return text.SentencepieceTokenizer(sentencepiece_model()).detokenize(tf.reshape(ids, [1, -1]))


def best_few(texts, count=3):
    tokeniser = text.SentencepieceTokenizer(
        sentencepiece_model(), nbest_size=count, return_nbest=True
    )
    return tokeniser.tokenize_with_offsets(texts)


def by_labels(texts, labels, force=True):
    ragged = tf.RaggedTensor.from_tensor(labels, row_splits_dtype=tf.int32)
    return raw("split_merge_tokenizer", "split_merge_tokenizer").split_merge_tokenize_with_offsets(
        texts, ragged.values, ragged.row_splits, force_split_at_break_character=force
    )


def by_logits(texts, logits, force=False):
    ops = raw("split_merge_from_logits_tokenizer", "split_merge_from_logits_tokenizer")
    return ops.tokenizer_from_logits(texts, logits, force)


def fragments(lengths, words, properties):
    places = tf.zeros_like(properties)
    return raw("sentence_breaking_ops", "sentence_breaking_ops").sentence_fragments(
        lengths, places, places, words, properties, input_encoding="UTF-8"
    )


def fragments_of_texts(texts):
    return raw(
        "state_based_sentence_breaker_op", "state_based_sentence_breaker_op"
    ).sentence_fragments_v2(texts)


def to_tags(starts, ends, splits, span_starts, span_ends, labels, span_splits, strict=False):
    return raw("boise_offset_converter", "boise_offset_converter").tf_text_offsets_to_boise_tags(
        starts, ends, span_starts, span_ends, labels, *[splits] * 2, *[span_splits] * 3, strict
    )


def to_spans(starts, tags, splits):
    ops = raw("boise_offset_converter", "boise_offset_converter")
    return ops.tf_text_boise_tags_to_offsets(starts, starts + 2, tags, splits, splits, splits)


def rouge(guesses, truths, *splits, alpha=0.3):
    ops = text_similarity_metric_ops.gen_text_similarity_metric_ops
    return ops.rouge_l(guesses, splits[0], truths, splits[1], alpha)


def constrained(*inputs, viterbi=True, logs=True, boundary=True):
    return raw("viterbi_constrained_sequence_op", "constrained_sequence_op").constrained_sequence(
        *inputs, use_viterbi=viterbi, use_log_space=logs, use_start_and_end_states=boundary
    )


BYTES = raw("byte_splitter", "byte_splitter")
PIECE_OPS = "SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp SentencepieceDetokenizeOp"
TRANSITIONS = floats(2, 4, 3), np.int32([4, 2]), floats(4, 4) > -1, floats(4, 4, seed=1)

CASES = [
    text_case("CaseFoldUTF8", text.case_fold_utf8, TEXTS.reshape(2, -1)),
    text_case("NormalizeUTF8", partial(text.normalize_utf8, normalization_form="nfd"), TEXTS),
    text_case(
        "NormalizeUTF8WithOffsetsMap FindSourceOffsets",
        partial(samples.source_offsets, form="NFKC"),
        TEXTS,
    ),
    text_case(
        "FastBertNormalize", lambda x: samples.fast_normalised(x, samples.normaliser_model()), TEXTS
    ),
    text_case("RegexSplitWithOffsets", regex_split(r"(\s+|\p{P})", r"(\p{P})"), TEXTS),
    text_case("RegexSplitWithOffsets", regex_split("("), TEXTS, id="invalid", fails=True),
    text_case(
        "TFText>WhitespaceTokenizeWithOffsetsV2",
        lambda x: text.WhitespaceTokenizer().tokenize_with_offsets(x),
        TEXTS,
    ),
    text_case(
        "UnicodeScriptTokenizeWithOffsets WhitespaceTokenizeWithOffsets", runs, POINTS, POINT_SPLITS
    ),
    text_case("TFText>ByteSplitWithOffsets", BYTES.tf_text_byte_split_with_offsets, TEXTS),
    *(
        text_case(
            "TFText>ByteSplitByOffsets",
            BYTES.tf_text_byte_split_by_offsets,
            *(
                strings(["abcd", "", "xy"]),
                np.int32([0, 1, 1]),
                np.int32([4, 1, end]),
                np.int64([0, 2, 2, 3]),
            ),
            id=f"to {end}",
            fails=end > 2,
        )
        for end in (2, 3)
    ),
    text_case(
        "WordpieceTokenizeWithOffsets",
        wordpieces(),
        strings(["", "boats", "abcabca", "abx", "ab" * 9, "éé"]),
    ),
    text_case(
        "FastWordpieceTokenizeWithOffsets TFText>FastWordpieceDetokenize",
        lambda x: samples.wordpieces_both_ways(x, samples.wordpiece_model()),
        TEXTS,
    ),
    text_case(
        f"{PIECE_OPS} SentencepieceOp",
        lambda x: samples.pieces_both_ways(x, sentencepiece_model()),
        TEXTS,
    ),
    text_case(
        "SentencepieceIdToStringOp SentencepieceStringToIdOp SentencepieceVocabSizeOp",
        pieces_and_ids,
        ints(5, low=0),
        strings(["<s>", "a", "no such", "", "<sep>"]),
    ),
    text_case("SentencepieceDetokenizeOp", decoded, np.int32([[4, 900]]), id="bad id", fails=True),
    text_case(
        "TFText>FastSentencepieceTokenize TFText>FastSentencepieceDetokenize",
        lambda x: samples.fast_pieces_both_ways(x, sentencepiece_model()),
        TEXTS,
    ),
    text_case(
        "PhraseTokenize TFText>PhraseDetokenize",
        lambda x: samples.phrases_both_ways(x, samples.phrase_model()),
        strings(["the boat at the  boat and x a b.", ""]),
    ),
    text_case(
        "TFText>RoundRobinTrim TFText>RoundRobinGenerateMasks", trimmed, np.int32(5), *SEGMENTS
    ),
    text_case(
        "TFText>NgramsStringJoin", ngrams, WORDS, np.int64([0, 1, 3]), np.int64([0, 1, 9, 15])
    ),
    text_case("TFText>NgramsStringJoin", ngrams, WORDS.reshape(3, 5), id="dense"),
    text_case(
        "TFText>Utf8Binarize", partial(text.utf8_binarize, word_length=3, bits_per_char=34), TEXTS
    ),
    text_case("SplitMergeTokenizeWithOffsets", by_labels, VALID, ints(8, 40, low=0, high=3)),
    text_case(
        "SplitMergeTokenizeWithOffsets", by_labels, VALID, ints(8, 1), id="few labels", fails=True
    ),
    text_case("TokenizerFromLogits", by_logits, VALID, floats(8, 40, 2)),
    text_case(
        "SentenceFragments",
        fragments,
        np.int64([6, 0, 9]),
        WORDS,
        np.int64([0] * 6 + [256, 0, 128] + [0] * 6),
    ),
    text_case(
        "SentenceFragmentsV2",
        fragments_of_texts,
        strings([" ".join(SENTENCES), "", "U.S. is?! ok :-) no"]),
    ),
    text_case(
        "TFText>OffsetsToBoiseTags",
        to_tags,
        *(np.int32([0, 3, 6, 9, 0]), np.int32([2, 5, 8, 11, 4]), np.int64([0, 4, 5])),
        *(np.int32([3, 0]), np.int32([11, 4]), strings(["x", "y"]), np.int64([0, 1, 2])),
    ),
    text_case(
        "TFText>BoiseTagsToOffsets",
        to_spans,
        np.int32([0, 3, 6, 9, 0]),
        strings(["B-x", "I-x", "O", "S-y", "I-z"]),
        np.int64([0, 4, 5]),
    ),
    text_case("RougeL", rouge, SEGMENTS[0] % 3, SEGMENTS[1] % 3, *SEGMENTS[2:]),
    text_case("MaxSpanningTree", text.max_spanning_tree, np.int32([5, 3]), floats(2, 5, 5)),
    text_case(
        "MaxSpanningTree",
        text.max_spanning_tree,
        np.int32([2]),
        np.full((1, 2, 2), -np.inf),
        id="no arcs",
        fails=True,
    ),
    text_case("ConstrainedSequence", constrained, *TRANSITIONS),
]
