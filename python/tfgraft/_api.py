"""The commands as functions. A model is a path, a Keras model, or a tf.function with an input signature."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from typing_extensions import Unpack

from tfgraft._command import Report, run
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


def partition(
    model: Model, output: Path, *, cluster: Path | Mapping[str, Any], **options: Unpack[PartitionOptions]
) -> Report:
    """Spreads a graph over a cluster, given as a file or as `ClusterSpec.as_dict()`."""
    return run("partition", [model], {"output": output, "cluster": cluster, **options})


def verify(original: Model, rewritten: Model, **options: Unpack[VerifyOptions]) -> Report:
    """Raises CheckError, with the report, unless the two models give the same answers."""
    return run("verify", [original, rewritten], options)
