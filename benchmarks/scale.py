"""The optimiser's own time and memory: beside Grappler, at a million nodes, and on a 3 GiB model."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from common import TFGRAFT, grappler, measure, v1


def write_chain(path: Path, nodes: int) -> None:
    """Copies of a block of 10 nodes, with a constant to fold, a repeated subexpression and an Identity."""
    with tf.Graph().as_default() as template:
        x = v1.placeholder(tf.float32, [None, 8], "x")
        weights = tf.multiply(tf.constant(np.eye(8), tf.float32, name="weights"), 0.5)
        tf.identity(x + (tf.tanh(x @ weights) * tf.tanh(x @ weights)), "result")
    placeholder, *block = template.as_graph_def().node
    graph_def, random = v1.GraphDef(node=[placeholder], versions=template.graph_def_versions), np.random.default_rng(0)
    previous = "x"
    for index in range(nodes // len(block)):
        for original in block:
            node = graph_def.node.add(name=f"{index}/{original.name}", op=original.op, attr=original.attr)
            node.input.extend(previous if name == "x" else f"{index}/{name}" for name in original.input)
            if original.name == "weights":
                node.attr["value"].tensor.tensor_content = random.random(64, "float32").tobytes()
        previous = f"{index}/result"
    graph_def.node[-1].name = "y"
    path.write_bytes(graph_def.SerializeToString())


def many_nodes(scratch: Path) -> None:
    source, out = scratch / "in.pb", scratch / "out.pb"
    for nodes in (1_000_000, 100_000):
        write_chain(source, nodes)
        seconds, peak = min(measure("optimize", source, "-o", out, "--outputs=y", "--force") for _ in range(3))
        print(f"{nodes:,} nodes: {seconds:.2f} s, {peak:.2f} GiB", flush=True)
    start = time.perf_counter()
    theirs = grappler(v1.GraphDef.FromString(source.read_bytes()), "y")
    (scratch / "grappler.pb").write_bytes(theirs.SerializeToString())
    ratio, ours = (time.perf_counter() - start) / seconds, v1.GraphDef.FromString(out.read_bytes())
    print(
        f"Grappler takes {ratio:.0f} times as long on the smaller, "
        f"and leaves {len(theirs.node)} nodes to our {len(ours.node)}"
    )


def large_weights(scratch: Path) -> None:
    module, width = tf.Module(), 8192
    module.layers = [tf.Variable(tf.random.stateless_uniform([width, width], [0, i], -0.02, 0.02)) for i in range(12)]

    def serve(x: tf.Tensor) -> tf.Tensor:
        for weights in module.layers:
            x = tf.tanh(x @ weights * 1.5)
        return x

    signature = tf.function(serve, autograph=False).get_concrete_function(tf.TensorSpec([None, width]))
    tf.saved_model.save(module, str(scratch / "large"), signature)
    seconds, peak = measure("optimize", scratch / "large", "-o", scratch / "optimized")
    loaded, x = tf.saved_model.load(str(scratch / "optimized")), tf.ones([1, width])
    error = np.abs(loaded.signatures["serving_default"](x=x)["output_0"] - serve(x)).max()
    print(f"3 GiB of weights, all rescaled: {seconds:.1f} s, {peak:.2f} GiB; it loads, and is off by {error:.1g}")
    words = [TFGRAFT, "optimize", f"{scratch}/large", "-o", f"{scratch}/large.pb", "--format=graphdef"]
    print("As a GraphDef:", subprocess.run(words, capture_output=True, text=True).stderr.strip())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        many_nodes(Path(folder))
        large_weights(Path(folder))
