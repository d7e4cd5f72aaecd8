"""The emulator of tests/cuda, in place of NVIDIA's driver. A process keeps the driver that it opens first."""

import contextlib
import ctypes

from hosts import ROOT

LIBRARY = ROOT / "build/tests/libtfgraft_cuda_emulator.so"
WITH_GPU = {"TFGRAFT_CUDA_DRIVER": str(LIBRARY), "TFGRAFT_NVRTC": str(LIBRARY)}


class Counts(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("kernels_run", "graphs_run", "bytes_copied", "device_bytes", "pinned_bytes", "streams", "graphs")
    ]


def counts():
    found = Counts()
    ctypes.CDLL(str(LIBRARY)).tfgraft_emulator_counts(ctypes.byref(found))
    return found


@contextlib.contextmanager
def driver_and_stream():
    """The stream is awaited at the end."""
    driver, context, stream = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    driver.cuStreamCreate(ctypes.byref(stream), 0)
    yield driver, stream
    driver.cuStreamSynchronize(stream)
    driver.cuStreamDestroy_v2(stream)
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))


def upload(array):
    """Returns the address of a copy, which is never freed."""
    address, size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
    with driver_and_stream() as (driver, stream):
        driver.cuMemAlloc_v2(ctypes.byref(address), size)
        driver.cuMemcpyAsync(address, array.ctypes, size, stream)
    return address.value


def download(address, array):
    with driver_and_stream() as (driver, stream):
        driver.cuMemcpyAsync(array.ctypes, ctypes.c_void_p(address), ctypes.c_size_t(array.nbytes), stream)
    return array


def kernels_run_by_plugin():
    """In this process. Fails if the plugin has run any of the GPU's work on the CPU."""
    from tfgraft._plugin import read_text

    assert read_text("tfgraft_gpu_obstacle") == ""
    return counts().kernels_run
