"""--op-library, with an op that is built here against TensorFlow's C interface."""

import subprocess

import pytest
import tensorflow as tf
from stock import graph_file, normal, read_graph, v1, write_graph

import tfgraft

SOURCE = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void compute(void* kernel, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* tensor;
  TF_GetInput(context, 0, &tensor, status);
  TF_SetOutput(context, 0, tensor, status);
  TF_DeleteTensor(tensor);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void register_op(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("HandOn");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("HandOn", TF_NewKernelBuilder("HandOn", "CPU", NULL, compute, NULL), status);
  TF_DeleteStatus(status);
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    (folder / "ops").mkdir()
    (folder / "op.cc").write_text(SOURCE)
    flags = ["-shared", "-fPIC", "-I", tf.sysconfig.get_include(), *tf.sysconfig.get_link_flags()]
    subprocess.run(["c++", folder / "op.cc", "-o", folder / "ops/hand_on.so", *flags], check=True)
    with graph_file(folder / "in.pb"):
        tf.matmul(tf.identity(v1.placeholder(tf.float32, [None, 4], "x"), "custom"), normal(4, 4), name="y")
    graph = read_graph(folder / "in.pb")
    graph.node[1].op = "HandOn"
    graph.node[1].ClearField("attr")
    write_graph(graph, folder / "in.pb")
    return folder


def test_the_check_runs_a_custom_op_only_with_its_library(cli, folder):
    words = ["optimize", folder / "in.pb", "-o", folder / "out.pb", "--verify"]
    assert "HandOn" in cli.error(*words, status=1)
    assert cli(*words, "--op-library", folder / "ops/hand_on.so")["check"]["status"] == "passed"
    assert tfgraft.verify(folder / "in.pb", folder / "out.pb", op_library=folder / "ops")["check"]["status"] == "passed"


def test_a_profile_names_the_ops_left_in_tensorflow(cli, folder):
    words = ["bench", folder / "in.pb", "--op-library", folder / "ops", "--profile", "--seconds=0.05"]
    listed = cli(*words)["models"][0]["profile"]["tensorflow_ops"]
    assert {each["op"]: each["nodes"] for each in listed} == {"HandOn": 1, "MatMul": 1}
    assert all(each["seconds"] > 0 for each in listed)


def test_what_is_no_library_is_bad_input(cli, folder):
    words = ["verify", folder / "in.pb", folder / "in.pb", "--op-library"]
    assert "op.cc: TensorFlow cannot load it" in cli.error(*words, folder / "op.cc")
    assert "holds no .so file" in cli.error(*words, folder)
    assert "does not exist" in cli.error(*words, folder / "missing.so")
