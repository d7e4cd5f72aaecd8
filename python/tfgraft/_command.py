"""Runs the executable on Python objects."""

import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tfgraft_launcher

from tfgraft._options import OwnMetric
from tfgraft._samples import write_arrays
from tfgraft._tensor_files import read_tensor

Report = dict[str, Any]
CHECKED_BY_DEFAULT = ("compile", "precision")
BAD_INPUT = 2
# Starts a line in which the executable asks for the user's metric. A JSON list of its arguments follows.
MEASURE = "tfgraft: measure: "


class Error(Exception):
    """A command failed. The message is the one that the command line prints."""


class BadInputError(Error, ValueError):
    """A model, a file or an option cannot be used."""


class CheckError(Error):
    """A check or a requirement did not hold."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def save_function(function: Any, folder: Path) -> None:
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        if function.input_signature is None:
            raise BadInputError("give the tf.function an input_signature, or pass its get_concrete_function(...)")
        function = function.get_concrete_function()
    module = tf.Module()
    module.captured = list(function.variables)
    tf.saved_model.save(module, str(folder), function)


def path_of(model: Any, folder: Path) -> str:
    """Saves a model that is not on disk yet."""
    if isinstance(model, str | os.PathLike):
        return str(Path(model).absolute())
    if isinstance(model, tf.types.experimental.Callable):
        save_function(model, folder)
    elif hasattr(model, "export"):
        model.export(str(folder), verbose=False)
    else:
        raise BadInputError(f"a model is a path, a Keras model or a tf.function, not {type(model).__name__}")
    return str(folder)


def sample_file(sample: Any, path: Path) -> Any:
    if isinstance(sample, str | os.PathLike):
        return sample
    if not isinstance(sample, Mapping):
        raise BadInputError("a sample is an .npz or TFRecord file, or a dict of arrays by input name")
    write_arrays(path, sample)
    return path


def spell_shape(sizes: Sequence[int | str | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in sizes) or "scalar"


def spell_constant(constant: Any) -> str:
    """Strings are spelt byte by byte, so that no quote, space or encoding can change them."""
    items = np.asarray(constant.numpy() if tf.is_tensor(constant) else constant, dtype=object)
    if not any(isinstance(item, str | bytes) for item in items.flat):
        return str(np.asarray(constant).tolist())
    quoted = ('"' + "".join(f"\\{byte:03o}" for byte in tf.compat.as_bytes(item)) + '"' for item in items.flat)
    return f"string{list(items.shape)}{{{', '.join(quoted)}}}"


def values_of(name: str, value: Any, scratch: Path) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if name == "samples":
        return [sample_file(sample, scratch / f"samples[{i}].npz") for i, sample in enumerate(values)]
    if name == "inputs" and isinstance(value, Mapping):
        return [f"{key}={spell_shape(sizes)}" for key, sizes in value.items()]
    if name == "set" and isinstance(value, Mapping):
        return [f"{key}={spell_constant(constant)}" for key, constant in value.items()]
    if name == "cluster" and isinstance(value, Mapping):
        (scratch / "cluster.json").write_text(json.dumps(value))
        return [scratch / "cluster.json"]
    return values


def flags(command: str, options: Mapping[str, Any], scratch: Path) -> Iterator[str]:
    for name, value in options.items():
        flag = name.rstrip("_").replace("_", "-")
        if isinstance(value, bool):
            on_by_default = name == "fuse" or (name == "verify" and command in CHECKED_BY_DEFAULT)
            if value != on_by_default:
                yield f"--{flag}" if value else f"--no-{flag}"
        elif name == "metric" and callable(value):
            yield "--metric-of-caller"
        elif value is not None:
            yield from (f"--{flag}={each}" for each in values_of(name, value, scratch))


def measure(metric: OwnMetric, request: str) -> float | None:
    error = metric(*({key: read_tensor(each) for key, each in part.items()} for part in json.loads(request)))
    return None if error is None else float(error)


def execute(words: list[str], metric: Any, scratch: Path) -> tuple[int, str, list[str]]:
    """Gives the exit status, the output and the lines of messages."""
    messages = []
    with (
        open(scratch / "out", "wb") as out,
        subprocess.Popen(
            [tfgraft_launcher.executable(), *words],
            env=tfgraft_launcher.environment(),
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                if callable(metric) and line.startswith(MEASURE):
                    print(measure(metric, line.removeprefix(MEASURE)), file=process.stdin, flush=True)
                else:
                    messages.append(line.removesuffix("\n"))
            process.wait()
        finally:
            # Unlike a kill, this lets the executable remove its unfinished files.
            process.terminate()
    return process.returncode, (scratch / "out").read_text("utf-8", "replace"), messages


def run(command: str, models: Sequence[Any], options: Mapping[str, Any]) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        paths = [path_of(model, scratch / f"model-{i}") for i, model in enumerate(models)]
        words = [command, *paths, "--json", *flags(command, options, scratch)]
        status, out, messages = execute(words, options.get("metric"), scratch)
    problems = []
    for line in messages:
        if line.startswith("tfgraft: warning: "):
            warnings.warn(line.removeprefix("tfgraft: warning: "), stacklevel=3)
        elif not line.startswith("tfgraft: progress: "):
            problems.append(line.removeprefix("tfgraft: error: "))
    message = "\n".join(problems) or f"tfgraft ended with status {status}"
    if status == BAD_INPUT:
        raise BadInputError(message)
    if not out:
        raise CheckError(message) if status > 0 else Error(message)
    report: Report = json.loads(out)
    if status != 0:
        raise CheckError(message, report)
    return report
