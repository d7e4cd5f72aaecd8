"""compile --precision on the native engine."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole, conv, everywhere, flat, l2, with_types
from stock import assert_close, dense, graph_file, normal, ops, run, v1
from tfgraft._plugin import finish_profile, start_profile


def on_steps(*shape):
    """Weights that int8 holds exactly, over its whole range."""
    return np.random.default_rng(shape).integers(-127, 128, shape).astype("float32") / 512


def layers_of_every_kind(x):
    volume = tf.expand_dims(x, 1)
    return [
        tf.nn.conv2d(x, on_steps(3, 3, 6, 37), 1, "SAME") + normal(37),
        tf.nn.relu(tf.nn.conv2d(x, on_steps(5, 2, 6, 9), 2, [[0, 0], [2, 1], [0, 3], [0, 0]])),
        tf.nn.conv2d(x, on_steps(2, 3, 6, 70), 1, "SAME", dilations=2),
        tf.nn.silu(tf.nn.conv2d(x, on_steps(3, 3, 3, 10), 1, "SAME")),
        tf.nn.conv2d(
            tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2, "SAME"),
            on_steps(1, 1, 6, 17),
            1,
            "VALID",
        ),
        tf.nn.conv3d(volume, on_steps(2, 1, 3, 6, 5), [1] * 5, "SAME"),
        tf.reshape(x, [-1, 6]) @ on_steps(6, 50),
        tf.matmul(tf.reshape(x, [-1, 6]), on_steps(21, 6), transpose_b=True),
    ]


def depthwise_layers(x):
    return [
        tf.nn.depthwise_conv2d(x, on_steps(side, side, 6, times), [1, stride, stride, 1], "SAME")
        for side, times, stride in ((3, 1, 1), (5, 1, 2), (3, 2, 1))
    ]


def test_a_fake_quantised_graph_gets_tensorflows_answers_from_the_integer_kernels(cli, tmp_path, monkeypatch):
    with graph_file(tmp_path / "in.pb"):
        x = tf.quantization.fake_quant_with_min_max_args(v1.placeholder(tf.float32, [None, None, None, 6], "x"), -1, 3)
        tf.identity(flat(layers_of_every_kind(x) + depthwise_layers(x)), "y")
    with_types(cli, tmp_path, lambda _: "int8", "--no-verify")
    for shape in ([1, 1, 1, 6], [2, 5, 3, 6], [3, 40, 23, 6]):
        for got in everywhere(monkeypatch, tmp_path / "out.pb", normal(*shape)):
            assert_close(got, run(tmp_path / "in.pb", "y:0", x=normal(*shape)), 1e-5, str(shape))
    assert run(tmp_path / "out.pb", "y:0", x=normal(0, 4, 4, 6)).shape == (0,)


@pytest.mark.parametrize("kind", ["int8", "coarse int8"])
def test_without_samples_each_row_or_image_has_its_own_scale(cli, tmp_path, monkeypatch, kind):
    with graph_file(tmp_path / "in.pb"):
        parts = layers_of_every_kind(v1.placeholder(tf.float32, [3, None, None, 6], "x"))
        tf.concat([tf.reshape(part, [3, -1]) for part in parts], 1, "y")
    with_types(cli, tmp_path, lambda _: kind, "--no-verify")
    x = normal(3, 30, 9, 6) * np.float32([1e-3, 1, 1e20]).reshape(3, 1, 1, 1)
    want = run(tmp_path / "in.pb", "y:0", x=x).astype("float64")
    for got in everywhere(monkeypatch, tmp_path / "out.pb", x):
        assert all(0 < l2(own, right) < 0.025 for own, right in zip(got, want, strict=True))
    x[1, 0, 0, 0] = np.inf
    got = run(tmp_path / "out.pb", "y:0", x=x)
    assert np.isnan(got[1, 0])
    assert np.isfinite(got[[0, 2]]).all()


def residual_network(x):
    x = tf.nn.max_pool2d(tf.nn.relu(conv(x, 3, 24)), 2, 2, "SAME")
    x = tf.nn.relu(conv(tf.nn.relu6(conv(x, 1, 40)), 3, 24) + x)
    y = tf.nn.relu(tf.nn.depthwise_conv2d(conv(x, 1, 48), normal(3, 3, 48, 1) / 3, [1] * 4, "SAME"))
    return conv(y, 1, 20) + conv(x, 1, 20, groups=2)


def test_calibrated_layers_hand_on_the_same_bytes_everywhere_and_never_clip_far(cli, tmp_path, monkeypatch):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(residual_network(v1.placeholder(tf.float32, [None, None, None, 3], "x")), "y")
    np.savez(tmp_path / "x.npz", x=normal(32, 12, 12, 3))
    report = with_types(cli, tmp_path, lambda _: "int8", "--samples", tmp_path / "x.npz")
    assert (report["check"]["metric"], report["check"]["bound"], report["precision"]["work_share"]) == ("l2", 0.05, 1)
    x = normal(2, 70, 31, 3)
    first, *others = everywhere(monkeypatch, tmp_path / "out.pb", x)
    assert all(np.array_equal(first, other) for other in others)
    ours, theirs = as_functions([tmp_path / "out.pb", tmp_path / "in.pb"], "x")
    start_profile()
    assert 0 < l2(ours(x), theirs(x)) < 0.04
    assert finish_profile().count("\tQuantize\t") == 1

    spike, nan = x.copy(), x.copy()
    spike[0, 3, 3], nan[0, 3, 3] = [100, -100, 1e3], np.nan
    for far in (4 * x, x + 6, spike):
        assert l2(ours(far), theirs(far)) < 0.04
    np.testing.assert_array_equal(np.isnan(ours(nan)), np.isnan(theirs(nan)))


def test_without_samples_features_of_any_scale_keep_their_weights(cli, tmp_path):
    scales = np.float32(10) ** np.linspace(-3, 3, 128, dtype="float32")
    weights = normal(128, 300) / scales[:, None]
    ours, theirs = as_functions(
        compile_whole(cli, tmp_path, lambda x: x @ weights, "--precision=int8", x=[None, 128]), "x"
    )
    assert 0 < l2(ours(normal(9, 128) * scales), theirs(normal(9, 128) * scales)) < 0.02


def weights_of_every_kind(x):
    table = normal(300, 64)
    rows = tf.gather(table, tf.cast(tf.abs(x[:, 0, 0, :3]), tf.int32))
    doubled = tf.shape(x) * [1, 2, 2, 1]
    return flat(
        [
            tf.matmul(dense(dense(tf.reshape(rows, [-1, 64]), 600), 64), table, transpose_b=True) / 8,
            conv(x, 3, 64),
            conv(x, 1, 50, groups=2),
            tf.nn.depthwise_conv2d(x, normal(5, 5, 64, 1) / 5, [1] * 4, "SAME"),
            tf.nn.conv2d_transpose(x, normal(3, 3, 64, 64, seed=1) / 16, doubled, 2),
        ]
    )


@pytest.mark.parametrize(
    ("kind", "size", "error"), [("int8", 0.3, 0.02), ("float16", 0.55, 1e-3), ("bfloat16", 0.55, 6e-3)]
)
def test_narrow_weights_give_what_their_restored_model_gives(cli, tmp_path, monkeypatch, kind, size, error):
    flags = [f"--precision={kind}", "--weights-only"]
    ours, theirs = compile_whole(cli, tmp_path, weights_of_every_kind, *flags, x=[None, None, None, 64])
    assert ours.stat().st_size < size * theirs.stat().st_size
    done = cli.attempt("restore", ours, "-o", tmp_path / "restored.pb", "--all", "--outputs=y")
    assert "its weights keep the rounding" in done.stdout
    assert "TfGraftCluster" not in ops(tmp_path / "restored.pb")
    for shape in ([1, 1, 2, 64], [5, 13, 12, 64]):
        want = run(tmp_path / "restored.pb", "y:0", x=normal(*shape))
        assert 0 < l2(want, run(theirs, "y:0", x=normal(*shape))) < error
        for got in everywhere(monkeypatch, ours, normal(*shape)):
            assert_close(got, want, 5e-5)


def rounded_to_bfloat16(array):
    return tf.cast(tf.cast(array, tf.bfloat16), tf.float32).numpy()


def test_bfloat16_layers_round_their_data_only_where_the_cpu_multiplies_it(cli, tmp_path, monkeypatch):
    def weights(*shape):
        return normal(*shape) / np.prod(shape[:-1]) ** 0.5

    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, None, None, 135], "x")
        parts = [
            tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 135, 135), 1, "SAME") + normal(135) + x),
            tf.nn.silu(tf.nn.conv2d(x, weights(2, 3, 45, 51), 2, "SAME") + normal(51)),
            tf.nn.conv2d(x[..., :3], weights(5, 5, 3, 70), 1, "SAME", dilations=2),
            tf.matmul(tf.reshape(x, [-1, 135]), weights(21, 135), transpose_b=True),
        ]
        tf.identity(flat(parts), "y")
    with_types(cli, tmp_path, lambda _: "bfloat16", "--no-verify", to="bfloat16")
    cli("restore", tmp_path / "out.pb", "-o", tmp_path / "restored.pb", "--all", "--outputs=y")
    has_dot_products = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    for shape in ([1, 1, 1, 135], [2, 19, 16, 135]):
        x = rounded_to_bfloat16(normal(*shape))
        for got in everywhere(monkeypatch, tmp_path / "out.pb", x):
            assert_close(got, run(tmp_path / "restored.pb", "y:0", x=x), 5e-5)
    x = normal(*shape)
    best, *others = (
        l2(got, run(tmp_path / "restored.pb", "y:0", x=x)) for got in everywhere(monkeypatch, tmp_path / "out.pb", x)
    )
    assert max(others) < 2e-5
    assert best < 3e-3
    assert (best > 2e-5) == has_dot_products
    words = ["compile", tmp_path / "in.pb", "-o", tmp_path / "checked.pb", "--outputs=y", "--precision=bfloat16"]
    assert "only on a CPU with AVX512-BF16" in cli.error(*words, "--plan", tmp_path / "plan.json")
    monkeypatch.delenv("TFGRAFT_ISA")
    x[0, 4, 4, 134], x[1, 0, 0, 0] = np.nan, np.inf
    got, want = (run(tmp_path / name, "y:0", x=x) for name in ("out.pb", "restored.pb"))
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))
    assert run(tmp_path / "out.pb", "y:0", x=normal(0, 4, 4, 135)).shape == (0,)


def test_weights_that_come_narrow_run_on_the_engine_and_stay_small(cli, tmp_path):
    integers = np.random.default_rng(0).integers(-127, 128, [3, 200, 200])

    def build(x):
        x = x @ (tf.cast(integers[0].astype("int8"), tf.float32) * (normal(200) / 1000))
        x = x @ tf.quantization.dequantize(tf.constant(integers[1], tf.qint8), -0.1, 0.1, "SCALED", narrow_range=True)
        return x @ tf.cast(normal(200, 200).astype("float16"), tf.float32)

    files = compile_whole(cli, tmp_path, build, x=[None, 200])
    assert files[0].stat().st_size < 1.1 * files[1].stat().st_size
    ours, theirs = as_functions(files, "x")
    assert_close(ours(normal(3, 200)), theirs(normal(3, 200)), 1e-5)
    assert cli("restore", files[0], "-o", tmp_path / "restored.pb", "--all", "--outputs=y")["rounded_weights"] == 0


def test_every_mode_of_dequantize_is_read_as_tensorflow_reads_it(cli, tmp_path):
    def build(x):
        products = []
        for dtype, low in ((tf.qint8, -128), (tf.quint8, 0)):
            stored = tf.constant(np.random.default_rng(0).integers(low, low + 256, [50, 7]), dtype)
            for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
                products.append(x @ tf.quantization.dequantize(stored, -0.7, 0.3, mode))
            ends = np.abs(normal(7))
            products.append(x @ tf.quantization.dequantize(stored, -ends, 2 * ends, "SCALED", axis=1))
        return tf.concat(products, 1)

    ours, theirs = as_functions(compile_whole(cli, tmp_path, build, x=[None, 50]), "x")
    assert_close(ours(normal(3, 50)), theirs(normal(3, 50)), 1e-5)


def test_tied_weights_stay_wide_if_any_reader_is_kept(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        table = tf.constant(normal(100, 64))
        tf.matmul(tf.gather(table, v1.placeholder(tf.int32, [None], "ids")), table, transpose_b=True, name="logits")
    words = ["compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--force", "--precision=int8", "--no-verify"]
    for flags, expected in [([], "int8 weights"), (["--keep-float32=logits"], "float32")]:
        assert [layer["type"] for layer in cli(*words, *flags)["precision"]["layers"]] == [expected]


@pytest.mark.parametrize("flag", ["--keep-float32", "--exclude", "--force-offload"])
def test_a_pattern_that_matches_nothing_is_warned_of(cli, tmp_path, flag):
    with graph_file(tmp_path / "in.pb"):
        dense(v1.placeholder(tf.float32, [None, 4], "x"), 4)
    flags = ["--precision=int8", "--no-verify", f"{flag}=matmul,Matmull"]
    warnings = cli.attempt("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags).stderr
    assert f"{flag} 'Matmull' matches no op type or node name" in warnings
    assert "'matmul'" not in warnings


def test_a_nan_among_weights_that_fit_a_byte_is_kept(cli, tmp_path):
    weights = on_steps(64, 64)
    weights[:, 0] = 0
    weights[1, 0] = np.nan
    with graph_file(tmp_path / "in.pb"):
        tf.matmul(v1.placeholder(tf.float32, [None, 64], "x"), weights, name="y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--backend=native", "--no-verify", "--must-compile")
    assert np.isnan(run(tmp_path / "out.pb", "y:0", x=normal(1, 64))[0]).tolist() == [True] + [False] * 63


def test_the_search_keeps_a_sensitive_layer_wide_and_its_plan_gives_the_same_bytes(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = dense(v1.placeholder(tf.float32, [None, 256], "x"), 256, name="kept")
        # A sine of large numbers magnifies the error of the layers before it.
        x = tf.sin(40 * tf.tanh(dense(x, 256, 1, "sensitive")))
        tf.identity(dense(tf.nn.relu(dense(x, 1024, 2, "large")), 256, 3, "last"), "y")
    np.savez(tmp_path / "x.npz", x=normal(20, 256))
    words = ["compile", tmp_path / "in.pb", "--precision=int8", "--samples", tmp_path / "x.npz", "--keep-float32=kept"]
    done = cli.attempt(*words, "-o", tmp_path / "out.pb", "--backend=native", "--report", tmp_path / "plan.json")
    assert "only 20 rows to split between calibrating and judging; give at least 32" in done.stderr
    assert all(part in done.stdout for part in ("x the speed", "of the weights' size", "L2 error", "top-1 agreement"))
    precision = json.loads((tmp_path / "plan.json").read_text())["precision"]
    assert {group["reason"]: [node["name"] for node in group["nodes"]] for group in precision["in_float32"]} == {
        "--keep-float32 names it": ["kept"],
        "narrowing it would break the error budget": ["sensitive"],
    }
    assert sum(layer.get("error_share", 0) for layer in precision["layers"]) == pytest.approx(1)
    unseen = normal(50, 256, seed=1)
    assert 0 < l2(run(tmp_path / "out.pb", "y:0", x=unseen), run(tmp_path / "in.pb", "y:0", x=unseen)) < 0.05
    cli(*words, "-o", tmp_path / "again.pb", "--plan", tmp_path / "plan.json")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()
    verify = ["verify", tmp_path / "in.pb", tmp_path / "out.pb", "--samples", tmp_path / "x.npz"]
    assert cli(*verify, "--metric=L2", "--max-error=0.05")["check"]["error"] > 1e-3


def test_samples_that_cannot_be_cut_go_whole_and_a_nan_in_them_is_not_calibrated_on(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x, links = v1.placeholder(tf.float32, [None, 40], "x"), v1.placeholder(tf.float32, [None, None], "links")
        tf.identity(conv(tf.reshape(links @ x, [1, -1, 1, 40]), 1, 40), "y")
    flags = ["--backend=native", "--precision=int8"]
    for name, factor in (("judged", 1), ("calibrated", np.nan)):
        np.savez(tmp_path / name, x=normal(6, 40) * factor, links=normal(6, 6))
        flags += ["--samples", tmp_path / f"{name}.npz"]
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)
    assert (report["check"]["status"], report["check"]["examples"]) == ("passed", 1)
    assert report["precision"]["nodes_narrowed"] == 1


@pytest.mark.parametrize("flag", ["--backend=openvino", "--device=gpu"])
def test_int8_is_refused_where_it_cannot_run(cli, tmp_path, flag):
    with graph_file(tmp_path / "in.pb"):
        dense(v1.placeholder(tf.float32, [None, 4], "x"), 4)
    assert "are for the native engine" in cli.error(
        "compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--precision=int8", flag
    )
