"""Loads the library that defines the TfGraftCluster op."""

import ctypes
from pathlib import Path

from tfgraft_launcher import openvino_libraries


def plugin_path() -> Path:
    """The library to give to TF_LoadLibrary or LD_PRELOAD, in a host that is not Python."""
    return Path(__file__).parent / "lib" / "libtfgraft_plugin.so"


def load_plugin() -> None:
    import tensorflow as tf

    # The plugin looks for OpenVINO beside itself, but the package may be anywhere on the path.
    ctypes.CDLL(str(min(Path(openvino_libraries()).glob("libopenvino_c.so*"))))
    tf.load_op_library(str(plugin_path()))
