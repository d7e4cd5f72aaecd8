"""Turns examples into graphs, and asks TensorFlow for their answers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache

import numpy as np
import tensorflow as tf
from op_examples_notation import TRIALS, build, draw_inputs, inputs_of
from stock import load_graph, session, v1

CRASHED = "the process crashes"


@dataclass
class Built:
    """An example as a graph with free sizes, whose inputs are the nodes x0, x1... and whose outputs are y0, y1..."""

    graph: v1.GraphDef
    inputs: list[str]
    outputs: list[str]
    dtypes: list[tf.DType]
    # For each trial: what was fed, and what TensorFlow gave, or None if it refused.
    feeds: dict
    answers: dict


def answer(loaded, outputs, feeds):
    """None if TensorFlow refuses."""
    try:
        return [np.asarray(each) for each in loaded.run(outputs, feeds)]
    except (tf.errors.OpError, UnicodeDecodeError):  # Its message may quote any bytes.
        return None


@cache
def built(example):
    with tf.Graph().as_default() as graph:
        tensors = {
            each: v1.placeholder(each.dtype, each.shape({}), f"x{i}") for i, each in enumerate(inputs_of(example))
        }
        outputs = [tf.identity(each, f"y{i}") for i, each in enumerate(build(example, tensors))]
    feeds = {trial: draw_inputs(example, trial) for trial in TRIALS}
    with session(graph) as loaded:
        answers = {
            trial: answer(loaded, outputs, dict(zip(tensors.values(), feeds[trial], strict=True))) for trial in TRIALS
        }
    names = [[each.op.name for each in side] for side in (tensors.values(), outputs)]
    return Built(graph.as_graph_def(), *names, [each.dtype for each in outputs], feeds, answers)


def add_copy(graph, example, prefix):
    """Copies an example into a GraphDef that holds many, so that one command serves them all. Returns its inputs."""
    inputs = []
    for original in built(example).graph.node:
        node = graph.node.add()
        node.CopyFrom(original)
        node.name = prefix + original.name
        node.input[:] = [f"^{prefix}{name[1:]}" if name[0] == "^" else prefix + name for name in original.input]
        node.attr.pop("_class", None)
        for name in ("frame_name", "shared_name"):
            if name in node.attr and node.attr[name].s:
                node.attr[name].s = prefix.encode() + node.attr[name].s
        if original.name in built(example).inputs:
            inputs.append(node)
    return inputs


def new_graph():
    return tf.Graph().as_graph_def()


load_once = cache(load_graph)


def serve(path, outputs, feeds):
    try:
        return [np.asarray(each) for each in load_once(path).run(outputs, feeds)]
    except tf.errors.OpError as error:
        return f"the error {' '.join(error.message.split()).partition('Node: ')[2][:400]}"


class Server:
    """Runs a model in another process, so that a backend's crash is one more fault to report."""

    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self

    def __exit__(self, *_):
        self.worker.shutdown()

    def run(self, outputs, feeds):
        """A list of tensors, or the text of what went wrong."""
        try:
            return self.worker.submit(serve, self.path, outputs, feeds).result()
        except BrokenProcessPool:
            self.__enter__()
            return CRASHED


def difference(got, want, tolerance, signed_zeros=False):
    """Says how two tensors differ, or gives None. Each float has its own bound, with a floor for sums that cancel."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)} in place of {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "fc" or want.dtype == tf.bfloat16.as_numpy_dtype:
        if want.dtype.itemsize == 2:
            got, want, tolerance = got.astype("float32"), want.astype("float32"), tolerance * 20
        peak = min(np.abs(want[np.isfinite(want)]).max(initial=0), 1000)
        same = np.isclose(got, want, rtol=tolerance, atol=tolerance * peak / 50, equal_nan=True)
        if signed_zeros and want.dtype.kind == "f":
            same &= (want != 0) | (np.signbit(got) == np.signbit(want))
    else:
        same = np.asarray(got == want)
    if same.all():
        return None
    at = tuple(np.argwhere(~same)[0].tolist())
    return f"{got[at]} in place of {want[at]} at {list(at)}"
