import numpy as np
import pytest
import tensorflow as tf
from random_graphs import RandomGraph
from stock import (
    all_nodes,
    assert_close,
    dense,
    graph_file,
    load_graph,
    load_signature,
    normal,
    ops,
    read_graph,
    run,
    v1,
    write_graph,
)

X = normal(4, 64)


def types_of(path, op):
    return [tf.as_dtype(node.attr["T"].type).name for node in all_nodes(path) if node.op == op]


@pytest.fixture
def narrow(cli, tmp_path):
    def narrow(build, *flags, to="float16", v1_flow=False, verb="precision"):
        with graph_file(tmp_path / "in.pb", v1_flow):
            tf.identity(build(v1.placeholder(tf.float32, [None, 64], "x")), "y")
        type_flag = "--to" if verb == "precision" else "--precision"
        return cli(verb, tmp_path / "in.pb", "-o", tmp_path / "out.pb", type_flag, to, "--outputs=y", "--force", *flags)

    return narrow


def assert_within(tmp_path, budget, x=X):
    assert_close(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x), budget)


def network(x):
    for seed in range(3):
        x = tf.nn.relu(dense(x, 128, seed, f"layer{seed}"))
    return x


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
def test_a_network_is_narrowed_between_two_casts_and_halves_in_size(narrow, tmp_path, to):
    report = narrow(network, to=to)
    assert types_of(tmp_path / "out.pb", "MatMul") == [to] * 3
    assert ops(tmp_path / "out.pb").count("Cast") == report["precision"]["casts"] == 2
    assert report["output"]["bytes"] <= 0.55 * report["input"]["bytes"]
    assert 0 < report["check"]["error"] < 0.05
    assert_within(tmp_path, 0.05)


def test_the_order_of_nodes_does_not_matter(cli, narrow, tmp_path):
    first = narrow(lambda x: tf.exp(dense(x, 64)) + dense(tf.sin(x), 64) * dense(x, 64, 1), "--no-verify")
    graph_def = read_graph(tmp_path / "in.pb")
    write_graph(v1.GraphDef(node=reversed(graph_def.node), versions=graph_def.versions), tmp_path / "reversed.pb")
    second = cli("precision", tmp_path / "reversed.pb", "-o", tmp_path / "other.pb", "--to=float16", "--no-verify")
    assert first["precision"]["casts"] == second["precision"]["casts"]
    painted = [
        {node.name: node.attr["T"].type for node in all_nodes(tmp_path / name) if node.op != "Const"}
        for name in ("out.pb", "other.pb")
    ]
    assert painted[0] == painted[1]


def test_weights_only_and_tables_are_stored_in_16_bits(narrow, tmp_path):
    def build(x):
        return network(x + tf.gather(normal(2000, 64), tf.argmax(x, 1)))

    for flags, computed in ((["--weights-only"], "float32"), ([], "float16")):
        report = narrow(build, "--no-verify", *flags)
        assert report["output"]["bytes"] <= 0.55 * report["input"]["bytes"]
        assert set(types_of(tmp_path / "out.pb", "MatMul")) == {computed}
        assert_within(tmp_path, 0.01)


HAZARDS = {
    "mask": lambda h: tf.nn.softmax(h + tf.cast(h < 0, tf.float32) * -1e9),
    "epsilon": lambda h: tf.nn.relu(h - 100) / (tf.nn.relu(h - 100) + 1e-12) + h,
    "variance": lambda h: (h * 300) * tf.math.rsqrt(tf.reduce_mean(tf.square(h * 300), 1, True)),
    "softmax": lambda h: tf.exp(h * 9) / tf.reduce_sum(tf.exp(h * 9), 1, True),
    "positions": lambda h: h + tf.sin(tf.cast(tf.range(tf.shape(h)[0]) + 5001, tf.float32))[:, None],
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_hazards_stay_in_float32_without_samples(narrow, tmp_path, hazard):
    report = narrow(lambda x: dense(HAZARDS[hazard](dense(x, 64)), 8, 1), "--no-verify")
    assert types_of(tmp_path / "out.pb", "MatMul") == ["float16"] * 2
    assert all(island["reason"] for island in report["precision"]["in_float32"])
    assert_within(tmp_path, 0.03)


@pytest.mark.parametrize("v1_flow", [False, True], ids=["functional", "switch and merge"])
def test_loops_branches_and_lists(narrow, tmp_path, v1_flow):
    def build(x):
        weights = tf.constant(normal(64, 64) / 8)

        def step(state, _):
            return tf.cond(state[0, 0] > -9, lambda: tf.tanh(state @ weights) @ weights, lambda: state)

        return tf.scan(step, tf.range(3), x)

    report = narrow(build, "--no-verify", v1_flow=v1_flow)
    assert types_of(tmp_path / "out.pb", "MatMul") == ["float16"] * 2
    assert report["precision"]["work_share"] == 1
    assert_within(tmp_path, 0.02)


def test_batch_norm_keeps_its_second_type_and_a_variable_stays_float32(cli, tmp_path):
    module = tf.Module()
    module.total = tf.Variable(tf.zeros([2, 4, 4, 4]))

    def serve(x):
        x = tf.nn.conv2d(x, normal(1, 1, 4, 4), 1, "SAME")
        x = v1.nn.fused_batch_norm(x, normal(4), normal(4, seed=1), is_training=True)[0]
        return {"y": module.total.assign_add(tf.nn.conv2d(x, normal(1, 1, 4, 4, seed=1), 1, "SAME"))}

    tf.saved_model.save(
        module, str(tmp_path / "in"), tf.function(serve).get_concrete_function(tf.TensorSpec([2, 4, 4, 4]))
    )
    cli("precision", tmp_path / "in", "-o", tmp_path / "out", "--to=float16", "--no-verify")
    (norm,) = (node for node in read_graph(tmp_path / "out").node if node.op == "FusedBatchNormV3")
    assert [norm.attr[key].type for key in "TU"] == [tf.float16.as_datatype_enum, tf.float32.as_datatype_enum]
    ours, theirs = load_signature(tmp_path / "out"), load_signature(tmp_path / "in")
    for _ in range(2):
        assert_close(ours(x=normal(2, 4, 4, 4)), theirs(x=normal(2, 4, 4, 4)), 0.02)


def test_users_override_by_type_or_name(narrow, tmp_path):
    narrow(lambda x: tf.exp(network(x)), "--no-verify", "--keep-float32=layer1", "--allow=exp")
    assert types_of(tmp_path / "out.pb", "MatMul") == ["float16", "float32", "float16"]
    assert types_of(tmp_path / "out.pb", "Exp") == ["float16"]


def test_observed_ranges_keep_large_values_wide(narrow, tmp_path):
    np.savez(tmp_path / "x.npz", x=X * 1e5)
    report = narrow(lambda x: dense(tf.tanh(dense(x, 64)), 8), "--samples", tmp_path / "x.npz")
    assert types_of(tmp_path / "out.pb", "MatMul") == ["float32", "float16"]
    assert "too large" in str(report["precision"]["in_float32"])


def test_the_search_finds_the_one_sensitive_layer_in_few_runs(narrow, tmp_path):
    def build(x):
        fragile = tf.sin(tf.matmul(x, normal(64, 64) * 30, name="fragile"))
        return fragile + tf.add_n([tf.sin(dense(x, 64, seed)) for seed in range(31)]) / 8

    np.savez(tmp_path / "x.npz", x=X)
    report = narrow(build, "--samples", tmp_path / "x.npz", "--max-error=0.01")
    assert sorted(types_of(tmp_path / "out.pb", "MatMul")) == ["float16"] * 31 + ["float32"]
    assert report["precision"]["search_runs"] <= 12
    assert_within(tmp_path, 0.01)


def test_an_impossible_budget_narrows_nothing(narrow, tmp_path):
    assert narrow(network, "--max-error=1e-6")["precision"]["nodes_narrowed"] == 0
    assert "Cast" not in ops(tmp_path / "out.pb")


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
def test_compile_gives_the_backend_the_same_decision(narrow, tmp_path, to):
    report = narrow(network, "--max-error=0.03", "--backend=openvino", "--must-compile", to=to, verb="compile")
    assert report["precision"]["work_share"] == report["offload"]["work_share"] == 1
    assert report["output"]["bytes"] < 0.75 * report["input"]["bytes"]
    assert_within(tmp_path, 0.03)


def test_random_graphs_keep_their_types_and_run(cli, tmp_path, seeds):
    for seed in seeds[: len(seeds) // 2]:
        graph = RandomGraph(seed, tmp_path / "in.pb", edges=False)
        feeds = graph.feeds(3)
        expected = graph.answers(feeds, graph.outputs)
        flags = ["--inputs=x,y,n,p", f"--outputs={','.join(expected)}", "--no-verify", "--force", "--allow=AddV2,Mul"]
        cli(
            "precision",
            tmp_path / "in.pb",
            "-o",
            tmp_path / "out.pb",
            "--to",
            ["float16", "bfloat16"][seed // 2 % 2],
            *flags,
        )
        got = load_graph(tmp_path / "out.pb").run(list(expected), feeds)
        assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in expected.values()], (
            seed
        )
