"""Models as TensorFlow writes them, and what must survive a rewrite."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import (
    assert_close,
    dense,
    graph_file,
    load_graph,
    load_signature,
    normal,
    ops,
    read_graph,
    run,
    session,
    v1,
    write_graph,
)
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

X = normal(3, 40)
ROWS = tf.TensorSpec([None, 40], name="x")


class Stateful(tf.Module):
    """Weights read at the top, in a loop and in a branch; a counter; and a table from an asset."""

    def __init__(self, vocabulary):
        self.weights, self.embedding = tf.Variable(normal(40, 40) / 6), tf.Variable(normal(50, 40))
        self.calls, self.label = tf.Variable(0), tf.Variable(["a", "b" * 300])
        index = tf.lookup.TextFileIndex
        reader = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table = tf.lookup.StaticHashTable(reader, 0)

    @tf.function(input_signature=[ROWS])
    def loop(self, x):
        for _ in tf.range(3):
            x = tf.tanh(x @ (self.weights * 2)) if tf.reduce_sum(x) > 0 else x @ self.weights
        return {"y": x, "calls": self.calls.assign_add(1), "label": self.label}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="word")])
    def embed(self, word):
        return {"y": tf.gather(self.embedding, self.table.lookup(word)) @ self.weights}


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stateful")
    (folder / "words.txt").write_text("zero\none\ntwo\n")
    module = Stateful(folder / "words.txt")
    tf.saved_model.save(module, str(folder / "model"), {"serving_default": module.loop, "embed": module.embed})
    (folder / "words.txt").unlink()
    return folder / "model"


COMMANDS = {
    "optimize": ["optimize"],
    "restore": ["restore", "--all"],
    "native": ["compile", "--backend=native"],
    "openvino": ["compile", "--backend=openvino"],
}


@pytest.mark.parametrize(
    "steps",
    [["optimize"], ["native"], ["native", "restore"], ["openvino", "native"], ["native", "openvino"]],
    ids="-".join,
)
def test_a_saved_model_keeps_its_state_tables_and_signatures(cli, stateful, tmp_path, steps):
    out = stateful
    for i, step in enumerate(steps):
        verb, *flags = COMMANDS[step]
        cli(verb, out, "-o", out := tmp_path / str(i), *flags)
    assert ("TfGraftCluster" in ops(out)) == (verb == "compile")
    graph = (out / "saved_model.pb").read_bytes()
    assert (normal(40, 40) / 6)[0].tobytes() not in graph, "weights belong in the checkpoint"
    # Only the engine's programs, which hold the loop beside its source, may make the graph grow.
    assert len(graph) < (stateful / "saved_model.pb").stat().st_size or "native" in steps
    assert_close(load_signature(out, "embed")(word=["two"]), load_signature(stateful, "embed")(word=["two"]))
    original, in_session = load_signature(stateful), load_signature(out)
    first, second = tf.saved_model.load(str(out)), tf.saved_model.load(str(out))
    for _ in range(2):
        expected = original(x=X)
        assert_close(in_session(x=X), expected)
        for loaded in (first, second):
            assert_close(loaded.signatures["serving_default"](x=tf.constant(X)), expected)


def test_results_load_as_a_keras_layer(cli, tmp_path):
    network = keras.Sequential([keras.Input([40]), keras.layers.Dense(64), keras.layers.BatchNormalization()])
    network.export(str(tmp_path / "in"), verbose=False)
    cli("compile", tmp_path / "in", "-o", tmp_path / "out", "--backend=native")
    layer = keras.layers.TFSMLayer(str(tmp_path / "out"), call_endpoint="serving_default")
    assert_close(layer(X), network(X))


def test_signature_keeps_one_and_freezes_what_it_alone_reads(cli, stateful, tmp_path):
    cli("optimize", stateful, "-o", tmp_path / "out", "--signature", "embed")
    assert list(tf.saved_model.load(str(tmp_path / "out")).signatures) == ["embed"]
    assert "AssignAddVariableOp" not in ops(tmp_path / "out")


@pytest.fixture
def tf1_model(tmp_path):
    """Reference variables, one of them in slices, saved in two shards: as a SavedModel and as a .meta."""
    with tf.Graph().as_default() as graph, v1.variable_scope("", use_resource=False):
        x = v1.placeholder(tf.float32, [None, 40], "x")
        weights = v1.get_variable("w", [40, 300], partitioner=v1.fixed_size_partitioner(3, axis=1))
        with tf.device("/cpu:1"):
            bias = v1.get_variable("b", initializer=normal(300))
        y = tf.add(x @ tf.convert_to_tensor(weights), bias, "y")
        v1.train.GradientDescentOptimizer(0.1).minimize(y)
        with v1.Session(graph=graph, config=v1.ConfigProto(device_count={"CPU": 2})) as live:
            live.run(v1.global_variables_initializer())
            builder = v1.saved_model.Builder(str(tmp_path / "saved"))
            signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            builder.add_meta_graph_and_variables(live, ["serve"], signatures)
            builder.add_meta_graph(["train"], signatures, clear_devices=True)
            builder.save()
            binary = tmp_path / "saved/saved_model.pb"
            write_graph(SavedModel.FromString(binary.read_bytes()), binary.with_suffix(".pbtxt"))
            binary.unlink()
            v1.train.Saver().save(live, str(tmp_path / "trained"))
            return live.run(y, {x: X})


def test_a_text_model_with_slices_shards_and_other_tags(cli, tmp_path, tf1_model):
    assert len(list((tmp_path / "saved/variables").glob("*.data-*"))) == 2
    cli("optimize", tmp_path / "saved", "-o", tmp_path / "out")
    assert "VariableV2" not in ops(tmp_path / "out")
    for tag in ("serve", "train"):
        assert_close(load_signature(tmp_path / "out", tags=[tag])(x=X)["y"], tf1_model)


@pytest.mark.parametrize("source", ["saved", "trained.meta"])
def test_freezing_to_a_graph_def_and_back(cli, tmp_path, tf1_model, source):
    flags = ["--outputs=y"] if source.endswith(".meta") else []
    cli("optimize", tmp_path / source, "-o", tmp_path / "frozen.pbtxt", "--format=graphdef", *flags)
    assert_close(run(tmp_path / "frozen.pbtxt", "y:0", x=X), tf1_model)
    cli("optimize", tmp_path / "frozen.pbtxt", "-o", tmp_path / "again", "--format=savedmodel")
    assert_close(load_signature(tmp_path / "again")(x=X)["y"], tf1_model)


def test_a_graph_def_keeps_state_behind_an_op_to_run_once(cli, stateful, tmp_path):
    flags = ["--format=graphdef", "--signature=serving_default"]
    done = cli.attempt("optimize", stateful, "-o", tmp_path / "out.pb", *flags)
    setup = done.stderr.split("run '")[1].split("'")[0]
    with load_graph(tmp_path / "out.pb") as loaded:
        loaded.run(setup)
        calls = done.stdout.split("calls is ")[1].split()[0]
        assert [loaded.run(calls, {"serving_default_x:0": X}) for _ in range(2)] == [1, 2]


@pytest.fixture
def graph(tmp_path):
    with graph_file(tmp_path / "in.pbtxt"):
        x, training = v1.placeholder(tf.float32, [None, 40], "x"), v1.placeholder(tf.bool, [], "training")
        hidden = tf.nn.relu(dense(x, 8), "hidden")
        tf.identity(
            tf.cond(training, lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden) * tf.cast(tf.shape(x)[0], tf.float32),
            "y",
        )
    return tmp_path / "in.pbtxt"


def test_set_and_shapes_fold_what_they_settle(cli, graph, tmp_path):
    report = cli(
        "optimize", graph, "-o", tmp_path / "out.pb", "--set", "training=False", "--inputs", " x = 3X? ", "--verify"
    )
    assert report["check"]["status"] == "passed"
    assert not {"If", "Shape", "RandomUniform"} & set(ops(tmp_path / "out.pb"))
    assert_close(run(tmp_path / "out.pb", "y:0", x=X), run(graph, "y:0", x=X, training=False))


def test_a_feed_hides_its_producer(cli, graph, tmp_path):
    cli("optimize", graph, "-o", tmp_path / "out.pb", "--inputs=hidden,x,training", "--outputs=y")
    assert "MatMul" not in ops(tmp_path / "out.pb")
    feeds = {"x": X, "hidden": normal(5, 8), "training": False}
    assert_close(run(tmp_path / "out.pb", "y:0", **feeds), run(graph, "y:0", **feeds))


def test_a_scalar_feed_stays_a_scalar_in_a_graph_too_old_for_scalar_placeholders(cli, tmp_path):
    with tf.Graph().as_default() as old:
        tf.identity(tf.parallel_stack([tf.constant(1.0, name="x"), 2.0]), name="y")
    graph_def = old.as_graph_def()
    graph_def.versions.producer = 21
    write_graph(graph_def, tmp_path / "in.pb")
    cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "once.pb", "--inputs=x", "--outputs=y")
    cli("optimize", tmp_path / "once.pb", "-o", tmp_path / "twice.pb")
    for result in ("once.pb", "twice.pb"):
        assert_close(run(tmp_path / result, "y:0", x=np.float32(5)), np.float32([5, 2]))


def test_text_as_an_editor_saves_it_gives_the_same_bytes(cli, graph, tmp_path):
    (tmp_path / "edited.PBTXT").write_bytes(b"\xef\xbb\xbf" + graph.read_bytes().replace(b"\n", b"\r\n"))
    cli("optimize", graph, "-o", tmp_path / "clean.pb")
    cli("optimize", tmp_path / "edited.PBTXT", "-o", tmp_path / "edited.pb")
    assert (tmp_path / "clean.pb").read_bytes() == (tmp_path / "edited.pb").read_bytes()


def test_unknown_ops_and_attrs_pass_through(cli, tmp_path):
    graph_def = v1.GraphDef()
    graph_def.node.add(name="a", op="Mystery").attr["secret"].list.f.extend([1.5, -0.0])
    graph_def.node.add(name="b", op="Mystery", input=["a:3", "^a"], device="/device:CPU:0")
    write_graph(graph_def, tmp_path / "in.pb")
    cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--outputs=b:1", "--disable=control-edges")
    assert read_graph(tmp_path / "out.pb").node == graph_def.node


def test_an_old_placeholder_with_a_scalar_shape_takes_any(cli, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.raw_ops.Shape(input=v1.placeholder(tf.float32, [], "x"), name="y")
    graph_def = graph.as_graph_def()
    graph_def.ClearField("versions")
    write_graph(graph_def, tmp_path / "in.pb")
    cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb")
    assert list(run(tmp_path / "out.pb", "y:0", x=X)) == [3, 40]


def test_a_result_can_be_saved_again(cli, tmp_path, tf1_model):
    cli("optimize", tmp_path / "trained.meta", "-o", tmp_path / "out", "--outputs=y")
    with session() as loaded, loaded.graph.as_default():
        meta_graph = v1.saved_model.load(loaded, ["serve"], str(tmp_path / "out"))
        v1.train.Saver(saver_def=meta_graph.saver_def).save(loaded, str(tmp_path / "resaved"), write_meta_graph=False)
    assert [np.prod(shape) for _, shape in tf.train.list_variables(str(tmp_path / "resaved"))] == [40 * 300]
