"""Runs the stages that `partition --emit-subgraphs` wrote, one by one."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from typing_extensions import Self

from tfgraft import _options
from tfgraft._command import BadInputError
from tfgraft._sessions import path_for_tensorflow
from tfgraft.cluster._feeds import bind_signature, refuse_lossy_feed

v1 = tf.compat.v1


class Stages:
    """Runs the folder that `--emit-subgraphs` wrote, with one Session for each task. Tensors pass through the caller.

    `model` is the partitioned SavedModel, if its checkpoint or its assets are needed. `targets` gives the server of a
    task, as in {"/job:ps/task:0": "grpc://ps0:2222"}; any other task runs in this process. With `restore=False`
    the variables keep the values that they have on the servers.
    """

    def __init__(
        self,
        folder: _options.Path,
        model: _options.Path | None = None,
        targets: Mapping[str, str] | None = None,
        *,
        restore: bool = True,
    ) -> None:
        manifest_file = Path(folder, "manifest.json")
        if not manifest_file.is_file():
            raise BadInputError(f"{folder} has no manifest.json; give the folder that --emit-subgraphs wrote")
        manifest = json.loads(manifest_file.read_text(encoding="utf-8"))
        self.signatures = manifest["signatures"]
        self._stages = manifest["stages"]
        for task in targets or {}:
            if not re.fullmatch(r"/job:\w+/task:\d+", task):
                raise BadInputError(f"`targets` has the key '{task}', which is not a task such as '/job:ps/task:0'")
        self._sessions: dict[str, Any] = {}
        self._assets: dict[str, str] = {}
        for index, stage in enumerate(self._stages):
            self._add_stage(index, Path(folder, stage["file"]), (targets or {}).get(stage["task"], ""))
        self._load(manifest["loading"], model, restore)

    def _add_stage(self, index: int, file: Path, target: str) -> None:
        task = self._stages[index]["task"]
        if task not in self._sessions:
            self._sessions[task] = v1.Session(target, tf.Graph())
        with self._sessions[task].graph.as_default(), tf.device(task if target else ""):
            tf.import_graph_def(v1.GraphDef.FromString(file.read_bytes()), name=str(index))

    def _load(self, loading: Mapping[str, Any], model: _options.Path | None, restore: bool) -> None:
        feeds = {}
        if model is not None:
            folder = path_for_tensorflow(model)
            self._assets = {tensor: str(folder / "assets" / file) for tensor, file in loading["assets"].items()}
            feeds[loading["checkpoint"]] = str(folder / "variables" / "variables")
        elif loading["checkpoint"] or loading["assets"]:
            raise BadInputError("these stages read a SavedModel's files; give the partitioned model as `model`")
        if restore:
            for op in loading["ops"]:
                self.fetch([op], feeds)

    def fetch(self, names: Sequence[str], feeds: Mapping[str, Any] | None = None) -> list[Any]:
        """As Session.run, for what `partition` was given as outputs. An op's result is None."""
        nodes = {name.split(":")[0] for name in names}
        needed = [(i, stage) for i, stage in enumerate(self._stages) if nodes.intersection(stage["needed_by"])]
        if unknown := nodes.difference(*(stage["needed_by"] for _, stage in needed)):
            raise BadInputError(f"no stage computes {sorted(unknown)}")
        values = {**self._assets, **(feeds or {})}
        # The feeds are checked before anything runs, so that a step is never half made.
        wanted = {
            each["tensor"]: (self._sessions[stage["task"]].graph, f"{index}/{each['placeholder']}")
            for index, stage in needed
            for each in stage["inputs"]
            if each["from"] == "caller"
        }
        if missing := set(wanted).difference(values):
            raise BadInputError(f"{sorted(nodes)} cannot be run without the feeds {sorted(missing)}")
        for name, (graph, placeholder) in wanted.items():
            refuse_lossy_feed(graph.get_tensor_by_name(placeholder), values[name], name)
        for index, stage in needed:
            given = {f"{index}/{each['placeholder']}": values[each["tensor"]] for each in stage["inputs"]}
            fetches = [[f"{index}/{name}" for name in stage[key]] for key in ("outputs", "targets")]
            results, _ = self._sessions[stage["task"]].run(fetches, given)
            values.update(zip(stage["outputs"], results, strict=True))
        return [values[name] if ":" in name else None for name in names]

    def run(self, signature: str = "serving_default", /, **inputs: Any) -> dict[str, Any]:
        """Takes and returns arrays by the signature's keys. A sparse or ragged output is a list of its parts."""
        outputs, feeds = bind_signature(self.signatures, signature, inputs)
        return dict(tf.nest.pack_sequence_as(outputs, self.fetch(tf.nest.flatten(outputs), feeds)))

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
