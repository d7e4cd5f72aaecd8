"""Loads a SavedModel as a Python object, which is the only way in which some of them run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader


def tensor_names(info: Any) -> list[str]:
    """In the order in which tf.nest flattens the value."""
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        return [sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name]
    return [name for part in info.composite_tensor.components for name in tensor_names(part)] or [info.name]


class LoadedObject:
    """Stands in for a Session, where the fetches are the outputs of one signature."""

    def __init__(self, path: Path, tags: list[str], optimized: bool) -> None:
        self.definitions = SavedModelLoader(str(path)).get_meta_graph_def_from_tags(tags).signature_def
        self.optimized = optimized
        self.model = tf.saved_model.load(str(path), tags)

    def run(self, fetches: list[str], feeds: dict[str, Any]) -> list[Any]:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not self.optimized})
        if not fetches:
            return []
        for name, definition in self.definitions.items():
            outputs = {key: tensor_names(info) for key, info in definition.outputs.items()}
            if set(fetches) != {tensor for names in outputs.values() for tensor in names}:
                continue
            inputs = {
                key: tf.constant(feeds[info.name]) for key, info in definition.inputs.items() if info.name in feeds
            }
            answer = self.model.signatures[name](**inputs)
            values: dict[str, Any] = {}
            for key, names in outputs.items():
                values.update(zip(names, tf.nest.flatten(answer[key], expand_composites=True), strict=True))
            return [values[fetch].numpy() for fetch in fetches]
        raise ValueError("under tf.saved_model.load only whole signatures can be run")

    def close(self) -> None:
        del self.model


class LoadedMethods:
    """Calls the saved overloads of a model's methods on flat lists of tensors."""

    def __init__(self, path: Path, tags: list[str], optimized: bool) -> None:
        self.optimized = optimized
        self.model = tf.saved_model.load(str(path), tags)

    def find(self, path: list[str], overload: int) -> Any:
        found = self.model
        for name in path:
            if isinstance(found, Mapping):
                found = found[name]
            else:
                found = found[int(name)] if isinstance(found, Sequence) else getattr(found, name)
        return found.concrete_functions[overload] if hasattr(found, "concrete_functions") else found

    def bind(self, method: dict[str, Any], fetches: list[str], feeds: dict[str, Any]) -> Callable[[], list[Any]]:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not self.optimized})
        function = self.find(method["path"], method["overload"])
        arguments = [tf.constant(feeds[name]) for name in method["inputs"]]

        def call() -> list[Any]:
            # A call of the method itself would be traced again for each shape, and might pick another overload.
            answer = function._call_flat(arguments, function.captured_inputs)
            tensors = filter(tf.is_tensor, tf.nest.flatten(answer, expand_composites=True))
            values = dict(zip(method["outputs"], tensors, strict=True))
            return [values[fetch].numpy() for fetch in fetches]

        return call

    def close(self) -> None:
        del self.model
