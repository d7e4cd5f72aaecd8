"""TensorFlow 1's loops, conditionals and TensorArrays become While, If and TensorLists, with the same answers."""

import numpy as np
import pytest
import tensorflow as tf
from stock import answer, assert_same_outcome, graph_file, load_graph, normal, ops, v1

OLD_OPS = {"Switch", "Merge", "Enter", "TensorArrayV3"}
WEIGHTS = normal(4, 4) / 2
REQUESTS = [normal(3, 4), -normal(3, 4), normal(1, 4), normal(6, 4), normal(0, 4)]


def rows(x):
    return tf.shape(x)[0]


def repeated(count, step, start):
    return v1.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, step(i, h)), [0, start])[1]


def branch(x):
    return v1.cond(tf.reduce_sum(x) > 0, lambda: x @ WEIGHTS, lambda: -x)


def one_predicate_for_several_layers(x):
    is_training = tf.reduce_sum(x) > 0
    for _ in range(3):
        x = v1.cond(is_training, lambda x=x: x * 2, lambda x=x: x + 1) @ WEIGHTS
    return x


def nested_loops_with_a_branch(x):
    return repeated(rows(x), lambda i, h: repeated(i, lambda _, inner: tf.tanh(branch(inner)), h), x)


def loop_in_a_branch(x):
    return v1.cond(rows(x) > 2, lambda: repeated(3, lambda _, h: h @ WEIGHTS, x), lambda: branch(x))


def growing_value(x):
    step = lambda i, h: (i + 1, tf.concat([h, x], 0))  # noqa: E731
    return v1.while_loop(lambda i, _: i < 2, step, [0, x], [tf.TensorShape([]), tf.TensorShape([None, 4])])[1]


def assertion_in_a_loop(x):
    def step(i, h):
        with tf.control_dependencies([tf.Assert(i < 4, [i])]):
            return h @ WEIGHTS

    return repeated(rows(x), step, x)


def mapped(x):
    return tf.map_fn(lambda row: tf.cumsum(row) * 2, x)


def scanned(x):
    return tf.scan(lambda total, row: tf.tanh(total + row), x, tf.zeros(4))


def concatenated(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 4])
    return repeated(rows(x), lambda i, parts: parts.write(i, x[:i]), array).concat()


def partly_written(x):
    return repeated(2, lambda i, parts: parts.write(i, x[i]), tf.TensorArray(tf.float32, rows(x))).stack()


def written_twice(x):
    return repeated(rows(x), lambda i, parts: parts.write(0, x[i]), tf.TensorArray(tf.float32, 1)).stack()


def read_twice(x):
    array = tf.TensorArray(tf.float32, rows(x)).unstack(x)
    return repeated(rows(x), lambda _, total: total + array.read(0), tf.zeros(4))


def never_written(x):
    array = tf.TensorArray(tf.float32, rows(x), infer_shape=False)
    return repeated(1, lambda i, parts: parts.write(i, tf.reshape(x, [-1])), array).stack()


def dead_output(x):
    return tf.raw_ops.Merge(inputs=[tf.raw_ops.Switch(data=x, pred=rows(x) > 2)[1] * 2])[0]


def raised(cli, folder, build, *flags):
    """Returns the old ops that are left, and the reasons for that."""
    with graph_file(folder / "in.pb", v1_flow=True):
        tf.identity(build(v1.placeholder(tf.float32, [None, 4], "x")), "y")
    flags = ["--outputs=y", "--enable=raise-flow", "--verify-each", *flags]
    passes = cli("optimize", folder / "in.pb", "-o", folder / "out.pb", *flags)["passes"]
    reasons = [each["reason"] for report in passes if report["name"] == "raise-flow" for each in report["declined"]]
    return OLD_OPS & set(ops(folder / "out.pb")), "; ".join(reasons)


def assert_same_answers(folder, name="out.pb"):
    with load_graph(folder / "in.pb") as before, load_graph(folder / name) as after:
        for x in REQUESTS:
            assert_same_outcome(answer(after, {"x:0": x}), answer(before, {"x:0": x}), f"on {x.shape}")


@pytest.mark.parametrize(
    "build",
    [
        branch,
        one_predicate_for_several_layers,
        nested_loops_with_a_branch,
        loop_in_a_branch,
        growing_value,
        assertion_in_a_loop,
        mapped,
        scanned,
        concatenated,
        partly_written,
    ],
)
def test_raised(cli, tmp_path, build):
    assert raised(cli, tmp_path, build) == (set(), "")
    assert_same_answers(tmp_path)


@pytest.mark.parametrize(
    ("build", "reason"),
    [(written_twice, "written twice"), (read_twice, "read twice"), (never_written, "never written"), (dead_output, "")],
)
def test_what_a_list_or_a_function_would_answer_otherwise_stays(cli, tmp_path, build, reason):
    left, reasons = raised(cli, tmp_path, build)
    assert left
    assert reason in reasons
    assert_same_answers(tmp_path)


def test_a_fetch_inside_keeps_a_conditional(cli, tmp_path):
    def build(x):
        return v1.cond(rows(x) > 2, lambda: tf.negative(x, "inner"), lambda: x, name="choice")

    assert "fed or fetched" in raised(cli, tmp_path, build, "--outputs=choice/inner")[1]


def test_an_output_gains_no_feed(cli, tmp_path):
    def build(x):
        other = v1.placeholder(tf.float32, [], "other")
        _, y, z = v1.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, a * 2, b * 2), [0, x, other])
        tf.identity(z, "z")
        return y

    assert "different feeds" in raised(cli, tmp_path, build, "--outputs=z")[1]
    assert_same_answers(tmp_path)


def test_a_predicate_must_still_be_a_scalar(cli, tmp_path):
    def build(x):
        return v1.cond(v1.placeholder(tf.bool, None, "p"), lambda: x + 1, lambda: x * 2)

    assert raised(cli, tmp_path, build, "--disable=learn-ranks") == (set(), "")
    with load_graph(tmp_path / "out.pb") as loaded:
        assert answer(loaded, {"x:0": np.ones([1, 4]), "p:0": False}).tolist() == [[2] * 4]
        assert answer(loaded, {"x:0": np.ones([1, 4]), "p:0": [True, False]}) is None
