"""Calls a saved method with nested arguments, as `tf.saved_model.load` would.

The compiler describes the nesting in JSON. Each node is one of these:

    {"tensor": NAME}   {"components": COUNT}   {"value": PLAIN}   {"list": [...]}   {"tuple": [...]}
    {"dict": {KEY: ...}}, in the order of its tensors   {"dict": {...}, "named_tuple": NAME}
"""

from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from tfgraft_runtime._native import Signature, spec_of_capsule
from tfgraft_runtime._tensors import TensorSpec, as_numpy, can_become, capsule_if_on_gpu

Structure = dict[str, Any]


class MismatchError(TypeError):
    """The arguments are not those that an overload was traced for."""


def flatten(structure: Structure, value: Any, tensors: list[Any]) -> None:
    if "tensor" in structure:
        tensors.append(value)
    elif "value" in structure:
        if not isinstance(value, str | int | float | None) or value != structure["value"]:
            raise MismatchError(f"{structure['value']!r} was traced in the place of {value!r}")
    elif "dict" in structure:
        fields = value._asdict() if hasattr(value, "_asdict") else value
        if not isinstance(fields, Mapping) or fields.keys() != structure["dict"].keys():
            raise MismatchError(f"a dict with the keys {list(structure['dict'])} was traced")
        for key, part in structure["dict"].items():
            flatten(part, fields[key], tensors)
    else:
        parts = structure.get("list") or structure.get("tuple") or [{"tensor": ""}] * structure.get("components", 0)
        if not isinstance(value, Sequence) or len(value) != len(parts):
            raise MismatchError(f"a sequence of {len(parts)} was traced")
        for part, item in zip(parts, value, strict=True):
            flatten(part, item, tensors)


@cache
def tuple_type(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields)


def nest(structure: Structure, tensors: Iterator[Any]) -> Any:
    if "tensor" in structure:
        return next(tensors)
    if "value" in structure:
        return structure["value"]
    if "components" in structure:
        return tuple(next(tensors) for _ in range(structure["components"]))
    if "dict" in structure:
        fields = {key: nest(part, tensors) for key, part in structure["dict"].items()}
        return tuple_type(structure["named_tuple"], tuple(fields))(**fields) if "named_tuple" in structure else fields
    if "list" in structure:
        return [nest(part, tensors) for part in structure["list"]]
    return tuple(nest(part, tensors) for part in structure["tuple"])


def has_shape(sizes: Sequence[int | None], spec: TensorSpec) -> bool:
    if spec.shape is None:
        return True
    return len(spec.shape) == len(sizes) and all(
        wanted in (None, size) for wanted, size in zip(spec.shape, sizes, strict=True)
    )


def fits(value: Any, spec: TensorSpec, *, exactly: bool) -> bool:
    """Python's own numbers have no type, so they never fit exactly. A tensor on the GPU fits in no other way."""
    if capsule := capsule_if_on_gpu(value):
        own = spec_of_capsule(capsule)
        return own is not None and own.dtype == spec.dtype and has_shape(own.shape or (), spec)
    array = as_numpy(value)
    dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
    if exactly and (dtype != spec.dtype or isinstance(value, int | float | list | tuple)):
        return False
    return can_become(array, spec.dtype) and has_shape(array.shape, spec)


class Overload:
    """One saved trace of a method."""

    def __init__(self, signature: Signature, described: dict[str, Any]) -> None:
        self.signature = signature
        self.specs = signature.inputs
        self.positional, self.named = described["positional"], described["named"]
        self.names, self.defaults, self.results = described["names"], described["defaults"], described["results"]
        takes_only_tensors = not self.named and all("tensor" in each for each in self.positional)
        # With so many arguments by position, the arguments are the tensors.
        self.plain_count = len(self.positional) if takes_only_tensors else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if len(args) > len(self.positional):
            raise MismatchError(f"{len(self.positional)} positional arguments were traced")
        tensors: list[Any] = []
        for structure, value in zip(self.positional, args, strict=False):
            flatten(structure, value, tensors)
        unused = dict(kwargs)
        for name, structure in [*zip(self.names, self.positional, strict=True), *self.named.items()][len(args) :]:
            if name not in unused and name not in self.defaults:
                raise MismatchError(f"the argument '{name}' is missing")
            flatten(structure, unused.pop(name, self.defaults.get(name)), tensors)
        if unused:
            raise MismatchError(f"no argument '{next(iter(unused))}' was traced")
        return tensors

    def takes(self, tensors: list[Any], *, exactly: bool) -> bool:
        return all(fits(*pair, exactly=exactly) for pair in zip(tensors, self.specs.values(), strict=True))

    def run(self, tensors: Sequence[Any]) -> Any:
        return nest(self.results, iter(self.signature._call_in_order(tensors)))


class Member:
    """A method, or an object that leads to one. Its own members are attributes, and also items."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._overloads: list[Overload] = []
        self._members: dict[str, Member] = {}

    def _add(self, path: list[str], overload: Overload) -> None:
        member = self
        for name in path:
            member = member._members.setdefault(name, Member(f"'{name}'"))
        member._overloads.append(overload)

    def __getattr__(self, name: str) -> "Member":
        members: dict[str, Member] = vars(self).get("_members", {})
        if name not in members:
            raise AttributeError(f"there is no method '{name}'; these run without TensorFlow: {list(members)}")
        # Python finds it there next time, without the microsecond that a failed lookup takes.
        return vars(self).setdefault(name, members[name])  # type: ignore[no-any-return]

    def __getitem__(self, key: str | int) -> "Member":
        return self._members[str(key)]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._members]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "__call__" in self._members:
            return self._members["__call__"](*args, **kwargs)
        if len(self._overloads) == 1 and not kwargs and len(args) == self._overloads[0].plain_count:
            return self._overloads[0].run(args)
        bound: list[tuple[Overload, list[Any]]] = []
        reasons = []
        for overload in self._overloads:
            try:
                bound.append((overload, overload.bind(args, kwargs)))
            except MismatchError as mismatch:
                reasons.append(str(mismatch))
        if not bound:
            raise TypeError(f"{self._name} cannot be called so: {'; or '.join(reasons) or 'it is no method'}")
        # An overload for the arrays' own types goes before one that would convert them.
        for exactly in (True, False) if len(bound) > 1 else ():
            for overload, tensors in bound:
                if overload.takes(tensors, exactly=exactly):
                    return overload.run(tensors)
        overload, tensors = bound[0]
        return overload.run(tensors)
