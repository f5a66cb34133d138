"""Text in, embedding out: BERT's tokeniser before an encoder of the size of all-MiniLM-L6-v2."""

import string
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tensorflow_text
from keras import layers

VOCABULARY, WIDTH, HEADS, LAYERS, MOST_TOKENS = 30_522, 384, 12, 6, 256
_MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
Requests = dict[str, dict[str, np.ndarray]]


def export(directory: Path) -> Requests:
    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    vocabulary, module = _vocabulary(rng), tf.Module()
    entries = tf.lookup.KeyValueTensorInitializer(vocabulary, np.arange(len(vocabulary)))
    module.table = tf.lookup.StaticVocabularyTable(entries, 1)
    tokeniser, encoder = tensorflow_text.BertTokenizer(module.table, lower_case=True), _encoder()
    module.weights = [variable.value for variable in encoder.variables]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
        pieces = tokeniser.tokenize(text).merge_dims(1, 2)[:, : MOST_TOKENS - 2]
        marked, _ = tensorflow_text.combine_segments([pieces], *map(_MARKS.index, _MARKS[2:]))
        ids = tf.cast(marked.to_tensor(), tf.int32)  # padded to the longest, as is usual
        mask = tf.cast(ids > 0, tf.float32)[..., None]
        places = tf.range(tf.shape(ids)[1])[None]
        mean = tf.reduce_sum(encoder([ids, places]) * mask, 1) / tf.reduce_sum(mask, 1)
        return {"embedding": tf.math.l2_normalize(mean, 1)}

    tf.saved_model.save(module, str(directory), embed)
    words = [word for word in vocabulary[len(_MARKS) :] if word.isalpha()]
    sizes = {"1 query": (1, 8), "1 paragraph": (1, 90), "16 sentences": (16, 20)}
    return {name: {"text": _texts(rng, words, *size)} for name, size in sizes.items()}


def _vocabulary(rng: np.random.Generator) -> list[str]:
    letters = list(string.ascii_lowercase)
    found = dict.fromkeys([*_MARKS, *letters, *string.punctuation, *(f"##{c}" for c in letters)])
    while len(found) < VOCABULARY:
        word = "".join(rng.choice(letters, rng.integers(2, 10)))
        found[f"##{word[:4]}" if rng.random() < 0.2 else word] = None
    return list(found)


def _texts(rng: np.random.Generator, words: list[str], count: int, length: int) -> np.ndarray:
    endings = [""] * 8 + ["s", ","]
    texts = (
        zip(rng.choice(words, length), rng.choice(endings, length), strict=True)
        for _ in range(count)
    )
    return np.array(
        [f"{' '.join(map(''.join, text)).capitalize()}.".encode() for text in texts], object
    )


def _encoder() -> keras.Model:
    ids, places = (keras.Input((None,), dtype="int32") for _ in range(2))
    x = layers.Embedding(VOCABULARY + 1, WIDTH)(ids) + layers.Embedding(MOST_TOKENS, WIDTH)(places)
    x, mask = layers.LayerNormalization()(x), keras.ops.expand_dims(ids > 0, 1)
    for _ in range(LAYERS):
        attended = layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x, attention_mask=mask)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(x)))
    return keras.Model([ids, places], x)
