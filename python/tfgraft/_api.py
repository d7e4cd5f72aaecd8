"""The commands as functions. A model is a path, a Keras model, or a tf.function with an input signature."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import Unpack

from tfgraft._command import BadInputError, CheckError, Report, run
from tfgraft._options import (
    CompileOptions,
    InspectOptions,
    NarrowType,
    OptimizeOptions,
    PartitionOptions,
    Path,
    PrecisionOptions,
    RestoreOptions,
    VerifyOptions,
)
from tfgraft._training import TRAINING_SIGNATURE, is_trainable_keras_model, save_for_training

Model: TypeAlias = Path | Callable[..., Any]


def inspect(model: Model, **options: Unpack[InspectOptions]) -> Report:
    """Describes signatures, ops and the batch axis, and with `backend` what would be offloaded."""
    return run("inspect", [model], options)


def optimize(model: Model, output: Path, **options: Unpack[OptimizeOptions]) -> Report:
    """Freezes, inlines, folds and simplifies, leaving stock ops only."""
    return run("optimize", [model], {"output": output, **options})


def compile(model: Model, output: Path, **options: Unpack[CompileOptions]) -> Report:
    """Optimises, offloads to the fastest backend, restores what fails, and checks the answers."""
    return run("compile", [model], {"output": output, **options})


def restore(model: Model, output: Path, **options: Unpack[RestoreOptions]) -> Report:
    """Puts failed clusters, or with `all` every one, back as plain ops."""
    return run("restore", [model], {"output": output, **options})


def precision(model: Model, output: Path, *, to: NarrowType, **options: Unpack[PrecisionOptions]) -> Report:
    """Computes and stores in 16 bits wherever that is safe."""
    return run("precision", [model], {"output": output, "to": to, **options})


def wants_training(options: PartitionOptions) -> bool:
    signatures = options.get("signature") or TRAINING_SIGNATURE
    kept = [signatures] if isinstance(signatures, str) else signatures
    return TRAINING_SIGNATURE in kept and not options.get("compile")


def partition(
    model: Model,
    output: Path,
    *,
    cluster: Path | Mapping[str, Any],
    batch: Sequence[Any] | None = None,
    **options: Unpack[PartitionOptions],
) -> Report:
    """Spreads a graph over a cluster, given as a file or as `ClusterSpec.as_dict()`.

    A compiled Keras model also gets the signature "train". `batch` is an example of what it trains on, as (x, y) or
    (x, y, sample_weight), for when the model's inputs and outputs do not tell.
    """
    trains = is_trainable_keras_model(model) and wants_training(options)
    if batch is not None and not trains:
        raise BadInputError("`batch` is only for the signature 'train' of a compiled Keras model, without `compile`")
    if batch is not None and not (isinstance(batch, tuple | list) and 1 <= len(batch) <= 3):
        raise BadInputError("`batch` is (x,), (x, y) or (x, y, sample_weight)")
    flags = {"output": output, "cluster": cluster, **options}
    if not trains:
        return run("partition", [model], flags)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return run("partition", [save_for_training(model, batch, os.path.join(scratch, "model"))], flags)
    except (BadInputError, CheckError) as error:
        was_asked_to_train = batch is not None or options.get("signature")
        if was_asked_to_train:
            raise
        reason = str(error)
    # A fault that is not the training step's, such as a bad cluster file, comes again here and is raised.
    report = run("partition", [model], flags)
    warnings.warn(f"the result only serves, since {reason}", stacklevel=2)
    return report


def verify(original: Model, rewritten: Model, **options: Unpack[VerifyOptions]) -> Report:
    """Raises CheckError, with the report, unless the two models give the same answers."""
    return run("verify", [original, rewritten], options)
