"""Files that ask for too much, names that look like paths or flags, and runs that are cut short."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf
from hosts import output_of
from stock import dense, graph_file, normal, read_graph, v1, write_graph
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

PLACEHOLDER = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


@pytest.fixture
def capped(cli):
    """Runs a command with 1 GiB of memory and 10 s of the processor."""

    def capped(*words, file_bytes=resource.RLIM_INFINITY):
        limits = [f"--data={2**30}", "--cpu=10", f"--fsize={file_bytes}"]
        return subprocess.run(["prlimit", *limits, *cli.words(*words)], capture_output=True, text=True)

    return capped


def call(name, function, operand):
    types = " ".join(f'attr {{ key: "{key}" value {{ list {{ type: DT_FLOAT }} }} }}' for key in ("Tin", "Tout"))
    callee = f'attr {{ key: "f" value {{ func {{ name: "{function}" }} }} }}'
    return f'name: "{name}" op: "PartitionedCall" input: "{operand}" {callee} {types}'


def nested_calls(depth, width, last_calls=None):
    """Each function calls the next `width` times."""

    def function(number, callee, calls):
        operands = ["a", *(f"c{i}:output:0" for i in range(calls))]
        body = " ".join(f"node_def {{ {call(f'c{i}', callee, operands[i])} }}" for i in range(calls))
        ends = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT }'
        return (
            f'function {{ signature {{ name: "f{number}" {ends} }} {body} ret {{ key: "b" value: "{operands[-1]}" }} }}'
        )

    functions = [function(i, f"f{i + 1}", width) for i in range(depth)] + [
        function(depth, last_calls, bool(last_calls))
    ]
    return f"{PLACEHOLDER} node {{ {call('y', 'f0', 'x')} }} library {{ {' '.join(functions)} }}"


def constant(name, *sizes):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    value = (
        f'attr {{ key: "value" value {{ tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} float_val: [1, 2] }} }} }}'
    )
    return f'node {{ name: "{name}" op: "Const" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} {value} }}\n'


def node(name, op, *inputs, attrs=""):
    return f'node {{ name: "{name}" op: "{op}" input: {list(inputs)} {FLOAT} {attrs} }}\n'


HOSTILE = {
    "deep calls": (nested_calls(300, 1), "nest more than 200"),
    "doubling calls": (nested_calls(60, 2), "more than 5000000 nodes"),
    "deep attrs": ("node { " + 'attr { key: "a" value { func { ' * 5000, "too deep"),
    "an impossible shape": (constant("y", 2**40, 2**40), "'y'"),
    "a huge rank": (constant("y", 2, *[1] * 5000), "more than 254"),
    "many nodes of many outputs": (
        PLACEHOLDER
        + "".join(node(f"y{i}", "Unpack", "x", attrs='attr { key: "num" value { i: 1000000 } }') for i in range(100)),
        "'y2'",
    ),
    "countless outputs": (
        PLACEHOLDER + node("y", "Unpack", "x", attrs='attr { key: "num" value { i: 2000000000 } }'),
        "'y'",
    ),
}
HARMLESS = {
    "recursion": nested_calls(3, 2, last_calls="f0"),
    "a huge sum": constant("c", 2**20, 2**20) + node("y", "AddV2", "c", "c"),
    "huge weights": PLACEHOLDER
    + constant("w", 2**20, 2**20)
    + constant("s", 2**20)
    + node("m", "MatMul", "x", "w")
    + node("y", "Mul", "m", "s"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_tiny_file_past_a_limit_is_refused_quickly(capped, tmp_path, name):
    text, cause = HOSTILE[name]
    (tmp_path / "in.pbtxt").write_text(text)
    done = capped("optimize", tmp_path / "in.pbtxt", "-o", tmp_path / "out.pb")
    assert (done.returncode, os.listdir(tmp_path)) == (2, ["in.pbtxt"]), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize("name", HARMLESS)
@pytest.mark.parametrize(
    "words",
    [["optimize"], ["compile", "--no-verify"], ["precision", "--to=float16", "--no-verify"]],
    ids=lambda words: words[0],
)
def test_what_a_tiny_file_claims_is_never_spelt_out(capped, tmp_path, name, words):
    (tmp_path / "in.pbtxt").write_text(HARMLESS[name])
    done = capped(*words, tmp_path / "in.pbtxt", "-o", tmp_path / "out.pb")
    assert done.returncode == 0 or (done.returncode == 2 and "limit of 1 GiB" in done.stderr), done.stderr
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 10_000


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "words.txt").write_text("a\n")
    module = tf.Module()
    module.asset, module.weights = tf.saved_model.Asset(tmp_path / "words.txt"), tf.Variable(normal(200, 200))
    module.serve = tf.function(
        lambda x: (x @ module.weights, tf.io.read_file(module.asset)), input_signature=[tf.TensorSpec([None, 200])]
    )
    tf.saved_model.save(module, str(tmp_path / "in"), module.serve)
    return tmp_path / "in"


@pytest.mark.parametrize("name", ["../../words.txt", "/words.txt"])
def test_an_asset_cannot_name_a_file_elsewhere(cli, saved, tmp_path, name):
    proto = SavedModel.FromString((saved / "saved_model.pb").read_bytes())
    proto.meta_graphs[0].asset_file_def[0].filename = name
    (saved / "saved_model.pb").write_bytes(proto.SerializeToString())
    assert "outside the model's folder" in cli.error("optimize", saved, "-o", tmp_path / "out")


def test_an_asset_may_be_a_link_only_to_where_the_graph_is(cli, saved, tmp_path):
    (tmp_path / "store").mkdir()
    for name in ("assets/words.txt", "saved_model.pb"):
        (saved / name).symlink_to(shutil.move(saved / name, tmp_path / "store"))
        if name != "saved_model.pb":
            assert "leads out of the model's folder" in cli.error("optimize", saved, "-o", tmp_path / "out")
    cli("optimize", saved, "-o", tmp_path / "out")
    assert (tmp_path / "out/assets/words.txt").read_text() == "a\n"


def test_a_report_or_page_never_replaces_a_model(cli, saved, tmp_path):
    assert "would change the model" in cli.error("inspect", saved, "--html", saved / "saved_model.pb")
    assert "would change what is written for --report" in cli.error(
        "optimize", saved, "-o", tmp_path / "out", "--report", tmp_path / "out"
    )


def test_node_names_reach_no_path_and_no_shell(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        dense(v1.placeholder(tf.float32, [None, 40], "x"), 40)
    graph_def = read_graph(tmp_path / "in.pb")
    graph_def.node[-1].name = "--help/../../../escaped $(touch escaped); `touch escaped`"
    write_graph(graph_def, tmp_path / "in.pb")
    (tmp_path / "cluster.json").write_text('{"worker": ["a:1", "b:1"]}')
    deep = tmp_path / "a/b/c"
    flags = ["--no-verify", "--must-compile", "--workdir", deep / "work", "--dump-dir", deep / "dump"]
    assert cli("compile", tmp_path / "in.pb", "-o", deep / "out.pb", *flags)["offload"]["work_share"] == 1
    flags = ["--cluster", tmp_path / "cluster.json", "--strategy=balanced", "--emit-subgraphs", deep / "stages"]
    cli("partition", tmp_path / "in.pb", "-o", deep / "placed.pb", *flags)
    assert list(tmp_path.rglob("*escaped*")) == []


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "flags", [["-o", "out"], ["-o", "out.pb", "--format=graphdef"]], ids=["SavedModel", "GraphDef"]
)
def test_a_full_disk_leaves_the_old_result(cli, capped, saved, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    cli("optimize", saved, *flags)
    before = contents(tmp_path)
    done = capped("optimize", saved, *flags, "--force", file_bytes=50_000)
    assert done.returncode == 2
    assert "cannot write" in done.stderr
    assert contents(tmp_path) == before


def is_running(pid):
    command_line = Path(f"/proc/{pid}/cmdline")
    return command_line.exists() and bool(command_line.read_bytes())


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=lambda sent: sent.name)
def test_an_interrupt_or_a_kill_leaves_the_old_result_and_no_child(cli, saved, tmp_path, sent):
    out = tmp_path / "results/out"
    cli("optimize", saved, "-o", out)
    before = contents(out)
    # A runner that never answers, and has a child of its own.
    (tmp_path / "python").write_text(
        f"#!/bin/sh\nsleep 600 &\necho $$ $! > {tmp_path}/new\nmv {tmp_path}/new {tmp_path}/pids\nwait\n"
    )
    (tmp_path / "python").chmod(0o755)
    words = ["env", "--default-signal=INT", f"TFGRAFT_PYTHON={tmp_path}/python", f"TMPDIR={tmp_path}"]
    process = subprocess.Popen([*words, *cli.words("compile", saved, "-o", out, "--force")])
    wait_until((tmp_path / "pids").exists)
    process.send_signal(sent)
    assert process.wait() == -sent
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
    assert contents(out) == before
    cli("optimize", saved, "-o", out, "--force")
    assert os.listdir(out.parent) == ["out"]


def test_running_out_of_memory_is_an_error_that_leaves_nothing(capped, tmp_path):
    with open(tmp_path / "in.pb", "wb") as file:
        file.truncate(3 * 2**29)
    done = capped("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb")
    assert (done.returncode, done.stderr) == (1, "tfgraft: error: out of memory\n")
    assert os.listdir(tmp_path) == ["in.pb"]


def test_rescaled_weights_are_not_held_twice(cli, tmp_path):
    module = tf.Module()
    module.layers = [tf.Variable(normal(2048, 2048, seed=seed)) for seed in range(16)]

    def serve(x):
        for weights in module.layers:
            x = tf.tanh(x @ weights * 1.5)
        return x

    tf.saved_model.save(module, tmp_path / "in", tf.function(serve).get_concrete_function(tf.TensorSpec([None, 2048])))
    # Through a small process, since a child's peak starts from that of its parent.
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    printed = output_of(sys.executable, "-c", measure, *cli.words("optimize", tmp_path / "in", "-o", tmp_path / "out"))
    assert "16 fold-scales" in printed
    assert int(printed.split()[-1]) * 1024 < 1.5 * 16 * module.layers[0].numpy().nbytes
