"""A loaded model: its signatures, and its methods where the original had them."""

import json
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from tfgraft_runtime import _native
from tfgraft_runtime._methods import Member, Overload
from tfgraft_runtime._tensors import DEVICE_NUMBERS


class Model(Member):
    """Its weights are freed once it, its signatures and its methods are all gone."""

    signatures: Mapping[str, _native.Signature]

    def __init__(self, entry_points: list[_native.Signature]) -> None:
        super().__init__("the model")
        self.signatures = MappingProxyType({each.name: each for each in entry_points if each.method is None})
        for entry_point in entry_points:
            if entry_point.method is not None:
                described: dict[str, Any] = json.loads(entry_point.method)
                self._add(described["path"], Overload(entry_point, described))


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    timeout: float | None = None,
    device: Literal["cpu", "cuda"] | None = None,
) -> Model:
    """Opens the folder that `tfgraft compile` wrote.

    Each call uses `threads`, by default as many as there are cores, and its loops stop after `timeout` seconds.
    `device` overrides TFGRAFT_DEVICE and the model's own choice.
    """
    folder = os.fsencode(path)
    if b"\0" in folder:
        raise ValueError("the path has a zero byte")
    if threads is not None and threads < 1:
        raise ValueError("threads must be at least 1")
    if device is not None and device not in DEVICE_NUMBERS:
        raise ValueError(f"device must be 'cpu', 'cuda' or None, and is {device!r}")
    entry_points = _native.open_model(folder, threads or 0, DEVICE_NUMBERS[device] if device else 0)
    return Model(entry_points if timeout is None else [each.with_timeout(timeout) for each in entry_points])


def set_spin(seconds: float) -> None:
    """How long an idle thread spins before it sleeps, for the whole process. The default is 0.0005."""
    if not seconds >= 0:
        raise ValueError("the time to spin must be 0 or more")
    _native.set_spin_microseconds(round(min(seconds, 3600) * 1e6))
