"""tfgraft's contender. It calls the C library through ctypes, since the extension fits one release of Python."""

import ctypes
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu.graph_def import DTYPE_NUMBERS, OUTPUT, graph_def_of
from gpu.networks import Network


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 16),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("device", ctypes.c_int32),
    )


def address_of(array: NDArray[Any]) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


class CompiledNetwork:
    def __init__(self, kit: Path, network: Network, precision: str, device: str) -> None:
        self.library = ctypes.CDLL(str(kit / "lib/libtfgraft_runtime.so.1"))
        self.library.tfgraft_error.restype = self.library.tfgraft_gpu_obstacle.restype = ctypes.c_char_p
        self.library.tfgraft_signature_at.restype = ctypes.c_void_p
        pointer, count = ctypes.c_void_p, ctypes.c_size_t
        self.library.tfgraft_run.argtypes = (pointer, pointer, count, pointer, count, ctypes.c_double)
        flags = [f"--outputs={OUTPUT}", "--format=savedmodel", "--for=standalone", "--no-verify", f"--device={device}"]
        flags += [] if precision == "float32" else [f"--precision={precision}"]
        model = ctypes.c_void_p()
        with tempfile.TemporaryDirectory() as folder:
            source, compiled = Path(folder, "network.pb"), Path(folder, "compiled")
            source.write_bytes(graph_def_of(network))
            command = [str(kit / "bin/tfgraft"), "compile", str(source), "-o", str(compiled), *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={"LD_LIBRARY_PATH": str(kit / "lib")})
            self.check(self.library.tfgraft_open(bytes(compiled), None, ctypes.byref(model)))
        self.signature = self.library.tfgraft_signature_at(model, count(0))
        example = network.draw_inputs(1, 0)
        # A call changes only their rows and addresses, since making them anew takes longer than a small network does.
        self.inputs = (Tensor * len(example))(*[Tensor(DTYPE_NUMBERS[x.dtype], x.ndim, x.shape) for x in example])
        self.input_fields = [(tensor, tensor.sizes) for tensor in self.inputs]
        self.outputs = (Tensor * 1)()
        self.output = self.outputs[0]
        self.run(example)
        self.library.tfgraft_free(ctypes.c_void_p(self.output.data))
        self.row_sizes = list(self.output.sizes[1 : self.output.rank])

    def check(self, code: int) -> None:
        if code != 0:
            raise RuntimeError(self.library.tfgraft_error().decode())

    def require_gpu(self) -> None:
        if obstacle := self.library.tfgraft_gpu_obstacle():
            raise RuntimeError(f"it ran on the CPU: {obstacle.decode()}")

    def run(self, inputs: Sequence[NDArray[Any]]) -> None:
        for (tensor, sizes), x in zip(self.input_fields, inputs, strict=True):
            tensor.data, sizes[0] = address_of(x), len(x)
        self.check(self.library.tfgraft_run(self.signature, self.inputs, len(inputs), self.outputs, 1, 0))

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        answer = np.empty((len(inputs[0]), *self.row_sizes), np.float32)
        self.output.data, self.output.bytes = address_of(answer), answer.nbytes
        self.run(inputs)
        return answer
