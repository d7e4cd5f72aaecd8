"""XLA, and the choice between backends."""

import json

import numpy as np
import pytest
import tensorflow as tf
from stock import all_nodes, assert_close, dense, graph_file, load_graph, normal, ops, run, v1

X = normal(6, 40)


def xla_calls(path):
    return [node for node in all_nodes(path) if node.attr["_XlaMustCompile"].b]


@pytest.fixture
def model(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(tf.nn.relu(dense(v1.placeholder(tf.float32, [None, 40], "x"), 40)), 3), "y")
    return tmp_path / "in.pb"


def test_xla_takes_a_whole_loop_and_restores(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 40], "x")
        tf.identity(tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(dense(h, 40))), [0, x])[1], "y")
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--backend=xla", "--outputs=y")
    assert (report["offload"]["work_share"], len(xla_calls(tmp_path / "out.pb"))) == (1, 1)
    assert "TfGraftCluster" not in ops(tmp_path / "out.pb")
    cli("restore", tmp_path / "out.pb", "-o", tmp_path / "back.pb", "--all", "--outputs=y")
    assert xla_calls(tmp_path / "back.pb") == []
    for name in ("out.pb", "back.pb"):
        assert_close(run(tmp_path / name, "y:0", x=X), run(tmp_path / "in.pb", "y:0", x=X))


def extremes(x):
    clipped = tf.raw_ops.ClipByValue(t=x, clip_value_min=0.0, clip_value_max=1.0)
    pairs = [extreme(*operands) for extreme in (tf.maximum, tf.minimum) for operands in ((x, 0.5), (0.25, x))]
    reduced = [tf.reduce_max(x, 1, True), tf.reduce_min(x, 1, True), tf.reduce_max(-x, 1)[:, None]]
    return tf.concat([tf.nn.relu(x), tf.nn.relu6(x), clipped, *pairs, *reduced], 1)


@pytest.mark.parametrize(("backend", "in_branch"), [("openvino", False), ("xla", False), ("xla", True)])
def test_minimum_and_maximum_keep_nan_and_infinity(cli, tmp_path, backend, in_branch):
    with graph_file(tmp_path / "in.pb"):
        h = v1.placeholder(tf.float32, [None, 40], "x") @ np.abs(normal(40, 8)) + v1.placeholder(
            tf.float32, [None, 8], "z"
        )
        y = tf.cond(tf.shape(h)[0] > 1, lambda: extremes(h), lambda: extremes(h + 1)) if in_branch else extremes(h)
        tf.identity(y, "y")
    flags = ["--outputs=y", "--no-verify"]
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", f"--backend={backend}", *flags)
    assert report["offload"]["in_tensorflow"] == []
    z = normal(6, 8)
    z[0], z[1], z[2, 0], z[3, 5] = np.inf, -np.inf, np.nan, np.nan
    assert_close(run(tmp_path / "out.pb", "y:0", x=X, z=z), run(tmp_path / "in.pb", "y:0", x=X, z=z))
    cli("restore", tmp_path / "out.pb", "-o", tmp_path / "back.pb", "--all", "--outputs=y")
    assert "IsNan" not in ops(tmp_path / "back.pb")


TAILS = {
    "StridedSlice": lambda h: h[1:],
    "Slice": lambda h: tf.slice(h, [1, 0], [-1, -1]),
    "SplitV": lambda h: tf.split(h, [1, -1])[1],
    "Tile": lambda h: tf.tile(h, [tf.shape(h)[0] - 1, 1]),
    "BroadcastTo": lambda h: tf.broadcast_to(tf.reduce_sum(h, 0), [tf.shape(h)[0] - 1, 8]),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize(
    "use",
    [lambda t: tf.tile(t, [1, 2]), lambda t: tf.reduce_max(t, 0), lambda t: tf.matmul(t, t, True)],
    ids=["tile", "maximum", "product"],
)
def test_a_tensor_that_is_empty_though_the_input_is_not(cli, tmp_path, tail, use):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(use(dense(TAILS[tail](dense(v1.placeholder(tf.float32, [None, 40], "x"), 8)), 8)), "y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--backend=openvino", "--no-verify", "--outputs=y")
    assert "MatMul" not in ops(tmp_path / "out.pb")
    for x in (X, X[:1]):
        assert_close(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x))


def test_what_xla_refuses_is_cut_out(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        h = dense(v1.placeholder(tf.float32, [None, 40], "x"), 8)
        tf.identity(dense(tf.math.special.bessel_j0(h), 3), "y")
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--backend=xla", "--force-offload=BesselJ0")
    assert "XLA failed" in report["offload"]["failures"][0]["reason"]
    assert len(xla_calls(tmp_path / "out.pb")) == 2
    assert_close(run(tmp_path / "out.pb", "y:0", x=X), run(tmp_path / "in.pb", "y:0", x=X))


def test_xla_sees_only_the_given_batch_sizes(cli, model, tmp_path):
    cli("compile", model, "-o", tmp_path / "out.pb", "--backend=xla", "--batch-size=4,16", "--no-verify")
    padded = xla_calls(tmp_path / "out.pb")[0].input[0].removesuffix(":0") + ":0"
    x, seen = normal(70, 40), set()
    expected = run(model, "y:0", x=x)
    with load_graph(tmp_path / "out.pb") as loaded:
        for rows in range(71):
            y, given = loaded.run(["y:0", padded], {"x:0": x[:rows]})
            assert_close(y, expected[:rows])
            seen.add(len(given))
    assert seen - {0} == {4, 16, 32, 64, 128}


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_a_plan_replays_what_timing_chose(cli, tmp_path, goal):
    model = tmp_path / "in.pb"
    with graph_file(model):
        x = tf.reshape(dense(v1.placeholder(tf.float32, [6, 40], "x"), 64), [6, 4, 4, 4])
        # The engine takes only constant filters, so this leaves work for the rivals.
        tf.nn.conv2d(x, tf.reshape(tf.tanh(x[0]), [2, 2, 4, 4]), 1, "SAME", name="y")
    np.savez(tmp_path / "x.npz", x=X)
    flags = ["--samples", tmp_path / "x.npz", "--tune", goal, "--report", tmp_path / "plan.json"]
    choice = cli("compile", model, "-o", tmp_path / "out.pb", *flags)["offload"]["choice"]
    assert (choice["by"], choice["goal"]) == ("timing", goal)
    costs = {"load_seconds", "first_call_seconds", "memory_bytes", "tensorflow_share"}
    assert choice["costs"].keys() - {"tensorflow_ops"} == costs
    assert {"everything in TensorFlow", "OpenVINO wherever it can", "XLA wherever it can"} <= {
        step["change"] for step in choice["steps"]
    }
    again = cli("compile", model, "-o", tmp_path / "again.pb", "--plan", tmp_path / "plan.json", "--no-verify")
    assert again["offload"]["choice"] == {"by": "plan"}
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()


def test_no_rival_is_tried_where_the_engine_takes_all_the_work(cli, model, tmp_path):
    steps = cli("compile", model, "-o", tmp_path / "out.pb", "--tune-seconds=20")["offload"]["choice"]["steps"]
    assert steps
    assert not any("wherever it can" in step["change"] for step in steps)


def test_a_plan_sets_backends_and_schedules_and_must_fit_the_model(cli, model, tmp_path):
    def follow(report, *more):
        (tmp_path / "plan.json").write_text(json.dumps(report))
        return [
            "compile",
            model,
            "-o",
            tmp_path / "out.pb",
            "--plan",
            tmp_path / "plan.json",
            "--no-verify",
            "--force",
            *more,
        ]

    report = cli("compile", model, "-o", tmp_path / "out.pb", "--no-verify")
    assert report["offload"]["choice"]["by"] == "rule"
    cluster = report["offload"]["clusters"][0]
    for backend, schedule in (
        ("native", [2, False]),
        ("openvino", [2, False]),
        ("openvino", [0, True]),
        ("xla", [0, False]),
    ):
        cluster.update(backend=backend, schedule=dict(zip(["chunk_rows", "one_core"], schedule, strict=True)))
        followed = cli(*follow(report))["offload"]["clusters"][0]
        assert followed["schedule"].pop("device", "cpu") == "cpu"
        assert (followed["backend"], followed["schedule"]) == (backend, cluster["schedule"])
        assert_close(run(tmp_path / "out.pb", "y:0", x=X[:5]), run(model, "y:0", x=X[:5]))
    cluster["nodes"].append("gone")
    assert "gone" in cli.error(*follow(report))
    assert "plan.json" in cli.error(*follow([]))
