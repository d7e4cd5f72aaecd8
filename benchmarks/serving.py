"""usage: serving.py [small] [resnet]    `tfgraft serve` under load from another process, on loopback.

`small` needs Debian's wrk, and `pip install fastapi 'uvicorn[standard]'`.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import tensorflow as tf
import tfgraft_runtime
from common import TFGRAFT
from standalone import prepare
from tensorflow_serving.apis import predict_pb2

CORES = len(os.sched_getaffinity(0))
CONNECTIONS = 16
ROUNDS = 3
SECONDS = 4
# Requests a second, and the median and the 99th percentile of their times, in milliseconds.
Figures = tuple[float, float, float]

WRK_SCRIPT = """
wrk.method, wrk.body = "POST", [==[%s]==]
function done(summary, latency)
  local e = summary.errors
  print(e.connect + e.read + e.write + e.status + e.timeout, 1e6 * summary.requests / summary.duration,
        latency:percentile(50) / 1e3, latency:percentile(99) / 1e3)
end
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def started(words: list[str], port: int, **environment: str) -> Iterator[int]:
    with subprocess.Popen(words, env=os.environ | environment, cwd=Path(__file__).parent) as process:
        try:
            while True:
                assert process.poll() is None, f"{words} ended"
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def start_ours(model: Path, port_flag: str) -> contextlib.AbstractContextManager[int]:
    base, port = Path(f"{model}-versions"), free_port()
    base.mkdir()
    (base / "1").symlink_to(model)
    return started(
        [TFGRAFT, "serve", "--port=0", f"{port_flag}={port}", "--model_name=m", f"--model_base_path={base}"], port
    )


def start_python(model: Path, runtime: str) -> contextlib.AbstractContextManager[int]:
    port = free_port()
    words = [
        sys.executable,
        "-m",
        "uvicorn",
        "python_server:app",
        f"--port={port}",
        f"--workers={CORES}",
        "--log-level=error",
    ]
    return started(words, port, MODEL=str(model), RUNTIME=runtime)


def compare(title: str, contenders: dict[str, Callable[[], Figures]]) -> None:
    """The contenders take turns, after a round that warms them up. The first is the baseline."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(1 + ROUNDS)][1:]
    print(f"| {title} | Requests a second | Ratio | Median, ms | 99th percentile, ms |")
    medians = np.median(rounds, 0)
    for name, (rate, middle, tail) in zip(contenders, medians, strict=True):
        print(f"| {name} | {rate:,.1f} | {rate / medians[0][0]:.2f}x | {middle:.3g} | {tail:.3g} |", flush=True)


def small(scratch: Path) -> None:
    folder = prepare("MLP", scratch / "MLP")
    x = np.load(folder / "x.npz")["x"]
    body = json.dumps({"instances": x.tolist()})
    (scratch / "wrk.lua").write_text(WRK_SCRIPT % body)
    expected = tfgraft_runtime.load(folder / "standalone").serve(x)

    def load_on(port: int) -> Callable[[], Figures]:
        url = f"http://127.0.0.1:{port}/v1/models/m:predict"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body.encode()) as reply:
            np.testing.assert_allclose(json.load(reply)["predictions"], expected, rtol=1e-4)

        def measure() -> Figures:
            words = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}", "-s", str(scratch / "wrk.lua"), url]
            errors, rate, middle, tail = map(float, subprocess.check_output(words).splitlines()[-1].split())
            assert errors == 0
            return rate, middle, tail

        return measure

    servers = {
        "FastAPI, with TensorFlow": start_python(folder / "original", "TensorFlow"),
        "FastAPI, with the engine": start_python(folder / "standalone", "engine"),
        "`tfgraft serve`, with TensorFlow": start_ours(folder / "original", "--rest_api_port"),
        "`tfgraft serve`, with the engine": start_ours(folder / "standalone", "--rest_api_port"),
    }
    with contextlib.ExitStack() as stack:
        compare("MLP over REST", {name: load_on(stack.enter_context(server)) for name, server in servers.items()})


def call_from_threads(call: Callable[[], object]) -> Figures:
    """Two callers for each core, so that the cores have work while a request travels."""
    start = time.perf_counter()

    def keep_calling(_: int) -> list[float]:
        times = []
        while (before := time.perf_counter()) < start + SECONDS:
            call()
            times.append(1e3 * (time.perf_counter() - before))
        return times

    with ThreadPoolExecutor(2 * CORES) as threads:
        times = [each for own in threads.map(keep_calling, range(2 * CORES)) for each in own]
    return len(times) / (time.perf_counter() - start), median(times), float(np.percentile(times, 99))


def resnet(scratch: Path) -> None:
    folder = prepare("ResNet50", scratch / "ResNet50")
    x = np.load(folder / "x.npz")["x"]
    model = tfgraft_runtime.load(folder / "standalone")
    request = predict_pb2.PredictRequest(model_spec={"name": "m"}, inputs={"x": tf.make_tensor_proto(x)})
    with start_ours(folder / "standalone", "--port") as port:
        predict = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]).unary_unary(
            "/tensorflow.serving.PredictionService/Predict",
            predict_pb2.PredictRequest.SerializeToString,
            predict_pb2.PredictResponse.FromString,
        )
        np.testing.assert_allclose(tf.make_ndarray(predict(request).outputs["output_0"]), model.serve(x), atol=1e-4)
        contenders = {
            "The engine, in the caller's process": lambda: call_from_threads(lambda: model.serve(x)),
            "`tfgraft serve`": lambda: call_from_threads(lambda: predict(request)),
        }
        compare("ResNet50 over gRPC", contenders)


if __name__ == "__main__":
    parts = {"small": small, "resnet": resnet}
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:] or parts:
            parts[part](Path(temporary))
