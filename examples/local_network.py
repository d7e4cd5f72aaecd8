"""Hosts on one machine: network namespaces joined by a switch, and cut off from every other network."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# A packet passes two of these, leaving its host and leaving the switch. The first that the kernel has is used.
LINKS = {
    "1 Gbit/s with 0.2 ms of delay": "netem rate 1gbit delay 0.1ms limit 10000",
    "1 Gbit/s with no added delay": "tbf rate 1gbit burst 20kb latency 50ms",
}
# Smaller than the burst above, so that the kernel need not cut packets up to pace them.
LARGEST_PACKET = 16000


@dataclass
class Host:
    address: str
    # Put before a command, to run it on this host.
    launcher: list[str]


@dataclass
class Network:
    hosts: list[Host]
    description: str


def succeeds(command: str) -> bool:
    words = command.split()
    return bool(shutil.which(words[0])) and subprocess.run(words, capture_output=True).returncode == 0


def require(*commands: str) -> None:
    for command in commands:
        if not succeeds(command):
            raise OSError(f"`{command}` failed")


def add_namespace(name: str, cleanup: ExitStack) -> None:
    require(f"ip netns add {name}")
    cleanup.callback(succeeds, f"ip netns delete {name}")
    require(f"ip netns exec {name} ip link set dev lo up")


def shape_link(namespace: str, device: str) -> str:
    require(f"ip -n {namespace} link set dev {device} gso_max_size {LARGEST_PACKET} up")
    for description, discipline in LINKS.items():
        if succeeds(f"tc -n {namespace} qdisc add dev {device} root {discipline}"):
            return description
    return "full speed"


def build_network(count: int, cleanup: ExitStack) -> Network:
    switch = f"tfgraft-{os.getpid()}-{secrets.token_hex(3)}"
    add_namespace(switch, cleanup)
    require(f"ip -n {switch} link add name switch type bridge", f"ip -n {switch} link set dev switch up")
    hosts, links = [], ""
    for index in range(count):
        # These addresses are reserved for examples.
        name, port, address = f"{switch}-{index}", f"port{index}", f"192.0.2.{index + 1}"
        add_namespace(name, cleanup)
        require(
            f"ip -n {switch} link add name {port} master switch type veth peer name eth0 netns {name}",
            f"ip -n {name} address add {address}/24 dev eth0",
        )
        shape_link(switch, port)
        links = shape_link(name, "eth0")
        hosts.append(Host(address, ["ip", "netns", "exec", name]))
    return Network(hosts, f"network namespaces, linked at {links}")


@contextmanager
def local_network(count: int) -> Iterator[Network | None]:
    """None where namespaces cannot be made, which takes root and iproute2."""
    with ExitStack() as cleanup:
        try:
            network = build_network(count, cleanup)
        except OSError:
            network = None
        yield network
