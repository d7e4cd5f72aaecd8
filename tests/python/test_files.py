"""What --force may remove, and the kinds of file that hold models and samples."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock import assert_close, dense, graph_file, normal, v1

import tfgraft


@pytest.fixture
def model(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    module.words = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    module.weights = tf.Variable(normal(40, 40))
    module.serve = tf.function(
        lambda x: {"y": x @ module.weights, "words": tf.io.read_file(module.words)},
        input_signature=[tf.TensorSpec([None, 40], name="x")],
    )
    tf.saved_model.save(module, str(tmp_path / "in"), module.serve)
    return tmp_path / "in"


@pytest.mark.parametrize(
    "name", ["labels.txt", ".git/HEAD", "variables/notes.md", "assets/mine.txt", "assets.extra/mine.txt"]
)
def test_force_refuses_a_folder_that_holds_more_than_a_model(cli, model, tmp_path, name):
    out = tmp_path / "out"
    cli("optimize", model, "-o", out)
    cli("optimize", model, "-o", out, "--force")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    assert f"holds {name}, which would be lost" in cli.error("optimize", model, "-o", out, "--force")
    assert (out / name).read_text() == "mine"


def test_force_keeps_warm_up_requests_that_the_user_appended(model, tmp_path):
    options = {"backend": "native", "samples": {"x": normal(2, 40)}, "for_": "serving", "force": True}
    tfgraft.compile(model, tmp_path / "out", **options)
    with tf.io.TFRecordWriter(str(tmp_path / "own")) as writer:
        writer.write(b"a request of the user's own")
    with (tmp_path / "out/assets.extra/tf_serving_warmup_requests").open("ab") as requests:
        requests.write((tmp_path / "own").read_bytes())
    with pytest.raises(tfgraft.BadInputError, match="warmup_requests"):
        tfgraft.compile(model, tmp_path / "out", **options)


def test_force_replaces_warm_up_requests_that_it_wrote(model, tmp_path):
    options = {"backend": "native", "for_": "serving", "samples": {"x": normal(3, 40)}, "force": True}
    for _ in range(2):
        assert tfgraft.compile(model, tmp_path / "out", **options)["serving"]["has_warm_up_file"]


def test_paths_resolve_as_the_system_resolves_them(cli, model, tmp_path):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine.txt").touch()
    cli("optimize", model, "-o", tmp_path / "link/../out", "--force", "--verify")
    assert (tmp_path / "far/out/saved_model.pb").exists()
    assert os.listdir(tmp_path / "out") == ["mine.txt"]
    (tmp_path / "latest").symlink_to(tmp_path / "far/out")
    cli("optimize", model, "-o", tmp_path / "latest", "--force")
    assert (tmp_path / "latest").is_symlink()


@pytest.mark.parametrize("name", ["big.pb", "big.pbtxt", "big.meta", "cluster.json"])
def test_a_file_past_the_limit_is_refused(cli, model, tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1 << 40)
    words = ["partition", model, "-o", tmp_path / "out", "--cluster"] if name.endswith("json") else ["inspect"]
    assert "limit of 2 GiB" in cli.error(*words, tmp_path / name)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_keras_file_is_a_model(cli, tmp_path, name):
    network = keras.Sequential([keras.Input([8]), keras.layers.Dense(40, "tanh")])
    network.save(tmp_path / name)
    report = cli("compile", tmp_path / name, "-o", tmp_path / "out", "--backend=native")
    assert report["check"]["status"] == "passed"
    assert_close(tf.saved_model.load(str(tmp_path / "out")).serve(normal(3, 8)), network(normal(3, 8)))


def example_of(numbers):
    feature = tf.train.Feature(float_list=tf.train.FloatList(value=numbers))
    return tf.train.Example(features=tf.train.Features(feature={"x": feature})).SerializeToString()


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("form", ["objects", "list", "npz", "tfrecord", "gzip"])
def test_serialized_examples_keep_their_trailing_zeros(tmp_path, form):
    with graph_file(tmp_path / "in.pb"):
        records = v1.placeholder(tf.string, [None], "records")
        tf.identity(dense(tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([2], tf.float32)})["x"], 3), "y")
    rows = [example_of([float(i), 0]) for i in range(40)]
    np.savez(tmp_path / "x.npz", records=rows)
    samples = {
        "objects": {"records": np.array(rows, object)},
        "list": {"records": rows},
        "npz": tmp_path / "x.npz",
        "tfrecord": write_records(tmp_path / "x.tfrecord", rows),
        "gzip": write_records(tmp_path / "x.gz", rows, "GZIP"),
    }
    check = tfgraft.optimize(tmp_path / "in.pb", tmp_path / "out.pb", outputs="y", samples=samples[form])["check"]
    assert (check["status"], check["unchecked"]) == ("passed", [])


def test_features_of_examples_and_warm_up_requests_are_samples(cli, model, tmp_path):
    features = write_records(tmp_path / "x.tfrecord", map(example_of, normal(40, 40)))
    report = cli("compile", model, "-o", tmp_path / "out", "--backend=native", "--for=serving", "--samples", features)
    assert (report["check"]["status"], report["serving"]["warm_up_requests"]) == ("passed", 2)
    requests = tmp_path / "out/assets.extra/tf_serving_warmup_requests"
    assert cli("verify", model, tmp_path / "out", "--samples", requests)["check"]["status"] == "passed"
    requests.write_bytes(requests.read_bytes()[:-3])
    assert "nor a whole TFRecord" in cli.error("verify", model, tmp_path / "out", "--samples", requests)
