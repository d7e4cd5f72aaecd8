"""`--device`, and a compiled model on the GPU, with the emulator in the driver's place."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import run as run_process

import emulator
import numpy as np
import pytest
import tensorflow as tf
import tfgraft_runtime
from random_networks import RandomNetwork
from stock import answer, assert_close, assert_same_outcome, dense, graph_file, load_graph, normal, read_graph, run, v1

import tfgraft

pytestmark = pytest.mark.usefixtures("emulated_gpu")
X = normal(5, 40)
# One fetches X, and each layer has one.
KERNELS = 3
FALLBACK = "tfgraft: running on the CPU, not the GPU: "


class Layers(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None, 40], name="x")], autograph=False)
    def __call__(self, x):
        return dense(tf.nn.relu(dense(x, 48)), 32)

    @tf.function(input_signature=[tf.TensorSpec([None, 40], name="x")], autograph=False)
    def repeat(self, x):
        """How often depends on the data, so the loop stays one."""
        count = tf.cast(tf.reduce_max(x), tf.int32)
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, tf.nn.relu(dense(y, 40))), (0, x))[1]

    @tf.function(autograph=False)
    def scale(self, x):
        return x * (2 if x.shape.rank == 2 else 3)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("cuda") / "original", Layers()
    for spec in (tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None]), tf.TensorSpec([None])):
        model.scale.get_concrete_function(spec)
    tf.saved_model.save(model, str(folder), model.__call__)
    return folder


@pytest.fixture(scope="module")
def for_gpu(cli, original):
    """It is compiled where there is no GPU."""
    done = cli.attempt("compile", original, "-o", original.with_name("for_gpu"), "--device=CUDA", "--for=standalone")
    assert done.returncode == 0, done.stderr
    assert "the GPU is unchecked: there is no NVIDIA driver" in done.stdout
    assert "Checked: " in done.stdout
    return original.with_name("for_gpu")


@pytest.fixture
def graph(tmp_path):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(Layers().__call__.python_function(v1.placeholder(tf.float32, [None, 40], "x")), "y")
    return tmp_path / "in.pb"


def devices_in(path):
    return {node.attr["device"].s.decode() for node in read_graph(path).node if node.op == "TfGraftCluster"}


def kernels_run_by(call):
    before = emulator.counts().kernels_run
    assert_close(call(X), Layers()(X))
    return emulator.counts().kernels_run - before


def test_one_file_runs_on_the_gpu_in_tensorflow_and_alone(for_gpu):
    assert devices_in(for_gpu) == {"cuda"}
    for loaded in (tf.saved_model.load(str(for_gpu)), tfgraft_runtime.load(for_gpu)):
        assert kernels_run_by(loaded) == KERNELS
        before = emulator.counts().kernels_run
        assert_close(loaded.repeat(X), Layers().repeat(X))
        # The body's stage has a fetch, the layer and the counter. The condition stays on the host.
        assert int(X.max()) <= emulator.counts().kernels_run - before <= 3 * int(X.max())
    assert tfgraft_runtime.gpu_obstacle() == ""


def test_batch_sizes_do_not_cut_a_batch_for_the_gpu(cli, graph):
    out = graph.with_name("out.pb")
    cli("compile", graph, "-o", out, "--device=cuda", "--no-verify", "--batch-size=2")
    assert kernels_run_by(lambda x: run(out, "y:0", x=x)) == KERNELS


@pytest.mark.parametrize(("rows", "chunks"), [(1, 1), (9, 4)])
def test_a_batch_that_takes_long_to_send_runs_in_chunks(cli, tmp_path, rows, chunks):
    with graph_file(tmp_path / "in.pb"):
        tf.identity(dense(v1.placeholder(tf.float32, [None, 1 << 20], "x")[:, :40], 32), "y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--device=cuda", "--no-verify")
    x, before = normal(rows, 1 << 20), emulator.counts().kernels_run
    assert_close(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x))
    # Each has a layer, after a copy of the slice unless that is one row.
    assert emulator.counts().kernels_run - before == (2 if rows > 1 else 1) * chunks


def test_gelu_has_the_precision_of_float32(cli, tmp_path):
    x = np.float32([*np.linspace(-9, 9, 2001), 0, 1e-20, -1e-20, 1e30, -1e30, np.inf, -np.inf, np.nan])[:, None]
    with graph_file(tmp_path / "in.pb"):
        tf.identity(tf.nn.gelu(v1.placeholder(tf.float32, [None, 1], "x") @ tf.constant([[1.0, 0.5] * 8])), "y")
    cli("compile", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--device=cuda", "--no-verify")
    before = emulator.counts().kernels_run
    np.testing.assert_allclose(run(tmp_path / "out.pb", "y:0", x=x), run(tmp_path / "in.pb", "y:0", x=x), 1e-6, 5e-7)
    assert emulator.kernels_run_by_plugin() > before


def test_the_argument_overrides_the_environment_and_that_the_model(cli, for_gpu, graph, monkeypatch):
    monkeypatch.setenv("TFGRAFT_DEVICE", " CPU\r")
    assert kernels_run_by(tfgraft_runtime.load(for_gpu)) == 0
    assert kernels_run_by(tfgraft_runtime.load(for_gpu, device="cuda")) == KERNELS
    monkeypatch.setenv("TFGRAFT_DEVICE", "cuda")
    assert kernels_run_by(tfgraft_runtime.load(for_gpu, device="cpu")) == 0
    out = graph.with_name("out.pb")
    cli("compile", graph, "-o", out, "--device=cpu", "--no-verify")
    assert devices_in(out) == {""}
    assert kernels_run_by(lambda x: run(out, "y:0", x=x)) == KERNELS
    monkeypatch.setenv("TFGRAFT_DEVICE", "tpu")
    with pytest.raises(tfgraft_runtime.InvalidArgumentError, match="TFGRAFT_DEVICE is 'tpu'"):
        tfgraft_runtime.load(for_gpu)
    with pytest.raises(ValueError, match="device must be"):
        tfgraft_runtime.load(for_gpu, device="gpu")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"TFGRAFT_CUDA_DRIVER": "no-driver"}, "no NVIDIA driver"),
        ({"TFGRAFT_NVRTC": "no-nvrtc"}, "install nvidia-cuda-nvrtc"),
        ({"TFGRAFT_EMULATED_CAPABILITY": "70"}, "older than Turing"),
        ({"TFGRAFT_EMULATED_MEMORY": "0"}, "out of memory"),
    ],
)
def test_without_a_gpu_it_runs_on_the_cpu_and_says_so_once(for_gpu, setting, reason):
    program = f"""if True:
        import numpy as np, tfgraft_runtime
        x = np.array({X.tolist()})
        for _ in range(2):
            model = tfgraft_runtime.load({str(for_gpu)!r})
            model(x[:2]), model.repeat(x)
        print(model(x).tolist())"""
    done = run_process([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | setting)
    assert done.returncode == 0, done.stderr
    assert_close(np.float32(json.loads(done.stdout)), Layers()(X))
    (line,) = done.stderr.splitlines()
    assert line.startswith(FALLBACK)
    assert reason in line


def test_callers_at_once_get_equal_bits(for_gpu):
    model = tfgraft_runtime.load(for_gpu)
    requests = [normal(rows, 40) for rows in (1, 2, 3, 0)] * 6
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(requests, pool.map(model, requests), strict=True):
            assert np.array_equal(y, model(x))


def test_auto_times_the_gpu_and_keeps_the_cpu_if_that_is_faster(cli, graph, monkeypatch):
    # It would put both contestants on the GPU, if `compile` heeded it.
    monkeypatch.setenv("TFGRAFT_DEVICE", "cuda")
    out = graph.with_name("out.pb")
    device = cli("compile", graph, "-o", out, "--tune-seconds=2")["offload"]["device"]
    assert (device["name"], device["reason"]) == ("cpu", "the GPU did not measure clearly faster")
    assert "gpu_speedup" in device
    assert "cuda" not in devices_in(out)


def test_a_check_that_fell_back_to_the_cpu_leaves_the_gpu_unchecked(cli, graph, monkeypatch):
    flags = ["-o", graph.with_name("out.pb"), "--device=cuda", "--backend=native", "--force"]
    assert cli("compile", graph, *flags)["offload"]["device"] == {"name": "cuda"}
    assert "--no-verify" in cli("compile", graph, *flags, "--no-verify")["offload"]["device"]["unchecked"]
    monkeypatch.setenv("TFGRAFT_EMULATED_MEMORY", "0")
    assert "out of memory" in cli("compile", graph, *flags)["offload"]["device"]["unchecked"]


def test_flags_that_do_not_go_together(cli, graph):
    command = ["compile", graph, "-o", graph.with_name("out.pb")]
    assert "leave out --backend xla" in cli.error(*command, "--device=cuda", "--backend=xla")
    assert "give --device cuda" in cli.error(*command, "--precision=tf32")


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("tf32", 5e-5, 1e-3), ("float16", 5e-5, 1e-3), ("bfloat16", 1e-3, 1e-2)]
)
def test_layers_round_their_data_on_the_gpu_alone(cli, graph, monkeypatch, precision, least, most):
    out = graph.with_name("out.pb")
    report = cli("compile", graph, "-o", out, "--device=cuda", f"--precision={precision}", "--no-verify")
    assert [layer["type"] for layer in report["precision"]["layers"]] == [precision] * 2
    on_gpu, expected = run(out, "y:0", x=X), Layers()(X).numpy()
    assert least < np.linalg.norm(on_gpu - expected) / np.linalg.norm(expected) < most
    assert emulator.kernels_run_by_plugin() > 0


def test_a_plan_keeps_the_device_and_is_checked_only_where_its_error_shows(cli, graph, monkeypatch):
    plan, flags = graph.with_name("plan.json"), ["-o", graph.with_name("out.pb"), "--force", "--precision=float16"]
    cli("compile", graph, *flags, "--device=cuda", "--no-verify", "--report", plan)
    report = cli("compile", graph, *flags, "--plan", plan, "--max-error=0.01")
    assert (report["offload"]["device"], report["check"]["status"]) == ({"name": "cuda"}, "passed")
    monkeypatch.setenv("TFGRAFT_EMULATED_CAPABILITY", "75")
    assert "only on a GPU from Ampere on" in cli.error("compile", graph, *flags, "--plan", plan)


def test_the_search_keeps_to_the_budget_on_the_gpu(cli, graph, monkeypatch):
    flags = ["-o", graph.with_name("out.pb"), "--force", "--device=cuda", "--backend=native", "--precision=bfloat16"]
    report = cli("compile", graph, *flags, "--max-error=1e-5")
    assert report["precision"]["variants"][0]["error"] > 1e-4
    assert (report["precision"]["nodes_narrowed"], report["offload"]["device"]) == (0, {"name": "cuda"})
    monkeypatch.setenv("TFGRAFT_CUDA_DRIVER", "no-driver")
    done = cli.attempt("compile", graph, *flags, "--max-error=0.05")
    assert "only weights are narrowed" in done.stderr
    assert "Layers: 2 bfloat16 weights" in done.stdout


def test_a_profile_says_which_steps_ran_on_the_gpu(cli, for_gpu, tmp_path):
    done = cli.attempt("bench", for_gpu, "--standalone", "--profile", "--seconds=0.1", "--report", tmp_path / "r.json")
    assert "on GPU" in done.stdout, done.stderr
    profile = json.loads((tmp_path / "r.json").read_text())["models"][0]["profile"]
    assert [(step["kind"], step["device"]) for step in profile["steps"]] == [("Dense", "cuda")] * 2
    assert not any("share_of_peak" in part for part in profile["steps"] + profile["kinds"])


def test_random_networks(cli, tmp_path, seeds, emulated_gpu):
    source, out = tmp_path / "in.pb", tmp_path / "out.pb"
    before = emulator.counts().kernels_run
    for seed in emulated_gpu(seeds, 10):
        network = RandomNetwork(seed, source)
        tfgraft.compile(source, out, inputs="x,mask", outputs="y", force=True, device="cuda", verify=False)
        with load_graph(source) as reference, load_graph(out) as rewritten:
            for request in network.requests():
                message = f"seed {seed}, {network.layers}, {[value.shape for value in request.values()]}"
                assert_same_outcome(answer(rewritten, request), answer(reference, request), message)
    assert emulator.kernels_run_by_plugin() > before


# Tensors in the GPU's memory


class DlpackTensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


def tensor_in(capsule):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return DlpackTensor.from_address(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))


class GpuTensor:
    """What another library would hand over: NumPy's description of the array, with the GPU's address in it."""

    def __init__(self, array, address=None):
        self.array, self.address = array, address or emulator.upload(array)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream == 1
        capsule = self.array.__dlpack__()
        tensor = tensor_in(capsule)
        tensor.data, tensor.device_type = self.address, 2
        return capsule


def fetched(tensor, shape):
    assert tensor.__dlpack_device__() == (2, 0)
    capsule = tensor.__dlpack__()
    return emulator.download(tensor_in(capsule).data, np.empty(shape, "float32"))


def test_tensors_on_the_gpu_are_not_copied(for_gpu):
    model, x = tfgraft_runtime.load(for_gpu), GpuTensor(X)
    model(X)
    before = emulator.counts()
    y = model(x)
    assert emulator.counts().bytes_copied == before.bytes_copied
    assert np.array_equal(fetched(y, (5, 32)), model(X))
    del y
    assert emulator.counts().device_bytes == before.device_bytes


def test_tensors_on_the_gpu_are_fetched_for_the_host(for_gpu):
    model = tfgraft_runtime.load(for_gpu)
    assert_close(fetched(model.repeat(GpuTensor(X)), X.shape), Layers().repeat(X))
    assert_close(fetched(model.repeat(model.repeat(GpuTensor(X))), X.shape), Layers().repeat(Layers().repeat(X)))
    assert_close(fetched(tfgraft_runtime.load(for_gpu, device="cpu")(GpuTensor(X)), (5, 32)), Layers()(X))


def test_a_tensor_on_the_gpu_finds_its_overload(for_gpu):
    model = tfgraft_runtime.load(for_gpu)
    assert np.array_equal(fetched(model.scale(GpuTensor(X)), X.shape), 2 * X)
    assert np.array_equal(fetched(model.scale(GpuTensor(X[0])), 40), 3 * X[0])


def test_a_bad_tensor_on_the_gpu_is_refused(for_gpu):
    model = tfgraft_runtime.load(for_gpu)
    for unfit in (X.astype("float64"), np.asfortranarray(X)):
        with pytest.raises(TypeError, match="must be contiguous and float32"):
            model(GpuTensor(unfit))
    with pytest.raises(tfgraft_runtime.InvalidArgumentError, match="is not in the memory of the first GPU"):
        model(GpuTensor(X, X.ctypes.data))
