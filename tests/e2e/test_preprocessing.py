"""Models that carry their preprocessing: TensorFlow's answers, batched where that is safe."""

import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from engine.runtime.plan import REFERENCE
from tests.support.exports import check_export, export_function, export_layers
from tests.support.oracle import floats, ints, strings

TEXTS = strings([["The quick brown fox!"], [""], ["fox"], ["a lazy dog, and the café's fox"]])
WORDS = ["the", "fox", "dog", "the quick", "a", "o"]


def vectorised(texts, **options):
    return layers.TextVectorization(vocabulary=WORDS, **options)(texts)


def pooled(tokens, masked=False):
    vectors = layers.Embedding(8, 4, mask_zero=masked)(tokens)
    return layers.Dense(2)(layers.GlobalAveragePooling1D()(vectors))


def tabular(words, ids, numbers):
    features = [
        layers.StringLookup(vocabulary=WORDS, output_mode="multi_hot", num_oov_indices=2)(words),
        layers.IntegerLookup(vocabulary=[1, 2, 5], output_mode="count")(ids),
        layers.Hashing(7, output_mode="one_hot")(words),
        layers.Discretization([-1.0, 0.0, 1.0], output_mode="multi_hot")(numbers),
        layers.CategoryEncoding(10, "multi_hot")(ids),
        layers.HashedCrossing(9, output_mode="one_hot")((words, ids[:, :1])),
        layers.Normalization(mean=1.0, variance=2.0)(numbers),
    ]
    return layers.Dense(2)(layers.Concatenate()([ops.cast(x, "float32") for x in features]))


def tf_idf(texts):
    weights = np.arange(len(WORDS)) + 1.0
    return layers.Dense(2)(vectorised(texts, output_mode="tf_idf", ngrams=2, idf_weights=weights))


def spectrogram(audio, in_decibels):
    mel = layers.MelSpectrogram(128, 64, num_mel_bins=8, power_to_db=in_decibels)(audio)
    return layers.Dense(2)(ops.log1p(ops.abs(mel)))


# Whether each is batched, its layers, and its inputs.
LAYERS = {
    "tabular": (True, tabular, TEXTS, ints(4, 3, dtype="int64", low=0), floats(4, 2)),
    "tf-idf": (True, tf_idf, TEXTS),
    "text of fixed length": (
        True,
        lambda t: pooled(vectorised(t, output_sequence_length=4)),
        TEXTS,
    ),
    "characters": (
        True,
        lambda t: pooled(vectorised(t, split="character", output_sequence_length=9)),
        TEXTS,
    ),
    "padded text, masked": (True, lambda t: pooled(vectorised(t), masked=True), TEXTS),
    "padded text": (False, lambda t: pooled(vectorised(t)), TEXTS),
    "spectrogram": (True, lambda x: spectrogram(x, False), floats(4, 500)),
    "decibels below the batch's peak": (False, lambda x: spectrogram(x, True), floats(4, 500)),
}


def assert_served(signature, batched):
    assert (signature.unbatchable_reason is None) == batched, signature.unbatchable_reason
    on_host = {step.nodes[0].op for step in signature.plan.steps if step.backend == REFERENCE}
    assert not on_host & {"Convolution", "Dot"}


@pytest.mark.parametrize("name", LAYERS)
def test_keras_preprocessing(name, tmp_path):
    batched, network, *inputs = LAYERS[name]
    export_layers(tmp_path, network, *inputs)
    assert_served(check_export(tmp_path, *inputs), batched)


def record(**features):
    lists = {key: {"bytes_list": {"value": values}} for key, values in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


def wide_and_deep(records):
    wanted = dict.fromkeys(["job", "tags"], tf.io.VarLenFeature(tf.string))
    job, tags = tf.io.parse_example(records, wanted).values()
    ids = tf.sparse.map_values(tf.strings.to_hash_bucket_fast, tags, 20)
    crossed = tf.sparse.cross_hashed([job, tags], 20)
    wide = tf.nn.safe_embedding_lookup_sparse(floats(20, 1), crossed, combiner="sum")
    deep = tf.nn.safe_embedding_lookup_sparse(floats(20, 4), ids) @ floats(4, 1)
    return tf.sigmoid(wide + deep)


def image_classifier(records):
    def pixels(file):
        image = tf.io.decode_image(file, 3, tf.float32, expand_animations=False)
        return tf.image.per_image_standardization(tf.image.resize(image, (8, 8), antialias=True))

    files = tf.io.parse_example(records, {"file": tf.io.FixedLenFeature([], tf.string)})["file"]
    images = tf.map_fn(pixels, files, fn_output_signature=tf.float32)
    logits = tf.reduce_mean(tf.nn.conv2d(images, floats(3, 3, 3, 3), 1, "VALID"), [1, 2])
    return {"logits": logits, "label": tf.gather(["cat", "dog", "fox"], tf.argmax(logits, 1))}


def detector(images):
    found = tf.reshape(tf.nn.conv2d(images, floats(3, 3, 3, 6) / 4, 4, "SAME"), [-1, 16, 6])
    centres, sizes, scores = tf.split(tf.sigmoid(found), 3, -1)
    corners = tf.concat([centres - sizes / 2, centres + sizes / 2], -1)
    kept = tf.image.combined_non_max_suppression(corners[:, :, None], scores, 3, 4)
    owners = tf.repeat(tf.range(tf.shape(images)[0]), 4)
    crops = tf.image.crop_and_resize(images, tf.reshape(kept.nmsed_boxes, [-1, 4]), owners, [2, 2])
    return {**kept._asdict(), "masks": tf.reshape(crops, [-1, 4, 12]) @ floats(12, 2)}


def files():
    for n, encode in enumerate([tf.io.encode_jpeg, tf.io.encode_png] * 2):
        yield record(file=[encode(ints(10 + n, 14 - n, 3, dtype="uint8", low=0, high=256)).numpy()])


FUNCTIONS = {
    wide_and_deep: lambda: strings(
        [record(job=[b"cook"][:n], tags=[b"a", b"b", b"c"][:n]) for n in (2, 0, 1, 3)]
    ),
    image_classifier: lambda: strings(list(files())),
    detector: lambda: floats(4, 16, 16, 3),
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_preprocessing_in_tensorflow_ops(function, tmp_path):
    inputs = FUNCTIONS[function]()
    export_function(tmp_path, function, inputs)
    assert_served(check_export(tmp_path, inputs), batched=True)
