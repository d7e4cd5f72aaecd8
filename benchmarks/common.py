"""What the benchmarks share: the command under test, and the models."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

v1 = tf.compat.v1
VOCABULARY = 8000
TFGRAFT = str(Path(sys.executable).with_name("tfgraft"))


def tfgraft(*words: object) -> Any:
    """Returns the report."""
    return json.loads(subprocess.check_output([TFGRAFT, *map(str, words), "--json"]))


def measure(*words: object) -> tuple[float, float]:
    """The seconds and the peak GiB of the whole process."""
    start = time.perf_counter()
    done = subprocess.run(["/usr/bin/time", "-f", "%M", TFGRAFT, *map(str, words)], capture_output=True, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 2**20


def grappler(graph_def: Any, fetch: str, *passes: str) -> Any:
    """TensorFlow's own optimiser, with its default passes or only these."""
    meta_graph, config = v1.MetaGraphDef(graph_def=graph_def), v1.ConfigProto()
    meta_graph.collection_def["train_op"].node_list.value.append(fetch)
    config.graph_options.rewrite_options.optimizers.extend(passes)
    return tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False)


def gelu(x: Any) -> Any:
    """As BERT spells it. Keras's own has an Erfc, which ONNX lacks."""
    return 0.5 * x * (1 + keras.ops.erf(x / 2**0.5))


def encoder() -> Any:
    """Shaped like a small BERT: 6 layers, 384 wide, 128 tokens."""
    layers = keras.layers
    tokens = keras.Input([128], dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(VOCABULARY, 384)(tokens))
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(layers.Dense(1536, gelu)(x)))
    return keras.Model(tokens, layers.Dense(384)(layers.GlobalAveragePooling1D()(x)))


def text_lstm() -> Any:
    """128 tokens through 128 units."""
    layers = [keras.layers.Embedding(VOCABULARY, 128), keras.layers.LSTM(128), keras.layers.Dense(8)]
    return keras.Sequential([keras.Input([128], dtype="int32"), *layers])


def recommender() -> Any:
    """Shaped like DLRM's sparse half: 26 tables, the products of all their rows in pairs, and three layers."""
    ids = keras.Input([26], dtype="int32")
    rows = keras.ops.stack([keras.layers.Embedding(VOCABULARY, 32)(ids[:, table]) for table in range(26)], 1)
    x = keras.layers.Flatten()(keras.layers.Dot(2)([rows, rows]))
    return keras.Model(ids, keras.layers.Dense(1)(keras.layers.Dense(256, "relu")(keras.layers.Dense(512, "relu")(x))))


MODELS = {
    "ResNet50": lambda: keras.applications.ResNet50(weights=None, classifier_activation=None),
    "MobileNetV2": lambda: keras.applications.MobileNetV2(weights=None, classifier_activation=None),
    "BERT": encoder,
    "LSTM": text_lstm,
    "DLRM": recommender,
}


def draw_inputs(network: Any, rows: int) -> Any:
    dtype = network.inputs[0].dtype
    limit = 1 if dtype == "float32" else VOCABULARY
    return np.random.default_rng(rows).uniform(0, limit, [rows, *network.input_shape[1:]]).astype(dtype)


def build(name: str, make: Callable[[], Any] | None = None) -> tuple[Any, Any]:
    """A network with seeded weights, none at a value that an optimiser could drop, and a batch of two inputs."""
    keras.utils.set_random_seed(0)
    random, network = np.random.default_rng(0), (make or MODELS[name])()
    sample = draw_inputs(network, 2)
    for weight in network.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(random.uniform(-0.2, 0, weight.shape).astype("float32"))
    for layer in network.layers:
        layer.momentum = 0.0
    network(sample, training=True)
    return network, sample


def export(network: Any, sample: Any, folder: Path) -> None:
    network.export(
        str(folder), input_signature=[tf.TensorSpec([None, *sample.shape[1:]], sample.dtype, "x")], verbose=False
    )


def freeze(network: Any, shape: list[int | None]) -> Any:
    """A GraphDef from x:0 to Identity:0."""
    traced = tf.function(lambda x: network(x)).get_concrete_function(tf.TensorSpec(shape, network.inputs[0].dtype, "x"))
    return convert_variables_to_constants_v2(traced, lower_control_flow=False).graph.as_graph_def()
