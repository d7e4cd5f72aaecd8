"""Loops, branches, lists and state, each as one program of the engine, in TensorFlow and alone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tfgraft_runtime
from plugin import Counters
from stock import assert_close, dense, load_signature, normal, ops
from tensorflow.compiler.tf2xla.python import xla

ROWS = tf.TensorSpec([None, 8], name="x")
COUNT = tf.TensorSpec([], tf.int32, "count")


def compile_alone(cli, folder, build, *specs, parts=(), flags=(), **options):
    """Returns the original's signature, and the result's in TensorFlow and alone."""
    module = tf.Module()
    module.parts = list(parts)
    function = tf.function(lambda *inputs: {"y": build(*inputs)}, autograph=False, **options)
    tf.saved_model.save(module, str(folder / "in"), function.get_concrete_function(*specs))
    cli("compile", folder / "in", "-o", folder / "out", "--for=standalone", "--backend=native", *flags)
    alone = tfgraft_runtime.load(folder / "out").signatures["serving_default"]
    return load_signature(folder / "in"), load_signature(folder / "out"), alone


def loop(count, step, *state, shapes=None):
    shapes = shapes and [tf.TensorShape([]), *map(tf.TensorShape, shapes)]
    return tf.while_loop(lambda i, *_: i < count, lambda i, *rest: (i + 1, *step(i, *rest)), [0, *state], shapes)[1:]


def nested_loops_and_branches(x, count):
    def step(i, x):
        (inner,) = loop(i, lambda _, h: [tf.tanh(dense(h, 8))], x)
        return [tf.cond(tf.equal(i % 2, 0), lambda: inner + x, lambda: 1 - inner)]

    return loop(count, step, x)[0]


def cases(x, count):
    # An index out of range takes the last branch.
    return tf.switch_case(count - 1, [lambda: dense(x, 3), lambda: x[:, :3], lambda: dense(x, 3, seed=1) * 2])


def growing_cache(x, count):
    def step(_, h, cache):
        cache = tf.concat([cache, dense(h, 8)[:, None]], 1)
        weights = tf.nn.softmax(tf.matmul(h[:, None], cache, transpose_b=True))
        return tf.tanh((weights @ cache)[:, 0]), cache

    h, cache = loop(count, step, x, x[:, None], shapes=[[None, 8], [None, None, 8]])
    return tf.concat([h[:, None], cache], 1)


def cache_that_grows_twice_from_one_start(x, count):
    """Only one of the two may append in place."""

    def step(_, cache):
        longer, other = (tf.concat([cache, sign * dense(cache[-1:], 8)], 0) for sign in (1, -1))
        return [tf.concat([longer, tf.tanh(other[-1:] * 3)], 0)]

    start = tf.pad(x, [[1, 0], [0, 0]])
    return tf.concat([*loop(count, step, start, shapes=[[None, 8]]), start], 0)


def scattered_cache(x, count):
    def step(i, cache, total):
        updated = tf.tensor_scatter_nd_update(cache, [[i % 4]], [tf.reduce_sum(dense(x, 8), 0) + cache[(i + 3) % 4]])
        # This reads the old value after the new one is made.
        return updated, total + cache * updated[0]

    return tf.stack(loop(count, step, tf.constant(normal(4, 8)), tf.zeros([4, 8])))


def lists(x, count):
    def step(i, array, h):
        return array.write(i + 1, h), tf.tanh(dense(h + array.read(i // 2), 8))

    array = tf.TensorArray(tf.float32, 1, dynamic_size=True, clear_after_read=False).write(0, x)
    return loop(count, step, array, x)[0].stack()


def swapped_and_unchanged_values(x, count):
    a, b, c = loop(count, lambda _, a, b, c: (b, a + c, c), x, dense(x, 8), x)
    return tf.stack([a, b, c])


def stops_on_its_data(x, count):
    goes_on = lambda x: tf.reduce_sum(tf.abs(x)) > 1  # noqa: E731
    return tf.while_loop(goes_on, lambda x: [dense(x, 8) * 0 + x / 2], [x], maximum_iterations=count)[0]


def rows_one_by_one(x, count):
    return tf.map_fn(lambda row: tf.sort(dense(row[None], 8)[0])[:count], x, fn_output_signature=tf.float32)


BUILDERS = [nested_loops_and_branches, cases, growing_cache, cache_that_grows_twice_from_one_start, scattered_cache]
BUILDERS += [lists, swapped_and_unchanged_values, stops_on_its_data, rows_one_by_one]


@pytest.mark.parametrize("build", BUILDERS)
def test_a_signature_is_one_program(cli, tmp_path, build):
    original, *ours = compile_alone(cli, tmp_path, build, ROWS, COUNT)
    assert not {"While", "StatelessWhile", "If", "StatelessIf", "StatelessCase"} & set(ops(tmp_path / "out"))
    cli("restore", tmp_path / "out", "-o", tmp_path / "plain", "--all")
    for rows, count in [(1, 0), (3, 1), (2, 5), (3, 2), (70, 19), (2, 5)]:
        x = normal(rows, 8)
        for model in [*ours, load_signature(tmp_path / "plain")]:
            assert_close(model(x=x, count=np.int32(count)), original(x=x, count=count), message=f"{rows}, {count}")
        np.testing.assert_array_equal(x, normal(rows, 8), "the caller's array was written")


def test_xlas_slices_clamp_their_positions(cli, tmp_path):
    def build(x, count):
        def step(i, cache):
            part = xla.dynamic_slice(cache, [i - 2, i], [2, 3])
            return [tf.ensure_shape(xla.dynamic_update_slice(cache, tf.tanh(dense(part, 4)), [count - i, i]), [5, 8])]

        return loop(count, step, x)[0]

    spec = tf.TensorSpec([5, 8], name="x")
    original, *ours = compile_alone(cli, tmp_path, build, spec, COUNT, jit_compile=True)
    for count in (0, 1, 9):
        for model in ours:
            assert_close(model(x=normal(5, 8), count=np.int32(count)), original(x=normal(5, 8), count=count))


def test_a_refusal_inside_a_loop_is_tensorflows_and_the_model_goes_on(cli, tmp_path):
    def build(x, count):
        def step(i, h):
            tf.debugging.assert_less(i, 6, "too many turns")
            return [dense(h, 8) + tf.gather(x, i)]

        return loop(count, step, x)[0]

    original, in_tensorflow, alone = compile_alone(cli, tmp_path, build, ROWS, COUNT)
    for rows, count, complaint in [(2, 3, "ind"), (9, 7, "too many turns")]:
        for model in (original, in_tensorflow):
            with pytest.raises(tf.errors.InvalidArgumentError, match=complaint):
                model(x=normal(rows, 8), count=count)
        with pytest.raises(tfgraft_runtime.Error, match=complaint):
            alone(x=normal(rows, 8), count=np.int32(count))
    assert_close(alone(x=normal(4, 8), count=np.int32(4)), original(x=normal(4, 8), count=4))


def test_a_loop_that_never_ends_stops_at_the_deadline(cli, tmp_path):
    def build(x):
        return tf.while_loop(lambda x: x[0, 0] < 2, lambda x: [tf.tanh(dense(x, 8))], [x])[0]

    alone = compile_alone(cli, tmp_path, build, ROWS, flags=["--no-verify"])[2].with_timeout(0.1)
    with pytest.raises(tfgraft_runtime.DeadlineExceededError):
        alone(x=np.zeros([1, 8], "float32"))
    assert alone(x=np.full([1, 8], 3, "float32"))["y"][0, 0] == 3


def test_a_loop_waits_for_the_assert_that_guards_it(cli, tmp_path):
    def build(x, count):
        with tf.control_dependencies([tf.debugging.assert_less(count, 100, "too many turns")]):
            return loop(count, lambda _, h: [tf.tanh(dense(h, 8))], x)[0]

    alone = compile_alone(cli, tmp_path, build, ROWS, COUNT)[2].with_timeout(20)
    with pytest.raises(tfgraft_runtime.Error, match="too many turns"):
        alone(x=normal(2, 8), count=np.int32(2**31 - 1))


@pytest.mark.parametrize(
    "grow",
    [
        lambda x, count: tf.cast(tf.range(count), tf.float32),
        lambda x, count: tf.tile(x, [count // 8, 1]),
        lambda x, count: tf.one_hot(count // 2, count),
        lambda x, count: tf.raw_ops.TensorListStack(
            input_handle=tf.raw_ops.TensorListReserve(element_shape=[count], num_elements=2, element_dtype=tf.float32),
            element_shape=[count],
            element_dtype=tf.float32,
        ),
    ],
    ids=["range", "tile", "one_hot", "list"],
)
def test_a_number_in_a_request_cannot_ask_for_a_vast_tensor(cli, tmp_path, grow):
    def build(x, count):
        return dense(x, 8) + tf.reduce_sum(grow(x, count))

    original, _, alone = compile_alone(cli, tmp_path, build, ROWS, COUNT, flags=["--no-verify"])
    with pytest.raises(tfgraft_runtime.Error, match="at most 268435456 elements"):
        alone(x=normal(2, 8), count=np.int32(2 * 10**9))
    assert_close(alone(x=normal(2, 8), count=np.int32(24)), original(x=normal(2, 8), count=24))


def test_the_strings_that_a_loop_makes_have_a_limit(cli, tmp_path):
    def build(x, count):
        text = loop(count, lambda _, text: [tf.strings.join([text, "word " * 200])], tf.constant(""))[0]
        return dense(x, 8) + tf.cast(tf.strings.length(text), tf.float32)

    original, _, alone = compile_alone(cli, tmp_path, build, ROWS, COUNT)
    with pytest.raises(tfgraft_runtime.Error, match="bytes of text in one call"):
        alone(x=normal(2, 8), count=np.int32(100_000))
    assert_close(alone(x=normal(2, 8), count=np.int32(3)), original(x=normal(2, 8), count=3))


@pytest.mark.parametrize(("build", "plans_a_token"), [(scattered_cache, 0), (growing_cache, 1)])
def test_a_token_needs_a_plan_only_for_the_steps_that_read_a_longer_cache(cli, tmp_path, build, plans_a_token):
    _, in_tensorflow, _ = compile_alone(cli, tmp_path, build, ROWS, COUNT)
    first = Counters()
    in_tensorflow(x=normal(2, 8), count=4)
    assert first.compilations > 0
    longer = Counters()
    in_tensorflow(x=normal(2, 8), count=54)
    assert longer.compilations <= plans_a_token * 51
    again = Counters()
    in_tensorflow(x=normal(2, 8), count=54)
    assert again.compilations == 0


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
def test_a_stateful_recurrent_layer_carries_its_state_from_call_to_call(cli, tmp_path, layer):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input(batch_shape=[2, None, 8]), layer(6, stateful=True)])
    variables = [each.value for each in [*network.variables, *network.layers[0].states]]
    models = compile_alone(cli, tmp_path, network, tf.TensorSpec([2, None, 8], name="x"), parts=variables)
    for steps in (3, 1, 7):
        expected, *answers = (model(x=normal(2, steps, 8)) for model in models)
        assert_close(answers, [expected, expected])


def test_an_input_of_unknown_rank(cli, tmp_path):
    def build(x):
        return dense(tf.reshape(tf.nn.relu(x), [-1, 8]), 4) + tf.cast(tf.rank(x), tf.float32)

    original, *ours = compile_alone(cli, tmp_path, build, tf.TensorSpec(None, name="x"))
    for shape in [(8,), (3, 8), (2, 2, 2, 2)]:
        for model in ours:
            assert_close(model(x=normal(*shape)), original(x=normal(*shape)))
