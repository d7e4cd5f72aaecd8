"""Models that earlier releases wrote."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import version_2
from op_examples_graphs import difference
from plugin import Counters
from stock import assert_close, dense, graph_file, load_graph, load_signature, ops, read_graph, v1
from tensorflow.core.framework.tensor_pb2 import TensorProto

STORED = Path(__file__).parents[1] / "stored"
# tests/stored/make_programs.py says what these hold.
PROGRAMS = sorted(STORED.glob("programs-*/*.npz"))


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


def unpacked(key, array):
    return tf.make_ndarray(TensorProto.FromString(array.tobytes())) if key.startswith("packed ") else array


def arrays_named(role, stored):
    arrays = {key.removeprefix("packed "): unpacked(key, stored[key]) for key in stored if f"{role} " in key}
    return {key.removeprefix(f"{role} "): rows for key, rows in arrays.items()}


def assert_gives_stored_answers(model, stored, integer_tolerance):
    """Each element is held to its own size, but after integer products to the largest in its output."""
    feeds, answers, faults = arrays_named("feed", stored), arrays_named("answer", stored), []
    with load_graph(model) as loaded:
        for row in range(len(next(iter(answers.values())))):
            results = loaded.run(list(answers), {name: rows[row] for name, rows in feeds.items()})
            for (name, rows), got in zip(answers.items(), results, strict=True):
                if integer_tolerance:
                    assert_close(got, rows[row], integer_tolerance, name)
                elif wrong := difference(np.asarray(got), rows[row], 1e-4):
                    faults.append(f"{name} on request {row}: {wrong}")
    assert not faults


@pytest.mark.arithmetic
@pytest.mark.parametrize("file", PROGRAMS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_stored_program_gives_its_answers_on_each_instruction_set_and_restores(cli, tmp_path, monkeypatch, file):
    stored = dict(np.load(file))
    compiled, restored = {"int8": (5e-3, 5e-2), "int16": (1e-4, 1e-3)}.get(file.stem.split("-")[0], (None, None))
    (tmp_path / "stored.pb").write_bytes(stored["graph"].tobytes())
    for isa in ("vnni", "avx512", "avx2", "baseline"):
        monkeypatch.setenv("TFGRAFT_ISA", isa)
        counters = Counters()
        assert_gives_stored_answers(tmp_path / "stored.pb", stored, compiled)
        assert counters.compilations > 0, "an earlier program served, so the setting had no effect"
    inputs, outputs = (",".join(arrays_named(role, stored)) for role in ("feed", "answer"))
    flags = ["--all", f"--inputs={inputs}", f"--outputs={outputs}"]
    cli("restore", tmp_path / "stored.pb", "-o", tmp_path / "plain.pb", *flags)
    assert "TfGraftCluster" not in ops(tmp_path / "plain.pb")
    assert_gives_stored_answers(tmp_path / "plain.pb", stored, restored)


def test_the_stored_programs_of_version_2_hold_every_kind_key_and_operation():
    graphs = [v1.GraphDef.FromString(np.load(file)["graph"].tobytes()) for file in STORED.glob("programs-2/*.npz")]
    missing = version_2.FEATURES.difference(*map(version_2.features_of, graphs))
    assert not missing, ", ".join(sorted(missing))
