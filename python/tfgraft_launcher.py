"""Starts the tfgraft executable. It lives outside the package, because importing the package imports TensorFlow."""

import os
import sys
from importlib.machinery import PathFinder


def executable() -> str:
    return os.path.join(os.path.dirname(__file__), "tfgraft", "bin", "tfgraft")


def folder_in(package: str, *names: str) -> str:
    """Empty if the package is not installed. It is only located, since importing OpenVINO can send telemetry."""
    spec = PathFinder.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        return ""
    return os.path.join(next(iter(spec.submodule_search_locations)), *names)


def openvino_libraries() -> str:
    return folder_in("openvino", "libs")


def environment() -> dict[str, str]:
    libraries = {"TFGRAFT_OPENVINO_LIBS": openvino_libraries(), "TFGRAFT_TENSORFLOW_LIBS": folder_in("tensorflow")}
    return {"TFGRAFT_PYTHON": sys.executable, **libraries, **os.environ}


def main() -> None:
    os.execve(executable(), ["tfgraft", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
