"""Export pretrained models from Hugging Face, with natural inputs for each.

Usage: make_pretrained.py OUT_DIR [NAME ...]

Needs Debian or Ubuntu, the test extra, and `pip install 'transformers<5' 'tf-keras<2.22'`.
OUT_DIR/NAME gets:

    1/                 the SavedModel, whose warm-up requests are there to calibrate on
    natural_requests   other inputs, one a request, to judge a precision by
    natural.npz        the same as arrays, the texts padded to one length
    rows.npz           rows to time; 128 tokens of text, with rows_16.npz and rows_384.npz beside it
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import natural_inputs
import numpy as np
import tensorflow as tf
import transformers
from hub import MINILM, SST2, pretrained
from request_files import write_requests

WARM_UP, NATURAL_TEXTS, ROWS = 64, 500, 32
TOKENS, PROMPT_TOKENS, NEW_TOKENS = 128, 16, 32
TEXT_INPUTS = [tf.TensorSpec([None, None], tf.int32, n) for n in ("input_ids", "attention_mask")]
Rows = dict[str, np.ndarray]


def save(out: Path, model: Any, serve: Callable, inputs: list[tf.TensorSpec], rows: Rows) -> None:
    """The first of `rows` become the warm-up requests, and the rest the natural ones."""
    module = tf.Module()
    module.held = model.weights
    tf.saved_model.save(module, str(out / "1"), tf.function(serve, input_signature=inputs))
    requests = [alone(rows, index) for index in range(len(rows[inputs[0].name]))]
    write_requests(out / "1/assets.extra/tf_serving_warmup_requests", requests[:WARM_UP])
    write_requests(out / "natural_requests", requests[WARM_UP:])
    np.savez(out / "natural.npz", **{alias: value[WARM_UP:] for alias, value in rows.items()})


def alone(rows: Rows, index: int) -> Rows:
    length = rows["attention_mask"][index].sum() if "attention_mask" in rows else None
    return {alias: value[index : index + 1, :length] for alias, value in rows.items()}


def save_text_model(out: Path, name: str, model: Any, serve: Callable, tokens: int) -> None:
    tokeniser = transformers.AutoTokenizer.from_pretrained(name)
    tokeniser.pad_token = tokeniser.pad_token or tokeniser.eos_token

    def encoded(texts: list[str], length: int) -> Rows:
        found = tokeniser(texts, padding="max_length", truncation=True, max_length=length)
        return {spec.name: np.int32(found[spec.name]) for spec in TEXT_INPUTS}

    texts = natural_inputs.texts(out.parent / ".packages")
    save(out, model, serve, TEXT_INPUTS, encoded(texts[: WARM_UP + NATURAL_TEXTS], tokens))
    passages = [" ".join(texts[row::ROWS][-60:]) for row in range(ROWS)]  # too long to need padding
    for file, length in (("rows_16", 16), ("rows", TOKENS), ("rows_384", 384)):
        np.savez(out / file, **encoded(passages, length))


def distilbert(out: Path) -> None:
    model = pretrained(transformers.TFAutoModelForSequenceClassification, SST2)

    def classify(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(input_ids, attention_mask=attention_mask).logits}

    save_text_model(out, SST2, model, classify, TOKENS)


def minilm(out: Path) -> None:
    model = pretrained(transformers.TFAutoModel, MINILM)

    def embed(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        states = model(input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(states * mask, 1) / tf.reduce_sum(mask, 1)
        return {"embedding": tf.math.l2_normalize(mean, 1)}

    save_text_model(out, MINILM, model, embed, TOKENS)


def distilgpt2(out: Path) -> None:
    name = "distilbert/distilgpt2"
    model = pretrained(transformers.TFAutoModelForCausalLM, name)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    def generate(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        pad = model.config.eos_token_id
        made = model.generate(input_ids, attention_mask=attention_mask, pad_token_id=pad, **lengths)
        return {"sequences": made}

    save_text_model(out, name, model, generate, PROMPT_TOKENS)


def image_classifier(out: Path, name: str) -> None:
    model = pretrained(transformers.TFAutoModelForImageClassification, name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, use_fast=False)
    pictures = natural_inputs.pictures(out.parent / ".packages")
    pixels = processor(pictures, return_tensors="np")["pixel_values"]

    def classify(pixel_values: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(pixel_values).logits}

    spec = tf.TensorSpec([None, *pixels.shape[1:]], tf.float32, "pixel_values")
    save(out, model, classify, [spec], {"pixel_values": pixels})
    np.savez(out / "rows", pixel_values=pixels[-ROWS:])


MODELS: dict[str, Callable[[Path], None]] = {
    "distilbert": distilbert,
    "minilm": minilm,
    "vit": lambda out: image_classifier(out, "google/vit-base-patch16-224"),
    "resnet": lambda out: image_classifier(out, "microsoft/resnet-50"),
    "distilgpt2": distilgpt2,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        MODELS[name](Path(sys.argv[1], name))
        print(f"exported {name}", flush=True)
