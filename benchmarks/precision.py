"""usage: precision.py [MODEL...]    float16 beside Grappler's mixed precision pass, neither with a budget."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

# Makes Grappler's CPU pass choose the nodes that its GPU pass would, and compute them in real float16.
os.environ["TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_EMULATE_FP16"] = "false"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import numpy as np
import tensorflow as tf
from common import build, freeze, grappler, tfgraft, v1

LAYERS = {"Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum"}


def run(graph_def: Any, output: str, sample: Any) -> Any:
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(output, {"x:0": sample})


def summed_size(product: Any) -> float:
    shape = product.inputs[0].shape
    if product.type != "Einsum":
        return float(shape[-2 if product.get_attr("transpose_a" if product.type == "MatMul" else "adj_x") else -1])
    operands, result = product.get_attr("equation").decode().split("->")
    return float(np.prod([size for label, size in zip(operands, shape, strict=False) if label not in result]))


def work_share(graph_def: Any) -> float:
    """The share of the multiply-adds that are done in float16."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    work = {tf.float16: 0.0, tf.float32: 0.0}
    for op in (op for op in graph.get_operations() if op.type in LAYERS):
        weights, y = op.inputs[1].shape.num_elements(), op.outputs[0].shape.num_elements()
        if op.type in ("Conv2D", "DepthwiseConv2dNative"):
            work[op.outputs[0].dtype] += y * weights / op.outputs[0].shape[-1]
        else:
            work[op.outputs[0].dtype] += y * summed_size(op)
    return work[tf.float16] / sum(work.values())


def compare(name: str, scratch: Path) -> None:
    network, sample = build(name)
    sample = sample[:1]
    graph_def, output = freeze(network, list(sample.shape)), "Identity:0"
    paths = {each: scratch / f"{each}.pb" for each in ("float32", "tfgraft", "Grappler")}
    paths["float32"].write_bytes(graph_def.SerializeToString())
    tfgraft("precision", paths["float32"], "-o", paths["tfgraft"], "--to=float16", "--outputs", output, "--no-verify")
    # Folded first, so that it does not cast what is constant anyway.
    folded = grappler(graph_def, output, "constfold", "dependency")
    paths["Grappler"].write_bytes(grappler(folded, output, "auto_mixed_precision_cpu").SerializeToString())
    expected = run(graph_def, output, sample)
    for tool in ("tfgraft", "Grappler"):
        narrowed = v1.GraphDef.FromString(paths[tool].read_bytes())
        casts = sum(node.op == "Cast" for node in narrowed.node)
        error = np.abs(run(narrowed, output, sample) - expected).max() / np.abs(expected).max()
        size = paths[tool].stat().st_size / paths["float32"].stat().st_size
        print(f"| {name} | {tool} | {work_share(narrowed):.0%} | {casts} | {error:.2g} | {size:.0%} |", flush=True)


if __name__ == "__main__":
    print("| Model | Tool | Work narrowed | Casts a run | Error | File size |")
    for model in sys.argv[1:] or ["ResNet50", "MobileNetV2", "BERT"]:
        with tempfile.TemporaryDirectory() as folder:
            compare(model, Path(folder))
