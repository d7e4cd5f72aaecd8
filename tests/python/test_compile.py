"""Clustering options, each way in which a backend can fail, and restoring."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfgraft_launcher
from stock import all_nodes, assert_close, dense, graph_file, normal, ops, read_graph, run, v1

X = normal(3, 40)
WORKER = Path(tfgraft_launcher.executable()).with_name("tfgraft-openvino")
# Does to a cluster with a Tanh what a faulty backend might, and hands the others to the real worker.
STAND_IN = """#!{python}
import os, re, subprocess, sys, time
graph, fault = open("cluster.pb", "rb").read(), sys.argv[2]
culprit = re.search(rb"(tfgraft_node_\\d+_)\\x12\\x04Tanh", graph)
if culprit and fault == "names the node":
    sys.exit("cannot convert " + culprit[1].decode())
if culprit and fault == "names the op":
    sys.exit("no translator for Tanh")
if culprit and fault == "crashes":
    os.abort()
if culprit and fault == "hangs":
    open("pid", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)
if culprit and fault == "writes nothing":
    sys.exit(0)
if culprit and fault == "answers wrongly":
    open("cluster.pb", "wb").write(graph.replace(b"\\x12\\x04Tanh", b"\\x12\\x04Relu"))
status = subprocess.call(["{worker}", sys.argv[1]])
if fault == "cannot be loaded":
    program = open("program.bin", "rb").read()
    open("program.bin", "wb").write(program.replace(b"<layers>", b"<damage>"))
open("cluster.pb", "wb").write(graph)
sys.exit(status)
"""
FAULTS = {
    "names the node": "cannot convert",
    "names the op": "no translator",
    "crashes": "crashed",
    "hangs": "took more than",
    "writes nothing": "wrote nothing",
    "answers wrongly": "off by",
}


@pytest.fixture
def model(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.float32, [None, 40], "x")
        with tf.device("/device:CPU:0"), tf.control_dependencies([tf.debugging.check_numerics(x, "x", "check")]):
            hidden = tf.tanh(tf.matmul(x, normal(40, 40) / 6, name="first"), "squash")
            tf.matmul(hidden, normal(40, 40, seed=1), name="y")
    return tmp_path / "in.pb"


@pytest.fixture
def faulty(tmp_path):
    script = tmp_path / "stand-in"
    script.write_text(STAND_IN.format(python=sys.executable, worker=WORKER))
    script.chmod(0o755)
    return lambda fault: ["--backend=openvino", "--compiler", script, "--compiler-args", f"'{fault}'"]


def nodes_by_name(path):
    return {node.name: node for node in read_graph(path).node}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_offending_node_is_cut_out_and_the_rest_is_offloaded(cli, model, faulty, tmp_path, fault):
    out = tmp_path / "out.pb"
    report = cli("compile", model, "-o", out, "--timeout", 3 if fault == "hangs" else 600, *faulty(fault))
    assert FAULTS[fault] in report["offload"]["failures"][0]["reason"]
    assert (ops(out).count("TfGraftCluster"), ops(out).count("MatMul")) == (2, 0)
    assert nodes_by_name(out)["squash"].device == "/device:CPU:0"
    assert_close(run(out, "y:0", x=X), run(model, "y:0", x=X))


def test_a_model_whose_clusters_all_fail_is_exactly_the_optimised_one(cli, model, tmp_path):
    cli("compile", model, "-o", tmp_path / "out.pb", "--backend=openvino", "--compiler=false", "--no-verify")
    cli("optimize", model, "-o", tmp_path / "optimized.pb")
    assert (tmp_path / "out.pb").read_bytes() == (tmp_path / "optimized.pb").read_bytes()


def test_a_cluster_that_fails_while_it_is_timed_is_not_called_slow(cli, model, faulty, tmp_path):
    flags = [flag for flag in faulty("cannot be loaded") if flag != "--backend=openvino"]
    # A narrowed graph starts from OpenVINO. XLA gets no time to take the cluster over.
    flags += ["--precision=float16", "--device=gpu", "--max-error=0.05", "--tune-seconds=0.001"]
    offload = cli("compile", model, "-o", tmp_path / "out.pb", *flags)["offload"]
    reasons = {node["name"]: group["reason"] for group in offload["in_tensorflow"] for node in group["nodes"]}
    assert "failed to run: tfgraft: this OpenVINO cannot read" in reasons["squash"]


def test_must_compile_makes_a_failure_an_error(cli, model, faulty, tmp_path):
    flags = ["--must-compile", "--no-verify", *faulty("crashes")]
    assert "crashed" in cli.error("compile", model, "-o", tmp_path / "out.pb", *flags, status=1)
    assert not (tmp_path / "out.pb").exists()


def test_the_models_check_catches_what_a_clusters_own_cannot(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = v1.placeholder(tf.int32, [None, 2], "x")
        # In a loop the cluster is tried on made-up zeros and ones, which OpenVINO gets right.
        y = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.math.floordiv(x * 4, 4, "exact")), [0, x])[1]
        tf.identity(y, "y")
    np.savez(tmp_path / "x.npz", x=[[2**24 + 3, 5]])
    flags = ["--backend=openvino", "--force-offload=Mul,*exact", "--samples", tmp_path / "x.npz", "--outputs=y"]
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)
    assert report["check"]["status"] == "passed"
    assert run(tmp_path / "out.pb", "y:0", x=[[2**24 + 3, 5]]).tolist() == [[2**24 + 3, 5]]


def test_an_interrupt_leaves_no_output_and_no_child(cli, model, faulty, tmp_path):
    (tmp_path / "results").mkdir()
    flags = ["--no-verify", "--workdir", tmp_path / "work", *faulty("hangs")]
    process = subprocess.Popen(cli.words("compile", model, "-o", tmp_path / "results/out.pb", *flags))
    pid_file = tmp_path / "work/cluster-0/pid"
    while process.poll() is None and not (pid_file.exists() and pid_file.read_text()):
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM
    assert os.listdir(tmp_path / "results") == []
    command_line = Path("/proc", pid_file.read_text(), "cmdline")
    for _ in range(200):
        if not command_line.exists() or not command_line.read_bytes():
            return
        time.sleep(0.05)
    pytest.fail("the compiler's own child is still running")


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ([], []),
        (["--exclude=tanh"], ["squash"]),
        (["--exclude=fir*"], ["first"]),
        (["--supported-ops=MatMul"], ["squash"]),
        (["--min-cluster-size=4"], ["first", "squash", "y"]),
        (["--exclude=MatMul"], ["first", "squash", "y"]),
        (["--exclude=MatMul", "--force-offload=Tanh"], ["first", "y"]),
    ],
)
def test_options_choose_the_nodes(cli, model, flags, left):
    offload = cli("inspect", model, "--backend=native", *flags)["offload"]
    assert sorted(node["name"] for group in offload["in_tensorflow"] for node in group["nodes"]) == ["check", *left]


@pytest.mark.parametrize("backend", ["native", "openvino"])
def test_restore_gives_back_names_devices_and_control_edges(cli, model, tmp_path, backend):
    compiled, restored = tmp_path / "compiled.pb", tmp_path / "restored.pb"
    cli("compile", model, "-o", compiled, f"--backend={backend}", "--no-verify")
    assert cli("restore", compiled, "-o", restored)["restored"] == 0
    assert cli("restore", compiled, "-o", restored, "--all", "--force")["restored"] == 1
    cli("optimize", model, "-o", tmp_path / "optimized.pb")

    def computations(path):
        """Less the check of sizes, which takes the place of the cluster's own."""
        nodes = (node for node in read_graph(path).node if node.op not in ("Const", "EnsureShape"))
        return {
            node.name: (
                node.op,
                node.device,
                node.attr,
                [name.removesuffix("/declared_shape") for name in node.input[:2]],
            )
            for node in nodes
        }

    assert computations(restored) == computations(tmp_path / "optimized.pb")
    assert "^check" in nodes_by_name(restored)["first"].input


@pytest.mark.parametrize("backend", ["native", "openvino"])
def test_strip_gives_up_restoring(cli, model, tmp_path, backend):
    whole = cli("compile", model, "-o", tmp_path / "whole.pb", f"--backend={backend}", "--no-verify")
    stripped = cli("compile", model, "-o", tmp_path / "stripped.pb", f"--backend={backend}", "--no-verify", "--strip")
    assert stripped["output"]["bytes"] < whole["output"]["bytes"]
    assert "--strip" in cli.error("restore", tmp_path / "stripped.pb", "-o", tmp_path / "out.pb", "--all")


@pytest.mark.parametrize("backend", ["native", "openvino"])
def test_equal_input_gives_equal_bytes(cli, model, tmp_path, backend):
    for name in ("a.pb", "b.pb"):
        cli("compile", model, "-o", tmp_path / name, f"--backend={backend}", "--no-verify")
    assert (tmp_path / "a.pb").read_bytes() == (tmp_path / "b.pb").read_bytes()


@pytest.mark.parametrize("v1_flow", [False, True], ids=["functional", "switch and merge"])
@pytest.mark.parametrize(("flags", "clusters"), [([], 1), (["--exclude=FloorMod"], 2)], ids=["whole", "in parts"])
def test_clusters_inside_loops_and_branches_store_a_weight_once(cli, tmp_path, v1_flow, flags, clusters):
    with graph_file(tmp_path / "in.pb", v1_flow):
        x, weights = v1.placeholder(tf.float32, [None, 200], "x"), tf.constant(normal(200, 200) / 14)

        def step(i, x):
            return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: tf.tanh(x @ weights), lambda: x @ weights - 1)

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, x @ weights])[1], "y")
    compiled, restored = tmp_path / "compiled.pb", tmp_path / "restored.pb"
    flags = [*flags, "--backend=native", "--outputs=y", "--must-compile"]
    report = cli("compile", tmp_path / "in.pb", "-o", compiled, *flags)
    assert (ops(compiled).count("TfGraftCluster"), ops(compiled).count("MatMul")) == (clusters, 0)
    back = cli("restore", compiled, "-o", restored, "--all", "--outputs=y")
    assert max(report["output"]["bytes"], back["output"]["bytes"]) < 1.4 * report["input"]["bytes"]
    assert not any(node.op == "TfGraftCluster" for node in all_nodes(restored))
    for path in (compiled, restored):
        assert_close(run(path, "y:0", x=normal(2, 200)), run(tmp_path / "in.pb", "y:0", x=normal(2, 200)))


def test_a_random_model_is_unchecked_and_says_why(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.add(dense(v1.placeholder(tf.float32, [None, 40], "x"), 4), tf.random.normal([4]), "y")
    done = cli.attempt(
        "compile",
        tmp_path / "in.pb",
        "-o",
        tmp_path / "out.pb",
        "--backend=native",
        "--report",
        tmp_path / "report.json",
    )
    assert done.returncode == 0
    assert "disagrees with itself" in done.stdout
    assert "--samples" in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["check"]["status"] == "unchecked"


def test_verify_tells_same_from_different(cli, model, tmp_path):
    assert cli("verify", model, model)["check"]["error"] == 0
    (tmp_path / "other.pb").write_bytes(model.read_bytes().replace(b"\x12\x04Tanh", b"\x12\x04Relu"))
    done = cli.attempt("verify", model, tmp_path / "other.pb")
    assert done.returncode == 1
    assert "output 'y:0'" in done.stdout


def test_bench_times_each_model(cli, model):
    report = cli("bench", model, model, "--seconds=0.2", "--batch-size=5", "--callers=2", "--threads=1")
    assert len(report["models"]) == 2
    assert report["models"][0]["latency_ratio"] == 1
    assert all(0 < each["median_seconds"] <= each["p99_seconds"] for each in report["models"])


def test_a_model_that_magnifies_last_bits_is_compiled_without_the_passes_that_move_them(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = tf.cast(v1.placeholder(tf.int32, [None, 40], "x"), tf.float32)
        tf.bitcast(((x @ normal(40, 40)) * 0.3) @ np.eye(40, dtype="float32"), tf.int32, "y")
    flags = ["--report", tmp_path / "plan.json", "--backend=native"]
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", *flags)
    assert (report["exact_passes"], report["check"]["error"]) == (True, 0)
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "again.pb", "--plan", tmp_path / "plan.json", "--no-verify")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()


def test_the_bound_is_widened_for_a_sensitive_model_whose_inputs_are_integers(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        x = tf.cast(v1.placeholder(tf.uint8, [None, 40], "x"), tf.float32)
        tf.sin((x @ normal(40, 40)) * 30.3, "y")
    report = cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--backend=native", "--exclude=MatMul")
    assert not report["exact_passes"]
    assert 1e-3 < report["check"]["error"] < report["check"]["bound"] < 0.5


def test_many_outputs_are_spread_over_clusters_that_a_plan_finds_again(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        trunk = tf.tanh(dense(v1.placeholder(tf.float32, [None, 40], "x"), 4))
        outputs = [tf.matmul(trunk, normal(4, 1, seed=i), name=f"y{i}").name for i in range(300)]
    words = ["compile", tmp_path / "in.pb", "--no-verify", "-o"]
    offload = cli(*words, tmp_path / "out.pb", "--backend=openvino", "--report", tmp_path / "plan.json")["offload"]
    assert (len(offload["clusters"]), offload["work_share"]) == (3, 1)
    assert_close(run(tmp_path / "out.pb", outputs, x=X), run(tmp_path / "in.pb", outputs, x=X))
    cli(*words, tmp_path / "again.pb", "--plan", tmp_path / "plan.json")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()
