"""An hour of mixed traffic, sped up: 100 requests a second, of which a tenth are bad, and a new version each minute.

`./run soak` runs this. TFGRAFT_SOAK_MINUTES sets another length.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tfgraft_launcher
from server_process import OTHER_BUILD, outputs_of, predict_request, refusal_of, serving, wait_until

MINUTES = int(os.environ.get("TFGRAFT_SOAK_MINUTES", "60"))
CALLERS = 6
REQUESTS_A_MINUTE = 6000
TABLE = np.random.default_rng(0).normal(size=[100_000, 16]).astype("float32")
BAD_BODIES = [b"{", b"[" * 10_000, b'{"instances": [[1], [1, 2]]}', b'{"instances": [100000]}', b'{"inputs": ["a"]}']


def save_models(folder, is_compiled):
    """Two models that take turns. A version's answers have its number modulo 2 added."""
    for offset in (0, 1):
        module = tf.Module()
        module.table = tf.Variable(TABLE + offset)
        spec = tf.TensorSpec([None], "int32", name="ids")
        function = tf.function(lambda ids, module=module: tf.gather(module.table, ids)[:, :4] @ tf.eye(4), [spec])
        tf.saved_model.save(module, str(folder / f"original-{offset}"), function)
        if is_compiled:
            words = ["compile", f"original-{offset}", "-o", f"compiled-{offset}", "--for=standalone", "--no-verify"]
            subprocess.run(
                [sys.executable, tfgraft_launcher.__file__, *words], cwd=folder, check=True, capture_output=True
            )
    return [folder / f"{'compiled' if is_compiled else 'original'}-{offset}" for offset in (0, 1)]


class Caller:
    def __init__(self, server, seed):
        self.server, self.random = server, np.random.default_rng(seed)
        self.connection, self.stub = server.connect(), server.prediction()
        self.last_version = 0
        self.counts = Counter()

    def post(self, body):
        self.connection.request("POST", "/v1/models/m:predict", body)
        reply = self.connection.getresponse()
        return reply.status, json.load(reply)

    def rest(self, ids):
        status, reply = self.post(json.dumps({"instances": ids.tolist()}).encode())
        assert status == 200, reply
        assert any(np.array_equal(np.float32(reply["predictions"]), TABLE[ids, :4] + offset) for offset in (0, 1))

    def grpc(self, ids):
        reply = self.stub.Predict(predict_request({"ids": ids}), 60)
        version = reply.model_spec.version.value
        assert version >= self.last_version
        assert np.array_equal(outputs_of(reply)["output_0"], TABLE[ids, :4] + version % 2)
        self.last_version = version

    def bad_rest(self, ids):
        assert self.post(BAD_BODIES[ids[0] % len(BAD_BODIES)])[0] == 400

    def bad_grpc(self, ids):
        assert refusal_of(self.stub.Predict, predict_request({"ids": ids + len(TABLE)}))[0] == "INVALID_ARGUMENT"

    def unknown_model(self, ids):
        assert self.server.rest(model=f"m{ids[0]}")[0] == 404

    def hang_up(self, _):
        with socket.create_connection(("127.0.0.1", self.server.rest_port)) as connection:
            connection.sendall(b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: 100000\r\n\r\n{")

    def call(self, count):
        kinds = [self.rest, self.grpc, self.bad_rest, self.bad_grpc, self.unknown_model, self.hang_up]
        for kind in self.random.choice(len(kinds), count, p=[0.6, 0.3, 0.05, 0.03, 0.01, 0.01]):
            kinds[kind](self.random.integers(len(TABLE), size=self.random.integers(1, 9), dtype="int32"))
            self.counts[kinds[kind].__name__] += 1


@pytest.mark.parametrize("runtime", ["engine"] if OTHER_BUILD else ["engine", "TensorFlow"])
def test_nothing_is_lost_and_memory_stays_flat(tmp_path, runtime):
    models = save_models(tmp_path, runtime == "engine")
    base = tmp_path / "m"
    shutil.copytree(models[1], base / "1")
    (tmp_path / "batching").write_text("max_batch_size { value: 16 } batch_timeout_micros { value: 100 }")
    flags = "--enable_batching", f"--batching_parameters_file={tmp_path}/batching", "--max_num_load_retries=0"
    memory = []
    with serving(*flags, base_path=base) as server, ThreadPoolExecutor(CALLERS) as threads:
        assert "are batched" in server.log()
        callers = [Caller(server, seed) for seed in range(CALLERS)]
        has_changed = threading.Event()

        def call_for_a_minute(caller):
            caller.call(REQUESTS_A_MINUTE // CALLERS)
            while not has_changed.is_set():
                caller.call(20)

        for version in range(2, MINUTES + 2):
            is_broken = version % 5 == 0
            shutil.copytree(models[version % 2], tmp_path / "next")
            if is_broken:
                (tmp_path / "next/variables/variables.data-00000-of-00001").write_text("cut short")
            has_changed.clear()
            running = [threads.submit(call_for_a_minute, caller) for caller in callers]
            try:
                (tmp_path / "next").rename(base / str(version))
                wanted = "END" if is_broken else "AVAILABLE"
                wait_until(lambda version=version, wanted=wanted: server.states().get(version) == wanted)
            finally:
                has_changed.set()
            for each in running:
                each.result()
            wait_until(lambda: Counter(server.states().values()).keys() <= {"AVAILABLE", "END"})
            memory.append(server.resident_mib())
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(base / str(version - 3))

    counts = sum((caller.counts for caller in callers), Counter())
    _, early, _, late = map(np.median, np.array_split(memory, 4))
    print(f"{runtime}: {counts.total()} requests {dict(counts)}")
    print(f"{early:.1f} MiB in the second quarter, {late:.1f} in the last")
    # One version that stayed in memory would be 6 MiB. A sanitizer keeps memory of its own.
    assert OTHER_BUILD or late < early + 5
