import json
import os
import subprocess
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# Tests run side by side.
os.environ.setdefault("TFGRAFT_IGNORE_LOAD", "1")

# So that `--device auto` chooses alike on every machine.
os.environ.setdefault("TFGRAFT_CUDA_DRIVER", "no-driver")

import emulator
import forked_runner
import pytest
import tfgraft_launcher


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="random graphs for each property test")
    parser.addoption("--sweeps", choices=["all", "tenth"], default="all", help="how much OpenVINO and XLA are tried on")
    parser.addoption("--emulate-all", action="store_true", help="try the emulated GPU on every example and seed")


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("--seeds"))


@pytest.fixture
def sweep(request):
    """Gives the cases that a backend is tried on. OpenVINO and XLA are slow, and their code seldom changes."""
    takes_all = request.config.getoption("--sweeps") == "all"
    return lambda backend, cases: cases if takes_all or backend not in ("openvino", "xla") else cases[::10]


@pytest.fixture
def emulated_gpu(request, monkeypatch):
    """Gives the cases that the GPU is tried on. Each new kernel takes the emulator a run of the C++ compiler."""
    for name, value in emulator.WITH_GPU.items():
        monkeypatch.setenv(name, value)
    return lambda cases, step: cases if request.config.getoption("--emulate-all") else cases[::step]


@pytest.fixture(scope="session", autouse=True)
def forked_tensorflow():
    """Spares each command that checks a model the seconds that TensorFlow takes to import."""
    with forked_runner.serving() as python, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFGRAFT_PYTHON", python)
        yield


@pytest.fixture
def fresh_tensorflow(monkeypatch):
    """For a test of how the executable starts TensorFlow."""
    monkeypatch.delenv("TFGRAFT_PYTHON")


class Cli:
    """The executable, as the installed command starts it."""

    def words(self, *words):
        return [sys.executable, tfgraft_launcher.__file__, *map(str, words)]

    def attempt(self, *words):
        return subprocess.run(self.words(*words), capture_output=True, text=True, timeout=600)

    def __call__(self, *words):
        """Returns the report."""
        done = self.attempt(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def error(self, *words, status=2):
        done = self.attempt(*words)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr


@pytest.fixture(scope="session")
def cli():
    return Cli()
