"""Decides whether a checkpoint fits a partitioned model.

Each task restores its own variables, so a restore that failed on one would leave a mix of two models on the cluster.
"""

from collections.abc import Mapping, Set
from typing import Any

import tensorflow as tf

from tfgraft._command import BadInputError

# This name of the restore op marks a model in which --compile made constants of some variables.
PARTIAL_RESTORE_OP = "tfgraft_saver/restore_unfrozen"
# Unless 0.1.0 wrote it, such a model also has an empty variable, keyed by this prefix and a digest of the constants.
MODEL_DIGEST_PREFIX = "tfgraft_model_"
# What TensorFlow raises for a file that is missing, cut short, corrupt or forbidden.
READ_ERRORS = (
    tf.errors.NotFoundError,
    tf.errors.OutOfRangeError,
    tf.errors.DataLossError,
    tf.errors.InvalidArgumentError,
    tf.errors.PermissionDeniedError,
)


def is_model_digest(key: str) -> bool:
    return key.startswith(MODEL_DIGEST_PREFIX)


def checkpoint_reads(restore_op: Any) -> list[Any]:
    """The RestoreV2 ops that `restore_op` runs."""
    seen, pending = {restore_op}, [restore_op]
    while pending:
        op = pending.pop()
        sources = {*op.control_inputs, *(tensor.op for tensor in op.inputs)} - seen
        seen |= sources
        pending += sources
    return sorted((op for op in seen if op.type == "RestoreV2"), key=lambda op: op.name)


def dtypes_by_key(reads: list[Any]) -> dict[str, Any]:
    dtypes = {}
    for read in reads:
        keys = tf.get_static_value(read.inputs[1])
        if keys is not None:
            dtypes.update({key.decode(): output.dtype for key, output in zip(keys, read.outputs, strict=True)})
    return dtypes


def require_same_constants(prefix: str, restored: Set[str], stored: Set[str]) -> None:
    """For a model in which --compile made constants of some variables."""
    if any(map(is_model_digest, stored - restored)):
        raise BadInputError(other_model_message(prefix))
    if stored - restored:
        raise BadInputError(
            f"{prefix} would restore only part of the model, since --compile made constants of its dense layers;"
            " partition the newer model instead"
        )


def other_model_message(prefix: str) -> str:
    return f"{prefix} is a checkpoint of another model; its variables do not go with the constants that --compile made"


def require_whole_checkpoint(session: Any, restore_op: Any, feed: Mapping[str, str], shapes: Mapping[str, Any]) -> None:
    """Raises BadInputError unless every task can read all that `restore_op` assigns.

    `feed` gives the checkpoint's prefix, and `shapes` the whole shape of each variable by its key.
    """
    (prefix,) = feed.values()
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        stored_shapes, stored_dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    except tf.errors.OpError as error:
        raise BadInputError(f"there is no checkpoint that can be read at {prefix}: {error.message}") from error
    reads = checkpoint_reads(restore_op)
    dtypes = dtypes_by_key(reads)
    if restore_op.name == PARTIAL_RESTORE_OP:
        require_same_constants(prefix, dtypes.keys(), stored_dtypes.keys())
    if any(map(is_model_digest, dtypes.keys() - stored_dtypes.keys())):
        raise BadInputError(other_model_message(prefix))
    for key, dtype in sorted(dtypes.items()):
        if key not in stored_dtypes:
            raise BadInputError(f"{prefix} lacks '{key}', which the model restores")
        if stored_dtypes[key] != dtype:
            raise BadInputError(f"{prefix} has '{key}' as {stored_dtypes[key].name}, but the model as {dtype.name}")
        if key in shapes and not shapes[key].is_compatible_with(stored_shapes[key]):
            raise BadInputError(
                f"{prefix} has '{key}' with the shape {tuple(stored_shapes[key])}, but the model with {shapes[key]}"
            )
    # The index says nothing of damaged data, or of a task that does not see the files, so each task reads them once.
    try:
        session.run(reads, feed)
    except READ_ERRORS as error:
        raise BadInputError(f"a task cannot read {prefix}: {error.message}") from error
