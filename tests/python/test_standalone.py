"""A compiled model runs without TensorFlow, through tfgraft_runtime and the C library."""

import contextlib
import os
import re
import shutil
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
import tfgraft_runtime
from hosts import ROOT, output_of
from stock import assert_close, dense, graph_file, normal, v1

import tfgraft

INDEX, DATA = "assets.extra/tfgraft.index", "variables/variables.data-00000-of-00001"
ALONE = ("--for=standalone", "--backend=native")
ROWS = tf.TensorSpec([None, 64], name="x")
X = normal(3, 64)
STORED = ROOT / "tests/stored"


def function(*specs):
    return tf.function(input_signature=specs or None, autograph=False)


def save(module, folder, **signatures):
    tf.saved_model.save(module, str(folder), signatures or None)
    return folder


class Models(NamedTuple):
    original: Path
    compiled: Path
    report: dict


def compiled_from(cli, original, *flags):
    compiled = original.with_name("compiled")
    return Models(original, compiled, cli("compile", original, "-o", compiled, *flags))


def assert_same_nests(actual, expected):
    tf.nest.assert_same_structure(actual, expected)
    assert_close(*(tf.nest.map_structure(lambda each: 0 if each is None else each, it) for it in (actual, expected)))


@pytest.fixture(scope="module")
def mlp(cli, tmp_path_factory):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([64], name="x"), keras.layers.Dense(32, "relu"), keras.layers.Dense(4)])
    original = tmp_path_factory.mktemp("mlp") / "original"
    model.export(str(original), verbose=False)
    return compiled_from(cli, original, *ALONE)


@pytest.fixture(scope="module")
def answer(mlp):
    original = tf.saved_model.load(str(mlp.original))
    return original.serve(X).numpy()


@pytest.fixture
def copy(mlp, tmp_path):
    return Path(shutil.copytree(mlp.compiled, tmp_path / "copy"))


class Pair(NamedTuple):
    first: tf.Tensor
    second: tf.Tensor


class Encoder(tf.Module):
    def __init__(self):
        self.w = tf.Variable(normal(64, 32))
        self.inner = tf.Module()
        self.inner.halve = function(ROWS)(lambda x: x @ self.w / 2)
        self.heads = [tf.Module()]
        self.heads[0].total = function(ROWS)(lambda x: tf.reduce_sum(x))

    @function()
    def __call__(self, x, scale=1.0, *, shift=None):
        y = x @ self.w * scale
        return {"parts": (y if shift is None else y + shift["by"], None, [x])}

    @function()
    def double(self, x):
        return x + x

    @function({"b": ROWS, "a": [tf.TensorSpec([]), tf.TensorSpec([32])]})
    def nested(self, features):
        return Pair(features["b"] @ self.w * features["a"][0], features["a"][1] - 1)

    @function(ROWS, tf.TensorSpec([]))
    def scaled(self, x, by=3.0):
        return x * by


def calls_of_encoder(model):
    answers = [model(X), model(X, 2.0), model(x=X, shift={"by": X[0, :32]}), model.inner.halve(x=X)]
    answers += [model.heads[0].total(X), model.double(X), model.double(np.arange(3, dtype="int32"))]
    answers += [model.nested({"a": [np.float32(2), X[1, :32]], "b": X}), model.scaled(X), model.scaled(X, by=0.5)]
    return answers


@pytest.fixture(scope="module")
def encoder(cli, tmp_path_factory):
    module = Encoder()
    calls_of_encoder(module)
    return compiled_from(cli, save(module, tmp_path_factory.mktemp("encoder") / "original"), *ALONE)


def test_a_keras_model_runs_by_signature_and_by_method(mlp, answer):
    model = tfgraft_runtime.load(mlp.compiled)
    signature = model.signatures["serving_default"]
    assert signature.inputs == {"x": ("float32", (None, 64))}
    assert signature.outputs == {"output_0": ("float32", (None, 4))}
    for got in (signature(x=X)["output_0"], signature(X)["output_0"], model.serve(X), model.serve(X.tolist())):
        assert_close(got, answer)
    assert signature(x=X[:0])["output_0"].shape == (0, 4)
    assert mlp.report["standalone"] == {
        "runs_alone": True,
        "entry_points": ["serve", "serving_default"],
        "needs_tensorflow": [],
        "ops_left": {},
    }


def test_it_loads_neither_tensorflow_nor_tfgraft(mlp):
    script = f"""
import numpy, sys, tfgraft_runtime
tfgraft_runtime.load({str(mlp.compiled)!r}).serve(numpy.ones([1, 64], "float32"))
assert not {{"tensorflow", "tfgraft"}} & set(sys.modules) and "tensorflow" not in open("/proc/self/maps").read()"""
    output_of(sys.executable, "-c", script)


def test_methods_take_and_give_what_tensorflows_do(encoder):
    expected = calls_of_encoder(tf.saved_model.load(str(encoder.original)))
    assert_same_nests(calls_of_encoder(tfgraft_runtime.load(encoder.compiled)), expected)


def test_a_list_of_numbers_finds_an_overload_that_can_hold_them(encoder):
    model = tfgraft_runtime.load(encoder.compiled)
    assert_close(model.double([1, 2, 3]), np.array([2, 4, 6], "int32"))
    assert_close(model.double(X.astype("float64")), X + X)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda model: model(X, 5.0), "was traced in the place of 5.0"),
        (lambda model: model.scaled(), "'x' is missing"),
        (lambda model: model.scaled(X, 1.0, 2.0), "2 positional arguments"),
        (lambda model: model.scaled(X, other=1.0), "no argument 'other'"),
        (lambda model: model.nested({"b": X}), r"keys \['a', 'b'\]"),
        (lambda model: model.inner(X), "it is no method"),
    ],
)
def test_a_call_that_was_not_traced_is_refused(encoder, call, complaint):
    with pytest.raises(TypeError, match=complaint):
        call(tfgraft_runtime.load(encoder.compiled))


def test_an_output_may_be_a_constant_an_input_or_another_output(cli, tmp_path):
    @function(ROWS, tf.TensorSpec(None, tf.string, "text"), tf.TensorSpec([None], tf.bfloat16, "narrow"))
    def serve(x, text, narrow):
        y = dense(x, 8)
        constants = {
            "large": tf.constant(normal(40, 40)),
            "ones": tf.ones([3, 700], tf.int64),
            "word": tf.constant("a\0"),
        }
        return {"y": y, "again": y, "x": x, "text": text, "narrow": narrow, **constants}

    models = compiled_from(cli, save(tf.Module(), tmp_path / "original", serving_default=serve), *ALONE)
    signature = tfgraft_runtime.load(models.compiled).signatures["serving_default"]
    request = {"x": X, "text": [[b"zero\0", "é".encode()], [b"", b"\xff"]], "narrow": X[0]}
    expected = serve(X, request["text"], tf.cast(X[0], tf.bfloat16))
    expected["narrow"] = tf.cast(expected["narrow"], tf.float32)
    expected["word"] = np.array(b"a\0", object)
    for _ in range(2):
        got = signature(**request)
        assert_close(got, expected)
        # Each array is the caller's own.
        for key in ("y", "x", "large"):
            got[key][...] = 0
        assert got["again"].any()
        assert X.any()


class Averager(tf.Module):
    """The product's result reaches the last layer through a variable, so a call has several clusters."""

    def __init__(self):
        self.flags = tf.Variable([True, False, True])
        self.calls = tf.Variable(0, dtype=tf.int64)
        self.total = tf.Variable(normal(1200))

    @function(ROWS)
    def add(self, x):
        before = self.total.read_value()
        self.total.assign_add(tf.reduce_sum(dense(x, 1200), 0))
        self.calls.assign_sub(-1)
        return {"before": before, "y": dense(self.total[None], 3), "calls": self.calls.read_value()}

    @function(tf.TensorSpec([3], tf.bool))
    def reset(self, flags):
        before = self.flags.read_value()
        self.flags.assign(flags)
        self.total.assign(tf.zeros([1200]))
        return {"flags": before}


def test_variables_change_as_in_tensorflow_and_each_load_has_its_own(cli, tmp_path):
    module = Averager()
    models = compiled_from(cli, save(module, tmp_path / "original", add=module.add), *ALONE)
    assert len(models.report["offload"]["clusters"]) > 1

    def history(model):
        add, flags = model.signatures["add"], np.array([False, False, True])
        return [add(x=X), model.add(X[:1]), model.reset(flags), add(x=X), model.reset(~flags)]

    expected = history(tf.saved_model.load(str(models.original)))
    for _ in range(2):
        model = tfgraft_runtime.load(models.compiled)
        assert_same_nests(history(model), expected)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: model.add(X)["calls"].item(), range(100))) == list(range(4, 104))


@pytest.mark.parametrize(("name", "tolerance"), [("3", 1e-4), ("3-int8", 5e-3)])
def test_the_stored_models_give_their_answers(name, tolerance):
    trial = np.load(STORED / name / "trial.npz")
    assert_close(tfgraft_runtime.load(STORED / name / "model").serve(trial["x"])["y"], trial["y"], tolerance)


def test_int8_gives_the_bits_that_it_gives_in_tensorflow(cli, mlp, tmp_path):
    np.savez(tmp_path / "samples.npz", x=normal(64, 64))
    flags = ["--precision=int8", "--samples", tmp_path / "samples.npz"]
    report = cli("compile", mlp.original, "-o", tmp_path / "int8", *ALONE, *flags)
    assert "int8" in str(report["precision"]["layers"])
    alone, inside = tfgraft_runtime.load(tmp_path / "int8"), tf.saved_model.load(str(tmp_path / "int8"))
    # The second request is outside the calibrated range.
    for x in (X, 100 * X):
        np.testing.assert_array_equal(alone.serve(x), inside.serve(x))


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_layout_of_an_array_will_do(mlp, answer):
    serve = tfgraft_runtime.load(mlp.compiled).serve
    unaligned = np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1).reshape(X.shape)
    arrays = [np.asfortranarray(X), X.repeat(2, 1)[:, ::2], X.astype(">f4"), X.astype("float64"), unaligned]
    for x in [*arrays, OnlyDLPack(X), OnlyDLPack(arrays[0]), tf.constant(X), memoryview(X)]:
        assert_close(serve(x), answer)


def test_a_contiguous_input_is_not_copied(mlp):
    serve, x = tfgraft_runtime.load(mlp.compiled).serve, normal(4096, 64)

    def bytes_that_numpy_allocates(value):
        tracemalloc.start()
        serve(value)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert bytes_that_numpy_allocates(np.asfortranarray(x)) >= x.nbytes
    for value in (x, OnlyDLPack(x)):
        assert bytes_that_numpy_allocates(value) < x.nbytes / 10


def test_outputs_and_signatures_outlive_the_model_and_its_files(copy, answer):
    before = tfgraft_runtime.packed_bytes()
    signature = tfgraft_runtime.load(copy).signatures["serving_default"]
    shutil.rmtree(copy)
    y = signature(x=X)["output_0"]
    del signature
    assert_close(y, answer)
    assert tfgraft_runtime.packed_bytes() <= before


def test_other_threads_run_during_a_call(mlp):
    serve, x = tfgraft_runtime.load(mlp.compiled).serve, normal(4096, 64)
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    other.start()
    # With so long an interval, the other thread gets the GIL only if a call releases it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        may_run.set()
        assert any(serve(x) is not None and has_run.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_model_at_any_sizes(mlp):
    serve, x = tfgraft_runtime.load(mlp.compiled, threads=2).serve, normal(300, 64)
    expected = serve(x)
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda rows: serve(x[:rows]), range(1, 300)):
            assert_close(got, expected[: len(got)], 1e-3)


IN_A_PROCESS_OF_ITS_OWN = """
import os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np, tfgraft_runtime
x = np.random.default_rng(0).normal(size=[20000, 64]).astype("float32")
def other_threads():
    return set(os.listdir("/proc/self/task")) - {str(os.getpid())}
def is_running(thread):
    return open(f"/proc/self/task/{thread}/stat").read().rpartition(")")[2].split()[0] == "R"
"""


def test_threads_and_spinning_can_be_set(mlp):
    script = """
tfgraft_runtime.load(sys.argv[1], threads=1).serve(x)
assert not other_threads()
serve = tfgraft_runtime.load(sys.argv[1], threads=3).serve
tfgraft_runtime.set_spin(3600)
serve(x)
time.sleep(0.05)
assert sum(map(is_running, other_threads())) == 2
tfgraft_runtime.set_spin(0)
serve(x)
while any(map(is_running, other_threads())):
    time.sleep(0.01)"""
    output_of(sys.executable, "-c", IN_A_PROCESS_OF_ITS_OWN + script, mlp.compiled, timeout=120)


def test_the_child_of_a_fork_uses_the_model_with_threads_of_its_own(mlp):
    script = """
serve = tfgraft_runtime.load(sys.argv[1], threads=2).serve
expected = serve(x)
if os.fork() == 0:
    is_right = np.array_equal(serve(x), expected) and np.allclose(serve(x[:777]), expected[:777], atol=1e-5)
    os._exit(0 if is_right and other_threads() else 1)
assert os.wait()[1] == 0
assert np.array_equal(serve(x), expected)"""
    output_of(sys.executable, "-c", IN_A_PROCESS_OF_ITS_OWN + script, mlp.compiled, timeout=120)


def test_a_bad_request_is_refused_with_tensorflows_code(cli, tmp_path):
    with graph_file(tmp_path / "in.pb"):
        ids, weights = v1.placeholder(tf.int32, [None], "ids"), v1.placeholder(tf.float32, [None], "weights")
        tf.identity(tf.gather(normal(10, 4), ids) * weights[:, None], "y")
    flags = ["--format=savedmodel", "--inputs=ids=N,weights=N", "--no-verify"]
    signature = tfgraft_runtime.load(compiled_from(cli, tmp_path / "in.pb", *ALONE, *flags).compiled).signatures
    call = signature["serving_default"]
    assert_close(call(ids=[9], weights=[2])["y"], 2 * normal(10, 4)[9:])
    for ids, complaint in (([10], "10"), ([[1]], r"'ids' has the shape \[1,1\]"), ([1, 2], "the name N")):
        with pytest.raises(tfgraft_runtime.InvalidArgumentError, match=complaint) as raised:
            call(ids=ids, weights=[1])
        assert raised.value.code == tf.errors.INVALID_ARGUMENT
    with pytest.raises(TypeError, match="'ids' must be int32, and is float64"):
        call(ids=[1.5], weights=[1])
    with pytest.raises(ValueError, match="does not fit int32"):
        call(ids=[2**32], weights=[1])
    with pytest.raises(TypeError, match=r"by the keys \['ids', 'weights'\]"):
        call(ids=[1], other=[1])


def code_of_loading(folder, complaint):
    with pytest.raises(tfgraft_runtime.Error, match=complaint) as raised:
        tfgraft_runtime.load(folder)
    return raised.value.code


def test_a_folder_that_cannot_run_alone_says_why(mlp, copy):
    assert code_of_loading(copy / "missing", "not the folder of a SavedModel") == tf.errors.NOT_FOUND
    assert code_of_loading(mlp.original, "compile it with --for standalone") == tf.errors.FAILED_PRECONDITION
    (copy / DATA).unlink()
    assert code_of_loading(copy, f"{DATA}: No such file") == tf.errors.NOT_FOUND


@pytest.mark.parametrize("name", ["TFGRAFT_ISA", "TFGRAFT_CACHE_KIB"])
def test_a_bad_setting_is_not_blamed_on_the_model(mlp, monkeypatch, name):
    monkeypatch.setenv(name, "wrong")
    assert code_of_loading(mlp.compiled, f"^{name} is 'wrong'") == tf.errors.INVALID_ARGUMENT


def test_every_truncated_or_damaged_index_is_refused(copy):
    whole = (copy / INDEX).read_bytes()
    with (copy / INDEX).open("r+b", buffering=0) as file:
        for position, byte in reversed(list(enumerate(whole))):
            os.pwrite(file.fileno(), bytes([byte ^ 1]), position)
            assert code_of_loading(copy, f"{INDEX}: it is truncated or damaged") == tf.errors.DATA_LOSS
            os.pwrite(file.fileno(), bytes([byte]), position)
        for length in reversed(range(len(whole))):
            file.truncate(length)
            assert code_of_loading(copy, f"{INDEX}: it is truncated or damaged") == tf.errors.DATA_LOSS


def test_damage_to_the_checkpoint_is_refused_unless_only_tensorflow_reads_that_part(copy):
    expected, whole = tfgraft_runtime.load(copy).serve(X), (copy / DATA).read_bytes()

    def is_refused():
        with contextlib.suppress(tfgraft_runtime.DataLossError):
            np.testing.assert_array_equal(tfgraft_runtime.load(copy).serve(X), expected)
            return False
        return True

    refusals = 0
    with (copy / DATA).open("r+b", buffering=0) as file:
        for position, byte in enumerate(whole):
            os.pwrite(file.fileno(), bytes([byte ^ 0x40]), position)
            refusals += is_refused()
            os.pwrite(file.fileno(), bytes([byte]), position)
        assert refusals >= 64 * 32 * 4
        for length in reversed(range(len(whole))):
            file.truncate(length)
            assert is_refused() or length >= refusals


def test_the_index_and_the_weights_are_enough(copy, answer):
    for name in ("saved_model.pb", "fingerprint.pb", "variables/variables.index"):
        (copy / name).unlink()
    assert_close(tfgraft_runtime.load(copy).serve(X), answer)


def test_no_other_command_passes_an_index_on(cli, mlp, tmp_path):
    cli("optimize", mlp.compiled, "-o", tmp_path / "optimized")
    cli("restore", mlp.compiled, "-o", tmp_path / "restored", "--all")
    cli("compile", mlp.compiled, "-o", tmp_path / "excluded", "--backend=native", "--exclude=Relu", "--no-verify")
    with tfgraft.edit(mlp.compiled) as model:
        model.save(tmp_path / "edited", verify=False)
    for name in ("optimized", "restored", "excluded", "edited"):
        assert code_of_loading(tmp_path / name, "needs TensorFlow") == tf.errors.FAILED_PRECONDITION


def test_a_model_that_tensorflow_saves_over_a_compiled_one_is_noticed(cli, tmp_path):
    """So small a model lies wholly in its index."""
    original = save(tf.Module(), tmp_path / "original", serving_default=function(ROWS)(lambda x: x + 1))
    compiled = compiled_from(cli, original, *ALONE, "--no-verify").compiled
    assert_close(tfgraft_runtime.load(compiled).signatures["serving_default"](X)["output_0"], X + 1)
    save(tf.Module(), compiled, serving_default=function(ROWS)(lambda x: x + 2))
    assert code_of_loading(compiled, "saved_model.pb: it has changed") == tf.errors.FAILED_PRECONDITION


def test_force_replaces_a_model_that_is_open(cli, mlp, encoder, copy, answer):
    old = tfgraft_runtime.load(copy)
    summary = output_of(*cli.words("compile", encoder.original, "-o", copy, *ALONE, "--no-verify", "--force"))
    assert "Runs without TensorFlow too, with tfgraft_runtime\n" in summary
    assert_close(old.serve(X), answer)
    assert_close(tfgraft_runtime.load(copy).scaled(X), 3 * X)


def test_the_ops_that_need_tensorflow_are_named(cli, tmp_path):
    plain = function(ROWS)(lambda x: dense(x, 64))
    singular = function(ROWS)(lambda x: tf.linalg.svd(dense(x, 64), compute_uv=False))
    original, out = save(tf.Module(), tmp_path / "original", plain=plain, singular=singular), tmp_path / "out"
    words = ["compile", original, "-o", out, "--backend=native", "--no-verify", "--force"]
    assert re.search(r"for singular: 1 Svd \(.+\)", cli.error(*words, "--for=standalone", status=1))
    assert not out.exists()
    assert "Needs TensorFlow to run, for 1 Svd" in output_of(*cli.words(*words, "--signature=singular"))
    assert "needs TensorFlow" in cli.error("verify", original, out, "--standalone")
    assert "needs TensorFlow" in cli.error("bench", out, "--standalone")
    assert "except singular. TensorFlow is needed there for 1 Svd" in output_of(*cli.words(*words))
    assert list(tfgraft_runtime.load(out).signatures) == ["plain"]
    assert "needs TensorFlow" in cli.attempt("verify", original, out, "--standalone").stdout
    assert cli(*words, "--for=standalone", "--signature=plain")["standalone"]["runs_alone"]


def test_flags_that_need_tensorflow_are_refused(cli, mlp, tmp_path):
    words = ["compile", mlp.original, "--for=standalone", "--no-verify", "-o"]
    assert "leave out --backend xla" in cli.error(*words, tmp_path / "out", "--backend=xla")
    assert "only a SavedModel" in cli.error(*words, tmp_path / "out.pb", "--format=graphdef")


def test_verify_runs_the_result_alone(cli, mlp, encoder, copy):
    assert cli("verify", encoder.original, encoder.compiled, "--standalone")["check"]["status"] == "passed"
    # TensorFlow does not read the index, so only this check can find it damaged.
    (copy / INDEX).write_bytes(b"damaged")
    done = cli.attempt("verify", mlp.original, copy, "--standalone")
    assert done.returncode == 1
    assert "truncated or damaged" in done.stdout + done.stderr


def test_bench_times_and_profiles_the_result_alone(cli, mlp):
    flags = ["--standalone", "--profile", "--seconds=0.05", "--callers=2"]
    original, compiled = cli("bench", mlp.original, mlp.compiled, *flags)["models"]
    assert (original["standalone"], compiled["standalone"]) == (False, True)
    assert compiled["median_seconds"] > 0
    assert sum("MatMul" in step["node"] for step in compiled["profile"]["steps"]) == 2


@pytest.fixture(scope="module")
def prefix(cli, tmp_path_factory):
    """The C library, moved from where it was written."""
    written = tmp_path_factory.mktemp("runtime") / "written"
    cli("runtime", "-o", written, "--standalone")
    cli("runtime", "-o", written, "--standalone", "--force")
    return written.rename(written.with_name("moved"))


def build_with_pkg_config(prefix, source, program):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "tfgraft_runtime", env=environment).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
    output_of("cc", source, "-o", program, *strict, *flags, f"-Wl,-rpath,{prefix}/lib")
    return program


def test_the_c_example_builds_with_cmake_and_with_pkg_config(prefix, mlp, answer, tmp_path):
    source = ROOT / "examples/standalone.c"
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(example C)
        find_package(tfgraft_runtime 0.2 REQUIRED)
        add_executable(by_cmake {source})
        target_link_libraries(by_cmake tfgraft::runtime)""")
    output_of("cmake", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    for program in (tmp_path / "by_cmake", build_with_pkg_config(prefix, source, tmp_path / "by_pkg_config")):
        assert_close(np.array(output_of(program, mlp.compiled, *X[0]).split(), "float32"), answer[0])


def test_the_c_library_keeps_its_headers_promises(prefix, mlp, tmp_path):
    output_of(build_with_pkg_config(prefix, ROOT / "tests/c/promises.c", tmp_path / "promises"), mlp.compiled)


def test_the_c_library_needs_only_libc_and_exports_only_its_own_names(prefix):
    library = prefix / "lib/libtfgraft_runtime.so.1"
    needed = re.findall(r"NEEDED +([a-z]+)", output_of("objdump", "--private-headers", library))
    assert {"libc"} <= set(needed) <= {"libc", "libm", "libpthread", "libdl", "ld"}
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    declared = re.findall(r"^\w.* (tfgraft_\w+)\(", (prefix / "include/tfgraft_runtime.h").read_text(), re.MULTILINE)
    assert "tfgraft_run" in declared
    assert set(declared) <= set(exported)
    assert all(name.startswith("tfgraft_") for name in exported)
