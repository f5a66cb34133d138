"""Models from Hugging Face, in transformers' TensorFlow classes."""

from importlib import import_module
from typing import Any

import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def pretrained(kind: Any, name: str) -> Any:
    """`from_pretrained` fails on safetensors in transformers 4.57, so this does its two steps."""
    model = kind.from_config(transformers.AutoConfig.from_pretrained(name))
    model.build_in_name_scope()
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    convert = import_module("transformers.modeling_tf_pytorch_utils")
    return convert.load_pytorch_state_dict_in_tf2_model(model, weights, tf_inputs=False)
