"""What a result cannot do as its original did is an error, and never another answer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, dense, graph_file, load_graph, normal, read_graph, session, v1, write_graph

NATIVE = ["--backend=native", "--no-verify"]


def save(folder, function, *shape, **attributes):
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    module.serve = tf.function(function, input_signature=[tf.TensorSpec(shape, name="x")], autograph=False)
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def rewrite(cli, words, model):
    cli(*words, model, "-o", model.with_suffix(".out"))
    return model.with_suffix(".out")


def layer(folder, seed, counts_calls=False):
    weights, calls = tf.Variable(normal(64, 64, seed=seed) / 8), tf.Variable(float(seed))

    def serve(x):
        return {"y": tf.tanh(x @ weights) + (calls.assign_add(0) if counts_calls else 0)}

    return save(folder / str(seed), serve, None, 64, weights=weights, calls=calls)


@pytest.mark.parametrize("words", [["optimize"], ["compile", *NATIVE]], ids=lambda words: words[0])
def test_two_results_share_a_session_and_a_process(cli, tmp_path, words):
    x, shared = normal(2, 64), session()
    results = [str(rewrite(cli, words, layer(tmp_path, seed))) for seed in (0, 1)]
    with shared.graph.as_default():
        metas = [v1.saved_model.load(shared, ["serve"], path, import_scope=f"m{i}") for i, path in enumerate(results)]
    objects = [tf.saved_model.load(path) for path in results]
    for seed, meta in enumerate(metas):
        ports, expected = meta.signature_def["serving_default"], np.tanh(x @ normal(64, 64, seed=seed) / 8)
        feeds = {f"m{seed}/{ports.inputs['x'].name}": x}
        assert_close(shared.run(f"m{seed}/{ports.outputs['y'].name}", feeds), expected)
        assert_close(objects[seed].serve(x)["y"], expected)


@pytest.mark.parametrize("counts_calls", [False, True], ids=["frozen", "with state"])
def test_the_checkpoint_of_another_model_is_refused(cli, tmp_path, counts_calls):
    own, other = (rewrite(cli, ["compile", *NATIVE], layer(tmp_path, seed, counts_calls)) for seed in (0, 1))
    loaded, x = session(), normal(2, 64)
    with loaded.graph.as_default():
        meta = v1.saved_model.load(loaded, ["serve"], str(own))
    ports, saver = meta.signature_def["serving_default"], meta.saver_def
    with pytest.raises(tf.errors.NotFoundError):
        loaded.run(saver.restore_op_name, {saver.filename_tensor_name: f"{other}/variables/variables"})
    loaded.run(saver.restore_op_name, {saver.filename_tensor_name: f"{own}/variables/variables"})
    assert_close(loaded.run(ports.outputs["y"].name, {ports.inputs["x"].name: x}), np.tanh(x @ normal(64, 64) / 8))

    checkpoint = tf.train.Checkpoint(tf.saved_model.load(str(own)))
    checkpoint.restore(f"{own}/variables/variables").expect_partial()
    for foreign in [other, tmp_path / "1"] if counts_calls else [other]:
        with pytest.raises(ValueError, match="tfgraft_seal"):
            checkpoint.restore(f"{foreign}/variables/variables").expect_partial()


@pytest.mark.parametrize("part", ["program", "weights"])
def test_a_changed_bit_in_a_cluster_is_data_loss(cli, tmp_path, part):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(v1.placeholder(tf.float32, [None, 64], "x"), 64), "y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *NATIVE)
    graph_def = read_graph(tmp_path / "out.pb")
    nodes = {node.name: node for node in graph_def.node}
    (cluster,) = (node for node in graph_def.node if node.op == "TfGraftCluster")
    tensor = nodes[cluster.input[1 if part == "program" else 3]].attr["value"].tensor
    content = bytearray(tensor.tensor_content)
    content[len(content) // 2] ^= 1
    tensor.tensor_content = bytes(content)
    write_graph(graph_def, tmp_path / "out.pb")
    with pytest.raises(tf.errors.DataLossError, match="checksum"):
        load_graph(tmp_path / "out.pb").run("y:0", {"x:0": normal(1, 64)})
    assert "checksum" in cli.error("restore", tmp_path / "out.pb", "-o", tmp_path / "plain.pb", "--all")


@pytest.mark.parametrize("words", [["optimize"], ["compile", *NATIVE]], ids=lambda words: words[0])
def test_a_request_of_another_size_than_declared_is_refused(cli, tmp_path, words):
    def serve(x):
        return {"y": tf.reduce_sum(x @ normal(8, 40), 1) / tf.cast(tf.shape(x)[1], tf.float32)}

    original = tf.saved_model.load(str(save(tmp_path / "in", serve, None, 6, 8)))
    result = tf.saved_model.load(str(rewrite(cli, words, tmp_path / "in")))
    assert_close(result.serve(normal(2, 6, 8)), original.serve(normal(2, 6, 8)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        result.signatures["serving_default"](x=tf.constant(normal(2, 9, 8)))


@pytest.mark.parametrize("words", [["optimize"], ["compile", *NATIVE]], ids=lambda words: words[0])
def test_sizes_that_were_given_one_name_must_be_equal(cli, tmp_path, words):
    with graph_file(tmp_path / "in.pb"):
        a, b = (v1.placeholder(tf.float32, [None, 8], name) for name in "ab")
        tf.matmul(tf.broadcast_to(a, tf.shape(b)), normal(8, 40), name="y")
        tf.abs(a, "alone")
    cli(*words, tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--inputs=a=Nx8,b=Nx8")
    with load_graph(tmp_path / "out.pb") as result:
        assert_close(result.run("y:0", {"a:0": normal(3, 8), "b:0": normal(3, 8)}), normal(3, 8) @ normal(8, 40))
        assert_close(result.run("alone:0", {"a:0": normal(1, 8)}), np.abs(normal(1, 8)))
        with pytest.raises(tf.errors.InvalidArgumentError, match="gave the name N"):
            result.run("y:0", {"a:0": normal(1, 8), "b:0": normal(3, 8)})


def gradient_of(folder, x):
    loaded, x = tf.saved_model.load(str(folder)), tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.serve(x)
    return tape.gradient(y, x)


def test_a_stopped_gradient_stays_stopped(cli, tmp_path):
    model = save(tmp_path / "in", lambda x: tf.nn.silu(x) * tf.stop_gradient(tf.sin(x)), None, 5)
    assert_close(gradient_of(rewrite(cli, ["optimize"], model), normal(2, 5)), gradient_of(model, normal(2, 5)))


@pytest.mark.parametrize("forward", [lambda x: x * 2, lambda x: x * tf.sigmoid(tf.cos(x))], ids=["plain", "gate"])
def test_a_custom_gradient_is_refused(cli, tmp_path, forward):
    @tf.custom_gradient
    def reversed_gradient(x):
        return forward(x), lambda upstream: -upstream

    result = rewrite(cli, ["optimize"], save(tmp_path / "in", lambda x: tf.sin(reversed_gradient(x)), None, 5))
    with pytest.raises(LookupError, match="custom gradients"):
        gradient_of(result, normal(2, 5))


def test_twin_signatures_are_counted_once_and_both_answer(cli, tmp_path):
    model = keras.Sequential([keras.Input([40], name="x"), keras.layers.Dense(40, "tanh")])
    model.export(str(tmp_path / "in"), verbose=False)
    report = cli("compile", tmp_path / "in", "-o", tmp_path / "out", *NATIVE)
    assert len(report["offload"]["clusters"]) == 1
    assert report["output"]["bytes"] == sum(
        path.stat().st_size for path in (tmp_path / "out").rglob("*") if path.is_file()
    )
    signatures = tf.saved_model.load(str(tmp_path / "out")).signatures
    assert set(signatures) == {"serve", "serving_default"}
    for signature in signatures.values():
        assert_close(signature(x=tf.constant(normal(2, 40)))["output_0"], model(normal(2, 40)))
