"""Tensors as the executable passes them: a description in JSON, and raw elements in a file."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

Description = dict[str, Any]
LENGTH_BYTES = 8


def read_tensor(description: Description) -> NDArray[Any]:
    dims, count = description["dims"], int(np.prod(description["dims"]))
    with open(description["file"], "rb") as file:
        file.seek(description["offset"])
        if description["dtype"] != "string":
            return np.fromfile(file, tf.as_dtype(description["dtype"]).as_numpy_dtype, count).reshape(dims)
        strings = [file.read(int.from_bytes(file.read(LENGTH_BYTES), "little")) for _ in range(count)]
    return np.array(strings, dtype=object).reshape(dims)


def write_tensor(value: Any, path: Path) -> Description:
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    if array.dtype.kind in "OSU":
        strings = (item.encode() if isinstance(item, str) else bytes(item) for item in array.flat)
        path.write_bytes(b"".join(len(item).to_bytes(LENGTH_BYTES, "little") + item for item in strings))
        dtype = "string"
    else:
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        path.write_bytes(array.tobytes())
        dtype = tf.as_dtype(array.dtype).name
    return {"dtype": dtype, "dims": list(array.shape), "file": str(path)}
