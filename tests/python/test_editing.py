"""tfgraft.edit, judged by what TensorFlow computes from the models that it saves."""

import os
import re
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, graph_file, load_signature, normal, ops, read_graph, run, v1

import tfgraft

MANUAL = Path(__file__).parents[2] / "docs/editing.md"
X = normal(2, 4)
W = normal(4, 3)
IMAGES = normal(2, 8, 8, 3)

pytestmark = pytest.mark.filterwarnings("ignore:no --outputs given")


def refused(message, error=tfgraft.BadInputError):
    return pytest.raises(error, match=re.escape(message))


def only(items):
    (item,) = items
    return item


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A Keras model, and the folder that holds its export as `model`."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input([8, 8, 3], name="image"), *layers, keras.layers.Dense(5, "softmax")])
    folder = tmp_path_factory.mktemp("classifier")
    model.export(folder / "model", verbose=False)
    return model, folder


@pytest.fixture
def run_job(classifier, monkeypatch):
    """Runs the code under a heading of the manual, and checks that the folder it saves has only stock ops."""

    def run_job(heading, saved):
        code = re.search(rf"### {heading}\n\n```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        assert len(code.splitlines()) <= 10
        monkeypatch.chdir(classifier[1])
        exec(code, {})
        assert all(hasattr(tf.raw_ops, op) and "TfGraft" not in op for op in ops(classifier[1] / saved))
        return classifier[1] / saved

    return run_job


def assert_both_loaders_answer(folder, feeds, expected):
    loaded = tf.saved_model.load(folder)
    from_python = loaded.signatures["serving_default"](**{key: tf.constant(each) for key, each in feeds.items()})
    for answers in (from_python, load_signature(folder)(**feeds)):
        assert answers.keys() == expected.keys()
        assert_close(dict(answers), expected)
    return loaded


def test_the_manual_puts_preprocessing_in_front(classifier, run_job):
    with pytest.warns(UserWarning, match="the method 'serve' is dropped"):
        folder = run_job("Put preprocessing in front", "with_preprocessing")
    pixels = np.random.default_rng(0).integers(256, size=[2, 13, 21, 3], dtype="uint8")
    expected = classifier[0](tf.image.resize(pixels, [8, 8]) / 127.5 - 1)
    assert_both_loaders_answer(folder, {"image": pixels}, {"output_0": expected})
    assert_close(load_signature(folder, "serve")(image=pixels), {"output_0": expected})


def test_the_manual_replaces_an_op(classifier, run_job):
    conv, pool, head = classifier[0].layers
    expected = head(pool(tf.nn.leaky_relu(tf.nn.conv2d(IMAGES, conv.kernel, 1, "VALID") + conv.bias, 0.1)))
    loaded = assert_both_loaders_answer(run_job("Replace an op", "leaky"), {"image": IMAGES}, {"output_0": expected})
    assert_close(loaded.serve(IMAGES), expected)


def test_the_manual_exposes_an_inner_tensor(classifier, run_job, capsys):
    folder = run_job("Expose an inner tensor", "with_features")
    assert f"# {capsys.readouterr().out}" in MANUAL.read_text()
    conv, pool, _ = classifier[0].layers
    expected = {"output_0": classifier[0](IMAGES), "features": pool(conv(IMAGES))}
    loaded = assert_both_loaders_answer(folder, {"image": IMAGES}, expected)
    assert loaded.signatures["serving_default"].structured_outputs["features"].shape.as_list() == [None, 8]
    assert_close(loaded.serve(IMAGES), expected["output_0"])


def test_a_head_is_cut_off_and_given_more_classes(classifier, tmp_path):
    kernel, bias, features = normal(8, 7), normal(7), normal(2, 8)
    with tfgraft.edit(classifier[1] / "model") as model:
        head = only(model.match("BiasAdd(MatMul(features, kernel), bias)")).values
        assert_close(head["kernel"].numpy(), classifier[0].layers[-1].kernel.numpy(), 0)
        head["kernel"].assign(kernel)
        with refused("(BiasAdd) cannot run with its attrs on inputs of these shapes"):
            model.save(tmp_path / "out")
        assert not os.listdir(tmp_path)
        head["bias"].assign(bias)
        with pytest.warns(UserWarning, match="whose inputs changed"):
            model.signature.cut_at("features", head["features"])
        assert list(model.signature.inputs) == ["features"]
        report = model.save(tmp_path / "out")
    assert [each["name"] for each in report["dropped"]] == ["serve"]
    assert "Conv2D" not in ops(tmp_path / "out")
    expected = {"output_0": tf.nn.softmax(features @ kernel + bias)}
    loaded = assert_both_loaders_answer(tmp_path / "out", {"features": features}, expected)
    assert loaded.signatures["serving_default"].structured_outputs["output_0"].shape.as_list() == [None, 7]


class Counter(tf.Module):
    def __init__(self):
        self.calls = tf.Variable(0.0)
        self.w = tf.Variable(W)

    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([])], autograph=False)
    def __call__(self, x, scale):
        return {"y": x @ self.w + self.calls.assign_add(1.0), "scaled": tf.exp(x) * scale}


def test_a_variable_is_changed_in_the_checkpoint_and_an_output_goes_with_its_input(tmp_path):
    module = Counter()
    tf.saved_model.save(module, tmp_path / "in", module.__call__)
    with tfgraft.edit(tmp_path / "in") as model:
        calls = only(model.find(op="AssignAddVariableOp")).inputs[0]
        assert calls.numpy() == 0
        calls.assign(np.float32(10))
        with refused("has the shape [], not [2]"):
            calls.assign(np.zeros(2, "float32"))
        with pytest.warns(UserWarning, match="'__call__' is dropped"):
            model.signature.remove_input("scale")
        with refused("needs the placeholder"):
            model.save(tmp_path / "out")
        model.signature.remove_output("scaled")
        with refused("is the only output"):
            model.signature.remove_output("y")
        model.save(tmp_path / "out")
    assert "Exp" not in ops(tmp_path / "out")
    loaded = assert_both_loaders_answer(tmp_path / "out", {"x": X}, {"y": X @ W + 11})
    assert_close(loaded.signatures["serving_default"](x=tf.constant(X))["y"], X @ W + 12)


def test_a_write_still_waits_for_a_read_that_an_edit_takes_from_its_inputs(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def add(x):
        before = module.total.read_value()
        module.total.assign(before + x)
        return {"before": before}

    tf.saved_model.save(module, tmp_path / "in", add)
    with tfgraft.edit(tmp_path / "in") as model:
        write = only(node for node in model.find(op="AssignVariableOp") if node.inputs[1].node.op == "AddV2")
        assert "ReadVariableOp" in [node.op for node in write.controls]


@pytest.fixture(scope="module")
def layer_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("layer") / "in.pb"
    with graph_file(path):
        x = v1.placeholder(tf.float32, [None, 4], "x")
        with tf.device("/device:CPU:0"):
            product = tf.matmul(x, tf.constant(W, name="w"), name="dense/product")
        tf.nn.relu(product, "y")
        tf.split(x, 2, axis=1, name="halves")
    return path


@pytest.fixture
def layer(layer_file):
    with tfgraft.edit(layer_file) as model:
        yield model


def test_nodes_are_found_and_read(layer):
    product = layer.node("dense/product")
    assert layer.find("dense/*") == layer.find(op="MatMul") == (product,)
    assert (product.op, product.device, product.graph) == ("MatMul", "/device:CPU:0", layer)
    assert (product.attrs["T"], product.attrs["transpose_a"]) == (tf.float32, False)
    assert [each.name for each in product.inputs] == ["x:0", "w:0"]
    assert [each.name for each in layer.value("x").readers] == ["dense/product", "halves"]
    assert_close(product.inputs[1].numpy(), W, 0)
    match = only(layer.match("Elu|Relu(product=MatMul(_, w=Const))"))
    assert match == (layer.node("y"), {"product": product.output, "w": layer.value("w")})
    assert not layer.match("MatMul(same, same)")
    assert layer.add("ConcatV2", product, product, 0).output.shape == ("x[0]*2", 3)
    rows = layer.signature.add_input("rows", "int32", ["batch", None])
    assert layer.add("Transpose", rows, [1, 0]).output.shape == ("rows[1]", "batch")


@pytest.mark.parametrize(
    "array",
    [
        np.array([b"a\0", b"", b"\xff"], object),
        np.array([[True]]),
        np.float16([-0.0, np.inf]),
        np.zeros([0, 2], "uint8"),
    ],
    ids=lambda array: array.dtype.name,
)
def test_a_constant_reaches_tensorflow_unchanged(layer, tmp_path, array):
    constant = layer.constant(array)
    layer.signature.add_output("constant", constant)
    layer.save(tmp_path / "out.pb")
    assert_close([constant.numpy(), run(tmp_path / "out.pb", "constant:0")], [array, array], 0)


def test_fetched_names_follow_insertions(layer, tmp_path):
    relu = layer.node("y")
    relu.output.insert("Neg").insert("AddV2", 1)
    layer.value("halves:1").insert("Square")
    scaled = layer.value("dense/product").insert("Mul", 2)
    layer.value("x").insert("Abs")
    assert (relu.name, scaled.node.device) == ("y/original", "/device:CPU:0")
    layer.save(tmp_path / "out.pb")
    expected = [1 - np.maximum(abs(X) @ W * 2, 0), abs(X)[:, :2], X[:, 2:] ** 2]
    assert_close(run(tmp_path / "out.pb", ["y:0", "halves:0", "halves:1"], x=X), expected)


def test_a_name_that_cannot_follow_is_refused(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.raw_ops.Switch(data=v1.placeholder(tf.float32, name="x"), pred=v1.placeholder(tf.bool), name="y")
    with tfgraft.edit(tmp_path / "in.pb", outputs=["x", "y"]) as model:
        with refused("'x:0' is both fed and fetched"):
            model.value("x").insert("Neg")
        with refused("'y:0' is fetched from a Switch"):
            model.value("y").insert("Neg")


def test_attrs_and_control_edges_are_saved(layer, tmp_path):
    product, x = layer.node("dense/product"), layer.value("x")
    product.set_attrs(transpose_b=True)
    product.set_input(1, W.T * 2)
    layer.delete(layer.node("w"))
    check = layer.add("CheckNumerics", x, message="bad input")
    product.add_control(check)
    assert (product.controls, check.dependents) == ((check,), (product,))
    layer.save(tmp_path / "out.pbtxt")
    assert_close(run(tmp_path / "out.pbtxt", "y:0", x=X), np.maximum(X @ W * 2, 0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad input"):
        run(tmp_path / "out.pbtxt", "y:0", x=X * np.nan)


def test_passes_run_between_edits_and_make_handles_stale(layer, tmp_path):
    scaled = layer.value("w").insert("Mul", 3)
    with refused("there is no pass named 'fold'"):
        layer.run_passes("fold")
    assert scaled.node.op == "Mul"
    assert {each["name"]: each["changes"] for each in layer.run_passes("fold-constants")} == {"fold-constants": 1}
    with refused("the handle of 'Mul' is stale: passes have run", tfgraft.StaleHandleError):
        scaled.insert("Neg")
    assert_close(only(layer.find(op="MatMul")).inputs[1].numpy(), W * 3, 0)
    layer.value("y").insert("Neg")
    layer.save(tmp_path / "out", format="savedmodel")
    assert_close(load_signature(tmp_path / "out")(x=X)["y"], -np.maximum(X @ W * 3, 0))


WRONG_EDITS = {
    "has no node 'z'": lambda m: m.node("z"),
    "'y' has no output 1": lambda m: m.value("y:1"),
    "the pattern 'Relu(x'": lambda m: m.match("Relu(x"),
    "TensorFlow has no op 'Rleu'": lambda m: m.add("Rleu", m.value("x")),
    "takes 2 inputs, not 1": lambda m: m.add("AddV2", m.value("x")),
    "Cast needs a value for DstT": lambda m: m.add("Cast", m.value("x")),
    "has no attr 'beta'": lambda m: m.add("LeakyRelu", m.value("x"), beta=1),
    "'much' is not a float": lambda m: m.add("LeakyRelu", m.value("x"), alpha="much"),
    "is not one of": lambda m: m.add("BiasAdd", m.value("x"), X[0], data_format="WHCN"),
    "BitwiseAnd does not take float32": lambda m: m.add("BitwiseAnd", m.value("x"), 1),
    "a constant of type int32 is needed, not float32": lambda m: m.node("halves").set_input(0, 0.5),
    "needs float32 as input 0, but 'halves/split_dim:0' is int32": lambda m: m.node("y").set_input(
        0, m.value("halves/split_dim")
    ),
    "cannot take its place": lambda m: m.value("y").insert("Cast", DstT="int32"),
    "would give int32": lambda m: m.node("y").replace("Shape", m.value("x")),
    "but the inputs make it": lambda m: m.node("y").set_attrs(T="float64"),
    "cycle: 'dense/product' would depend on 'y'": lambda m: m.node("dense/product").add_control(m.node("y")),
    "'dense/product' still reads it": lambda m: m.delete(m.node("w")),
    "part of the model's interface": lambda m: m.delete(m.node("y")),
    "does not wait for": lambda m: m.node("y").remove_control(m.node("x")),
    "there is a node named 'w' already": lambda m: m.add("Neg", m.value("x"), name="w"),
    "cannot name a node": lambda m: m.add("Neg", m.value("x"), name="a b"),
    "use add_input": lambda m: m.add("Placeholder", dtype="float32"),
    "is not a constant or a variable": lambda m: m.value("y").numpy(),
    "give the values one by one": lambda m: m.add("AddN", [m.value("x"), m.value("x")]),
    "not ('x[0]', 4)": lambda m: m.add("Reshape", m.value("x"), m.value("x").shape),
    "only for references": lambda m: m.add("Cast", m.value("x"), DstT="float32_ref"),
    "has 2 outputs": lambda m: m.add("Neg", m.node("halves")),
    "a Node is needed": lambda m: m.delete("w"),
    "do not fit in float16": lambda m: m.constant(-1e9, "float16"),
    "has no input 'z'; it has x": lambda m: m.signature.remove_input("z"),
    "has 'y' already": lambda m: m.signature.add_output("y", m.value("w")),
}


def test_a_wrong_edit_says_why_and_changes_nothing(layer, tmp_path):
    nodes = layer.find()
    layer.save(tmp_path / "before.pb")
    for message, edit in WRONG_EDITS.items():
        with refused(message):
            edit(layer)
    layer.save(tmp_path / "after.pb")
    assert layer.find() == nodes
    assert (tmp_path / "after.pb").read_bytes() == (tmp_path / "before.pb").read_bytes()


def test_nothing_is_saved_that_tensorflow_refuses_or_that_would_replace_a_model(layer, layer_file, tmp_path):
    with refused("would change the model"):
        layer.save(layer_file, force=True)
    layer.save(tmp_path / "out.pb")
    saved = (tmp_path / "out.pb").read_bytes()
    # We have no shape rule for this op, which needs square matrices.
    layer.value("w").insert("MatrixSquareRoot")
    with refused("exists"):
        layer.save(tmp_path / "out.pb")
    with refused("TensorFlow refuses the edited model"):
        layer.save(tmp_path / "out.pb", force=True)
    assert os.listdir(tmp_path) == ["out.pb"]
    assert (tmp_path / "out.pb").read_bytes() == saved


def test_a_handle_serves_only_its_own_open_model(layer, layer_file, tmp_path):
    with tfgraft.edit(layer_file) as other:
        x = other.value("x")
        with refused("belongs to another model"):
            layer.node("y").set_input(0, x)
    with refused("the model is closed", tfgraft.StaleHandleError):
        x.insert("Neg")
    with refused("missing.pb"):
        tfgraft.edit(tmp_path / "missing.pb")
    layer_x = layer.value("x")
    if (child := os.fork()) == 0:
        os._exit(0 if "forked" in repr(layer_x) else 1)
    assert os.waitpid(child, 0)[1] == 0
    os.kill(layer._server.process.pid, signal.SIGKILL)
    with refused("the process that held the model ended", tfgraft.Error):
        layer.find()


def recur(x, activation, shift):
    def step(i, h):
        h = tf.cond(i > 0, lambda: activation(h @ weights), lambda: h)
        return i + 1, shift(tf.tanh(h))

    weights = tf.constant(normal(4, 4))
    return tf.while_loop(lambda i, h: i < 3, step, [0, x])[1]


@pytest.mark.parametrize("v1_flow", [False, True])
def test_edits_reach_a_branch_inside_a_loop(tmp_path, v1_flow):
    with graph_file(tmp_path / "in.pb", v1_flow):
        tf.identity(recur(v1.placeholder(tf.float32, [None, 4], "x"), tf.nn.relu, lambda h: h), "y")
    with tfgraft.edit(tmp_path / "in.pb", outputs="y") as model:
        relu, tanh = only(model.find(op="Relu")), only(model.find(op="Tanh"))
        assert relu.output.shape == ("x[0]", 4)
        assert_close(only(model.find(op="MatMul")).inputs[1].numpy(), normal(4, 4), 0)
        relu.replace("Elu", *relu.inputs)
        tanh.output.insert("AddV2", 0.5)
        with refused("same TensorFlow 1 loop" if v1_flow else "is in the main graph, so it cannot be used in a body"):
            tanh.set_input(0, model.value("x"))
        with refused("inside a loop" if v1_flow else "cannot be used in the main graph"):
            model.signature.add_output("inner", tanh)
        model.save(tmp_path / "out.pb")
        if v1_flow:
            relu.output.replace_uses(X)
            with refused("no longer come from opposite branches"):
                model.save(tmp_path / "broken.pb")
        else:
            loop = tanh.graph.caller
            assert (loop.bodies["body"], relu.graph.caller.graph) == (tanh.graph, tanh.graph)
            model.value("y").node.set_input(0, model.value("x"))
            model.delete(loop, *(reader for output in loop.outputs for reader in output.readers))
            with refused("its loop or branch was deleted", tfgraft.StaleHandleError):
                relu.output.insert("Neg")
    expected = recur(tf.constant(X), tf.nn.elu, lambda h: h + 0.5)
    assert_close(run(tmp_path / "out.pb", "y:0", x=X), expected)


def test_a_function_is_edited_in_one_of_the_two_loops_that_call_it(tmp_path):
    weights = tf.Variable(normal(4, 4))
    step = tf.function(lambda h: [tf.sin(h @ weights)], autograph=False)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])], autograph=False)
    def twice(x):
        for _ in range(2):
            (x,) = tf.while_loop(lambda h: True, step, [x], maximum_iterations=2)
        return x

    with tfgraft.edit(twice) as model:
        first, _ = model.find(op=["While", "StatelessWhile"])
        body = first.bodies["body"]
        sin = only(body.find(op="Sin"))
        sin.replace("Cos", *sin.inputs)
        only(body.find(op="MatMul")).inputs[1].assign(normal(4, 4, seed=1))
        model.save(tmp_path / "out")
    expected = X
    for activation in (np.cos, np.cos, np.sin, np.sin):
        expected = activation(expected @ normal(4, 4, seed=1))
    assert_both_loaders_answer(tmp_path / "out", {"x": X}, {"output_0": expected})


def test_a_hundred_thousand_edits(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(v1.placeholder(tf.int32, [], "x"), "y")
    with tfgraft.edit(tmp_path / "in.pb") as model:
        # At the head of a growing chain, where a check for cycles that walked the graph would take quadratic time.
        x = model.value("x")
        for _ in range(100_000):
            x.insert("Neg")
        model.save(tmp_path / "out.pb", verify=False)
    nodes = {node.name: node for node in read_graph(tmp_path / "out.pb").node}
    name, length = nodes["y"].input[0], 0
    while nodes[name].op == "Neg":
        name, length = nodes[name].input[0], length + 1
    assert (name, length) == ("x", 100_000)
