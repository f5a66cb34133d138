"""Small tokeniser models, and texts that are hard on them."""

import io
from functools import cache
from importlib import import_module

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text

from engine.ops.tokenisers.models.sentencepiece import Kind, stored_model
from tests.support.oracle import rng_for, strings


def words(line):
    return line.split()


SENTENCES = [
    "The tide turned at noon, and the boats came in.",
    "She isn't selling the old red boat (not yet!).",
    "Café owners on the quay sell tea at 12 and 4.",
    "他们在海边 看船 and then went home...",
]
VOCABULARY = words(
    "[PAD] [UNK] [CLS] [SEP] [MASK] the boat ##s ##ing sell tea tide turn ##ed at and "
    "a ab abc ##b ##bc ##c ##a ##abca é ##é 海 , . ! # ##. a. ### cafe 1 ##2"
)
PHRASES = ["<UNK>", "the", "the boat", "the boat and", "a", "a b", "tea", ".", "'s", "é", "at"]
# Letters, spaces, marks, what normalisation changes, and bytes that are not UTF-8.
ATOMS = [
    *(word.encode() for word in words("the boat tea at and sell ing a b c ab A B ## # 12 's")),
    *(each.encode() for each in "      \t\n.,!?()'\xa0\u3000\u2003\u200b\xad\x01\x7f"),
    *(each.encode() for each in "éÉeß\u0130\u03a3\u0301\u0323\u0345海船\u2581\ufffd😀"),
    *(each.encode() for each in "\ufb01\u2126\u2474\uff21\ufdfa\u1100\u1161\u11a8\uac00\u0416"),
    *(b"<sep>", b"<unk>", b"\0", b"\xff", b"\x80", b"\xe2\x96", b"\xed\xa0\x80", b"\xf0\x9f\x98"),
]
VALID_ATOMS = [atom for atom in ATOMS if atom.decode(errors="ignore").encode() == atom]


def random_texts(count, atoms=ATOMS, most=12, seed=0):
    rng = rng_for("texts", seed)
    choices = (rng.integers(len(atoms), size=rng.integers(most + 1)) for _ in range(count))
    return strings([b"".join(atoms[at] for at in chosen) for chosen in choices])


TEXTS = np.concatenate([strings(["", *SENTENCES, " ", "##", "abcabca"]), random_texts(12)])


def raw(module, generated):
    """The generated functions, which take the ops' own arguments."""
    return getattr(import_module(f"tensorflow_text.python.ops.{module}"), f"gen_{generated}")


def vocabulary_table():
    entries = tf.lookup.KeyValueTensorInitializer(VOCABULARY, np.arange(len(VOCABULARY)))
    return tf.lookup.StaticVocabularyTable(entries, 1)


@cache
def wordpiece_model(splits_words=True, max_bytes=100, suffix="##"):
    builder = import_module(
        "tensorflow_text.core.pybinds.pywrap_fast_wordpiece_tokenizer_model_builder"
    )
    return builder.build_fast_wordpiece_model(
        VOCABULARY, max_bytes, suffix, "[UNK]", not splits_words, True
    )


@cache
def normaliser_model(lower_case=True):
    builder = import_module(
        "tensorflow_text.core.pybinds.pywrap_fast_bert_normalizer_model_builder"
    )
    return builder.build_fast_bert_normalizer_model(lower_case)


@cache
def phrase_model(chance=0, splits_endings=False):
    builder = import_module("tensorflow_text.core.pybinds.pywrap_phrase_tokenizer_model_builder")
    return builder.build_phrase_model(PHRASES, "<UNK>", True, chance, splits_endings)


@cache
def sentencepiece_model(kind="unigram", unused=False, denormalises=False, **settings):
    """With `unused`, every third piece is marked so."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SENTENCES, "ab abc bca the the tea boat"] * 3),
        model_writer=written,
        model_type=kind,
        vocab_size=90 + 256 * settings.get("byte_fallback", 0),
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **{"user_defined_symbols": "<sep>,ab", **settings},
    )
    model = stored_model(written.getvalue())
    for piece in model.pieces[6::3] if unused else ():
        piece.kind = Kind.UNUSED
    if denormalises:
        model.denormaliser.CopyFrom(model.normaliser)
        model.denormaliser.escapes = False
    return model.SerializeToString()


def pieces_both_ways(texts, model, **options):
    """Ids, pieces and offsets, and the text that the ids and the pieces give back."""
    made = []
    for dtype in (tf.int32, tf.string):
        tokeniser = text.SentencepieceTokenizer(model, dtype, **options)
        made += [tokeniser.tokenize_with_offsets(texts), found := tokeniser.tokenize(texts)]
        made.append(tokeniser.detokenize(found))
    return made


def fast_pieces_both_ways(texts, model, **options):
    tokeniser = text.FastSentencepieceTokenizer(model, **options)
    return (ids := tokeniser.tokenize(texts)), tokeniser.detokenize(ids)


def wordpieces_both_ways(texts, model):
    ops, model = raw("fast_wordpiece_tokenizer", "fast_wordpiece_tokenizer"), as_array(model)
    made = ops.fast_wordpiece_tokenize_with_offsets(texts, model)
    return made, ops.tf_text_fast_wordpiece_detokenize(tf.cast(made[1], tf.int32), made[2], model)


def phrases_both_ways(texts, model):
    ops, model = raw("phrase_tokenizer", "phrase_tokenizer"), as_array(model)
    made = ops.phrase_tokenize(texts, model)
    return made, ops.tf_text_phrase_detokenize(tf.cast(made[1], tf.int32), made[2], model)


def fast_normalised(texts, model, offsets=True):
    ops = raw("fast_bert_normalizer", "fast_bert_normalizer")
    return ops.fast_bert_normalize(texts, as_array(model), get_offsets=offsets)


def source_offsets(texts, form):
    """Of every byte of each normalised text, and of some outside it."""
    normalised, maps = text.normalize_utf8_with_offsets_map(texts, form)
    places = tf.ragged.range(tf.cast(tf.strings.length(normalised), tf.int64) + 4) - 1
    return normalised, text.find_source_offsets(maps, places)


def as_array(model):
    return np.frombuffer(model, np.uint8)
