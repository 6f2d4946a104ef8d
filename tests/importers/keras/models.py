"""Run as a script, in a folder: saves small models, each with its inputs and Keras' own results."""

import json
import runpy
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

CUSTOM_LAYER = """
import keras

class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


def record(name, model, shapes):
    inputs = [np.random.default_rng(0).uniform(0, 1, shape).astype(np.float32) for shape in shapes]
    outputs = tf.nest.flatten(model(inputs if inputs[1:] else inputs[0], training=False))
    np.savez(f"{name}.inputs.npz", *inputs)
    np.savez(f"{name}.outputs.npz", *(np.asarray(output, np.float32) for output in outputs))


def sequence(layers):
    return [
        layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu", name="front"),
        layers.Bidirectional(layers.GRU(3, return_sequences=True, dropout=0.2)),
        layers.LSTM(3, name="memory"),
    ]


def two_ports(library):
    """Augmentation, arithmetic outside layers, an open size, and ports in other than alphabetical order."""
    layers = library.layers
    image, extra = library.Input((None, None, 3), name="picture"), library.Input((2,), name="extra")
    x = layers.RandomRotation(0.1)(layers.RandomFlip()(image)) / 0.5 - 1.0
    x = layers.UpSampling2D()(layers.Conv2D(4, 3, kernel_regularizer="l2", name="stem")(x))
    x = layers.Concatenate()([layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x)), extra])
    return library.Model([image, extra], [layers.Dense(2, name="zeta")(x), layers.Dense(2, name="alpha")(x)])


class Detector(tf.Module):
    def __init__(self):
        self.filters = tf.Variable(tf.random.normal((4, 4, 3, 5)) / 4)

    @tf.function(input_signature=[tf.TensorSpec((None, 16, 16, 3), tf.uint8, "image")])
    def __call__(self, image):
        maps = tf.nn.conv2d(tf.cast(image, tf.float32) / 255, self.filters, 4, "VALID")
        rows = tf.reshape(maps, (tf.shape(image)[0], -1, 5))

        def suppress(one):
            kept = tf.gather(one[:, :4], tf.image.non_max_suppression(one[:, :4], tf.sigmoid(one[:, 4]), 5))
            return tf.pad(kept, [[0, 5 - tf.shape(kept)[0]], [0, 0]])

        combined = tf.image.combined_non_max_suppression(rows[:, :, None, :4], rows[..., 4:], 5, 5)
        return {"boxes": tf.map_fn(suppress, rows), "combined": combined.nmsed_boxes}


def main():
    keras.utils.set_random_seed(0)
    ports = [(1, 8, 6, 3), (1, 2)]

    model = two_ports(keras)
    model.compile("adam", loss=lambda truth, found: truth - found)
    model.save("keras3.h5")
    record("keras3.h5", model, ports)

    model = two_ports(tf_keras)
    model.save("saved_model")
    record("saved_model", model, ports)

    model = tf_keras.Sequential([tf_keras.Input((4, 2)), *sequence(tf_keras.layers)])
    model.save_weights("keras2_weights.h5")
    Path("keras2.json").write_text(json.dumps(json.loads(model.to_json())))
    record("keras2_weights.h5", model, [(1, 4, 2)])

    Path("custom.py").write_text(CUSTOM_LAYER)
    doubler = runpy.run_path("custom.py")["Doubler"](name="twice")
    half = keras.layers.Dense(2, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((4, 2)), doubler, *sequence(keras.layers), half])
    model.save("custom.keras")
    record("custom.keras", model, [(1, 4, 2)])

    model = keras.Sequential([keras.Input((16,)), keras.layers.Reshape((4, 4, 1)), keras.layers.Conv2D(2, 3)])
    model.save("reshape.keras")
    record("reshape.keras", model, [(1, 16)])

    layers = [keras.layers.LSTM(3, stateful=True, return_sequences=True), keras.layers.GRU(3, stateful=True)]
    model = keras.Sequential([keras.Input(batch_shape=(1, 2, 3)), *layers])
    model.save("stateful.keras")
    steps = np.random.default_rng(0).normal(size=(5, 1, 2, 3)).astype(np.float32)
    np.savez("stateful.npz", steps=steps, results=[model(step) for step in steps])

    tf.saved_model.save(Detector(), "detector")


if __name__ == "__main__":
    main()
