"""Models that earlier releases wrote."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from plugin import Counters
from stock import assert_close, dense, graph_file, load_signature, ops, read_graph, v1

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", sorted(STORED.glob("[0-9]*")), ids=lambda folder: folder.name)
def test_a_model_of_each_format_version_runs_and_restores(cli, tmp_path, version):
    trial = np.load(version / "trial.npz")
    cli("restore", version / "model", "-o", tmp_path / "plain", "--all")
    assert "TfGraftCluster" in ops(version / "model")
    assert "TfGraftCluster" not in ops(tmp_path / "plain")
    # In int8 a last bit may move a number by a whole step, and the restored model does not round activations.
    tolerances = (5e-3, 5e-2) if version.name.endswith("int8") else (1e-4, 1e-4)
    for model, tolerance in zip((version / "model", tmp_path / "plain"), tolerances, strict=True):
        assert_close(load_signature(model)(x=trial["x"])["y"], trial["y"], tolerance)


def test_version_1_has_openvino_answer_finite_rows_and_tensorflow_an_empty_batch():
    trial = np.load(STORED / "1/trial.npz")
    counters, stored = Counters(), load_signature(STORED / "1/model")
    for rows in (np.isfinite(trial["x"]).all(1), slice(0)):
        assert_close(stored(x=trial["x"][rows])["y"], trial["y"][rows])
    assert (counters.fallbacks, counters.rejections) == (1, 0)


def test_version_2_keeps_its_method():
    trial = np.load(STORED / "2/trial.npz")
    assert_close(tf.saved_model.load(str(STORED / "2/model")).serve(trial["x"])["y"], trial["y"])


@pytest.mark.parametrize("backend", ["native", "openvino"])
def test_each_backend_writes_a_format_version_that_has_a_stored_model(cli, tmp_path, backend):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(v1.placeholder(tf.float32, [None, 4], "x"), 4), "y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", f"--backend={backend}", "--no-verify")
    (cluster,) = (node for node in read_graph(tmp_path / "out.pb").node if node.op == "TfGraftCluster")
    assert (STORED / str(cluster.attr["format_version"].i)).is_dir()
