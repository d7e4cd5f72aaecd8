"""usage: make_programs.py VERSION    Stores compiled GraphDefs that between them hold every step, key and operation.

Run it with TF_ENABLE_ONEDNN_OPTS=0, and with the release that writes that format version, and tests/python, on
PYTHONPATH. Stored ones never change.
Each file holds `graph`, and arrays named `feed TENSOR` and `answer TENSOR` with a row for each request. Where
NumPy lacks the type, `packed feed TENSOR` has the bytes of a TensorProto.
"""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from native import conv
from op_examples import ELEMENTWISE
from op_examples_graphs import built
from op_examples_notation import Trial, inputs_of
from stock import dense, graph_file, load_graph, normal, read_graph, v1, write_graph
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from test_control_flow import BUILDERS
from test_ops import EXAMPLES_IN_A_CLUSTER, examples_taken_by, root_op, tfgraft, usual_trial, write_groups

VERSION = int(sys.argv[1])
FOLDER = Path(__file__).parent / f"programs-{VERSION}"
scratch = tempfile.TemporaryDirectory()
SOURCE, COMPILED, PLAN, SAMPLES = (Path(scratch.name, name) for name in ("in.pb", "out.pb", "plan.json", "x.npz"))


def compile_source(outputs, *flags):
    backend = [] if "--plan" in flags else ["--backend=native"]
    words = ["compile", SOURCE, "-o", COMPILED, "--force", "--must-compile", *backend]
    return tfgraft(*words, f"--outputs={','.join(outputs)}", *flags)


def store(name, outputs, requests):
    versions = {node.attr["format_version"].i for node in read_graph(COMPILED).node if node.op == "TfGraftCluster"}
    assert versions == {VERSION}, versions
    with load_graph(COMPILED) as compiled:
        answers = [compiled.run({output: output for output in outputs}, request) for request in requests]
    arrays = {"graph": np.frombuffer(COMPILED.read_bytes(), "uint8")}
    for role, rows in (("feed", requests), ("answer", answers)):
        arrays |= {f"{role} {tensor}": np.stack([row[tensor] for row in rows]) for tensor in rows[0]}
    for key in [key for key, rows in arrays.items() if rows.dtype.kind in "OV"]:
        arrays[f"packed {key}"] = np.frombuffer(tf.make_tensor_proto(arrays.pop(key)).SerializeToString(), "uint8")
    np.savez_compressed(FOLDER / name, **arrays)


def store_examples(name, examples, kinds_of_values):
    groups = [examples[i : i + EXAMPLES_IN_A_CLUSTER] for i in range(0, len(examples), EXAMPLES_IN_A_CLUSTER)]
    outputs, _ = write_groups(SOURCE, groups)
    compile_source([output for group in outputs for output in group], "--no-verify")
    requests = [{} for _ in kinds_of_values]
    for index, group in enumerate(groups):
        for number, example in enumerate(group):
            made, usual = built(example), usual_trial(example, "odd")
            for request, values in zip(requests, kinds_of_values, strict=True):
                trial = Trial(usual.sizes, values)
                feeds = made.feeds[trial if made.answers[trial] else usual]
                request |= {f"{index}/{number}/{x}:0": feed for x, feed in zip(made.inputs, feeds, strict=True)}
    # A group's last output is the product that only holds its cluster together.
    store(name, [output for group in outputs for output in group[:-1]], requests)


def store_layers(name, build, x, *flags, samples=None, widens_at_load=None):
    """Unless `widens_at_load` is None, each layer gets the type that its name scope spells."""
    with graph_file(SOURCE):
        results = build(v1.placeholder(tf.float32, [None, *x.shape[1:]], "x"))
        outputs = [tf.identity(result, f"y{i}").name for i, result in enumerate(results)]
    if widens_at_load is None:
        assert compile_source(outputs, "--no-verify", *flags)["offload"]["in_tensorflow"] == []
        return store(name, outputs, [{"x:0": x}])
    plan = compile_source(outputs, "--no-verify", "--precision=auto")
    assert not plan["offload"]["in_tensorflow"], plan["offload"]["in_tensorflow"]
    plan["precision"]["widens_at_load"] = widens_at_load
    for layer in plan["precision"]["layers"]:
        layer["type"] = layer["name"].split("/")[0].replace("-", " ")
    PLAN.write_text(json.dumps(plan))
    np.savez(SAMPLES, x=x if samples is None else samples)
    checking = ["--no-verify"] if samples is None else ["--samples", SAMPLES, "--max-error=0.1"]
    compile_source(outputs, "--precision=auto", "--plan", PLAN, *checking)
    return store(name, outputs, [{"x:0": x}])


def depthwise(x, side, seed=0):
    return tf.nn.depthwise_conv2d(x, normal(side, side, x.shape[-1], 1, seed=seed) / side, [1] * 4, "SAME")


def transposed(x, seed=0):
    sizes = tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 4]
    return tf.nn.conv2d_transpose(x, normal(3, 3, 4, 32, seed=seed) / 12, sizes, 2)


def float_layers(x):
    image = tf.nn.relu(conv(x, 3, 32) + x)
    image = tf.nn.relu6(depthwise(tf.nn.silu(conv(image, 1, 32)), 3) + normal(32))
    tokens = tf.reshape(image, [-1, 30, 32])
    q, k, v = (tf.einsum("btd,dhe->bthe", tokens, normal(32, 2, 8, seed=i) / 8) + normal(2, 8) for i in range(3))
    weights = tf.nn.softmax(tf.einsum("bqhe,bkhe->bhqk", q, k) / 8)
    mixed = tf.transpose(weights @ tf.transpose(v, [0, 2, 1, 3]), [0, 2, 1, 3])
    tokens += tf.einsum("bthe,hed->btd", mixed, normal(2, 8, 32) / 4)
    mean, variance = tf.nn.moments(tokens, [-1], keepdims=True)
    tokens = tf.nn.batch_normalization(tokens, mean, variance, normal(32), normal(32, seed=1), 1e-5)
    activations = [tf.nn.gelu, lambda h: tf.nn.gelu(h, approximate=True), lambda h: h * tf.nn.relu6(h + 3) / 6]
    return [
        tf.tanh(transposed(image) + normal(4)),
        *(activation(dense(tokens, 5, seed)) for seed, activation in enumerate(activations)),
    ]


def rarer_keys(x):
    """What the op examples lack, or the optimiser rewrites in them."""
    h = dense(x, 4)
    state = h[0, :, 0]
    peepholes = {name: normal(4, seed=i) for i, name in enumerate(["wci", "wcf", "wco"])}
    cell = {"x": h[:, :, 0], "cs_prev": state, "h_prev": -state, "w": normal(8, 16) / 3, "b": normal(16), **peepholes}
    cell |= {"seq_len_max": tf.shape(h, tf.int64)[0], "use_peephole": True}
    return [
        *(reduce(h, -1, keepdims=True) for reduce in (tf.reduce_sum, tf.reduce_max, tf.reduce_min)),
        tf.einsum("bhwc,wcd->bhd", h, normal(6, 4, 3)),
        h * tf.cast(tf.size(h, out_type=tf.int64), tf.float32),
        tf.reverse_sequence(h, np.int32([3, 1, 6, 0, 2]), seq_axis=2, batch_axis=1),
        tf.raw_ops.BlockLSTM(**cell, forget_bias=0.3, cell_clip=0.5).h,
        tf.raw_ops.BlockLSTMV2(**cell).h,
    ]


def narrow_weights(x):
    results, ids = [], tf.cast(tf.abs(x[:, 0, 0]), tf.int32) * 7
    for seed, scope in enumerate(["float16-weights", "bfloat16-weights", "int8-weights"]):
        with tf.name_scope(scope):
            rows = tf.gather(normal(40, 32, seed=seed), ids[:, :3])
            results += [
                tf.matmul(dense(rows, 36, seed), normal(30, 36, seed=seed) / 6, transpose_b=True),
                tf.nn.conv2d(x, normal(3, 3, 32, 4, seed=seed + 3) / 16, 1, "SAME"),
                depthwise(x, 7, seed)[:, 2],
                transposed(x, seed)[:, 3],
            ]
    return results


def int4_weights(x):
    with tf.name_scope("int4-weights"):
        rows = tf.gather(normal(40, 64), tf.cast(tf.abs(x[:, 0, 0, :3]), tf.int32) * 7)
        return [dense(rows, 36), tf.matmul(rows, normal(35, 64, seed=1) / 8, transpose_b=True)]


def products(x, seed=0):
    rows = x[:, 0, 0]
    return [
        tf.nn.relu(dense(rows, 32, seed) + rows),
        tf.matmul(rows, normal(35, 32, seed=seed) / 6, transpose_b=True),
        tf.nn.silu(tf.nn.conv2d(x, normal(2, 3, 32, 7, seed=seed) / 14, 2, "SAME") + normal(7)),
    ]


def bfloat16_products(x):
    with tf.name_scope("bfloat16"):
        return products(x)


def int16_products(x):
    with tf.name_scope("int16"):
        return products(x)


def integer_products(x):
    results = []
    for seed, scope in enumerate(["int8", "coarse-int8"]):
        with tf.name_scope(scope):
            results += products(x, seed)
    return results


def calibrated_layers(x):
    with tf.name_scope("int8"):
        x = tf.nn.max_pool2d(tf.nn.relu(conv(x, 2, 12)), 2, 1, "SAME")
        x = tf.nn.relu(conv(tf.nn.relu6(conv(x, 1, 20)), 3, 12) + x)
        y = tf.nn.relu(depthwise(conv(x, 1, 16), 3))
        y = conv(y, 1, 10) + conv(x, 1, 10, groups=2)
        return [y, dense(tf.reduce_mean(y, [1, 2]), 6)]


def fake_quantised_layers(x):
    def quantised(h, low, high):
        return tf.quantization.fake_quant_with_min_max_args(h, low, high)

    with tf.name_scope("int8"):
        rows = quantised(tf.reshape(x, [-1, 32]), -3, 4)
        hidden = quantised(tf.nn.relu(dense(rows, 32) + rows), 0, 6)
        return [dense(hidden, 5), hidden[:, :3]]


def store_recurrences():
    keras.utils.set_random_seed(0)
    x, ids = keras.Input([None, 5]), keras.Input([None], dtype="int32")
    results = []
    for layer, options in ((layers.LSTM, {}), (layers.GRU, {}), (layers.GRU, {"reset_after": False})):
        options |= {"return_sequences": True, "bias_initializer": "random_normal"}
        results += [layer(6, **options)(x), layer(6, **options)(x, mask=x[:, :, 0] > -0.5)]
    for masks in (False, True):
        rows = layers.Embedding(7, 5, embeddings_initializer="glorot_normal", mask_zero=masks)(ids)
        results.append(layers.LSTM(6, go_backwards=masks)(rows))
    network = keras.Model([x, ids], results)
    specs = [tf.TensorSpec([None, None, 5], tf.float32, "x"), tf.TensorSpec([None, None], tf.int32, "ids")]
    function = tf.function(lambda x, ids: network([x, ids])).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    write_graph(frozen.graph.as_graph_def(), SOURCE)
    outputs = [output.name for output in frozen.outputs]
    assert compile_source(outputs, "--no-verify")["offload"]["work_share"] == 1
    store("recurrences", outputs, [{"x:0": normal(3, 4, 5), "ids:0": np.arange(12, dtype="int32").reshape(3, 4) % 5}])


def store_control_flow():
    with graph_file(SOURCE):
        x, count = v1.placeholder(tf.float32, [None, 8], "x"), v1.placeholder(tf.int32, [], "count")
        outputs = [tf.identity(build(x, count), build.__name__).name for build in BUILDERS]
    assert compile_source(outputs, "--no-verify", "--force-offload=*")["offload"]["in_tensorflow"] == []
    store("control-flow", outputs, [{"x:0": normal(3, 8), "count:0": np.int32(3)}])


def has_one_right_answer(example):
    """TensorFlow's kernels disagree on a float that is cast to a byte which cannot hold it."""
    return (
        root_op(example) != "Cast"
        or built(example).dtypes[0] != tf.uint8
        or not inputs_of(example)[0].dtype.is_floating
    )


def main():
    FOLDER.mkdir()
    taken = [each for each in examples_taken_by("native", SOURCE) if has_one_right_answer(each)]
    store_examples("elementwise-ops", [each for each in taken if each in ELEMENTWISE], ["ordinary", "edges", "extreme"])
    others = [each for each in taken if each not in ELEMENTWISE]
    readers = [each for each in others if any(x.dtype in (tf.string, tf.bfloat16) for x in inputs_of(each))]
    store_examples("other-ops", [each for each in others if each not in readers], ["ordinary"])
    store_examples("readers", readers, ["ordinary"])
    store_recurrences()
    store_control_flow()
    x = normal(2, 5, 6, 32)
    store_layers("float32-layers", float_layers, x)
    store_layers("rarer-keys", rarer_keys, x, "--passes=identities")
    store_layers("narrow-weights", narrow_weights, x, widens_at_load=False)
    store_layers("narrow-weights-widened-at-load", narrow_weights, x, widens_at_load=True)
    # Data that bfloat16 holds exactly gets the same answer whether or not the CPU rounds it.
    exact = tf.cast(tf.cast(x, tf.bfloat16), tf.float32).numpy()
    store_layers("bfloat16-products", bfloat16_products, exact, widens_at_load=False)
    store_layers("int16-products", int16_products, x, widens_at_load=False)
    store_layers("int4-weights", int4_weights, x, widens_at_load=False)
    store_layers("int8-scaled-by-row", integer_products, x, widens_at_load=False)
    store_layers("int8-calibrated", calibrated_layers, x, samples=normal(64, 5, 6, 32), widens_at_load=False)
    store_layers("int8-fake-quantised", fake_quantised_layers, x, widens_at_load=False)


if __name__ == "__main__":
    main()
