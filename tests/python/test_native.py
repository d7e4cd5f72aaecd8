"""The native engine against TensorFlow, at sizes where its tiles, blocks and threads come into play."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from native import as_functions, compile_whole, conv
from plugin import Counters
from stock import assert_close, dense, graph_file, load_graph, load_signature, normal, ops, read_graph, v1

import tfgraft

ISAS = ["avx512", "avx2", "baseline"]


def image_network(x):
    x = tf.nn.relu(conv(x, 5, 70, 2))
    x = tf.nn.relu(conv(x, 3, 70) + x)
    x = tf.nn.silu(conv(x, 3, 136, padding=[[0, 0], [2, 0], [1, 2], [0, 0]]))
    x = tf.nn.relu6(tf.nn.depthwise_conv2d(x, normal(5, 5, 136, 1) / 5, [1, 2, 2, 1], "SAME"))
    x = x * tf.sigmoid(conv(tf.reduce_mean(x, [1, 2], True), 1, 136))
    x = tf.tanh(conv(x, 3, 24, groups=4, dilations=2))
    sizes = tf.shape(x) * [1, 2, 2, 1]
    x = tf.nn.conv2d_transpose(x, normal(3, 3, 24, 24) / 10, sizes, 2)
    return tf.nn.max_pool2d(x, 3, 2, "SAME") + tf.nn.avg_pool2d(x, 2, 2, "SAME")


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, normal(x.shape[-1]), normal(x.shape[-1], seed=1), 1e-5)


def encoder(x):
    q, k, v = (tf.einsum("btd,dhe->bthe", x, normal(72, 3, 24, seed=i) / 8) + normal(3, 24, seed=i) for i in range(3))
    weights = tf.nn.softmax(tf.einsum("bqhe,bkhe->bhqk", q, k) / 5)
    mixed = tf.transpose(weights @ tf.transpose(v, [0, 2, 1, 3]), [0, 2, 1, 3])
    x = layer_norm(x + tf.einsum("bthe,hed->btd", mixed, normal(3, 24, 72) / 8))
    return layer_norm(x + dense(tf.nn.gelu(dense(x, 600)), 72))


NETWORKS = {
    "images": (image_network, [(1, 1, 1, 3), (1, 9, 13, 3), (1, 28, 28, 3), (5, 30, 17, 3), (2, 90, 101, 3)]),
    "encoder": (encoder, [(1, 1, 72), (1, 7, 72), (3, 50, 72), (2, 300, 72), (0, 4, 72)]),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.arithmetic
def test_every_instruction_set_and_number_of_threads(cli, tmp_path, monkeypatch, name):
    build, shapes = NETWORKS[name]
    free = [None] * (len(shapes[0]) - 1)
    ours, theirs = compile_whole(cli, tmp_path, build, x=[*free, shapes[0][-1]])
    with load_graph(theirs) as original:
        expected = [original.run("y:0", {"x:0": normal(*shape)}) for shape in shapes]
    for isa, threads in zip([*ISAS, *ISAS], [1, 2, 3, 8, 3, 2], strict=True):
        monkeypatch.setenv("TFGRAFT_ISA", isa)
        monkeypatch.setenv("TFGRAFT_THREADS", str(threads))
        counters = Counters()
        with load_graph(ours) as compiled:
            for shape, want in zip(shapes, expected, strict=True):
                assert_close(compiled.run("y:0", {"x:0": normal(*shape)}), want, 5e-5, f"{isa}, {threads}, {shape}")
        assert counters.compilations > 0, "an earlier program served, so the settings had no effect"


@pytest.mark.parametrize("special", [np.nan, np.inf, -1e30])
@pytest.mark.arithmetic
def test_an_extreme_number_reaches_only_the_windows_that_hold_it(cli, tmp_path, special):
    files = compile_whole(cli, tmp_path, lambda x: tf.nn.relu(conv(x, 3, 64) + x), x=[None, None, None, 64])
    ours, theirs = as_functions(files, "x")
    x = normal(2, 21, 30, 64)
    x[1, 7, 8, 3] = x[0, 0, 29, 63] = special
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "activation",
    [tf.nn.silu, tf.nn.gelu, lambda x: tf.nn.gelu(x, approximate=True), lambda x: x * tf.nn.relu6(x + 3) / 6],
    ids=["swish", "gelu", "gelu with tanh", "hard swish"],
)
@pytest.mark.arithmetic
def test_gated_activations_on_hard_values(cli, tmp_path, activation):
    files = compile_whole(cli, tmp_path, lambda x: activation(x @ np.float32([[1, -1, 0.3]])), x=[None, 1])
    ours, theirs = as_functions(files, "x")
    x = np.float32([0, 1e-30, 87, 89, 104, 1e10, 1e30, np.inf, np.nan, *np.linspace(0, 20, 500)])[:, None]
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-6, atol=2e-6)


def test_the_profile_accounts_for_each_layer(cli, tmp_path):
    ours, theirs = compile_whole(
        cli, tmp_path, lambda x: tf.tanh(conv(tf.nn.relu(conv(x, 1, 32)), 1, 8)), x=[None, 40, 40, 16]
    )
    report = cli(
        "bench", theirs, ours, "--seconds=0.2", "--batch-size=3", "--profile", "--html", tmp_path / "time.html"
    )
    plain, compiled = (model["profile"] for model in report["models"])
    assert (plain["steps"], plain["cluster_seconds"], plain["tensorflow_seconds"]) == ([], 0, plain["seconds"])
    pixels = 3 * 40 * 40
    assert [step["multiply_adds"] for step in compiled["steps"]] == [pixels * 16 * 32, pixels * 32 * 8]
    assert compiled["steps"][0]["bytes"] == 4 * (pixels * (16 + 32) + 16 * 32 + 32)
    assert all(step["share_of_peak"] > 0 for step in compiled["steps"])
    assert all(step["seconds"] > 0 for step in compiled["steps"])
    assert compiled["cluster_seconds"] > 0
    assert compiled["tensorflow_seconds"] == pytest.approx(max(compiled["seconds"] - compiled["cluster_seconds"], 0))
    assert f'"name":"{compiled["steps"][0]["node"]}"' in (tmp_path / "time.html").read_text()


def test_bad_requests_among_good_ones_from_many_threads(cli, tmp_path):
    files = compile_whole(cli, tmp_path, lambda a, b: dense(a + b, 40), a=[None, None, 8], b=[None, None, 8])
    ours, theirs = as_functions(files, "a", "b")

    def call(i):
        x = normal(1 + i % 7, 2 + i % 23, 8)
        if i % 5:
            return assert_close(ours(x, x), theirs(x, x))
        with pytest.raises(tf.errors.InvalidArgumentError, match="tfgraft: add: "):
            ours(x, normal(1, 40, 8))

    counters = Counters()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(2000)))
    assert counters.fallbacks == 0


@pytest.mark.parametrize(
    "layer",
    [
        lambda: keras.layers.LSTM(37, return_sequences=True),
        lambda: keras.layers.GRU(21),
        lambda: keras.layers.GRU(21, reset_after=False),
        lambda: keras.layers.Bidirectional(keras.layers.LSTM(16)),
    ],
    ids=["lstm", "gru", "gru that resets first", "bidirectional"],
)
def test_a_recurrent_layer_runs_whole(cli, tmp_path, layer):
    keras.utils.set_random_seed(0)
    x = keras.Input([None, 10], name="x")
    model = keras.Model(x, {"y": layer()(x)})
    model.export(tmp_path / "in", verbose=False)
    cli("compile", tmp_path / "in", "-o", tmp_path / "out", "--backend=native", "--no-verify", "--must-compile")
    assert "While" not in ops(tmp_path / "out")
    ours = load_signature(tmp_path / "out")
    for x in (normal(1, 1, 10), normal(3, 20, 10), normal(70, 5, 10)):
        assert_close(ours(x=x)["y"], model(x)["y"].numpy())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BlockLSTM", {}),
        ("BlockLSTM", {"forget_bias": 0.3, "cell_clip": 0.5, "use_peephole": True}),
        ("BlockLSTMV2", {"use_peephole": True}),
    ],
)
@pytest.mark.arithmetic
def test_block_lstm(cli, tmp_path, kind, options):
    def build(x, c, length):
        weights = {name: normal(19, seed=i) for i, name in enumerate(["wci", "wcf", "wco"])}
        weights |= {"w": normal(26, 76) / 4, "b": normal(76)}
        steps = tf.cast(length, tf.int64)
        return tf.stack(getattr(tf.raw_ops, kind)(seq_len_max=steps, x=x, cs_prev=c, h_prev=-c, **weights, **options))

    files = compile_whole(cli, tmp_path, build, x=[None, None, 7], c=[None, 19], length=[])
    ours, theirs = as_functions(files, "x", "c", "length")
    for steps, rows, length in [(1, 1, 1), (9, 70, 9), (5, 3, 2)]:
        request = normal(steps, rows, 7), normal(rows, 19), length
        got, want = ours(*request), theirs(*request)
        # Past the length, TensorFlow writes only the cell and h.
        assert_close([got[:, :length], got[[1, 6]]], [want[:, :length], want[[1, 6]]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="seq_len_max"):
        ours(normal(5, 3, 7), normal(3, 19), 6)


@pytest.mark.arithmetic
def test_bags_and_segments_that_threads_share(cli, tmp_path):
    def build(x, ids):
        ids, rows = tf.cast(ids, tf.int32), tf.shape(x)[0]
        bags = tf.sparse.segment_mean(normal(50, 70), ids % 50, ids // 3, num_segments=rows)
        return dense(bags + tf.math.unsorted_segment_sum(x, ids % 7 - 1, rows), 5)

    ours, theirs = as_functions(compile_whole(cli, tmp_path, build, x=[None, 70], ids=[None]), "x", "ids")
    for rows in (6, 3000):
        assert_close(ours(normal(rows, 70), np.arange(rows)), theirs(normal(rows, 70), np.arange(rows)))


def test_a_jit_compiled_function_is_taken_only_if_it_means_the_same_without_xla(cli, tmp_path):
    grouped = tf.function(lambda x: conv(x, 3, 8, groups=2), jit_compile=True)
    ours, theirs = as_functions(compile_whole(cli, tmp_path, grouped, x=[None, 6, 6, 4]), "x")
    assert_close(ours(normal(2, 6, 6, 4)), theirs(normal(2, 6, 6, 4)))
    # XLA clamps an index out of range, where TensorFlow refuses it, and follows dilations that TensorFlow ignores.
    lookup = tf.function(lambda ids: dense(tf.gather(normal(4, 3), ids), 2), jit_compile=True)
    settings = {"strides": [1] * 4, "padding": "SAME", "dilations": [1, 2, 2, 1]}
    dilated = tf.function(lambda x: v1.nn.depthwise_conv2d_native(x, normal(3, 3, 4, 1), **settings), jit_compile=True)
    with graph_file(tmp_path / "in.pb"):
        lookup(v1.placeholder(tf.int32, [None])), dilated(v1.placeholder(tf.float32, [1, 6, 6, 4]))
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "kept.pb", "--backend=native", "--no-verify")
    assert ops(tmp_path / "kept.pb").count("PartitionedCall") == 2


def keras_2_layer_norm(x):
    rows = tf.shape(x)[0] * tf.shape(x)[1]
    matrix = tf.reshape(dense(x, 6), [1, rows, 6, 1])
    y = v1.nn.fused_batch_norm(matrix, tf.fill([rows], 1.0), tf.fill([rows], 0.0), data_format="NCHW")[0]
    return tf.reshape(y, tf.shape(x))


def batch_statistics(x):
    return v1.nn.fused_batch_norm(dense(x, 6)[:, None], normal(6), normal(6, seed=1))[0]


def old_spellings(x):
    biased = tf.raw_ops.BiasAddV1(value=dense(x, 6)[:, None], bias=normal(6))
    return tf.raw_ops.MaxPoolV2(input=biased, ksize=[1, 1, 2, 1], strides=[1, 1, 2, 1], padding="SAME")


@pytest.mark.parametrize("build", [keras_2_layer_norm, batch_statistics, old_spellings])
def test_ops_that_the_engine_lacks_are_respelt(cli, tmp_path, build):
    ours, theirs = as_functions(compile_whole(cli, tmp_path, build, x=[None, 5, 6]), "x")
    for rows in (0, 1, 4):
        assert_close(ours(normal(rows, 5, 6)), theirs(normal(rows, 5, 6)))


@pytest.mark.parametrize(
    ("depth", "groups", "stride", "dilation", "padding"),
    [(None, 2, 1, 1, "SAME"), (6, 4, 2, 1, "SAME"), (None, 2, 3, 1, "VALID"), (None, 1, 1, 2, "SAME")],
)
def test_a_conv3d_that_only_xla_runs_is_taken(cli, tmp_path, depth, groups, stride, dilation, padding):
    settings = {"strides": [1, stride, 1, stride, 1], "dilations": [1, dilation, dilation, 1, 1], "padding": padding}
    layer = tf.function(lambda x: tf.nn.conv3d(x, normal(3, 2, 3, 4 // groups, 8), **settings), jit_compile=True)
    ours, theirs = as_functions(compile_whole(cli, tmp_path, layer, x=[None, depth, 5, 7, 4]), "x")
    for rows, frames in ((1, depth or 3), (2, depth or 8)):
        assert_close(ours(normal(rows, frames, 5, 7, 4)), theirs(normal(rows, frames, 5, 7, 4)))


def test_a_plan_that_left_jit_functions_alone_still_fits(cli, tmp_path):
    grouped = tf.function(lambda x: conv(x, 3, 8, groups=2), jit_compile=True)
    with graph_file(tmp_path / "in.pb"):
        tf.identity(conv(2 * grouped(v1.placeholder(tf.float32, [None, 6, 6, 4], "x")), 1, 4), "y")
    words = ["compile", tmp_path / "in.pb", "--no-verify", "-o"]
    cli(*words, tmp_path / "out.pb", "--backend=openvino", "--report", tmp_path / "plan.json")
    cli(*words, tmp_path / "again.pb", "--plan", tmp_path / "plan.json")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()


def test_restoring_gives_stock_ops_and_a_stripped_model_runs(cli, tmp_path):
    compiled, original = compile_whole(cli, tmp_path, encoder, x=[None, None, 72])
    cli("restore", compiled, "-o", tmp_path / "plain.pb", "--all")
    cli("compile", original, "-o", tmp_path / "stripped.pb", "--no-verify", "--strip", "--outputs=y")
    assert "TfGraftCluster" not in ops(tmp_path / "plain.pb")
    assert "TfGraftCluster" in ops(tmp_path / "stripped.pb")
    theirs, *others = as_functions([original, tmp_path / "plain.pb", tmp_path / "stripped.pb"], "x")
    for ours in others:
        assert_close(ours(normal(2, 5, 72)), theirs(normal(2, 5, 72)))


RUNS_WITH_THE_PLUGIN_ALONE = """
import pathlib, shutil, sys, tensorflow as tf
tf.load_op_library(shutil.copy(sys.argv[1], sys.argv[3]))
tf.compat.v1.disable_eager_execution()
tf.import_graph_def(tf.compat.v1.GraphDef.FromString(pathlib.Path(sys.argv[2]).read_bytes()), name="")
y = tf.compat.v1.Session().run("y:0", {"x:0": [[1, 2]]})
print(y, "libopenvino" in pathlib.Path("/proc/self/maps").read_text())
"""


def test_the_plugin_file_alone_runs_a_model(cli, tmp_path):
    compiled, _ = compile_whole(cli, tmp_path, lambda x: x @ np.float32([[3], [4]]), x=[None, 2])
    words = [sys.executable, "-c", RUNS_WITH_THE_PLUGIN_ALONE, tfgraft.plugin_path(), compiled, tmp_path]
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout == "[[11.]] False\n"


def test_restore_gives_back_a_name_that_the_copy_of_a_fetched_node_took(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        y = tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), normal(8, 8), name="y")
        tf.matmul(tf.tanh(y, "y_1"), normal(8, 3), name="z")
    words = ["--backend=native", "--no-verify", "--must-compile", "--outputs=y,z"]
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *words)
    cli("restore", tmp_path / "out.pb", "-o", tmp_path / "plain.pb", "--all", "--outputs=y,z")
    restored = {node.name: node.op for node in read_graph(tmp_path / "plain.pb").node}
    assert [restored[name] for name in ("y", "y_1", "z")] == ["MatMul", "Tanh", "MatMul"]


def test_auto_offers_no_rival_that_would_compile_for_each_length(cli, tmp_path):
    _, original = compile_whole(cli, tmp_path, encoder, x=[None, None, 72])
    steps = cli("compile", original, "-o", tmp_path / "auto.pb", "--outputs=y")["offload"]["choice"]["steps"]
    assert steps
    assert not any("wherever it can" in step["change"] for step in steps)
