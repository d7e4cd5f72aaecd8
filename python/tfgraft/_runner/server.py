"""Answers the executable: one JSON request on each line of stdin, one reply on stdout."""

import ctypes
import gc
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgraft._plugin import finish_profile, read_number, read_text, seconds_in_clusters, start_profile
from tfgraft._runner.objects import LoadedMethods, LoadedObject
from tfgraft._runner.op_times import time_ops
from tfgraft._samples import NUMPY_MARKS, read_arrays, read_records, starts_with
from tfgraft._sessions import load_session, path_for_tensorflow
from tfgraft._tensor_files import read_tensor, write_tensor

Message = dict[str, Any]
LONGEST_ERROR = 500
SHARE_OF_MEMORY = 0.9


class LoadError(Exception):
    """The model cannot be loaded, whatever its inputs."""


@dataclass
class Loaded:
    session: Any
    seconds: float
    first_call_seconds: float = 0
    # The fetches and shapes that the model has run, and so has compiled for.
    warm: set[str] = field(default_factory=set)


def open_model(model: Message) -> Any:
    if model["as_object"]:
        return LoadedObject(path_for_tensorflow(model["path"]), model["tags"], model["optimized"])
    session = load_session(path_for_tensorflow(model["path"]), model["tags"], model["optimized"], model["target"])
    for op in model["setup"]:
        session.run(op)
    return session


def method_for(request: Message) -> Message | None:
    """The method that takes these feeds and gives these fetches."""
    for method in request["model"]["methods"]:
        fetches = set(request["fetches"])
        if fetches and fetches == set(method["outputs"]) and set(method["inputs"]) <= set(request["feeds"]):
            return dict(method)
    return None


def feeds_of(request: Message) -> dict[str, Any]:
    return dict(zip(request["feeds"], map(read_tensor, request["values"]), strict=True))


class Runner:
    def __init__(self) -> None:
        # By path, and by whether this copy is the one whose methods are called.
        self.models: dict[tuple[str, bool], Loaded] = {}
        self.op_libraries_to_load = os.environ.get("TFGRAFT_OP_LIBRARIES", "").splitlines()

    def load(self, request: Message) -> Loaded:
        model, for_methods = request["model"], method_for(request) is not None
        if (key := (model["path"], for_methods)) not in self.models:
            start = time.perf_counter()
            session: Any
            if for_methods:
                # A failure here is not a LoadError, since the signatures may still run.
                session = LoadedMethods(path_for_tensorflow(model["path"]), model["tags"], model["optimized"])
            else:
                try:
                    session = open_model(model)
                except Exception as error:
                    raise LoadError(describe(error)) from error
            self.models[key] = Loaded(session, time.perf_counter() - start)
        return self.models[key]

    def call(self, request: Message) -> Callable[[], list[Any]]:
        session = self.load(request).session
        feeds = feeds_of(request)
        if method := method_for(request):
            return LoadedMethods.bind(session, method, request["fetches"], feeds)
        fetches = request["fetches"] + request.get("targets", [])
        return lambda: session.run(fetches, feeds)[: len(request["fetches"])]

    @staticmethod
    def reply_with(values: list[Any], request: Message) -> Message:
        folder = Path(request["folder"])
        return {"tensors": [write_tensor(value, folder / f"tensor-{i}") for i, value in enumerate(values)]}

    def load_op_libraries(self, _: Message) -> Message:
        """Comes before every other request, and so also shows that TensorFlow has started."""
        for path in map(Path, self.op_libraries_to_load):
            libraries = sorted(path.glob("*.so")) if path.is_dir() else [path]
            if not libraries:
                return {"error": f"{path}: the folder holds no .so file"}
            for library in libraries:
                try:
                    tf.load_op_library(str(library))
                except tf.errors.OpError as error:
                    return {"error": f"{library}: TensorFlow cannot load it: {describe(error)}"}
        self.op_libraries_to_load = []
        return {}

    def run(self, request: Message) -> Message:
        return self.reply_with(self.call(request)(), request)

    def unload(self, request: Message) -> Message:
        for for_methods in (False, True):
            if loaded := self.models.pop((request["path"], for_methods), None):
                loaded.session.close()
        return {}

    def read_samples(self, request: Message) -> Message:
        path = path_for_tensorflow(request["path"])
        if not starts_with(path, *NUMPY_MARKS):
            return self.reply_with([read_records(path, request["most_records"])], request)
        arrays = read_arrays(path)
        return {"names": list(arrays), **self.reply_with(list(arrays.values()), request)}

    def export_keras_file(self, request: Message) -> Message:
        tf.keras.models.load_model(request["path"], compile=False).export(str(path_for_tensorflow(request["out"])))
        return {}

    def resident_bytes(self, _: Message) -> Message:
        """Free memory goes back to the system first, since it would hide what the next model takes."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return {"bytes": int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()}

    def time(self, request: Message) -> Message:
        call, loaded = self.call(request), self.load(request)

        def timed_call() -> float:
            start = time.perf_counter()
            call()
            return time.perf_counter() - start

        def keep_calling(deadline: float) -> list[float]:
            latencies = [timed_call()]
            while time.perf_counter() < deadline:
                latencies.append(timed_call())
            return latencies

        if (kind := repr([request["fetches"], [value["dims"] for value in request["values"]]])) not in loaded.warm:
            loaded.first_call_seconds += timed_call()
            loaded.warm.add(kind)
        earlier_cluster_seconds, start = seconds_in_clusters(), time.perf_counter()
        with ThreadPoolExecutor(request["callers"]) as pool:
            each_caller = pool.map(keep_calling, [start + request["seconds"]] * request["callers"])
            latencies = [latency for own in each_caller for latency in own]
        return {
            "latencies": latencies,
            "calls_per_second": len(latencies) / (time.perf_counter() - start),
            "cluster_seconds": seconds_in_clusters() - earlier_cluster_seconds,
            "load_seconds": loaded.seconds,
            "first_call_seconds": loaded.first_call_seconds,
            "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        }

    def time_ops(self, request: Message) -> Message:
        if request["model"]["as_object"] or method_for(request):
            return {}
        return {"ops": time_ops(self.load(request).session, request["fetches"], feeds_of(request), request["seconds"])}

    def gpu_obstacle(self, _: Message) -> Message:
        return {"reason": read_text("tfgraft_gpu_obstacle")}

    def start_profile(self, _: Message) -> Message:
        start_profile()
        return {}

    def finish_profile(self, _: Message) -> Message:
        return {
            "table": finish_profile(),
            "threads": read_number("tfgraft_threads"),
            "peak_multiply_adds": read_number("tfgraft_peak_multiply_adds"),
        }


def describe(error: Exception) -> str:
    """TensorFlow puts the cause after a Python traceback."""
    cause = None if error.__suppress_context__ and error.__cause__ is None else error.__context__
    message = str(getattr(cause, "message", None) or getattr(error, "message", None) or error)
    return " ".join(message.split())[:LONGEST_ERROR] or type(error).__name__


def limit_memory() -> None:
    """Made-up inputs can ask for any amount of memory. Such a request must fail here and not take the machine down."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (int(SHARE_OF_MEMORY * physical), hard))


def main() -> None:
    # What a model prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    limit_memory()
    # A TensorFlow that sees a GPU would otherwise take nearly all of its memory, and leave the engine none.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # There it would also round the original's products, and leave no float32 answer to compare with.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    runner = Runner()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(runner, request["do"])(request)
        except LoadError as error:
            reply = {"error": str(error), "loading": True}
        except Exception as error:
            reply = {"error": describe(error)}
        print(json.dumps(reply), file=replies, flush=True)
