"""usage: make.py VERSION    Stores small compiled models of a new format version. Stored ones never change."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfgraft


def network():
    """Has most kinds of step that the native engine knows."""
    image = keras.Input([8, 8, 16], name="x")
    wide = layers.Conv2D(32, 3, padding="same", activation="relu")(image)
    wide += layers.Conv2D(32, 1)(layers.DepthwiseConv2D(3, padding="same", activation="relu6")(wide))
    tokens = layers.Reshape([16, 32])(layers.MaxPool2D()(wide))
    tokens = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 16)(tokens, tokens))
    joined = layers.Concatenate()([layers.LSTM(16)(tokens), layers.GlobalAveragePooling1D()(tokens)])
    return keras.Model(image, {"y": layers.Dense(4)(layers.Dense(32, "gelu")(joined))})


keras.utils.set_random_seed(0)
model = network()
samples = np.random.default_rng(0).normal(size=[69, 8, 8, 16]).astype("float32")
x, calibration = samples[:5], samples[5:]
for suffix, options in (("", {}), ("-int8", {"precision": "int8", "samples": {"x": calibration}})):
    folder = Path(__file__).parent / (sys.argv[1] + suffix)
    report = tfgraft.compile(model, folder / "model", backend="native", for_="standalone", **options)
    print([layer["type"] for layer in report.get("precision", {}).get("layers", [])])
    # An int8 model must go on giving the answer that it gave, and a float32 one the original's.
    y = tf.saved_model.load(str(folder / "model")).serve(x) if options else model(x)
    np.savez_compressed(folder / "trial.npz", x=x, y=y["y"])
