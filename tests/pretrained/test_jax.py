"""A pretrained Keras network, exported from the JAX back end, against TensorFlow.

It is downloaded from Hugging Face. This needs keras-hub.
"""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from tests.support.exports import check_export

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("keras_hub"), reason="this pretrained model needs keras-hub"),
]
# Keras chooses its back end once, so this has a process of its own.
EXPORT = """
import sys, keras, keras_hub
preset = "hf://timm/resnet18.a1_in1k"
network = keras_hub.models.ImageClassifier.from_preset(preset, preprocessor=None)
image = keras.Input((224, 224, 3), name="in0")
keras.Model(image, network(image)).export(sys.argv[1])
"""


def test_resnet(tmp_path):
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", EXPORT, tmp_path], env=environment, check=True)
    photographs = np.stack(load_sample_images().images) / np.float32(64) - 2
    crops = np.concatenate([photographs[:, at : at + 224, 200:424] for at in (0, 200)])
    signature = check_export(tmp_path, crops)
    assert b"XlaCallModule" in (tmp_path / "saved_model.pb").read_bytes()
    assert signature.unbatchable_reason is None and not signature.placement.cpu_fallbacks
