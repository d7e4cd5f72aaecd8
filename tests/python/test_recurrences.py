"""LSTM and GRU loops as one node, lookups as one lookup, and slices pushed back."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, dense, graph_file, load_signature, normal, ops, run, v1
from tfgraft._plugin import finish_profile, start_profile

UNITS = 8


def changes(report, name):
    return next(each["changes"] for each in report["passes"] if each["name"] == name)


def export(folder, build, features=5):
    keras.utils.set_random_seed(0)
    x = keras.Input([None, features], name="x")
    network = keras.Model(x, build(x))
    for weight in network.weights:
        weight.assign(normal(*weight.shape) / 3)
    network.export(str(folder), verbose=False)
    return folder


def lstm(**options):
    return keras.layers.LSTM(UNITS, **options)


LAYERS = {
    "lstm": lambda: lstm(),
    "lstm with sequences and states": lambda: lstm(return_sequences=True, return_state=True),
    "lstm backwards without bias": lambda: lstm(go_backwards=True, use_bias=False),
    "gru": lambda: keras.layers.GRU(UNITS, return_sequences=True),
    "gru that resets first": lambda: keras.layers.GRU(UNITS, reset_after=False),
    "both directions": lambda: keras.layers.Bidirectional(lstm(return_sequences=True)),
}


def assert_offloaded_whole_and_restores(cli, model, backend, requests):
    out, back = model.with_name("out"), model.with_name("back")
    flags = ["--signature=serving_default", f"--backend={backend}", "--no-verify", "--must-compile"]
    cli("compile", model, "-o", out, *flags)
    assert not {"While", "StatelessWhile"} & set(ops(out))
    cli("restore", out, "-o", back, "--all")
    original, *rewritten = map(load_signature, (model, out, back))
    for x in requests:
        for each in rewritten:
            assert_close(each(x=x), original(x=x))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_recurrent_layer_is_offloaded_whole_and_restores(cli, tmp_path, layer):
    model = export(tmp_path / "in", LAYERS[layer]())
    struck = normal(3, 4, 5)
    struck[1, 2, 0] = np.nan
    assert_offloaded_whole_and_restores(cli, model, "openvino", [normal(1, 1, 5), normal(4, 7, 5), struck])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: lstm(activation="relu")(x),
        lambda x: lstm(recurrent_activation="hard_sigmoid")(x),
        lambda x: keras.layers.SimpleRNN(UNITS)(x),
    ],
    ids=["another activation", "another gate", "another cell"],
)
def test_other_loops_stay_loops(cli, tmp_path, build):
    model = export(tmp_path / "in", build)
    assert changes(cli("optimize", model, "-o", tmp_path / "out", "--enable=recurrences"), "recurrences") == 0
    x = normal(2, 4, 5)
    x[0, 2:] = 0
    assert_close(load_signature(tmp_path / "out")(x=x), load_signature(model)(x=x))


def from_first_step(layer):
    """With a first state that is not zeros, so that it differs from the output of a row that has not begun."""
    return lambda x, mask: layer(x, mask=mask, initial_state=[keras.layers.Dense(UNITS)(x[:, 0])])


MASKED_LAYERS = {
    **LAYERS,
    "lstm that gives zeros": lambda: lstm(return_sequences=True, return_state=True, zero_output_for_mask=True),
    "last output that may be zeros": lambda: lstm(zero_output_for_mask=True),
    "first state": lambda: from_first_step(keras.layers.GRU(UNITS, return_sequences=True, return_state=True)),
    "first state and last output": lambda: from_first_step(keras.layers.GRU(UNITS)),
}


@pytest.mark.parametrize("layer", MASKED_LAYERS)
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_a_masked_layer_runs_whole_on_the_native_engine_and_restores(cli, tmp_path, layer):
    model = export(tmp_path / "in", lambda x: MASKED_LAYERS[layer]()(x, mask=x[:, :, 0] > 0))
    gaps = normal(3, 6, 5)
    gaps[0, :, 0] = gaps[:, 2, 0] = -1
    gaps[:, 2, 1] = np.nan
    assert_offloaded_whole_and_restores(cli, model, "native", [np.ones([1, 1, 5]), normal(9, 7, 5), gaps])


def write_v1_lstm(path, also_output=None, with_lengths=False):
    """As dynamic_rnn builds it, with TensorArrays and one kernel for the joined input and state."""
    with graph_file(path, v1_flow=True):
        x = v1.placeholder(tf.float32, [None, None, 5], "x")
        steps, kernel = tf.shape(x)[0], tf.constant(normal(5 + UNITS, 4 * UNITS) / 3)
        inputs, bias = tf.TensorArray(tf.float32, steps).unstack(x), tf.constant(normal(4 * UNITS))

        zeros = tf.zeros([tf.shape(x)[1], UNITS])
        lengths = v1.placeholder(tf.int32, [None], "lengths") if with_lengths else None
        bound = tf.minimum(steps, tf.maximum(1, tf.reduce_max(lengths))) if with_lengths else steps

        def step(t, outputs, last_c, last_h):
            i, j, f, o = tf.split(tf.nn.bias_add(tf.concat([inputs.read(t), last_h], 1) @ kernel, bias), 4, 1)
            c = last_c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
            h = tf.tanh(c) * tf.sigmoid(o)
            if not with_lengths:
                return t + 1, outputs.write(t, c if also_output == "c" else h), c, h
            ended = t >= lengths
            output = v1.where(ended, last_h if also_output == "last h" else zeros, h)
            return t + 1, outputs.write(t, output), v1.where(ended, last_c, c), v1.where(ended, last_h, h)

        _, outputs, _, h = v1.while_loop(
            lambda t, *_: t < bound, step, [0, tf.TensorArray(tf.float32, steps), zeros, zeros]
        )
        tf.identity(outputs.stack(), "y")
        tf.identity(h, "h")


@pytest.mark.parametrize(("also_output", "found"), [(None, 1), ("c", 0)])
def test_a_tensorflow_1_loop(cli, tmp_path, also_output, found):
    write_v1_lstm(tmp_path / "in.pb", also_output)
    flags = ["--outputs=y,h", "--backend=openvino", "--no-verify"]
    assert changes(cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags), "recurrences") == found
    x = normal(6, 3, 5)
    assert_close(run(tmp_path / "out.pb", ["y:0", "h:0"], x=x), run(tmp_path / "in.pb", ["y:0", "h:0"], x=x))


@pytest.mark.parametrize(("also_output", "found"), [(None, 1), ("last h", 0)])
@pytest.mark.parametrize("backend", ["native", "openvino"])
def test_a_loop_with_a_length_for_each_row(cli, tmp_path, also_output, found, backend):
    source, out = tmp_path / "in.pb", tmp_path / "out.pb"
    write_v1_lstm(source, also_output, with_lengths=True)
    report = cli("compile", source, "-o", out, "--outputs=y,h", f"--backend={backend}", "--no-verify")
    assert changes(report, "recurrences") == found
    x = normal(6, 3, 5)
    for lengths in ([6, 1, 3], [2, 0, 4], [0, 0, 0], [-1, 9, 2]):
        assert_close(*(run(model, ["y:0", "h:0"], x=x, lengths=lengths) for model in (out, source)))
    for lengths in ([2], [2, 2]):
        with pytest.raises(tf.errors.InvalidArgumentError):
            run(out, "y:0", x=x, lengths=lengths)


def write_lookups(path, join, shared=False):
    with graph_file(path):
        ids = v1.placeholder(tf.int32, [None, 5], "ids")
        tables = [tf.constant(normal(10 + i, 4, seed=i)) for i in range(5)]
        rows = join([tf.gather(table, ids[:, i]) for i, table in enumerate(tables)])
        y = dense(tf.reshape(rows, [-1, 20]), 3)
        tf.identity(y + (tf.gather(tables[2], ids[:, 0])[:, :3] if shared else 0.0), "y")


IDS = np.array([[9, 10, 11, 12, 13], [0, 1, 2, 3, 4]], "int32")


@pytest.mark.parametrize(
    "join", [lambda rows: tf.stack(rows, 1), lambda rows: tf.concat(rows, 1)], ids=["stack", "concat"]
)
@pytest.mark.parametrize(
    "words", [["optimize"], ["compile", "--backend=openvino", "--no-verify"]], ids=lambda words: words[0]
)
def test_merged_lookups_still_report_an_index_past_its_own_table(cli, tmp_path, join, words):
    write_lookups(tmp_path / "in.pb", join)
    cli(*words, tmp_path / "in.pb", "-o", tmp_path / "out.pb")
    assert ops(tmp_path / "out.pb").count("GatherV2") == (words == ["optimize"])
    assert_close(run(tmp_path / "out.pb", "y:0", ids=IDS), run(tmp_path / "in.pb", "y:0", ids=IDS))
    for bad in ([10, 0, 0, 0, 0], [0, -1, 0, 0, 0], [0, 0, 0, 0, 2**31 - 1]):
        with pytest.raises(tf.errors.InvalidArgumentError):
            run(tmp_path / "out.pb", "y:0", ids=[bad])


def test_a_table_that_is_read_elsewhere_is_not_copied(cli, tmp_path):
    write_lookups(tmp_path / "in.pb", lambda rows: tf.stack(rows, 1), shared=True)
    assert changes(cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb"), "lookups") == 0


@pytest.mark.parametrize(
    ("mix", "fires"),
    [
        (tf.nn.relu, True),
        (lambda h: h - tf.reduce_mean(h, -1, True), True),
        (lambda h: tf.cumsum(h, 1), False),
        (lambda h: h - tf.reduce_mean(h, 1, True), False),
        (lambda h: tf.reverse(h, [1]), False),
    ],
    ids=["elementwise", "across features", "running sum", "across positions", "reversed"],
)
def test_a_slice_goes_back_only_through_what_keeps_positions_apart(cli, tmp_path, mix, fires):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 16, 32], "x")
        tf.identity(mix(x @ normal(32, 32))[:, 3], "y")
    assert bool(changes(cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb"), "push-slices")) == fires
    x = normal(2, 16, 32)
    assert_close(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x))


def test_layers_that_read_an_embedding_look_up_its_products(cli, tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input([None], dtype="int32", name="x")
    rows = keras.layers.Embedding(11, 5, mask_zero=True, embeddings_initializer="random_normal")(ids)
    both_ways = keras.layers.Bidirectional(keras.layers.GRU(UNITS))(rows)
    unmasked = lstm()(keras.layers.Embedding(11, 6, embeddings_initializer="random_normal")(ids))
    keras.Model(ids, {"y": keras.layers.Concatenate()([both_ways, unmasked])}).export(
        str(tmp_path / "in"), verbose=False
    )
    cli("compile", tmp_path / "in", "-o", tmp_path / "out", "--backend=native", "--no-verify", "--must-compile")
    original, compiled = load_signature(tmp_path / "in"), load_signature(tmp_path / "out")
    start_profile()
    for shape in ([1, 1], [3, 7], [40, 30]):
        x = np.random.default_rng(0).integers(-3, 11, shape)
        assert_close(compiled(x=x), original(x=x))
    steps = [line.split("\t") for line in finish_profile().splitlines()]
    # Only the states are left to multiply, for the ten gates of the three layers.
    assert sum(float(step[4]) for step in steps) == (1 + 3 * 7 + 40 * 30) * 10 * UNITS * UNITS
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 11 is not in"):
        compiled(x=[[1, 11]])
