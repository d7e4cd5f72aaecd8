"""Holds each part of every op entry against TensorFlow, on the examples of op_examples.py."""

import ast
import json
import operator
import re
import subprocess
from pathlib import Path

import emulator
import numpy as np
import pytest
import tensorflow as tf
import tfgraft_launcher
from op_examples import EXAMPLES, RANDOM, ROW_BY_ROW
from op_examples_graphs import CRASHED, Server, add_copy, answer, built, difference, new_graph
from op_examples_notation import SIZES, TRIALS, Trial, build, draw_inputs, inputs_of
from plugin import THREAD_COUNTS
from stock import read_graph, session, v1, write_graph
from tensorflow.python.framework import op_def_registry

REPEATABLE = [example for example in EXAMPLES if example not in RANDOM]


def tfgraft(*words):
    """Skips the launcher, whose start would be most of the time of a thousand small commands."""
    command = [tfgraft_launcher.executable(), *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=tfgraft_launcher.environment())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def interface(graph):
    """Flags for a graph of copies. A list of thousands of outputs would not fit in one argument."""
    outputs = [node.name for node in graph.node if re.fullmatch(r"(.*/)?y\d+", node.name)]
    return [f"--outputs={','.join(outputs[i : i + 1000])}" for i in range(0, len(outputs), 1000)]


def assert_none(faults):
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults)


def root_op(example):
    return getattr(example, "call", example).maker


def test_every_entry_has_an_example_that_runs():
    patterns = ["tfgraft/ops/*_ops.cpp", *(f"engine/host/{folder}/*.cpp" for folder in ("data", "readers", "numbers"))]
    sources = [path for pattern in patterns for path in (Path(__file__).parents[2] / "src").glob(pattern)]
    words = {word for path in sources for text in re.findall(r'"(.*?)"', path.read_text()) for word in text.split()}
    entries = {word for word in words if op_def_registry.get(word)}
    assert len(entries) > 300
    runs = [example for example in EXAMPLES if any(built(example).answers.values())]
    shown = {node.op for example in runs for node in built(example).graph.node}
    # The first two stand for a function's arguments and results, and are in no file. The others have no kernel to run,
    # but for XLA's, which test_control_flow.py tries.
    cannot_be_shown = {"_Arg", "_Retval", "_FusedDepthwiseConv2dNative", "PlaceholderV2"}
    cannot_be_shown |= {"XlaDynamicSlice", "XlaDynamicUpdateSlice"}
    assert entries - shown == cannot_be_shown


# Shapes

ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.BitOr: lambda a, b: b if a == 1 else a,
}
# The rank of these depends on the sizes, or on what a table or a file holds.
MAY_LOSE_THE_RANK = ("incompatible_shape_error=False", "MutableHashTableV2", "exported_table", "restored")


def evaluate(term, unknowns):
    if isinstance(term, ast.BinOp):
        return ARITHMETIC[type(term.op)](evaluate(term.left, unknowns), evaluate(term.right, unknowns))
    if isinstance(term, ast.UnaryOp):
        return -evaluate(term.operand, unknowns)
    return unknowns[term.id] if isinstance(term, ast.Name) else term.value


def shapes_hold(claimed, tensors):
    """A claim is a list of sizes such as 3, "d1" and "((d2+1)/2)*4". An unknown is set where it first appears."""
    pairs = [(claim, tensor.shape) for claim, tensor in zip(claimed, tensors, strict=True) if claim is not None]
    if any(len(claim) != len(shape) for claim, shape in pairs):
        return False
    sizes = [(str(claim), size) for claims, shape in pairs for claim, size in zip(claims, shape, strict=True)]
    unknowns = {}
    for claim, size in sizes:
        if claim.isidentifier():
            unknowns.setdefault(claim, size)
    return all(
        evaluate(ast.parse(claim, mode="eval").body, unknowns) == size
        for claim, size in sizes
        if unknowns.keys() >= set(re.findall(r"d\d+", claim))
    )


@pytest.mark.parametrize("sizes", ["free", *SIZES])
def test_shapes(tmp_path, sizes):
    graph, chosen = new_graph(), []
    for example in EXAMPLES:
        trials = [each for each in TRIALS if sizes in ("free", each.sizes) and built(example).answers[each]]
        if trials:
            prefix = f"{len(chosen)}/"
            for node, each in zip(add_copy(graph, example, prefix), inputs_of(example), strict=True):
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(each.shape(SIZES.get(sizes, {}))).as_proto())
            chosen.append((example, prefix, trials))
    write_graph(graph, tmp_path / "in.pb")
    (signature,) = tfgraft("inspect", tmp_path / "in.pb", *interface(graph))["signatures"].values()
    claims = {port["tensors"][0]: port["shape"] for side in ("inputs", "outputs") for port in signature[side].values()}

    faults = []
    for example, prefix, trials in chosen:
        made = built(example)
        claimed = [claims.get(f"{prefix}{name}:0") for name in made.inputs + made.outputs]
        if None in claimed[len(made.inputs) :] and not any(word in repr(example) for word in MAY_LOSE_THE_RANK):
            faults.append(f"{example}: a rank is unknown in {claimed}")
        for trial in trials:
            tensors = made.feeds[trial] + made.answers[trial]
            if not shapes_hold(claimed, tensors):
                faults.append(f"{example}: {claimed} is claimed of {[each.shape for each in tensors]}")
                break
    assert_none(faults)


# Constant kernels

MUST_FOLD = """
    Abs Add AddN AddV2 All Any BiasAdd BiasAddV1 BroadcastTo Cast Ceil Concat ConcatV2 Cos Div DynamicStitch Equal Exp
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    ExpandDims Fill Floor FloorDiv FloorMod Gather GatherV2 Greater GreaterEqual Inv Less
    LessEqual Log LogicalAnd LogicalNot LogicalOr Max Maximum Mean Min Minimum Mul Neg NotEqual OnesLike Pack Pad Pow
    Prod Range Rank RealDiv Reciprocal Relu Reshape ReverseV2 Rint Rsqrt Select SelectV2 Shape Sigmoid Sin Size Slice
    Split SplitV Sqrt Square SquaredDifference Squeeze StridedSlice Sub Sum Tanh Tile Transpose Unpack ZerosLike
"""


def folded_values(example, prefix, nodes):
    """Each output's constant, or None for one that is still computed."""
    for name in built(example).outputs:
        node = nodes[prefix + name]
        while node.op == "Identity" and len(node.input) == 1:
            node = nodes[node.input[0].split(":")[0]]
        yield tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" and not node.input else None


def test_constant_kernels(tmp_path):
    faults, folded = {}, set()
    for trial in TRIALS:
        graph = new_graph()
        for number, example in enumerate(REPEATABLE):
            for node, value in zip(add_copy(graph, example, f"{number}/"), built(example).feeds[trial], strict=True):
                node.op = "Const"
                del node.attr["shape"]
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, node.attr["dtype"].type))
        write_graph(graph, tmp_path / "in.pb")
        tfgraft("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--force", *interface(graph))
        nodes = {node.name: node for node in read_graph(tmp_path / "out.pb").node}
        for number, example in enumerate(REPEATABLE):
            values, answers = list(folded_values(example, f"{number}/", nodes)), built(example).answers[trial]
            if answers is None and all(value is not None for value in values):
                faults.setdefault(example, f"{example} on {trial}: folded, though TensorFlow refuses it")
            for got, want in zip(values, answers or [], strict=False):
                if got is None:
                    continue
                folded.add(root_op(example))
                if wrong := difference(got, want, 2e-6, signed_zeros=True):
                    faults.setdefault(example, f"{example} on {trial}: {wrong}")
    assert_none(list(faults.values()))
    assert set(MUST_FOLD.split()) - folded == set()


# The batch axis

# No other size is a multiple of it, so it shows where the rows went.
ROWS = 7


def with_rows_first(example, size, fed, sizes):
    """A model whose batch is this size of the example. The inputs in `fed` are transposed to bring it first, and the
    others are constants. Returns its graph, inputs, outputs and feeds."""
    with tf.Graph().as_default() as graph:
        tensors, feeds = {}, {}
        for each, value in zip(inputs_of(example), draw_inputs(example, Trial("even"), sizes), strict=True):
            if each not in fed:
                tensors[each] = v1.placeholder_with_default(value, each.shape({}))
                continue
            axis = each.dims.split().index(size)
            rows = np.moveaxis(value, axis, 0)
            placeholder = v1.placeholder(each.dtype, [None, *rows.shape[1:]])
            feeds[placeholder] = rows
            tensors[each] = move_axis(placeholder, rows.ndim, 0, axis)
        return graph, feeds, build(example, tensors)


def move_axis(tensor, rank, source, destination):
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return tensor if source == destination else tf.transpose(tensor, order)


def judge_split(path, example, size, fed):
    """Whether tfgraft calls the model splittable, and if so, what goes wrong when it is split."""
    try:
        graph, feeds, outputs = with_rows_first(example, size, fed, {**SIZES["even"], size: ROWS})
    except ValueError:
        return False, None
    with session(graph) as loaded:
        whole = answer(loaded, outputs, feeds)
        axes = [next((i for i, length in enumerate(each.shape) if length % ROWS == 0), 0) for each in whole or []]
        fetched = outputs
        if whole:
            with graph.as_default():
                fetched = [move_axis(y, each.ndim, axis, 0) for y, each, axis in zip(outputs, whole, axes, strict=True)]
        write_graph(graph.as_graph_def(), path)
        flags = [
            f"--{side}={','.join(x.name for x in each)}" for side, each in (("inputs", feeds), ("outputs", fetched))
        ]
        if not tfgraft("inspect", path, *flags)["batch"]["splittable"]:
            return False, None
        cuts = (slice(0, 1), slice(1, 3), slice(3, ROWS))
        parts = [answer(loaded, outputs, {x: rows[cut] for x, rows in feeds.items()}) for cut in cuts]
    if whole is None or None in parts:
        return True, None if whole is None and None in parts else "TensorFlow refuses only the whole, or only a part"
    joined = [np.concatenate(pieces, axis) for *pieces, axis in zip(*parts, axes, strict=True)]
    return True, next(filter(None, (difference(*pair, 1e-4) for pair in zip(joined, whole, strict=True))), None)


@pytest.mark.parametrize("size", SIZES["even"])
def test_what_is_called_splittable_is(tmp_path, size):
    """Slices are pushed along any axis, so each free size takes its turn as the batch."""
    faults = []
    for example in EXAMPLES:
        holders = [each for each in inputs_of(example) if each.dims.split().count(size) == 1]
        # With only one of them fed, the others are constants that differ from row to row.
        for fed in filter(None, [holders, holders[:1] if len(holders) > 1 else []]):
            splittable, wrong = judge_split(tmp_path / "in.pb", example, size, fed)
            if wrong:
                faults.append(f"{example} is called splittable along {size} of {fed}: {wrong}")
            if not splittable and size == "b" and fed == holders and example in ROW_BY_ROW:
                faults.append(f"{example} is not proved splittable")
    assert_none(faults)


# Backends

# Each cluster costs a compiler's start, and each new shape a compilation of the whole cluster. When a whole cluster
# fails, 1 here names the example at fault.
EXAMPLES_IN_A_CLUSTER = 24
# No backend promises to overflow where TensorFlow does. Those that are slow to compile see fewer requests.
NATIVE_TRIALS = [trial for trial in TRIALS if trial.values != "vast"]
OPENVINO_TRIALS = [trial for trial in NATIVE_TRIALS if trial.seed == 0]
XLA_TRIALS = [trial for trial in OPENVINO_TRIALS if trial.sizes in ("odd", "no rows", "empty")]


def usual_trial(example, sizes="even"):
    """One that TensorFlow answers, at these sizes if it can, since other sizes cost a compilation."""
    return next((Trial(each) for each in (sizes, "even", "odd") if built(example).answers[Trial(each)]), None)


def add_product(graph, examples, group):
    """A cluster is offloaded only if it holds a matrix product. This one reads every example's result and changes none,
    so the backend's own claims decide about each example. Returns the group's outputs, of which it is the last."""
    with tf.Graph().as_default() as own, tf.name_scope(group):
        results = {
            f"{group}{number}/{name}": v1.placeholder(dtype)
            for number, example in enumerate(examples)
            for name, dtype in zip(built(example).outputs, built(example).dtypes, strict=True)
        }
        column = tf.concat([tf.reshape(tf.cast(each, tf.float32), [-1, 1]) for each in results.values()], 0)
        outputs = tf.identity_n([*results.values(), column @ [[1.0, 2.0]]], "results")
    sources = {stand_in.op.name: name for name, stand_in in results.items()}
    for node in own.as_graph_def().node:
        if node.name not in sources:
            node.input[:] = [sources.get(name, name) for name in node.input]
            graph.node.append(node)
    return [each.name for each in outputs]


def write_groups(path, groups):
    """Returns the outputs of each group, and the flag that names them all."""
    graph, outputs = new_graph(), []
    for index, examples in enumerate(groups):
        for number, example in enumerate(examples):
            add_copy(graph, example, f"{index}/{number}/")
        outputs.append(add_product(graph, examples, f"{index}/"))
    write_graph(graph, path)
    return outputs, f"--outputs={','.join(name for names in outputs for name in names)}"


def examples_taken_by(backend, path):
    def is_real(example):
        return all(each.is_floating or each.is_integer or each.is_bool for each in built(example).dtypes)

    candidates = [each for each in REPEATABLE if is_real(each) and usual_trial(each)]
    _, flag = write_groups(path, [[example] for example in candidates])
    offload = tfgraft("inspect", path, flag, f"--backend={backend}")["offload"]
    left = {(node["name"].split("/")[0], node["op"]) for each in offload["in_tensorflow"] for node in each["nodes"]}
    return [
        example
        for number, example in enumerate(candidates)
        if inputs_of(example) and not callable(root_op(example)) and (str(number), root_op(example)) not in left
    ]


def defined_part(example, trial, want):
    """Where TensorFlow has one right answer. Elsewhere it depends on how its loops were vectorised."""
    x = built(example).feeds[trial][0]
    if root_op(example) == "Cast" and want.dtype == "uint8" and x.dtype.kind == "f":
        return (x > -1) & (x < 256)
    if root_op(example) in ("MaxPool3D", "AvgPool3D"):
        return ~np.isnan(x).any(axis=(1, 2, 3), keepdims=True)
    # A transform's order of sums decides between infinity and NaN, and one kernel gives NaN for the Erf of infinity.
    if root_op(example) in ("IRFFT", "AudioSpectrogram") or (root_op(example) == "Erf" and want.dtype == "float64"):
        return np.isfinite(want)
    return True


def fault_in_output(backend, example, trial, position, got):
    want = built(example).answers[trial][position]
    if backend == "native" and (got.shape, got.dtype) == (want.shape, want.dtype):
        got = np.where(defined_part(example, trial, want), got, want)
    return difference(got, want, 1e-4)


def faults_of_group(backend, server, group, examples, outputs, trials):
    """Yields pairs of an example and what is wrong with it."""

    def run(trial, chosen):
        """The other examples get requests that TensorFlow answers, since one refusal fails the whole cluster."""
        requests = [trial if example in chosen else usual_trial(example, trial.sizes) for example in examples]
        feeds = {
            f"{group}{number}/{name}:0": value
            for number, (example, tried) in enumerate(zip(examples, requests, strict=True))
            for name, value in zip(built(example).inputs, built(example).feeds[tried], strict=True)
        }
        return server.run(outputs, feeds)

    owners = [(example, i) for example in examples for i in range(len(built(example).outputs))]
    for trial in trials:
        answered = [example for example in examples if built(example).answers[trial]]
        results = run(trial, answered)
        if isinstance(results, str):
            yield examples[0] if len(examples) == 1 else f"the cluster from {examples[0]}", f"on {trial}: {results}"
            continue
        for (example, i), got in zip(owners, results, strict=False):
            if example in answered and (wrong := fault_in_output(backend, example, trial, i, got)):
                yield example, f"on {trial}: {wrong}"
        for example in (each for each in examples if each not in answered):
            outcome = run(trial, [example])
            if isinstance(outcome, list):
                yield example, f"on {trial}: answered, though TensorFlow refuses it"
            elif outcome == CRASHED:
                yield example, f"on {trial}: {CRASHED}"


@pytest.mark.parametrize(
    ("backend", "trials"),
    [("native", NATIVE_TRIALS), ("openvino", OPENVINO_TRIALS), ("xla", XLA_TRIALS)],
    ids=["native", "openvino", "xla"],
)
def test_backends(tmp_path, monkeypatch, sweep, backend, trials):
    every_example = examples_taken_by(backend, tmp_path / "all.pb")
    taken = sweep(backend, every_example)
    groups = [taken[i : i + EXAMPLES_IN_A_CLUSTER] for i in range(0, len(taken), EXAMPLES_IN_A_CLUSTER)]
    outputs, flag = write_groups(tmp_path / "in.pb", groups)
    flags = [flag, f"--backend={backend}", "--no-verify", "--jobs=1"]
    offload = tfgraft("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)["offload"]
    offloaded = {tuple(name.split("/")[:2]) for cluster in offload["clusters"] for name in cluster["nodes"]}
    share = len(taken) / len(every_example)
    assert len([place for place in offloaded if place[1].isdigit()]) > 150 * share, offload["failures"]
    faults = {}
    thread_counts = THREAD_COUNTS if backend == "native" else [2]
    for turn, threads in enumerate(thread_counts):
        monkeypatch.setenv("TFGRAFT_THREADS", str(threads))
        with Server(tmp_path / "out.pb") as server:
            for index in range(turn, len(groups), len(thread_counts)):
                for culprit, fault in faults_of_group(
                    backend, server, f"{index}/", groups[index], outputs[index], trials
                ):
                    faults.setdefault(str(culprit), []).append(fault)
    assert_none([f"{culprit} {'; '.join(dict.fromkeys(found))}" for culprit, found in faults.items()])


def test_the_emulated_gpu(tmp_path, emulated_gpu):
    taken = emulated_gpu(examples_taken_by("native", tmp_path / "all.pb"), 8)
    # Each has a product of its own. Behind another example's host op, that would leave its stage to the CPU.
    outputs, flag = write_groups(tmp_path / "in.pb", [[example] for example in taken])
    tfgraft("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", flag, "--device=cuda", "--no-verify")
    with Server(tmp_path / "out.pb") as server:
        faults = [
            f"{culprit} {fault}"
            for i, example in enumerate(taken)
            for culprit, fault in faults_of_group("native", server, f"{i}/", [example], outputs[i], NATIVE_TRIALS)
        ]
        assert server.worker.submit(emulator.kernels_run_by_plugin).result() > len(taken)
    assert_none(faults)
