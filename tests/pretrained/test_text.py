"""Pretrained models with the tokeniser inside, exported as their users do, against TensorFlow.

They are downloaded from Hugging Face. This needs transformers 4 and tf-keras.
"""

from importlib import import_module

import numpy as np
import pytest
import tensorflow as tf

import engine
from tests.engine.ops.tokeniser_samples import SENTENCES, random_texts
from tests.support.oracle import assert_same, strings

pytest.importorskip("tf_keras", reason="exporting pretrained models needs tf-keras")
transformers = pytest.importorskip("transformers", reason="pretrained models need transformers 4")
pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
OPINIONS = ["What a warm and clever film!", "A dull, clumsy waste of an evening."]
TEXTS = np.concatenate([strings([*OPINIONS, *SENTENCES, "", "word " * 600]), random_texts(8)])


def pretrained(kind, name):
    """`from_pretrained` fails on safetensors in transformers 4.57, so this does its two steps."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    model = kind.from_config(transformers.AutoConfig.from_pretrained(name))
    model.build_in_name_scope()
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    convert = import_module("transformers.modeling_tf_pytorch_utils")
    return convert.load_pytorch_state_dict_in_tf2_model(model, weights, tf_inputs=False)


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
    tokeniser = transformers.TFBertTokenizer.from_pretrained(MINILM, **options)
    encoder = pretrained(transformers.TFAutoModel, MINILM)

    def embed(text):
        tokens = tokeniser(text)
        mask = tf.cast(tokens["attention_mask"], tf.float32)[..., None]
        mean = tf.reduce_sum(encoder(**tokens).last_hidden_state * mask, 1) / tf.reduce_sum(mask, 1)
        return {"embedding": tf.math.l2_normalize(mean, 1), "ids": tokens["input_ids"]}

    reason = served(tmp_path, embed, tokeniser, encoder).unbatchable_reason
    assert (reason is None) == is_batched, reason


def test_sentiment(tmp_path):
    tokeniser = transformers.TFBertTokenizer.from_pretrained(
        SST2, return_token_type_ids=False, padding="max_length", max_length=64
    )
    classifier = pretrained(transformers.TFAutoModelForSequenceClassification, SST2)

    def classify(text):
        return {"scores": tf.nn.softmax(classifier(**tokeniser(text)).logits)}

    signature = served(tmp_path, classify, tokeniser, classifier)
    assert signature.unbatchable_reason is None
    assert signature({"text": TEXTS[:2]})["scores"].argmax(1).tolist() == [1, 0]
