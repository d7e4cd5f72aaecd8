"""Python's arrays, types, shapes and attrs, to and from the forms of src/tfgraft/editing/message.h."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfgraft._command import BadInputError
from tfgraft.editing._server import pack, unpack

INT64 = np.iinfo(np.int64)


def dtype_from(value: Any) -> Any:
    try:
        dtype = tf.as_dtype(value)
    except (TypeError, ValueError):
        raise BadInputError(f"{value!r} is not a type of TensorFlow's") from None
    if dtype != dtype.base_dtype:
        raise BadInputError(f"{dtype.name} is only for references to variables; use {dtype.base_dtype.name}")
    return dtype


def integer_from(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not INT64.min <= int(value) <= INT64.max:
        raise BadInputError(f"{value!r} is not a 64-bit integer")
    return operator.index(value)


def items_from(value: Any) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence | np.ndarray | tf.TensorShape):
        raise BadInputError(f"{value!r} is not a list")
    return list(value)


def encode_shape(shape: Any) -> list[int] | None:
    """None, -1 or a name is a free size."""
    if shape is None or (isinstance(shape, tf.TensorShape) and shape.rank is None):
        return None
    sizes = [-1 if size is None or isinstance(size, str) else integer_from(size) for size in items_from(shape)]
    if any(size < -1 for size in sizes):
        raise BadInputError(f"{shape!r} is not a shape")
    return sizes


def natural_dtype(value: Any, array: NDArray[Any]) -> Any:
    """As in TensorFlow, Python's numbers have 32 bits, and an array keeps its type."""
    if array.dtype.kind in "OSU":
        return tf.string
    if not hasattr(value, "dtype") and array.dtype.kind == "f":
        return tf.float32
    if not hasattr(value, "dtype") and array.dtype.kind == "i" and np.array_equal(array.astype(np.int32), array):
        return tf.int32
    return dtype_from(array.dtype.newbyteorder("="))


def convert(array: NDArray[Any], given: Any, wanted: Any) -> NDArray[Any]:
    """A number may be rounded to a finite float, but no other value may change."""
    is_number = given.is_integer or given.is_floating
    widens = is_number and (wanted.is_floating or wanted.is_complex)
    fits = (given.is_integer and wanted.is_integer) or (array.size == 0 and wanted.is_numpy_compatible)
    if not (given == wanted or widens or fits or (given.is_complex and wanted.is_complex)):
        raise BadInputError(f"a constant of type {wanted.name} is needed, not {given.name}")
    with np.errstate(over="ignore"):
        converted = array.astype(wanted.as_numpy_dtype, copy=False)
    if (fits and not np.array_equal(converted, array)) or (widens and np.any(np.isinf(converted) & ~np.isinf(array))):
        raise BadInputError(f"the numbers from {array.min()} to {array.max()} do not fit in {wanted.name}")
    return converted


def encode_tensor(value: Any, dtype: Any, blobs: list[bytes]) -> dict[str, Any]:
    """`dtype` may be None."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise BadInputError(f"a {type(value).__name__} does not make a tensor: {error}") from None
    given = natural_dtype(value, array)
    wanted = given if dtype is None else dtype
    if given == tf.string:
        # NumPy's own strings would lose their trailing zero bytes.
        strings = np.asarray(value, dtype=object).ravel().tolist()
        for item in strings:
            if not isinstance(item, str | bytes):
                raise BadInputError(
                    f"a constant holds only strings, or only numbers of up to 64 bits, not {value!r:.80}"
                )
        if wanted != tf.string:
            raise BadInputError(f"a constant of type {wanted.name} is needed, not string")
        blobs.append(pack([tf.compat.as_bytes(item) for item in strings]))
    else:
        blobs.append(convert(array, given, wanted).tobytes())
    return {"dtype": wanted.as_datatype_enum, "dims": array.shape, "blob": len(blobs) - 1}


def decode_tensor(description: dict[str, Any], blobs: list[bytes]) -> NDArray[Any]:
    dtype, blob = tf.as_dtype(description["dtype"]), blobs[description["blob"]]
    flat = np.array(unpack(blob), object) if dtype == tf.string else np.frombuffer(blob, dtype.as_numpy_dtype).copy()
    return flat.reshape(description["dims"])


def encode_attr(kind: str, value: Any, blobs: list[bytes]) -> list[Any]:
    """`kind` is as TensorFlow's registry spells it, such as "list(int)"."""
    if kind.startswith("list("):
        return ["list", [encode_attr(kind[len("list(") : -1], item, blobs) for item in items_from(value)]]
    if kind == "int":
        return [kind, integer_from(value)]
    if kind == "float" and isinstance(value, numbers.Real):
        return [kind, repr(float(value))]
    if kind == "bool" and isinstance(value, bool | np.bool_):
        return [kind, bool(value)]
    if kind == "string" and isinstance(value, str | bytes):
        blobs.append(tf.compat.as_bytes(value))
        return [kind, len(blobs) - 1]
    if kind == "type":
        return [kind, dtype_from(value).as_datatype_enum]
    if kind == "shape":
        return [kind, encode_shape(value)]
    if kind == "tensor":
        return [kind, encode_tensor(value, None, blobs)]
    raise BadInputError("it names a function, which cannot be set" if kind == "func" else f"{value!r} is not a {kind}")


def decode_attr(description: list[Any], blobs: list[bytes]) -> Any:
    kind, value = description
    if kind == "list":
        return [decode_attr(item, blobs) for item in value]
    if kind == "float":
        return float(value)
    if kind == "type":
        return tf.as_dtype(value) if value else None
    if kind == "shape":
        return None if value is None else tuple(None if size < 0 else size for size in value)
    if kind == "tensor":
        return decode_tensor(value, blobs)
    if kind != "string":
        return value
    try:
        return blobs[value].decode()
    except UnicodeDecodeError:
        return blobs[value]
