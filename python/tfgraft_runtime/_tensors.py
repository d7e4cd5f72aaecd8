"""Converts what the library cannot read or give as it is. An array of the right type never comes here."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# As DLPack and the library number them.
DEVICE_NUMBERS = {"cpu": 1, "cuda": 2}
DEFAULT_STREAM = 1


class TensorSpec(NamedTuple):
    """An input or an output, as the model declares it."""

    dtype: str
    # With None for a free size. None if the rank is free too.
    shape: tuple[int | None, ...] | None


def spec_of(dtype: str, sizes: list[int] | None) -> TensorSpec:
    return TensorSpec(dtype, None if sizes is None else tuple(None if size < 0 else size for size in sizes))


def capsule_if_on_gpu(value: Any) -> object | None:
    """Whoever made the tensor has CUDA's default stream wait for it, and the library waits for that stream."""
    is_on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DEVICE_NUMBERS["cuda"]
    return value.__dlpack__(stream=DEFAULT_STREAM) if is_on_gpu else None


def as_numpy(value: Any) -> NDArray[Any]:
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    return np.from_dlpack(value) if is_foreign else np.asarray(value)


def can_become(array: NDArray[Any], dtype: str) -> bool:
    if array.size == 0:
        return True
    if dtype == "string":
        return array.dtype.kind in "OSU"
    wanted = np.dtype("float32" if dtype == "bfloat16" else dtype)
    return array.dtype.kind in "iub" if wanted.kind in "iu" else np.can_cast(array.dtype, wanted, "same_kind")


def as_array(value: Any, dtype: str, key: str) -> NDArray[Any]:
    """Floats may be rounded, as TensorFlow rounds them. Nothing else may change a number."""
    if dtype == "bfloat16":
        return to_bfloat16(as_array(value, "float32", key))
    array = as_numpy(value)
    if not can_become(array, dtype):
        raise TypeError(f"the input '{key}' must be {dtype}, and is {array.dtype}")
    converted = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    if converted.dtype.kind in "iu" and converted.dtype != array.dtype and not np.array_equal(converted, array):
        raise ValueError(f"the input '{key}' has a number that does not fit {dtype}")
    return converted.view(dtype)


def to_bfloat16(floats: NDArray[np.float32]) -> NDArray[np.uint16]:
    """The bits of the nearest bfloat16, with ties to even."""
    bits = floats.view(np.uint32).astype(np.int64)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(floats), 0x7FC0, rounded).astype(np.uint16)


def from_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, and float32 holds each one exactly."""
    return np.asarray(bits.astype(np.uint32) << 16, np.uint32).view(np.float32)


def as_strings(value: Any, key: str) -> tuple[tuple[int, ...], list[bytes]]:
    # As objects, since NumPy's own strings drop the zeros at their end.
    array = value if isinstance(value, np.ndarray) else np.array(value, dtype=object)
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in items):
        raise TypeError(f"the input '{key}' must be bytes or str, or an array of them")
    return array.shape, items


def from_strings(sizes: list[int], items: list[bytes]) -> NDArray[np.object_]:
    return np.array(items, dtype=object).reshape(sizes)
