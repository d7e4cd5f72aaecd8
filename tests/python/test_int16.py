"""compile --precision int16, and int4 weights."""

import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole, conv, everywhere, flat, l2, with_types
from stock import assert_close, dense, graph_file, normal, ops, run, v1


def weights(*shape):
    return normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)


def write_model(folder, build, shape):
    with graph_file(folder / "in.pb"):
        tf.identity(build(v1.placeholder(tf.float32, shape, "x")), "y")
    return folder / "out.pb", folder / "in.pb"


def in_int16(cli, folder, build, shape):
    files = write_model(folder, build, shape)
    with_types(cli, folder, lambda _: "int16", "--no-verify", to="int16")
    return files


def convolutions(x):
    return flat(
        [
            conv(x, 3, 37),
            conv(x, 5, 9, 2),
            conv(x, 2, 70, dilations=2),
            tf.nn.silu(conv(x, 3, 9, groups=3)),
            tf.nn.relu(conv(x, 1, 9) + x),
            tf.nn.conv3d(x[:, None], weights(2, 1, 3, 9, 5), [1] * 5, "SAME"),
        ]
    )


def test_convolutions_of_every_kind(cli, tmp_path, monkeypatch):
    ours, theirs = in_int16(cli, tmp_path, convolutions, [None, None, None, 9])
    for shape in ([1, 1, 1, 9], [2, 5, 3, 9], [3, 40, 23, 9]):
        want = run(theirs, "y:0", x=normal(*shape))
        for got in everywhere(monkeypatch, ours, normal(*shape)):
            assert 0 < l2(got, want) < 2e-4
    assert run(ours, "y:0", x=normal(0, 4, 4, 9)).shape == (0,)


def test_products_of_odd_and_long_depths(cli, tmp_path, monkeypatch):
    def build(x):
        layers = [dense(x[:, :depth], width) for depth, width in [(5, 3), (33, 65), (1025, 17), (4099, 130)]]
        return tf.concat([*layers, tf.matmul(x[:, :64], weights(21, 64), transpose_b=True)], 1)

    ours, theirs = in_int16(cli, tmp_path, build, [None, 4099])
    for rows in (1, 7, 300):
        want = run(theirs, "y:0", x=normal(rows, 4099))
        for got in everywhere(monkeypatch, ours, normal(rows, 4099)):
            assert 0 < l2(got, want) < 4e-4


def test_the_largest_sums_do_not_overflow(cli, tmp_path, monkeypatch):
    """A row that is parallel to a column has the largest product that their norms allow."""
    columns = np.concatenate([np.ones([2048, 1]), np.eye(2048, 1), np.sign(normal(2048, 2))], 1, dtype="float32")
    # Weights that int8 holds exactly would be stored so.
    columns += normal(2048, 4) / 1000
    ours, theirs = in_int16(cli, tmp_path, lambda x: x @ columns, [None, 2048])
    x = np.concatenate([columns.T, -columns.T])
    for got in everywhere(monkeypatch, ours, x):
        assert_close(got, run(theirs, "y:0", x=x), 1e-3)


@pytest.mark.parametrize("side", [1, 3], ids=["product", "winograd"])
def test_each_pixel_keeps_its_own_error_and_its_own_nan(cli, tmp_path, monkeypatch, side):
    kernel = weights(side, side, 128, 128)
    ours, theirs = in_int16(cli, tmp_path, lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), [None, None, None, 128])
    x = normal(7, 14, 14, 128) * np.float32([0, 1e-30, 1e-10, 1, 1e25, 1, 1]).reshape(-1, 1, 1, 1)
    x[5, 3, 4, 5], x[6, 9, 0, 100] = np.nan, np.inf
    x[3, :, 7:] *= 1e4
    want = run(theirs, "y:0", x=x).astype("float64")
    is_finite = np.isfinite(want).all(-1)
    for got in everywhere(monkeypatch, ours, x):
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
        errors = np.linalg.norm(got[is_finite] - want[is_finite], axis=-1)
        assert (errors <= 1e-3 * np.linalg.norm(want[is_finite], axis=-1)).all()


def test_a_small_feature_with_large_weights_is_not_lost(cli, tmp_path):
    scales = np.float32(10) ** np.linspace(-3, 3, 64, dtype="float32")
    ours, theirs = in_int16(cli, tmp_path, lambda x: x @ (weights(64, 32) / scales[:, None]), [None, 64])
    x = normal(9, 64) * scales
    assert l2(run(ours, "y:0", x=x), run(theirs, "y:0", x=x)) < 1e-3


def test_it_needs_no_samples_halves_the_file_and_restores(cli, tmp_path):
    ours, theirs = write_model(tmp_path, lambda x: dense(tf.nn.relu(dense(x, 512)), 256), [200, 384])
    report = cli("compile", theirs, "-o", ours, "--outputs=y", "--precision=int16")
    assert (report["check"]["status"], report["check"]["metric"], report["check"]["bound"]) == ("passed", "l2", 1e-3)
    assert {layer["type"] for layer in report["precision"]["layers"]} <= {"int16", "float16 weights"}
    assert report["output"]["bytes"] < 0.55 * report["input"]["bytes"]
    cli("restore", ours, "-o", tmp_path / "plain.pb", "--all", "--outputs=y")
    assert "TfGraftCluster" not in ops(tmp_path / "plain.pb")
    for model in (ours, tmp_path / "plain.pb"):
        assert l2(run(model, "y:0", x=normal(200, 384)), run(theirs, "y:0", x=normal(200, 384))) < 1e-3


def test_plain_compile_stays_float32_and_says_what_int16_would_give(cli, tmp_path):
    _, theirs = write_model(tmp_path, lambda x: dense(x, 256), [64, 384])
    flags = ["--outputs=y", "--format=savedmodel", "--for=standalone"]
    done = cli.attempt("compile", theirs, "-o", tmp_path / "out", *flags)
    # Which of the two it says is a matter of timing.
    hints = ["With --precision int16: up to ", "With --precision int16: smaller weights, but no more speed"]
    assert any(hint in done.stdout for hint in hints), done.stderr
    assert "Layers:" not in done.stdout


def test_with_weights_only_it_stores_float16(cli, tmp_path):
    files = compile_whole(cli, tmp_path, lambda x: dense(x, 64), "--precision=int16", "--weights-only", x=[None, 96])
    ours, theirs = as_functions(files, "x")
    assert 0 < l2(ours(normal(5, 96)), theirs(normal(5, 96))) < 5e-4


def test_int4_weights_give_the_answers_of_their_restored_model(cli, tmp_path, monkeypatch):
    def build(x):
        rows = tf.gather(normal(50, 96), tf.cast(tf.abs(x[:, 0]) * 9, tf.int32))
        layers = [dense(x, 130), dense(x[:, :32], 37), tf.matmul(x[:, :96], weights(70, 96), transpose_b=True)]
        return tf.concat([rows, *layers], 1)

    ours, theirs = write_model(tmp_path, build, [None, 1120])
    report = with_types(cli, tmp_path, lambda _: "int4 weights", "--no-verify", to="int4")
    assert report["output"]["bytes"] < 0.17 * report["input"]["bytes"]
    cli("restore", ours, "-o", tmp_path / "plain.pb", "--all", "--outputs=y")
    for rows in (1, 3, 70):
        x = normal(rows, 1120)
        restored = run(tmp_path / "plain.pb", "y:0", x=x)
        assert 0.01 < l2(restored, run(theirs, "y:0", x=x)) < 0.1
        for got in everywhere(monkeypatch, ours, x):
            assert_close(got, restored, 1e-5)


@pytest.mark.parametrize(("budget", "kind"), [(0.5, "int4 weights"), (0.03, "int8 weights")])
def test_int4_keeps_to_the_budget(cli, tmp_path, budget, kind):
    ours, theirs = write_model(tmp_path, lambda x: x @ weights(256, 128), [1, 256])
    report = cli("compile", theirs, "-o", ours, "--outputs=y", "--precision=int4", f"--max-error={budget}")
    assert [layer["type"] for layer in report["precision"]["layers"]] == [kind]


@pytest.mark.parametrize("precision", ["int16", "int4"])
def test_what_is_only_for_the_cpu_is_refused_for_a_gpu(cli, tmp_path, precision):
    with graph_file(tmp_path / "in.pb"):
        dense(v1.placeholder(tf.float32, [None, 4], "x"), 4)
    flags = f"--precision={precision}", "--device=cuda"
    assert "is for the CPU" in cli.error("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)
