"""Pretrained models with the tokeniser inside, exported as their users do, against TensorFlow.

They are downloaded from Hugging Face. This needs transformers 4 and tf-keras.
"""

import numpy as np
import pytest
import tensorflow as tf

import engine
from tests.engine.ops.tokeniser_samples import SENTENCES, random_texts
from tests.support.oracle import assert_same, strings

pytest.importorskip("tf_keras", reason="exporting pretrained models needs tf-keras")
transformers = pytest.importorskip("transformers", reason="pretrained models need transformers 4")
hub = pytest.importorskip("benchmarks.hub")
pytestmark = pytest.mark.slow

OPINIONS = ["What a warm and clever film!", "A dull, clumsy waste of an evening."]
TEXTS = np.concatenate([strings([*OPINIONS, *SENTENCES, "", "word " * 600]), random_texts(8)])


def served(directory, function, *held):
    """Checks the answers, and gives the signature."""
    module = tf.Module()
    module.held = held
    traced = tf.function(function, input_signature=[tf.TensorSpec([None], tf.string, "text")])
    tf.saved_model.save(module, str(directory), traced)
    original = tf.saved_model.load(str(directory))
    signature = engine.load(directory).signature()
    for texts in (TEXTS[:1], TEXTS[1:7], TEXTS[7:]):
        wanted = original.signatures["serving_default"](text=tf.constant(texts))
        for alias, got in signature({"text": texts}).items():
            assert_same(got, wanted[alias].numpy(), 2e-4, alias)
    assert not signature.placement.cpu_fallbacks
    return signature


@pytest.mark.parametrize(
    ("options", "is_batched"),
    [
        pytest.param({"max_length": 256}, False, id="fast, padded to the longest"),
        pytest.param(
            {"use_fast_bert_tokenizer": False, "padding": "max_length", "max_length": 64},
            True,
            id="BertTokenizer, fixed length",
        ),
    ],
)
def test_sentence_embeddings(tmp_path, options, is_batched):
    tokeniser = transformers.TFBertTokenizer.from_pretrained(hub.MINILM, **options)
    encoder = hub.pretrained(transformers.TFAutoModel, hub.MINILM)

    def embed(text):
        tokens = tokeniser(text)
        mask = tf.cast(tokens["attention_mask"], tf.float32)[..., None]
        mean = tf.reduce_sum(encoder(**tokens).last_hidden_state * mask, 1) / tf.reduce_sum(mask, 1)
        return {"embedding": tf.math.l2_normalize(mean, 1), "ids": tokens["input_ids"]}

    reason = served(tmp_path, embed, tokeniser, encoder).unbatchable_reason
    assert (reason is None) == is_batched, reason


def test_sentiment(tmp_path):
    tokeniser = transformers.TFBertTokenizer.from_pretrained(
        hub.SST2, return_token_type_ids=False, padding="max_length", max_length=64
    )
    classifier = hub.pretrained(transformers.TFAutoModelForSequenceClassification, hub.SST2)

    def classify(text):
        return {"scores": tf.nn.softmax(classifier(**tokeniser(text)).logits)}

    signature = served(tmp_path, classify, tokeniser, classifier)
    assert signature.unbatchable_reason is None
    assert signature({"text": TEXTS[:2]})["scores"].argmax(1).tolist() == [1, 0]
