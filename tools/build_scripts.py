"""Record the script that TensorFlow gives each Unicode code point. Needs TensorFlow."""

from pathlib import Path

import numpy as np
import tensorflow as tf

TARGET = Path(__file__).resolve().parents[1] / "engine/ops/text/unicode_scripts.binpb"


def build() -> bytes:
    points = np.int32([np.iinfo(np.int32).min, *range(0x110001)])
    scripts = tf.strings.unicode_script(points).numpy()
    starts = np.append(True, scripts[1:] != scripts[:-1])
    return tf.io.serialize_tensor([points[starts], scripts[starts]]).numpy()


if __name__ == "__main__":
    TARGET.write_bytes(build())
    print(f"Wrote {TARGET.name} from TensorFlow {tf.__version__}")
