"""compile --precision int8 on models with loops, several entry points, and plans."""

import json

import numpy as np
import tensorflow as tf
from native import conv, l2, with_types
from stock import dense, graph_file, load_signature, normal, run, v1

import tfgraft


def layers_in_loops_and_branches(x):
    def network(image):
        return tf.reduce_mean(conv(tf.nn.relu(conv(image[None], 3, 32)), 3, 32), [0, 1, 2])

    # This convolution reads the loop's own value.
    _, x = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.tanh(conv(x, 3, 16))), (0, x))
    x = tf.map_fn(network, x)
    return tf.cond(
        tf.reduce_max(x) < 1e3, lambda: dense(x, 64, name="taken"), lambda: dense(x, 64, seed=1, name="untaken")
    )


def test_layers_in_loops_and_branches_are_calibrated_and_the_report_keeps_that(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(layers_in_loops_and_branches(v1.placeholder(tf.float32, [None, 8, 8, 16], "x")), "y")
    np.savez(tmp_path / "x.npz", x=normal(32, 8, 8, 16))
    report = with_types(cli, tmp_path, lambda _: "int8", "--samples", tmp_path / "x.npz")
    layers = report["precision"]["layers"]
    assert [(layer["type"], sorted(layer.get("calibration", []))) for layer in layers] == [
        ("int8", keys)
        for keys in (["magnitudes", "means"], *2 * [["data", "magnitudes", "means"]], ["magnitudes", "means"], [])
    ]
    for x in (normal(3, 8, 8, 16), 50 * normal(1, 8, 8, 16)):
        assert 0 < l2(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x)) < 0.04

    def follow(plan):
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        flags = ["--force", "--outputs=y", "--precision=int8", "--plan", tmp_path / "plan.json"]
        return cli.attempt("compile", tmp_path / "in.pb", "-o", tmp_path / "again.pb", *flags)

    done = follow(report)
    assert (done.stderr, "the plan's samples checked" in done.stdout) == ("", True)
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()
    # Another scale makes another model, which the plan's check says nothing of.
    layers[2]["calibration"]["data"]["scale"] *= 1.1
    assert "of 0.05 allowed" in follow(report).stdout
    layers[2]["calibration"] = layers[0]["calibration"]
    assert "is that of another layer" in follow(report).stderr
    layers[2]["calibration"] = {"means": "?", "magnitudes": ""}
    assert "is damaged" in follow(report).stderr


def save_with_second_signature(folder, second):
    module = tf.Module()
    module.weights = [tf.Variable(normal(256, 256, seed=seed) / 16) for seed in range(2)]

    def network(x):
        return tf.nn.relu(x @ module.weights[0]) @ module.weights[1]

    def signature(function, key):
        return tf.function(lambda x: {"y": function(x)}).get_concrete_function(
            tf.TensorSpec([None, 256], tf.float32, key)
        )

    signatures = {"serving_default": signature(network, "x"), "other": signature(lambda z: second(network(z)), "z")}
    tf.saved_model.save(module, str(folder / "in"), signatures)
    np.savez(folder / "x.npz", x=normal(32, 256))
    return ["compile", folder / "in", "--precision=int8", "--samples", folder / "x.npz", "--backend=native"]


def checkpoint_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("variables/*.data*"))


def test_an_entry_point_without_samples_shares_the_narrow_weights(cli, tmp_path):
    words = save_with_second_signature(tmp_path, lambda y: y + 1)
    report = cli(*words, "-o", tmp_path / "out", "--report", tmp_path / "plan.json")
    assert report["precision"]["sampled"] == ["serving_default"]
    assert "float32" not in [layer["type"] for layer in report["precision"]["layers"]]
    assert checkpoint_bytes(tmp_path / "out") < 0.35 * checkpoint_bytes(tmp_path / "in")
    cli(*words[:3], "-o", tmp_path / "again", "--plan", tmp_path / "plan.json")
    z = normal(5, 256)
    want, got, again = (load_signature(tmp_path / name, "other")(z=z)["y"] for name in ("in", "out", "again"))
    assert 0 < l2(got, want) < 0.05
    np.testing.assert_array_equal(again, got)


def test_an_entry_point_without_samples_holds_no_other_back_and_its_cost_is_named(cli, tmp_path):
    def refuse(y):
        with tf.control_dependencies([tf.debugging.assert_equal(tf.shape(y)[0], 77)]):
            return y + 1

    for name, second in (("sensitive", lambda y: tf.sin(30 * tf.tanh(y))), ("refusing", refuse)):
        (folder := tmp_path / name).mkdir()
        words = save_with_second_signature(folder, second)
        done = cli.attempt(*words, "-o", folder / "out", "--report", folder / "report.json")
        assert "524 kB of those weights in float32, for other" in done.stdout, done.stdout + done.stderr
        assert "--signature" in done.stdout
        types = [layer["type"] for layer in json.loads((folder / "report.json").read_text())["precision"]["layers"]]
        assert (len(types), types.count("float32")) == (4, 2)


def test_when_nothing_is_narrowed_the_summary_names_a_budget_that_does(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(v1.placeholder(tf.float32, [None, 256], "x"), 256), "y")
    words = ["compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--force", "--precision=int8", "--weights-only"]
    words += ["--backend=native", "--report", tmp_path / "report.json"]
    summary = cli.attempt(*words, "--max-error=1e-3").stdout
    budget = json.loads((tmp_path / "report.json").read_text())["precision"]["nothing_narrowed"]["max_error"]
    assert "where it may use 0.0009, in output 'y:0'" in summary
    assert f"--max-error {budget} would narrow the model" in summary
    assert cli(*words, f"--max-error={budget}")["precision"]["nodes_narrowed"] == 1
    assert "--keep-float32 names it" in cli.attempt(*words, "--keep-float32=MatMul").stdout


def test_a_plan_keeps_its_budget_and_fails_if_it_misses_it(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(tf.sin(4 * dense(v1.placeholder(tf.float32, [None, 256], "x"), 256, name="layer")), "y")
    np.savez(tmp_path / "x.npz", x=normal(32, 256))
    words = ["compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--force", "--precision=int4"]
    words += ["--samples", tmp_path / "x.npz"]
    plan = cli(*words, "--backend=native", "--max-error=0.9")

    def follow():
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        return cli.attempt(*words, "--plan", tmp_path / "plan.json")

    assert plan["check"]["error"] > 0.05
    assert "of 0.9 allowed" in follow().stdout
    assert cli(*words, "--plan", tmp_path / "plan.json")["precision"]["budget"] == 0.9
    plan["precision"]["budget"] = 0.01
    assert "where 0.01 is allowed, so nothing was written" in follow().stderr
    plan["precision"]["layers"][0]["name"] = "lair"
    assert "the model has no layer 'lair'" in follow().stderr


def test_an_entry_point_without_samples_is_named_if_it_holds_back_shared_nodes(cli, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 256], "x")
        y = dense(x, 256)
        z = tf.sin(v1.placeholder(tf.float32, [], "pace") * 0 + 30 * tf.tanh(y))
        pace = session.graph.get_tensor_by_name("pace:0")
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y}),
            "other": v1.saved_model.predict_signature_def({"x": x, "pace": pace}, {"z": z}),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    np.savez(tmp_path / "x.npz", x=normal(32, 256))
    flags = "--precision=int8", "--samples", tmp_path / "x.npz", "--backend=native"
    assert "'other' has no samples" in cli.attempt("compile", tmp_path / "in", "-o", tmp_path / "out", *flags).stderr


def test_a_bound_on_the_users_own_metric_is_no_bound_for_an_entry_point_without_samples(tmp_path):
    save_with_second_signature(tmp_path, lambda y: tf.sin(30 * tf.tanh(y)))
    options = {"precision": "int8", "samples": tmp_path / "x.npz", "backend": "native"}
    report = tfgraft.compile(tmp_path / "in", tmp_path / "out", metric=lambda *_: 1, max_error=20, **options)
    assert report["precision"]["unsampled"]["entry_points"] == ["other"]
