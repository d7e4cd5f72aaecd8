"""usage: make.py VERSION    Stores a tiny compiled model of a new format version. Stored ones never change."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfgraft

random = np.random.default_rng(0)
first, second = (random.normal(size=shape).astype("float32") for shape in ([32, 32], [32, 4]))


@tf.function(input_signature=[tf.TensorSpec([None, 32])], autograph=False)
def model(x):
    return {"y": tf.nn.relu(x @ first) @ second}


folder = Path(__file__).parent / sys.argv[1]
tfgraft.compile(model, folder / "model", backend="openvino", batch_size=2, must_compile=True)
x = random.normal(size=[5, 32]).astype("float32")
x[3, 0] = np.nan
np.savez(folder / "trial.npz", x=x, y=model(x)["y"])
