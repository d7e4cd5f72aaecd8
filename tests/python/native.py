"""What the tests of the native engine share."""

import json

import numpy as np
import tensorflow as tf
from plugin import Counters
from stock import graph_file, load_graph, normal, run, v1

import tfgraft  # noqa: F401  (registers the cluster op)


def compile_whole(cli, folder, build, *flags, **shapes):
    """Builds a graph of y, which must become one cluster, and returns the two files."""
    with graph_file(folder / "in.pb"):
        tf.identity(build(*(v1.placeholder(tf.float32, shape, name) for name, shape in shapes.items())), "y")
    flags = ["--backend=native", "--no-verify", "--must-compile", "--outputs=y", *flags]
    offload = cli("compile", folder / "in.pb", "-o", folder / "out.pb", *flags)["offload"]
    assert (len(offload["clusters"]), offload["in_tensorflow"]) == (1, [])
    return folder / "out.pb", folder / "in.pb"


def as_functions(files, *inputs):
    return [load_graph(file).make_callable("y:0", [f"{name}:0" for name in inputs]) for file in files]


def conv(x, side, channels, strides=1, padding="SAME", groups=1, **more):
    depth = x.shape[-1] // groups
    weights = normal(side, side, depth, channels) / np.float32(side * depth**0.5)
    return tf.nn.conv2d(x, weights, strides, padding, **more) + normal(channels)


def l2(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def flat(parts):
    return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)


def with_types(cli, folder, type_of, *flags, to="int8"):
    """Compiles in.pb to out.pb by a plan that gives each layer the type that its entry in a report asks for."""
    words = ["compile", folder / "in.pb", "-o", folder / "out.pb", "--force", "--outputs=y", f"--precision={to}"]
    plan = cli(*words, "--no-verify")
    assert plan["offload"]["in_tensorflow"] == []
    for layer in plan["precision"]["layers"]:
        layer["type"] = type_of(layer)
    (folder / "plan.json").write_text(json.dumps(plan))
    return cli(*words, "--plan", folder / "plan.json", *flags)


def everywhere(monkeypatch, model, x):
    """The answers on each instruction set, with and without chains."""
    answers = []
    for isa, threads, cache in (("vnni", 2, 1024), ("avx512", 1, 1), ("avx2", 3, 8), ("baseline", 2, 32)):
        for name, value in (("ISA", isa), ("THREADS", threads), ("CACHE_KIB", cache)):
            monkeypatch.setenv(f"TFGRAFT_{name}", str(value))
        counters = Counters()
        answers.append(run(model, "y:0", x=x))
        assert counters.compilations > 0, "an earlier program served, so the settings had no effect"
    return answers
