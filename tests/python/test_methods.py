"""A rewritten SavedModel is called from Python as its source was."""

import gc
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, load_signature, normal, read_graph
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

X = tf.constant(normal(2, 64))
ROWS = tf.TensorSpec([None, 64])


def function(*specs, **options):
    return tf.function(input_signature=specs or None, autograph=False, **options)


def dropped(report):
    return {each["name"] for each in report["output"]["dropped"]}


def count_in_main_graph(folder, op):
    return sum(node.op == op for node in read_graph(folder).node)


class Heads(NamedTuple):
    empty: tf.Module
    pooling: dict


class Encoder(tf.Module):
    def __init__(self):
        self.w = tf.Variable(normal(64, 32))
        self.inner = tf.Module()
        self.inner.halve = function(ROWS, jit_compile=True)(lambda x: x @ self.w / 2)
        self.heads = Heads(tf.Module(), {"sum": function(ROWS)(lambda x: tf.reduce_sum(x))})

    @function()
    def __call__(self, x, scale=1.0, *, shift=None):
        y = x @ self.w * scale
        return {"parts": (y if shift is None else y + shift["by"], None, [x])}

    @function(tf.RaggedTensorSpec([None, None], tf.int32))
    def embed(self, ids):
        return tf.gather(self.w, ids)


def calls_of_encoder(model):
    answers = [model(X), model(X, 2.0), model(x=X, shift={"by": X[0, :32]}), model.inner.halve(X)]
    answers += [model.heads[1]["sum"](X), model.embed(tf.ragged.constant([[1, 2], [], [63]]))]
    return tf.nest.map_structure(lambda each: 0 if each is None else each, answers, expand_composites=True)


def assert_same_calls(actual, expected, tolerance=1e-4):
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    assert_close(*(tf.nest.flatten(each, expand_composites=True) for each in (actual, expected)), tolerance)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    module, folder = Encoder(), tmp_path_factory.mktemp("encoder") / "in"
    expected = calls_of_encoder(module)
    tf.saved_model.save(module, str(folder), {})
    return folder, expected


def test_methods_survive_each_command_in_turn(cli, tmp_path, encoder):
    source, expected = encoder
    report = cli("compile", source, "-o", tmp_path / "fast", "--backend=native")
    assert report["check"]["status"] == "passed"
    assert {"__call__#2()", "inner.halve()", "heads.1.sum()"} <= {
        each["signature"] for each in report["check"]["outputs"]
    }
    assert (len(report["output"]["methods"]), dropped(report)) == (4, set())
    assert report["offload"]["work_share"] == 1
    cli("restore", tmp_path / "fast", "-o", tmp_path / "plain", "--all")
    assert b"TfGraftCluster" not in (tmp_path / "plain/saved_model.pb").read_bytes()
    cli("precision", tmp_path / "plain", "-o", tmp_path / "half", "--to=float16", "--no-verify")
    for name, tolerance in {"fast": 1e-4, "plain": 1e-4, "half": 1e-2}.items():
        assert_same_calls(calls_of_encoder(tf.saved_model.load(tmp_path / name)), expected, tolerance)
    # Six overloads read the weights.
    assert (tmp_path / "plain/variables/variables.data-00000-of-00001").stat().st_size < 1.5 * 64 * 32 * 4


def test_signature_narrows_methods_and_the_summary_names_the_rest(cli, tmp_path, encoder):
    done = cli.attempt("optimize", encoder[0], "-o", tmp_path / "out", "--signature=inner.halve", "--inputs=x=2x64")
    assert "Dropped __call__#1, __call__#2, __call__#3, embed, heads.1.sum: --signature" in done.stdout
    loaded = tf.saved_model.load(tmp_path / "out")
    assert not hasattr(loaded, "embed")
    assert_close(loaded.inner.halve(X), encoder[1][3])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        loaded.inner.halve(X[:1])
    assert "the methods __call__" in cli.error("optimize", encoder[0], "-o", tmp_path / "no", "--signature=halve")
    assert cli("inspect", encoder[0])["methods"]["inner.halve()"]["outputs"]["output_0"]["shape"] == ["d1", 32]


def test_a_keras_export_shares_its_signatures_work_and_can_be_wrapped(cli, tmp_path):
    images = keras.Input([8, 8, 16])
    keras.Model(images, keras.layers.Dense(80)(keras.layers.Conv2D(16, 3)(images))).export(
        tmp_path / "in", verbose=False
    )
    x = tf.constant(normal(2, 8, 8, 16))
    original = tf.saved_model.load(tmp_path / "in")
    expected = original.serve(x)
    cli("optimize", tmp_path / "in", "-o", tmp_path / "once")
    cli("compile", tmp_path / "once", "-o", tmp_path / "fast", "--backend=native", "--no-verify")
    # The export has two signatures, which share one function with `serve`.
    for name, op in [("once", "Conv2D"), ("fast", "TfGraftCluster")]:
        in_functions = [node.op for each in read_graph(tmp_path / name).library.function for node in each.node_def]
        assert (count_in_main_graph(tmp_path / name, op), in_functions.count(op)) == (2, 1)
        # It outlives the object that it came from.
        serve = tf.saved_model.load(tmp_path / name).serve
        gc.collect()
        assert_close(serve(x), expected)
        layer = keras.layers.TFSMLayer(str(tmp_path / name))
        assert_close(layer(x), expected)
        assert layer(images).shape == (None, 6, 6, 80)

    outer = tf.Module()
    outer.inner = tf.saved_model.load(tmp_path / "fast")
    outer.twice = function(tf.TensorSpec([None, 8, 8, 16]))(lambda x: 2 * outer.inner.serve(x))
    tf.saved_model.save(outer, str(tmp_path / "outer"))
    again = tf.saved_model.load(tmp_path / "outer")
    assert_close(again.twice(x), 2 * expected)
    cli("restore", tmp_path / "outer", "-o", tmp_path / "plain", "--all")
    inner = tf.saved_model.load(tmp_path / "plain").inner
    assert_close(inner.signatures["serve"](x)["output_0"], expected)
    read = tf.saved_model.experimental.read_fingerprint
    assert len({read(str(tmp_path / name)).singleprint() for name in ("in", "once", "fast")}) == 3


class Stateful(tf.Module):
    def __init__(self, vocabulary):
        self.count, self.mean = tf.Variable(5), tf.Variable(1.0)
        self.file = tf.saved_model.Asset(str(vocabulary))
        lines = tf.lookup.TextFileInitializer(self.file, tf.string, -2, tf.int64, -1)
        self.words = tf.lookup.StaticHashTable(lines, -1)
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert(["old"], tf.constant([7], tf.int64))

    @function(tf.TensorSpec([None], tf.string))
    def note(self, words):
        self.seen.insert(words, self.words.lookup(words))
        self.count.assign_add(1)

    @function(tf.TensorSpec([None], tf.string))
    def recall(self, words):
        return {"seen": self.seen.lookup(words), "count": self.count + 0}

    @function()
    def text(self):
        return tf.io.read_file(self.file)

    @function()
    def normalize(self, x, training=False):
        return x - (self.mean.assign(tf.reduce_mean(x)) if training else self.mean)


def test_methods_and_signatures_share_state(cli, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\nc\n")
    module = Stateful(tmp_path / "words.txt")
    module.text()
    for training in (False, True):
        module.normalize.get_concrete_function(ROWS, training)
    tf.saved_model.save(module, str(tmp_path / "in"), module.recall)
    report = cli("optimize", tmp_path / "in", "-o", tmp_path / "once", "--verify")
    assert (report["check"]["status"], dropped(report)) == ("passed", {"normalize#2"})
    assert not dropped(cli("optimize", tmp_path / "once", "-o", tmp_path / "twice"))
    words = tf.constant(["old", "c", "b"])
    assert_close(load_signature(tmp_path / "twice")(words=["old"])["seen"], np.array([7]))

    loaded, other = (tf.saved_model.load(tmp_path / "twice") for _ in range(2))
    assert loaded.note(["c"]) is None
    assert other.recall(words)["seen"].numpy().tolist() == [7, 0, 0]
    assert loaded.mean.name.startswith("tfgraft_seal")
    tf.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    for each in (loaded, tf.saved_model.load(tmp_path / "again")):
        answer = each.signatures["serving_default"](words)
        assert (answer["seen"].numpy().tolist(), int(answer["count"]), int(each.count)) == ([7, 2, 0], 6, 6)
        assert each.text() == b"a\nb\nc\n"
        assert_close(each.normalize(X), X - 1)


def test_methods_that_differ_only_in_order_or_in_weights_are_kept_apart(cli, tmp_path):
    module = tf.Module()
    module.a, module.b = tf.Variable(1.0), tf.Variable(1.0)
    bump, read = function()(lambda: module.a.assign_add(1.0) * 0), function()(lambda: module.a + 0)
    module.before = function(ROWS)(lambda x: (read() + x, bump())[0])
    module.after = function(ROWS)(lambda x: (bump(), read() + x)[1])
    module.other = function(ROWS)(lambda x: (module.b + 0 + x, bump())[0])
    module.minus = function(ROWS, ROWS)(lambda x, y: x - y)
    module.flipped = function(ROWS, ROWS)(lambda x, y: y - x)
    tf.saved_model.save(module, str(tmp_path / "in"), module.minus)
    assert cli("inspect", tmp_path / "in")["signatures"]["serving_default"]["called_by"] == ["flipped", "minus"]
    cli("optimize", tmp_path / "in", "-o", tmp_path / "out")
    loaded = tf.saved_model.load(tmp_path / "out")
    answers = [loaded.before(X), loaded.after(X), loaded.other(X), loaded.minus(X, 3 * X), loaded.flipped(X, 3 * X)]
    assert_close(answers, [X + 1, X + 3, X + 1, -2 * X, 2 * X])


def test_set_takes_an_input_from_a_signature_and_drops_its_method(cli, tmp_path):
    module = tf.Module()
    module.scaled = function(ROWS, tf.TensorSpec([]))(lambda x, by: x * by)
    tf.saved_model.save(module, str(tmp_path / "in"), module.scaled)
    assert dropped(cli("optimize", tmp_path / "in", "-o", tmp_path / "out", "--set=by=3")) == {"scaled"}
    assert_close(tf.saved_model.load(tmp_path / "out").signatures["serving_default"](X)["output_0"], 3 * X)
    assert dropped(cli("optimize", tmp_path / "in", "-o", tmp_path / "out.pb", "--format=graphdef")) == {"scaled"}


def test_no_overload_answers_for_one_that_is_dropped(cli, tmp_path):
    module = tf.Module()
    module.scale = function()(lambda x: x * 2 if x.shape[0] == 1 else x * 3)
    module.scale.get_concrete_function(tf.TensorSpec([1]))
    tf.saved_model.save(module, str(tmp_path / "in"), module.scale.get_concrete_function(tf.TensorSpec([None])))
    report = cli("optimize", tmp_path / "in", "-o", tmp_path / "out", "--signature=serving_default")
    assert dropped(report) == {"scale#1", "scale#2"}
    assert not hasattr(tf.saved_model.load(tmp_path / "out"), "scale")


def test_containers_lead_to_the_same_methods(cli, tmp_path):
    def scaler(factor):
        inner = tf.Module()
        inner.scale = function(ROWS)(lambda x: x * factor)
        return inner

    module = tf.Module()
    module.heads = [scaler(2.0), scaler(3.0), tf.Module()]
    module.named = {"a.b": scaler(4.0), "a": {"b": scaler(5.0)}}
    tf.saved_model.save(module, str(tmp_path / "in"))
    cli("optimize", tmp_path / "in", "-o", tmp_path / "out")
    loaded = tf.saved_model.load(tmp_path / "out")
    answers = [each.scale(X) for each in (loaded.heads[-2], loaded.named["a.b"], loaded.named["a"]["b"])]
    assert_close(answers, [3 * X, 4 * X, 5 * X])


def test_verify_calls_a_method_that_shares_a_signature(cli, tmp_path):
    module = tf.Module()
    module.minus = function(ROWS, ROWS)(lambda x, y: x - y)
    tf.saved_model.save(module, str(tmp_path / "in"), module.minus)
    cli("optimize", tmp_path / "in", "-o", tmp_path / "out")
    # A Session runs none of the functions.
    saved = SavedModel.FromString((tmp_path / "out/saved_model.pb").read_bytes())
    for each in saved.meta_graphs[0].graph_def.library.function:
        for node in each.node_def:
            node.op = node.op.replace("Sub", "Mul")
    (tmp_path / "out/saved_model.pb").write_bytes(saved.SerializeToString())
    done = cli.attempt("verify", tmp_path / "in", tmp_path / "out")
    assert (done.returncode, "under tf.saved_model.load" in done.stdout) == (1, True)
