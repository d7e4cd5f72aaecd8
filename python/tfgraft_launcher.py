"""Starts the tfgraft executable. It lives outside the package, because importing the package imports TensorFlow."""

import os
import sys
from importlib.machinery import PathFinder


def package_folder(name: str) -> str:
    """Finds a package without importing it: importing OpenVINO can send telemetry."""
    spec = PathFinder.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"tfgraft needs the Python package '{name}'", name=name)
    return spec.submodule_search_locations[0]


def executable() -> str:
    return os.path.join(os.path.dirname(__file__), "tfgraft", "bin", "tfgraft")


def openvino_libraries() -> str:
    return os.path.join(package_folder("openvino"), "libs")


def environment() -> dict[str, str]:
    return {"TFGRAFT_PYTHON": sys.executable, "TFGRAFT_OPENVINO_LIBS": openvino_libraries(), **os.environ}


def main() -> None:
    os.execve(executable(), ["tfgraft", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
