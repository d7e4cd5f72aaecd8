"""Models with float16 or bfloat16 layers, which the native engine computes in float32."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from stock import all_nodes, assert_close, graph_file, load_signature, normal, ops, run, v1


def convolutions(x):
    for width in (8, 16):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x)))
    return layers.GlobalAveragePooling2D()(x)


def attention(x):
    x = layers.LayerNormalization()(layers.Dense(16)(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    return layers.Dense(16, "gelu")(x)[:, -1]


def recurrence(x):
    return layers.LSTM(16)(x)


def export(folder, policy, body, shape):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        x = keras.Input(shape, dtype="float32", name="x")
        model = keras.Model(x, layers.Dense(10, dtype="float32")(body(x)))
    finally:
        keras.config.set_dtype_policy("float32")
    model.export(str(folder / "in"), verbose=False)
    np.savez(folder / "x.npz", x=normal(64, *shape))
    return ["compile", folder / "in", "-o", folder / "out", "--backend=native", "--samples", folder / "x.npz"]


@pytest.mark.parametrize(
    ("policy", "body", "shape"),
    [
        ("mixed_float16", convolutions, [8, 8, 3]),
        ("mixed_bfloat16", attention, [6, 4]),
        ("mixed_bfloat16", recurrence, [6, 4]),
    ],
)
def test_a_keras_model_runs_wholly_on_the_engine(cli, tmp_path, policy, body, shape):
    report = cli(*export(tmp_path, policy, body, shape))
    assert report["offload"]["in_tensorflow"] == []
    assert (report["check"]["status"], report["check"]["unchecked"]) == ("passed", [])
    if policy == "mixed_bfloat16":
        assert "the original computes in bfloat16" in report["check"]["notes"][0]
    request = normal(3, *shape, seed=1)
    assert_close(load_signature(tmp_path / "out")(x=request), load_signature(tmp_path / "in")(x=request), 0.05)


def test_int8_narrows_its_layers(cli, tmp_path):
    report = cli(*export(tmp_path, "mixed_float16", convolutions, [8, 8, 32]), "--precision=int8")
    assert "int8" in {layer["type"] for layer in report["precision"]["layers"]}
    assert report["check"]["status"] == "passed"


def write_layer(path, dtype, fault=1.0):
    with graph_file(path):
        x = tf.cast(v1.placeholder(tf.float32, [None, 40], "x"), dtype)
        tf.multiply(tf.cast(tf.tanh(x @ tf.cast(normal(40, 40) / 6, dtype)), tf.float32), fault, "y")
    return path


def test_the_check_allows_for_rounding_and_for_no_smaller_fault(cli, tmp_path):
    original = write_layer(tmp_path / "in.pb", tf.bfloat16)
    right, wrong = write_layer(tmp_path / "a.pb", tf.float32), write_layer(tmp_path / "b.pb", tf.float32, 1.01)
    np.savez(tmp_path / "x.npz", x=normal(8, 40))
    samples = ["--samples", tmp_path / "x.npz"]
    check = cli("verify", original, right, *samples)["check"]
    assert 1e-3 < check["error"] < check["bound"] == 0.2
    assert cli.attempt("verify", original, wrong, *samples).returncode == 1
    assert cli.attempt("verify", original, right, *samples, "--max-error=1e-3").returncode == 1
    report = cli("compile", original, "-o", tmp_path / "out.pb", "--backend=native", *samples, "--max-error=1e-4")
    assert report["exact_passes"]


@pytest.mark.parametrize("v1_flow", [False, True])
def test_loops_lists_and_branches_are_widened_behind_a_narrow_interface(cli, tmp_path, v1_flow):
    with graph_file(tmp_path / "in.pb", v1_flow):
        x = v1.placeholder(tf.float16, [3, None, 4], "x")
        weights = tf.cast(normal(4, 4) / 2, tf.float16)
        steps = tf.scan(lambda h, step: tf.tanh(h @ weights + step), x)
        tf.identity(tf.cond(x[0, 0, 0] > 0, lambda: steps[-1] @ weights, lambda: -steps[0]), "y")
    cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--outputs=y", "--enable=widen-layers")
    narrow = [node.op for node in all_nodes(tmp_path / "out.pb") if node.attr["T"].type == tf.float16]
    assert set(narrow) <= {"Identity", "EnsureShape"}
    assert ops(tmp_path / "out.pb").count("Cast") == 2
    for sign in (1, -1):
        request = sign * normal(3, 2, 4).astype("float16")
        assert_close(run(tmp_path / "out.pb", "y:0", x=request), run(tmp_path / "in.pb", "y:0", x=request), 0.01)
