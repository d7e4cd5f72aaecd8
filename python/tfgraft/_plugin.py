"""Loads the library that defines the TfGraftCluster op."""

import ctypes
import os
from pathlib import Path

from tfgraft_launcher import openvino_libraries


def plugin_path() -> Path:
    """The library to give to TF_LoadLibrary or LD_PRELOAD, in a host that is not Python."""
    return Path(__file__).parent / "lib" / "libtfgraft_plugin.so"


def read_number(function: str) -> int:
    exported = ctypes.CDLL(str(plugin_path()))[function]
    exported.restype = ctypes.c_int64
    return int(exported())


def read_text(function: str) -> str:
    exported = ctypes.CDLL(str(plugin_path()))[function]
    exported.restype = ctypes.c_char_p
    return str(exported().decode(errors="replace"))


def seconds_in_clusters() -> float:
    """The time that this process has spent in the plugin's clusters."""
    return read_number("tfgraft_nanoseconds") / 1e9


def start_profile() -> None:
    ctypes.CDLL(str(plugin_path())).tfgraft_start_profile()


def finish_profile() -> str:
    """The native engine's steps since start_profile, as docs/reference/plugin.md describes them."""
    return read_text("tfgraft_finish_profile")


def load_plugin() -> None:
    import tensorflow as tf

    tf.load_op_library(str(plugin_path()))
    # The plugin would look for OpenVINO beside itself, but the package may be anywhere on the path.
    if libraries := openvino_libraries():
        ctypes.CDLL(str(plugin_path())).tfgraft_set_openvino_folder(os.fsencode(libraries))
