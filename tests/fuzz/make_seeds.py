"""usage: make_seeds.py FOLDER    Writes first inputs for each target of targets.cpp, in a folder of its name."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "python"))

import tensorflow as tf  # noqa: E402
from random_graphs import RandomGraph  # noqa: E402
from reader_seeds import reader_seeds  # noqa: E402
from stock import dense, graph_file, normal, read_graph, v1  # noqa: E402
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel  # noqa: E402

PART = b"<part>"


def tfgraft(*words):
    subprocess.run([Path(sys.executable).with_name("tfgraft"), *words], check=True, capture_output=True)


def graphs(scratch):
    for seed in range(150):
        RandomGraph(seed, scratch / "graph.pb", size=3 + seed % 6)
        yield b"G" + (scratch / "graph.pb").read_bytes()
    with graph_file(scratch / "graph.pb"):
        dense(v1.placeholder(tf.float32, [None, 32]), 32)
    for backend in ("native", "openvino", "xla"):
        tfgraft("compile", scratch / "graph.pb", "-o", scratch / f"{backend}.pb", "--backend", backend, "--no-verify")
        yield b"G" + (scratch / f"{backend}.pb").read_bytes()
    module = tf.Module()
    module.serve = tf.function(
        lambda x: tf.cond(x[0] > 0, lambda: x + 1, lambda: -x), input_signature=[tf.TensorSpec([2])]
    )
    tf.saved_model.save(module, str(scratch / "saved"), module.serve)
    yield (
        b"M" + SavedModel.FromString((scratch / "saved/saved_model.pb").read_bytes()).meta_graphs[0].SerializeToString()
    )


def index_rows(index):
    """The rows of an uncompressed table with one block, whose lengths each take one byte."""
    key, at = b"", 0
    while at == 0 or index[at + 1] > 0:
        shared, fresh, size = index[at : at + 3]
        key = key[:shared] + index[at + 3 : at + 3 + fresh]
        at += 3 + fresh + size
        yield from (key, index[at - size : at])


def checkpoints(scratch):
    for names, slices, tensors in (
        (["a", "b"], ["", ""], [normal(2, 3), tf.constant([True, False])]),
        (["strings"], [""], [tf.constant(["one", "", "three"])]),
        (["sliced", "sliced"], ["4 3 0,1:-", "4 3 1,3:-"], [normal(1, 3), normal(3, 3)]),
    ):
        tf.raw_ops.SaveV2(prefix=str(scratch / "c"), tensor_names=names, shape_and_slices=slices, tensors=tensors)
        index = (scratch / "c.index").read_bytes()
        yield PART.join([(scratch / "c.data-00000-of-00001").read_bytes(), *index_rows(index)])
        yield index


def text_forms(scratch):
    for test in (TESTS / "cpp").glob("*.cpp"):
        yield from re.findall(rb'R"\((.*?)\)"', test.read_bytes(), re.DOTALL)
        yield from re.findall(rb'"(graph\(.*})"', test.read_bytes())
    for seed in range(40):
        RandomGraph(seed, scratch / "graph.pb", size=4)
        tfgraft("optimize", scratch / "graph.pb", "-o", scratch / "out.pb", "--force", "--dump-dir", scratch / "dump")
        yield (scratch / "dump/000-input.txt").read_bytes()


def flags(_):
    yield b"ix=2x4\niy=scalar\nohalves:1"
    yield b"isum:0=?x4\nsn=[1,-1]\nsp=true"
    yield b"ss=text\nsh=[1,0.5,inf]\nsu=255\nsy=1e-3\no^sum"


def stored_forms(_):
    for batch_sizes, chunk_rows in ((b"", b"0"), (b"", b"2"), (b"1 4", b"0")):
        yield PART.join([b"1 0 32", b"0", b"0", batch_sizes, chunk_rows, b"5", b"", bytes(8), normal(4, 2).tobytes()])


def native_programs(scratch):
    with graph_file(scratch / "graph.pb"):
        x = v1.placeholder(tf.float32, [None, 4, 4, 2])
        tf.nn.softmax(dense(tf.reshape(tf.nn.silu(tf.nn.conv2d(x, normal(1, 1, 2, 2), 1, "SAME"))[:, 0], [-1, 8]), 2))
    tfgraft("compile", scratch / "graph.pb", "-o", scratch / "native.pb", "--backend=native", "--no-verify")
    nodes = {node.name: node for node in read_graph(scratch / "native.pb").node}
    (cluster,) = (node for node in nodes.values() if node.op == "TfGraftCluster")
    yield nodes[cluster.input[1]].attr["value"].tensor.tensor_content


def model_folders(scratch):
    next(native_programs(scratch))
    tfgraft("compile", scratch / "graph.pb", "-o", scratch / "model", "--format=savedmodel", "--no-verify")
    files = [scratch / "model/assets.extra/tfgraft.index", *scratch.glob("model/variables/*.data-*")]
    index, *data = (file.read_bytes() for file in files)
    yield PART.join([index[:-8], *data])


if __name__ == "__main__":
    makers = {
        "graph": graphs,
        "checkpoint": checkpoints,
        "text_form": text_forms,
        "flags": flags,
        "stored_form": stored_forms,
        "native_program": native_programs,
        "model_folder": model_folders,
        "readers": reader_seeds,
    }
    for target, make in makers.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for number, seed in enumerate(make(Path(scratch))):
                (folder / f"seed-{number}").write_bytes(seed)
