"""Runs a model that tfgraft compiled, without TensorFlow."""

from tfgraft_runtime._errors import DataLossError, DeadlineExceededError, Error, InvalidArgumentError, NotFoundError
from tfgraft_runtime._model import Model, load, set_spin
from tfgraft_runtime._native import Signature, gpu_obstacle, packed_bytes
from tfgraft_runtime._tensors import TensorSpec

__all__ = [
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "Signature",
    "TensorSpec",
    "gpu_obstacle",
    "load",
    "packed_bytes",
    "set_spin",
]
