"""The native engine's ways to convolve, and its chains of layers, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole, conv
from stock import assert_close, dense, load_graph, normal, run


def flat_join(tensors):
    return tf.concat([tf.reshape(each, [-1]) for each in tensors], 0)


@pytest.mark.parametrize("window", [(3, 3), (5, 5), (1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1)], ids=str)
def test_each_filter_that_has_a_winograd_form(cli, tmp_path, window):
    weights = normal(*window, 96, 100) / np.float32(np.sqrt(96 * np.prod(window)))

    def build(x):
        settings = [("SAME", 1), ("VALID", 1), ("SAME", [2, 3]), ([[0, 0], [3, 0], [1, 4], [0, 0]], 1)]
        return flat_join(tf.nn.silu(tf.nn.conv2d(x, weights, 1, padding, dilations=d)) for padding, d in settings)

    ours, theirs = as_functions(compile_whole(cli, tmp_path, build, x=[None, None, None, 96]), "x")
    for shape in [(1, 7, 8, 96), (1, 17, 17, 96), (3, 23, 30, 96)]:
        x = normal(*shape)
        assert_close(ours(x), theirs(x), 2e-5, str(shape))
    x[2, 11, 12, 5] = np.nan
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-4)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_transposed_convolutions_of_each_window_and_stride(cli, tmp_path, padding):
    def layer(x, window, stride):
        weights, strides = normal(window, 3, 5, 5), [stride, 2]
        small = tf.tanh(tf.nn.conv2d(x, weights / 8, strides, padding))
        return tf.nn.relu(tf.nn.conv2d_transpose(small, weights, tf.shape(x), strides, padding) + normal(5) + x)

    def build(x):
        return flat_join(layer(x, *each) for each in itertools.product([1, 2, 3, 4, 5], [1, 2, 3]))

    ours, theirs = as_functions(compile_whole(cli, tmp_path, build, x=[None, None, None, 5]), "x")
    for shape in [(1, 5, 3, 5), (2, 6, 8, 5), (1, 61, 50, 5)]:
        assert_close(ours(normal(*shape)), theirs(normal(*shape)), 1e-5, str(shape))


@pytest.mark.parametrize("reshapes", list(itertools.product([False, True], repeat=3)), ids=str)
def test_a_layer_takes_on_what_follows_it_across_any_reshapes(cli, tmp_path, reshapes):
    def build(x, residual):
        y = x @ normal(6, 8)
        y = (tf.reshape(y, [2, 4, 8]) if reshapes[0] else y) + normal(8)
        y = tf.reshape(y, [4, 2, 8]) if reshapes[1] else y
        y += tf.reshape(tf.exp(residual), y.shape)
        return tf.tanh(tf.reshape(y, [2, 32]) if reshapes[2] else y)

    files = compile_whole(cli, tmp_path, build, "--passes=fold-constants", x=[8, 6], residual=[64])
    ours, theirs = as_functions(files, "x", "residual")
    assert_close(ours(normal(8, 6), normal(64)), theirs(normal(8, 6), normal(64)), 1e-5)


def depthwise(x, side, stride, padding="SAME"):
    return tf.nn.depthwise_conv2d(x, normal(side, side, x.shape[-1], 1) / side, [1, stride, stride, 1], padding)


def test_tall_columns_are_reduced_in_bands(cli, tmp_path):
    kinds = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min]

    def build(x):
        # Without a product, no cluster is made.
        return tf.stack([kind(x, 1) for kind in kinds], -1) @ np.eye(4, dtype="float32")[::-1]

    ours, theirs = compile_whole(cli, tmp_path, build, x=[None] * 3)
    # Lengths that divide into many bands, into few, and into none.
    for shape in [(2, 3136, 70), (1, 995, 3), (3, 997, 20), (1, 192, 2)]:
        x = normal(*shape)
        x[0, -1, 0] = np.inf
        assert_close(run(ours, "y:0", x=x), run(theirs, "y:0", x=x), 1e-5)


def inverted_residuals(x):
    x = conv(tf.nn.relu6(depthwise(tf.nn.relu6(conv(x, 3, 16, 2)), 3, 1)), 1, 8)
    x += conv(tf.nn.silu(depthwise(tf.nn.silu(conv(x, 1, 40)), 5, 1)), 1, 8)
    wide = depthwise(conv(x, 1, 24), 3, 2, "VALID")
    gated = wide * tf.sigmoid(tf.reduce_mean(wide, [1, 2], True))
    return conv(conv(gated, 1, 12), 2, 8, 3, [[0, 0], [4, 5], [0, 1], [0, 0]], groups=2)


def rows_and_heads(x):
    rows = tf.reshape(depthwise(conv(x, 1, 12), 7, 1), [tf.shape(x)[0], tf.shape(x)[1], -1, 12])
    rows = dense(tf.nn.gelu(dense(rows - tf.reduce_mean(rows, -1, True), 40)), 12)
    return tf.nn.softmax(tf.matmul(rows, rows, transpose_b=True) / 12) @ rows


@pytest.mark.parametrize("build", [inverted_residuals, rows_and_heads])
def test_chains_give_the_same_bits_however_they_are_cut(cli, tmp_path, monkeypatch, build):
    ours, theirs = compile_whole(cli, tmp_path, build, x=[None, None, None, 3])
    inputs = [normal(*shape) for shape in [(1, 64, 64, 3), (3, 37, 51, 3), (1, 300, 9, 3), (2, 9, 130, 3)]]

    def answers(kib, threads):
        monkeypatch.setenv("TFGRAFT_CACHE_KIB", str(kib))
        monkeypatch.setenv("TFGRAFT_THREADS", str(threads))
        with load_graph(ours) as compiled:
            return [compiled.run("y:0", {"x:0": x}) for x in inputs]

    # Nothing outgrows so large a cache.
    unchained = answers(1 << 20, 1)
    with load_graph(theirs) as original:
        for x, got in zip(inputs, unchained, strict=True):
            assert_close(got, original.run("y:0", {"x:0": x}), 2e-5)
    for kib, threads in [(8, 1), (16, 2), (32, 1), (64, 2), (128, 1), (256, 2)]:
        for got, want in zip(answers(kib, threads), unchained, strict=True):
            np.testing.assert_array_equal(got, want, f"{kib} KiB, {threads} threads")


@pytest.mark.parametrize("setting", ["0", "1 MiB", "large"])
def test_a_bad_cache_size_is_named(cli, tmp_path, monkeypatch, setting):
    ours, _ = compile_whole(cli, tmp_path, lambda x: dense(x, 40), x=[None, 8])
    monkeypatch.setenv("TFGRAFT_CACHE_KIB", setting)
    with pytest.raises(tf.errors.OpError, match=f"TFGRAFT_CACHE_KIB is '{setting}'"), load_graph(ours) as compiled:
        compiled.run("y:0", {"x:0": normal(2, 8)})
