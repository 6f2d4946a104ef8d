"""TensorFlow's converter, as its guide to full-integer quantization drives it.

    python tensorflow_int8.py MODEL SAMPLES.npz ROUTE

ROUTE is `saved-model`, `keras` or `keras-unrolled`. Writes `model_full_integer_quant.tflite`.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def load_keras(path, unroll):
    """The model with a batch of one, which the NPU needs."""
    if path.suffix == ".keras":
        import keras
    else:
        import tf_keras as keras
    model = keras.models.load_model(str(path), compile=False)
    for layer in model.layers:
        if unroll and hasattr(layer, "unroll"):
            layer.unroll = True
    sample = keras.Input(model.input_shape[1:], batch_size=1)
    return keras.Model(sample, model(sample))


path, samples, route = Path(sys.argv[1]), dict(np.load(sys.argv[2])), sys.argv[3]
if route == "saved-model":
    converter = tf.lite.TFLiteConverter.from_saved_model(str(path))
else:
    converter = tf.lite.TFLiteConverter.from_keras_model(load_keras(path, route == "keras-unrolled"))
batches = [list(sample) for sample in zip(*samples.values(), strict=True)]
if len(samples) > 1:
    batches = [dict(zip(samples, batch, strict=True)) for batch in batches]
converter.representative_dataset = lambda: iter(batches)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
converter.inference_input_type = converter.inference_output_type = tf.int8
Path("model_full_integer_quant.tflite").write_bytes(converter.convert())
