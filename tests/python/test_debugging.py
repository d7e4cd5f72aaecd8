"""verify, --bisect and extract."""

import json

import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, dense, graph_file, load_signature, normal, ops, run, v1

X = normal(3, 8)


def write(path, activation=tf.tanh, seed=0, idle=tf.abs):
    with graph_file(path):
        x = v1.placeholder(tf.float32, [None, 8], "x")
        # It differs between the models, but the square hides that.
        hidden = tf.square(idle(x, name="idle"), "square")
        hidden = activation(
            tf.matmul(hidden, tf.constant(normal(8, 8, seed=seed), name="weights"), name="first"), name="squash"
        )
        tf.identity(dense(hidden, 2, name="second"), "y")
    return path


@pytest.mark.parametrize(
    ("change", "tensor", "after"), [({"activation": tf.sin}, "squash:0", ["first:0"]), ({"seed": 1}, "weights:0", [])]
)
def test_verify_names_the_first_tensor_that_matters(cli, tmp_path, change, tensor, after):
    original, other = write(tmp_path / "a.pb"), write(tmp_path / "b.pb", idle=tf.negative, **change)
    done = cli.attempt("verify", original, other, "--report", tmp_path / "report.json")
    assert done.returncode == 1
    assert f"They part at '{tensor}'" in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["check"]["first_difference"]["after"] == after


def save(folder, activation):
    module = tf.Module()
    module.weights = tf.Variable(normal(8, 8))
    module.serve = tf.function(
        lambda x: tf.nn.softmax(activation(tf.matmul(x, module.weights, name="first"), name="squash")),
        input_signature=[tf.TensorSpec([None, 8])],
    )
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def test_what_verify_names_in_a_saved_model_can_be_extracted(cli, tmp_path):
    original = save(tmp_path / "a", tf.tanh)
    cli("optimize", save(tmp_path / "b", tf.sin), "-o", tmp_path / "optimized")
    first = json.loads(cli.attempt("verify", original, tmp_path / "optimized", "--json").stdout)["check"][
        "first_difference"
    ]
    assert first["op"] == "Tanh"
    cut = ["--inputs", first["after"][0], "--outputs", first["tensor"]]
    cli("extract", original, "-o", tmp_path / "part.pb", *cut)
    assert ops(tmp_path / "part.pb") == ["Placeholder", "Tanh"]
    assert cli("inspect", tmp_path / "part.pb")["signatures"]["serving_default"]["inputs"][first["after"][0]][
        "shape"
    ] == ["d1", 8]
    cli("extract", original, "-o", tmp_path / "head", "--outputs", first["after"][0])
    (answer,) = load_signature(tmp_path / "head")(serving_default_x=X).values()
    assert_close(answer, X @ normal(8, 8))


def test_extract_from_a_graph_def(cli, tmp_path):
    model = write(tmp_path / "in.pb")
    cli("extract", model, "-o", tmp_path / "part.pbtxt", "--inputs=square", "--outputs=squash")
    assert sorted(ops(tmp_path / "part.pbtxt")) == ["Const", "MatMul", "Placeholder", "Tanh"]
    assert_close(run(tmp_path / "part.pbtxt", "squash:0", square=X), run(model, "squash:0", square=X))
    assert "no node 'nope'" in cli.error("extract", model, "-o", tmp_path / "none.pb", "--outputs=nope")
    assert "--outputs" in cli.error("extract", model, "-o", tmp_path / "none.pb")


@pytest.mark.parametrize("verb", ["optimize", "compile"])
def test_bisect_finds_the_one_rewrite_that_moves_the_answer(cli, tmp_path, verb):
    with graph_file(tmp_path / "in.pb"):
        h = v1.placeholder(tf.float32, [None, 8], "x")
        for name, scale in (("exact", 2.0), ("inexact", 0.3), ("exact_too", 0.25)):
            h = tf.identity(tf.sin(tf.multiply(tf.identity(h) @ normal(8, 8), scale, name)))
    np.savez(tmp_path / "x.npz", x=X)
    words = [
        verb,
        tmp_path / "in.pb",
        "-o",
        tmp_path / "out.pb",
        "--samples",
        tmp_path / "x.npz",
        "--bisect",
        "--max-error=0",
    ]
    done = cli.attempt(*words)
    assert done.returncode == 1
    assert "by the pass fold-scales, of 'inexact' (Mul)" in done.stdout
    assert not (tmp_path / "out.pb").exists()
    if verb == "optimize":
        assert cli(*words, "--disable=fold-scales")["bisect"]["culprit"] is None
        assert (tmp_path / "out.pb").exists()
