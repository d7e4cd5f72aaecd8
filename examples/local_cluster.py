"""A TensorFlow cluster of real server processes, which only this machine can reach.

Each server gets a network namespace of its own where that is allowed, and otherwise listens on 127.0.0.1. Either way
the caller finds each one at a port of 127.0.0.1.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from local_network import local_network

Task = tuple[str, int]
PORT_IN_NAMESPACE = 2222


@dataclass
class LocalCluster:
    file: Path
    # Of the workers.
    targets: list[str]
    servers: dict[Task, subprocess.Popen[bytes]]
    network: str

    def bytes_on_link(self, task: Task) -> int | None:
        """All that the task has sent to others and received from them. None on loopback."""
        if self.network == "loopback":
            return None
        counters = Path(f"/proc/{self.servers[task].pid}/net/dev").read_text().split("eth0:")[1].split()
        return int(counters[0]) + int(counters[8])


def cluster_spec(addresses: dict[Task, str]) -> dict[str, list[str]]:
    jobs: dict[str, list[str]] = {}
    for (job, _), address in addresses.items():
        jobs.setdefault(job, []).append(address)
    return jobs


def start_server(
    task: Task, addresses: dict[Task, str], launcher: list[str], door: socket.socket | None, preload: Path | None
) -> subprocess.Popen[bytes]:
    # Unless told to fail fast, a server waits for ever for a peer that has died.
    environment = os.environ | {"GRPC_FAIL_FAST": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment["no_grpc_proxy"] = ",".join(address.split(":")[0] for address in addresses.values())
    if preload:
        environment["LD_PRELOAD"] = str(preload)
    doors = [door.fileno()] if door else []
    return subprocess.Popen(
        [*launcher, sys.executable, __file__, json.dumps(cluster_spec(addresses)), *map(str, [*task, *doors])],
        env=environment,
        pass_fds=doors,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


def stop_server(server: subprocess.Popen[bytes]) -> None:
    server.kill()
    server.communicate()


@contextmanager
def local_cluster(
    folder: Path, workers: int, parameter_servers: int, namespaces: bool = True
) -> Iterator[LocalCluster]:
    tasks = [("worker", i) for i in range(workers)] + [("ps", i) for i in range(parameter_servers)]
    with ExitStack() as stack:
        network = stack.enter_context(local_network(len(tasks))) if namespaces else None
        doors = {task: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for task in tasks}
        outside = {task: "{}:{}".format(*door.getsockname()) for task, door in doors.items()}
        targets = [f"grpc://{outside['worker', i]}" for i in range(workers)]
        cluster = LocalCluster(folder / "cluster.json", targets, {}, network.description if network else "loopback")
        cluster.file.write_text(json.dumps(cluster_spec(outside)))
        if network:
            hosts = dict(zip(tasks, network.hosts, strict=True))
            inside = {task: f"{host.address}:{PORT_IN_NAMESPACE}" for task, host in hosts.items()}
        else:
            shim = folder / "loopback.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("loopback.c")], check=True)
        for task in tasks:
            if network:
                cluster.servers[task] = start_server(task, inside, hosts[task].launcher, doors[task], None)
            else:
                doors[task].close()
                cluster.servers[task] = start_server(task, outside, [], None, shim)
            stack.callback(stop_server, cluster.servers[task])
            doors[task].close()
        for task, server in cluster.servers.items():
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError(f"the server of {task} did not start")
        yield cluster


def forward(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)


def admit_callers(door: socket.socket) -> None:
    """A socket stays in the namespace where it was made, so this one lets the caller in without a route to it."""
    while True:
        caller, _ = door.accept()
        server = socket.create_connection(("127.0.0.1", PORT_IN_NAMESPACE))
        for ends in ((caller, server), (server, caller)):
            threading.Thread(target=forward, args=ends, daemon=True).start()


def serve(spec: str, job: str, index: str, door: str | None = None) -> None:
    import tensorflow as tf

    if job == "worker":
        # Only for models that were partitioned with --compile.
        import tfgraft  # noqa: F401

    server = tf.distribute.Server(json.loads(spec), job, int(index))
    if door:
        threading.Thread(target=admit_callers, args=[socket.socket(fileno=int(door))], daemon=True).start()
    print(server.target, flush=True)
    # Its input closes when its parent goes, and a server cannot be stopped gracefully.
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    serve(*sys.argv[1:])
