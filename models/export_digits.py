"""Trains the example model and exports its two versions. Needs the `test` extra.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0): 8x8 images with values from 0 to 16.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

BASE_PATH = Path(__file__).parent / "digits"


def linear() -> list[keras.Layer]:
    return []


def convolutional() -> list[keras.Layer]:
    return [
        layers.Reshape((8, 8, 1)),
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPool2D(),
        layers.Flatten(),
        layers.Dropout(0.25),
    ]


def export(model: keras.Model, directory: Path) -> None:
    def serve(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = model(pixels)
        return {"digit": tf.argmax(probabilities, axis=1), "probabilities": probabilities}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None, 64], name="pixels")])
    shutil.rmtree(directory, ignore_errors=True)
    archive.write_out(str(directory), verbose=False)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(pixels, digits, random_state=0)
    for version, hidden in enumerate((linear, convolutional), 1):
        keras.utils.set_random_seed(0)
        first = [keras.Input((64,)), layers.Rescaling(1 / 16)]
        model = keras.Sequential([*first, *hidden(), layers.Dense(10, activation="softmax")])
        model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
        model.fit(train_x, train_y, epochs=25, verbose=0)
        accuracy = np.mean(model.predict(test_x, verbose=0).argmax(axis=1) == test_y)
        print(f"version {version}: {accuracy:.1%} of {len(test_y)} held-out digits")
        export(keras.Sequential([first[0], *model.layers]), BASE_PATH / str(version))


if __name__ == "__main__":
    main()
