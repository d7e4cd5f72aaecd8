"""Random graphs against TensorFlow. For a long run: ./run test -k differential --seeds 3000"""

import re

import numpy as np
import pytest
from random_applications import RandomApplication
from random_graphs import RandomGraph
from stock import assert_close, load_graph, ops

INPUTS = "--inputs=x,y,n,p"


def assert_same_bits(actual, expected, message):
    """Up to the last bits of transcendental functions, but with every NaN, infinity and sign of zero."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, message)
        return
    np.testing.assert_allclose(actual, expected, rtol=2e-6, err_msg=message)
    np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0], message)


@pytest.mark.parametrize("constants", [0.2, 0.9], ids=["mixed", "constant kernels"])
def test_optimized_graphs_give_the_same_answers(cli, tmp_path, seeds, constants):
    source, out, again = (tmp_path / name for name in ("in.pb", "out.pb", "again.pb"))
    compared = before = after = 0
    for seed in seeds:
        graph = RandomGraph(seed, source, constants=constants)
        outputs = [name for name in graph.outputs if graph.choose([0, 1])] or graph.outputs
        flags = [INPUTS, f"--outputs={','.join(outputs)}", "--force", "--verify-each"]
        report = cli("optimize", source, "-o", out, *flags)
        before, after = before + report["input"]["nodes"], after + report["output"]["nodes"]
        second = cli("optimize", out, "-o", again, *flags)
        assert [each["name"] for each in second["passes"] if each["changes"]] == [], f"seed {seed}"
        with load_graph(out) as optimized:
            for rows in (1, 3):
                feeds = graph.feeds(rows)
                expected = graph.answers(feeds, outputs)
                for name, got in zip(expected, optimized.run(list(expected), feeds), strict=True):
                    assert_same_bits(got, expected[name], f"seed {seed}, {name}, {rows} rows")
                    compared += 1
    assert compared > 10 * len(seeds)
    assert after < before / 2


def agrees(size, actual, known):
    """Binds an unknown at first sight, and evaluates an expression once all its unknowns are bound."""
    if isinstance(size, int) or re.fullmatch(r"d\d+", size):
        return actual == (size if isinstance(size, int) else known.setdefault(size, actual))
    if "|" in size or not set(re.findall(r"d\d+", size)) <= known.keys():
        return True
    return actual == eval(size.replace("/", "//"), {}, known)


def test_inferred_shapes_are_those_at_run_time(cli, tmp_path, seeds):
    ranked = total = 0
    for seed in seeds:
        graph = RandomGraph(seed, tmp_path / "in.pb", constants=0.05)
        report = cli("inspect", tmp_path / "in.pb", INPUTS, f"--outputs={','.join(graph.outputs)}")
        signature = report["signatures"]["serving_default"]
        for rows in (1, 2, 5):
            feeds, known = graph.feeds(rows), {}
            values = feeds | graph.answers(feeds, graph.outputs)
            for name, port in (signature["inputs"] | signature["outputs"]).items():
                total += name in values
                if name in values and port["shape"] is not None:
                    ranked += 1
                    pairs = zip(port["shape"], np.shape(values[name]), strict=True)
                    assert all(agrees(size, actual, known) for size, actual in pairs), (seed, name, port, known)
    assert ranked > 0.95 * total


def test_a_graph_called_splittable_can_be_split_and_padded(cli, tmp_path, seeds):
    proved, seeds = 0, seeds[: len(seeds) // 2]
    for seed in seeds:
        graph = RandomGraph(seed, tmp_path / "in.pb", size=14, edges=False, constants=0.02)
        feeds = graph.feeds(4) | {"p:0": True}
        for name in graph.outputs:
            flags = ["--inputs=x,y,n", "--set=p=true", f"--outputs={name}"]
            whole = graph.answers(feeds, [name]).get(name)
            if whole is None or not cli("inspect", tmp_path / "in.pb", *flags)["batch"]["splittable"]:
                continue
            proved += 1
            # The original may fail on a slice in a node whose value it does not need.
            cli("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--force", *flags)
            with load_graph(tmp_path / "out.pb") as model:
                first, rest, padded = (
                    model.run(name, {key: value[rows] for key, value in feeds.items() if key != "p:0"})
                    for rows in ([0], [1, 2, 3], [0, 1, 2, 3, 0, 0])
                )
            assert_close(
                [np.concatenate([first, rest]), padded[: len(whole)]], [whole] * 2, message=f"seed {seed}, {name}"
            )
    assert proved > len(seeds)


@pytest.mark.parametrize("backend", ["native", "openvino", "xla"])
def test_offloaded_graphs_give_the_same_answers_on_edge_values(cli, tmp_path, seeds, sweep, backend):
    """Unchecked, so that the claims alone must keep a backend from what it gets wrong."""
    source, out = tmp_path / "in.pb", tmp_path / "out.pb"
    clusters, seeds = 0, sweep(backend, seeds[: len(seeds) // 2])
    for seed in seeds:
        graph = RandomGraph(seed, source, constants=0.05)
        trials = [graph.feeds(rows) for rows in (1, 3)]
        outputs = sorted(set.intersection(*(set(graph.answers(feeds, graph.outputs)) for feeds in trials)))
        flags = [INPUTS, f"--outputs={','.join(outputs)}", f"--backend={backend}"]
        if not cli("inspect", source, *flags)["offload"]["clusters"]:
            continue
        clusters += len(cli("compile", source, "-o", out, *flags, "--force", "--no-verify")["offload"]["clusters"])
        with load_graph(out) as compiled:
            for feeds in trials:
                for name, expected in graph.answers(feeds, outputs).items():
                    assert_close(compiled.run(name, feeds), expected, message=f"seed {seed}, {name}")
    assert clusters > len(seeds) // 10


def test_applications_give_the_same_answers_on_the_engine(cli, tmp_path, seeds):
    source, out = tmp_path / "in.pb", tmp_path / "out.pb"
    offloaded = set()
    for seed in seeds[: len(seeds) // 2]:
        graph = RandomApplication(seed, source, size=20, constants=0.05)
        trials = [graph.feeds(rows) for rows in (1, 3)]
        outputs = sorted(set.intersection(*(set(graph.answers(feeds, graph.outputs)) for feeds in trials)))
        flags = [INPUTS, f"--outputs={','.join(outputs)}", "--backend=native", "--force-offload=*", "--must-compile"]
        cli("compile", source, "-o", out, *flags, "--force", "--no-verify")
        offloaded |= set(ops(source)) - set(ops(out))
        with load_graph(out) as compiled:
            for feeds in trials:
                got = compiled.run({name: name for name in outputs}, feeds)
                for name, expected in graph.answers(feeds, outputs).items():
                    assert_close(got[name], expected, message=f"seed {seed}, {name}")
    assert offloaded >= {"TopKV2", "Where", "SparseToDense", "ParseExampleV2", "DecodePng", "StringSplitV2", "RFFT"}
