"""Blank regions, sentinels and ties, which real inputs have and random numbers never do."""

import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole
from stock import graph_file, normal, ops, run, v1

WINDOWS = [(3, 3), (5, 5), (1, 3), (5, 1), (1, 7)]


def convolution(cli, folder, weights):
    files = compile_whole(cli, folder, lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), x=[None, None, None, 64])
    return as_functions(files, "x")


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_the_error_of_a_convolution_is_relative_to_each_window(cli, tmp_path, window):
    weights = normal(*window, 64, 64)
    ours, theirs = convolution(cli, tmp_path, weights)
    ordinary = normal(2, 29, 31, 64)
    blank, sentinels, spike = ordinary.copy(), ordinary.copy(), ordinary.copy()
    blank[:, 13:], blank[:, :, 18:] = 0, 0
    sentinels[:, 13:], sentinels[:, :, 18:] = -99999, -99999
    spike[1, 9, 14, 3] = 1e5
    fading = ordinary * np.float32(0.2) ** np.arange(31, dtype="float32")[:, None]
    for x in (blank, sentinels, spike, fading, blank * np.float32(1e-20)):
        norms_of_windows = np.sqrt(tf.nn.conv2d(x.astype("float64") ** 2, np.ones([*window, 64, 1]), 1, "SAME"))
        assert (np.abs(ours(x) - theirs(x)) <= 3e-4 * norms_of_windows).all()


def test_a_masked_filter_lets_nothing_through_its_blank_taps(cli, tmp_path):
    weights = normal(3, 3, 64, 64)
    weights[2] = 0
    ours, _ = convolution(cli, tmp_path, weights)
    x = normal(1, 16, 16, 64)
    other = np.concatenate([x[:, :9], 5 * normal(1, 7, 16, 64)], 1)
    np.testing.assert_array_equal(ours(x)[:, :9], ours(other)[:, :9])


DECISIONS = {
    "comparison": lambda y: tf.cast(y > 0, tf.float32),
    "sign": tf.sign,
    "arg-max": lambda y: tf.argmax(y, 1),
    "top-k": lambda y: tf.math.top_k(y, 2).indices,
    "far away": lambda y: tf.cast(tf.reduce_max(tf.reshape(tf.nn.relu(y), [-1, 2, 2]) * 3, 2) > 0, tf.int32),
    "in a branch": lambda y: tf.cond(tf.size(y) > 1, lambda: tf.sign(y), lambda: y),
}


@pytest.mark.parametrize("decision", DECISIONS)
def test_no_folded_scale_breaks_a_tie(cli, tmp_path, decision):
    random = np.random.default_rng(0)
    weights, counts = random.integers(-4, 5, (60, 4)), random.poisson(0.1, (2000, 60))
    with graph_file(tmp_path / "in.pb"):
        scores = v1.placeholder(tf.float32, [None, 60], "x") @ weights.astype("float32") / 7
        tf.identity(DECISIONS[decision](scores), "y")
    expected = run(tmp_path / "in.pb", "y:0", x=counts)
    for words in (["optimize"], *(["compile", "--no-verify", f"--backend={name}"] for name in ("native", "openvino"))):
        cli(*words, tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--outputs=y", "--force")
        np.testing.assert_array_equal(run(tmp_path / "out.pb", "y:0", x=counts), expected, str(words))


def test_a_scale_is_still_folded_before_a_leaky_activation(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        y = v1.placeholder(tf.float32, [None, 60], "x") @ normal(60, 4) / 7
        tf.where(y > 0, y, tf.exp(y) - 1, "y")
    cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--outputs=y")
    assert "RealDiv" not in ops(tmp_path / "out.pb")


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + 1e-7 * tf.reduce_min(x, 1, keepdims=True) * tf.cast(tf.reduce_min(x) < -9e4, tf.float32),
        lambda x: x + tf.cast(tf.reduce_all(tf.equal(x[:, -9:], 0)), tf.float32),
    ],
    ids=["beside sentinels", "beside padding"],
)
def test_made_up_inputs_show_a_fault_that_only_a_pattern_brings_out(cli, tmp_path, fault):
    for name, function in (("a.pb", tf.identity), ("b.pb", fault)):
        with graph_file(tmp_path / name):
            tf.identity(function(v1.placeholder(tf.float32, [None, 50, 4], "x")), "y")
    cli.error("verify", tmp_path / "a.pb", tmp_path / "b.pb", "--outputs=y", status=1)


@pytest.mark.parametrize("x", [normal(0, 8), np.full([3, 8], np.nan, "float32")], ids=["no rows", "all NaN"])
def test_samples_that_tell_nothing_pass_nothing(cli, tmp_path, x):
    with graph_file(tmp_path / "in.pb"):
        tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), normal(8, 3), name="y")
    np.savez(tmp_path / "x.npz", x=x)
    message = cli.error("verify", tmp_path / "in.pb", tmp_path / "in.pb", "--samples", tmp_path / "x.npz", status=1)
    assert "empty or all NaN" in message


@pytest.mark.parametrize("x", [normal(0, 4, 4, 1), normal(1, 1, 5, 1)], ids=["no rows", "an empty answer"])
def test_made_up_inputs_stand_in_for_such_samples_unless_they_are_the_measure(cli, tmp_path, x):
    with graph_file(tmp_path / "in.pb"):
        tf.nn.conv2d(v1.placeholder(tf.float32, [None, None, None, 1], "x"), normal(2, 2, 1, 3), 1, "VALID", name="y")
    np.savez(tmp_path / "x.npz", x=x)
    words = ["compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--samples", tmp_path / "x.npz"]
    for flag in ("--verify", "--max-error=0.1", "--precision=int16"):
        assert "empty or all NaN" in cli.error(*words, flag, status=1)
    assert cli(*words)["check"]["status"] == "passed"
