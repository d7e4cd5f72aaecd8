"""A top-k that takes a layer's scores band by band. The small caches of `everywhere` make it do so."""

import numpy as np
import pytest
import tensorflow as tf
from native import compile_whole, everywhere, with_types
from stock import assert_close, graph_file, normal, run, v1


def whole_numbers(*shape, largest):
    """Their products are exact, so that ties are the same in any order of summing."""
    return np.random.default_rng(0).integers(-largest, largest + 1, shape).astype("float32")


def best_of(scores, k, **options):
    values, columns = tf.raw_ops.TopKV2(input=scores, k=k, **options)
    return tf.stack([values, tf.cast(columns, tf.float32)])


@pytest.mark.parametrize("k", [1, 10, 150])
@pytest.mark.parametrize("largest", [1, 30], ids=["many-ties", "few-ties"])
def test_ties_and_nans_are_tensorflows(cli, tmp_path, monkeypatch, k, largest):
    candidates = whole_numbers(10_007, 6, largest=largest)
    candidates[:, 0], candidates[:, 1] = np.arange(10_007), np.arange(10_007) % 3

    def build(x):
        return best_of(tf.matmul(x, candidates, transpose_b=True) + candidates[:, 2], k, index_type=tf.int64)

    ours, theirs = compile_whole(cli, tmp_path, build, x=[None, 6])
    for rows in (1, 50, 530):
        x = whole_numbers(rows, 6, largest=largest)
        # Rows 2 and 3 have rising and falling scores. Row 4 has some NaNs, and row 5 only NaNs.
        x[:, 0] = 0
        if rows > 1:
            x[2, 0], x[3, 0], x[4, 1], x[5, 3] = 100, -100, np.inf, np.nan
        want = run(theirs, "y:0", x=x)
        for got in everywhere(monkeypatch, ours, x):
            np.testing.assert_array_equal(got, want)


def test_scores_that_something_else_needs_are_made_whole(cli, tmp_path, monkeypatch):
    candidates = whole_numbers(8, 3000, largest=9)

    def build(x):
        shared = x @ candidates
        tops = [
            best_of(shared, 5),
            best_of((x + 1) @ candidates + shared, 5),
            best_of((x + 2) @ candidates, 5, sorted=False),
            best_of(tf.reshape((x + 3) @ candidates, [-1, 1500]), 5),
        ]
        return tf.concat(tops, 1)

    ours, theirs = compile_whole(cli, tmp_path, build, x=[None, 8])
    x = whole_numbers(70, 8, largest=9)
    for got in everywhere(monkeypatch, ours, x):
        np.testing.assert_array_equal(got, run(theirs, "y:0", x=x))


@pytest.mark.parametrize("kind", ["int8", "int16", "bfloat16", "int8 weights"])
def test_a_narrow_layer(cli, tmp_path, monkeypatch, kind):
    x, candidates = normal(130, 64), normal(64, 4001, seed=1)
    with graph_file(tmp_path / "in.pb"):
        tf.identity(best_of(v1.placeholder(tf.float32, [None, 64], "x") @ candidates, 20), "y")
    with_types(cli, tmp_path, lambda _: kind, "--no-verify", to="auto")
    scores = x @ candidates
    for values, columns in everywhere(monkeypatch, tmp_path / "out.pb", x):
        assert_close(values, -np.sort(-scores)[:, :20], 0.02)
        assert_close(values, np.take_along_axis(scores, columns.astype(int), 1), 0.02)
