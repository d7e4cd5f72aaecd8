"""Checks the rules of docs/architecture.md that a compiler does not, and prints each line that breaks one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
LIBRARY = SOURCE / "tfgraft"
# The last two know the engine, as the one backend that runs without TensorFlow.
REGISTRIES = ("/registry.cpp", "program/stored_form.h", "standalone/loading.cpp")
PLUGIN_FOLDERS = ("runtime/", "engine/", "program/", "kernels/")
THREAD_COUNT = "engine/system/threads.h"
SERVER = "runtime/server/"
FOR_THE_SERVER = ("tfgraft/support/", "tfgraft/formats/checksum.h")
FOR_THE_CHECKER = ("runtime/standalone/model.h", "runtime/buffer.h", "runtime/profiling.h")


def layer_order() -> list[str]:
    listed = re.findall(r"set\(layers ([^)]*)\)", (LIBRARY / "CMakeLists.txt").read_text())
    return str(listed[0]).split()


LAYERS = layer_order()
BACKENDS = [path.name for path in (LIBRARY / "backends").iterdir() if path.is_dir()]
OPS = set(re.findall(r'= "(\w+)";', "".join(path.read_text() for path in LIBRARY.glob("ir/op_names.*"))))


def layer_of(path: str) -> str | None:
    parts = path.split("/")
    return parts[1] if parts[0] == "tfgraft" and len(parts) > 2 else None


def backend_of(path: str) -> str | None:
    """The backend whose folder, in the compiler or the runtime, holds the file."""
    return next((name for name in BACKENDS if f"/{name}/" in path), None)


def server_fault(path: str, included: str) -> str | None:
    if included.startswith("tfgraft/") and not included.startswith(FOR_THE_SERVER):
        return "the server takes only support from the compiler, whose protobuf it cannot link"
    if included.endswith((".pb.h", "protocol/messages.h")) and not path.startswith("protocol/"):
        return "of the server, only protocol sees protobuf"
    return None


def include_fault(path: str, included: str) -> str | None:
    own, other = layer_of(path), layer_of(included)
    if backend_of(included) not in (None, backend_of(path)) and not path.endswith(REGISTRIES):
        return "only a registry may include a backend's folder"
    if path.startswith(SERVER):
        return server_fault(path.removeprefix(SERVER), included)
    if included.startswith(SERVER):
        return "nothing includes the server"
    if path.startswith(PLUGIN_FOLDERS) and included.startswith("tfgraft/"):
        return "the plugin takes nothing from the compiler"
    if path.startswith(("engine/", "program/", "kernels/")) and included.startswith("runtime/"):
        return "the engine takes nothing from its hosts"
    if path.startswith(("engine/plan/", "engine/run/")) and included.startswith(
        ("engine/cpu/", "engine/system/", "kernels/")
    ):
        return "the planner knows no device"
    if own and included.startswith("engine/") and included != THREAD_COUNT and backend_of(path) is None:
        return "outside its backend, the compiler takes nothing from the engine but its count of threads"
    if included.startswith("runtime/tensorflow/") and not path.startswith(("runtime/tensorflow/", "runtime/openvino/")):
        return "only the plugin and OpenVINO's fallback know TensorFlow's C API"
    is_backends_own = backend_of(included) is not None or "/worker/" in path
    if own and included.startswith("runtime/") and not is_backends_own and included not in FOR_THE_CHECKER:
        return "the compiler takes only the standalone model from the runtime, and a backend its own part"
    if own in LAYERS and other in LAYERS and LAYERS.index(other) > LAYERS.index(own):
        return f"{own} comes before {other}"
    if included.endswith(".pb.h") and own != "formats":
        return "only formats sees protobuf"
    return None


def code_fault(path: str, code: str) -> str | None:
    own = layer_of(path)
    if any(f'"{name}"' in code for name in BACKENDS if name != backend_of(path)) and not path.endswith(REGISTRIES):
        return "only its own folder and a registry may name a backend"
    compared = re.findall(r'op\(\) [=!]= "(\w+)"|(?:produced_by\(|is_any\(\{)"(\w+)"', code)
    if OPS.intersection(first or second for first, second in compared):
        return "compare with a constant of ir/op_names.h"
    is_exempt = own in ("ops", "formats", "rewrite") or path.startswith(PLUGIN_FOLDERS)
    if not is_exempt and re.search(r"(?<![\w.>])(add_op|add_constant)\(", code):
        return "add nodes through a GraphEditor"
    return None


def faults() -> Iterator[str]:
    for folder in LIBRARY.iterdir():
        if folder.is_dir() and folder.name not in LAYERS:
            yield f"{folder}: it is not among the layers in CMakeLists.txt"
    for file in sorted([*SOURCE.rglob("*.h"), *SOURCE.rglob("*.cpp")]):
        path = file.relative_to(SOURCE).as_posix()
        for number, line in enumerate(file.read_text().splitlines(), 1):
            included = re.match(r'#include "(.*)"', line)
            fault = include_fault(path, included[1]) if included else code_fault(path, line.split("//")[0])
            if fault:
                yield f"src/{path}:{number}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
