"""A TensorFlow cluster of real server processes that listen on 127.0.0.1 only."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class LocalCluster:
    file: Path
    targets: list[str]
    servers: dict[tuple[str, int], subprocess.Popen[bytes]]


@contextmanager
def local_cluster(folder: Path, workers: int, parameter_servers: int) -> Iterator[LocalCluster]:
    with ExitStack() as listeners:

        def free_address() -> str:
            return "{}:{}".format(*listeners.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname())

        jobs = {
            job: [free_address() for _ in range(size)] for job, size in [("worker", workers), ("ps", parameter_servers)]
        }
    cluster = LocalCluster(folder / "cluster.json", [f"grpc://{address}" for address in jobs["worker"]], {})
    cluster.file.write_text(json.dumps(jobs))
    shim = folder / "loopback.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("loopback.c")], check=True)
    try:
        for job, addresses in jobs.items():
            for index in range(len(addresses)):
                cluster.servers[job, index] = subprocess.Popen(
                    [sys.executable, __file__, cluster.file, job, str(index)],
                    # Unless told to fail fast, a server waits for ever for a peer that has died.
                    env=os.environ | {"LD_PRELOAD": str(shim), "GRPC_FAIL_FAST": "true", "TF_CPP_MIN_LOG_LEVEL": "3"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
        for task, server in cluster.servers.items():
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError(f"the server of {task} did not start")
        yield cluster
    finally:
        for server in cluster.servers.values():
            server.kill()
            server.communicate()


def serve(file: str, job: str, index: str) -> None:
    import tensorflow as tf

    server = tf.distribute.Server(json.loads(Path(file).read_text()), job, int(index))
    print(server.target, flush=True)
    # Its input closes when its parent goes, and a server cannot be stopped gracefully.
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    serve(*sys.argv[1:])
