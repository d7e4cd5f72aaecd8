"""Stored models give their answers in the Arm build of the C library, under qemu. `./run test-aarch64` runs these."""

import io
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tfgraft_launcher
import tfgraft_runtime
from hosts import ROOT, output_of
from op_examples_graphs import difference
from op_examples_readers import JPEG, PHRASES, PNG, RECORDS
from stock import assert_close, graph_file, run, v1
from test_stored import PROGRAMS, STORED, arrays_named

# The first has NEON's integer dot products. The second has not, and would stop at one.
CPUS = ["neoverse-n1", "cortex-a53"]


def read_tensor(stream, dtype):
    def numbers(count):
        return np.frombuffer(stream.read(8 * count), "int64")

    sizes = numbers(*numbers(1))
    return np.frombuffer(stream.read(*numbers(1)), dtype).reshape(sizes)


def bytes_to_send(tensor):
    body = tensor.tobytes()
    if tensor.dtype == object:
        sizes = np.int64([len(text) for text in tensor.flat])
        offsets = 16 * tensor.size + np.cumsum(sizes) - sizes
        body = np.stack([offsets, sizes], 1).tobytes() + b"".join(tensor.flat)
    return np.int64([tensor.ndim, *tensor.shape, len(body)]).tobytes() + body


def answers_on_arm(model, requests, cpu=CPUS[0]):
    """call.c says how tensors are sent."""
    signature = tfgraft_runtime.load(model).signatures["serving_default"]
    tensors = [request[key] for request in requests for key in signature.inputs]
    sent = b"".join(map(bytes_to_send, tensors))
    words = ["qemu-aarch64", "-cpu", cpu, ROOT / "build-aarch64/tests/aarch64/call", model]
    received = io.BytesIO(subprocess.run(words, input=sent, stdout=subprocess.PIPE, check=True).stdout)
    return [{key: read_tensor(received, spec.dtype) for key, spec in signature.outputs.items()} for _ in requests]


def compile_again(source, folder, *flags):
    flags = ["--for=standalone", "--backend=native", "--format=savedmodel", "--no-verify", *flags]
    output_of(sys.executable, tfgraft_launcher.__file__, "compile", source, "-o", folder / "model", *flags)
    return folder / "model"


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("name", "tolerance"), [("3", 1e-4), ("3-int8", 5e-3)])
def test_a_stored_model_gives_its_answers(name, tolerance, cpu):
    trial = np.load(STORED / name / "trial.npz")
    (answer,) = answers_on_arm(STORED / name / "model", [trial], cpu)
    assert_close(answer["y"], trial["y"], tolerance)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "int8"])
def test_a_model_with_narrow_weights_gives_the_answers_that_it_gives_on_x86(tmp_path, precision):
    trial = np.load(STORED / "2/trial.npz")
    model = compile_again(STORED / "2/model", tmp_path, f"--precision={precision}", "--weights-only")
    assert_close(answers_on_arm(model, [trial]), [tfgraft_runtime.load(model).serve(trial["x"])])


def test_the_readers_give_tensorflows_hashes_and_pixels(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        i = v1.placeholder(tf.int32, [], "i")
        words = tf.strings.regex_replace(tf.gather(PHRASES, tf.range(i, len(PHRASES))), r"\W+", "-")
        tags = tf.io.parse_example(tf.gather(RECORDS, [i]), {"tags": tf.io.VarLenFeature(tf.string)})["tags"]
        outputs = {
            "hashes": tf.strings.to_hash_bucket_fast(tf.concat([words, tags.values], 0), 2**40),
            "pixels": tf.cast(tf.io.decode_png(tf.gather([JPEG, PNG], i), 3), tf.int32),
        }
        fetches = {name: tf.identity(each, name).name for name, each in outputs.items()}
    model = compile_again(tmp_path / "in.pb", tmp_path, f"--outputs={','.join(outputs)}")
    answers = answers_on_arm(model, [{"i": np.int32(i)} for i in (0, 1)])
    assert_close(answers, [run(tmp_path / "in.pb", fetches, i=i) for i in (0, 1)])


def key_of(tensor_name):
    return re.sub(r"\W", "_", tensor_name.removesuffix(":0"))


def sends_numbers_to_floats(file):
    return not file.stem.startswith(("int8", "int16", "readers"))


@pytest.mark.parametrize(
    "file", filter(sends_numbers_to_floats, PROGRAMS), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_a_stored_program_gives_its_answers_when_compiled_again(tmp_path, file):
    stored = dict(np.load(file))
    feeds, answers = arrays_named("feed", stored), arrays_named("answer", stored)
    (tmp_path / "stored.pb").write_bytes(stored["graph"].tobytes())
    model = compile_again(
        tmp_path / "stored.pb", tmp_path, f"--inputs={','.join(feeds)}", f"--outputs={','.join(answers)}"
    )
    count = len(next(iter(answers.values())))
    requests = [{key_of(name): rows[i] for name, rows in feeds.items()} for i in range(count)]
    faults = [
        f"{name} on request {i}: {wrong}"
        for i, results in enumerate(answers_on_arm(model, requests))
        for name, rows in answers.items()
        if (wrong := difference(results[key_of(name)], rows[i], 1e-4))
    ]
    assert not faults
