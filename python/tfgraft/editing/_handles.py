"""Handles to the parts of a model that is being edited."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from tfgraft._command import BadInputError
from tfgraft.editing._values import decode_attr, decode_tensor, dtype_from, encode_shape, encode_tensor, integer_from

if TYPE_CHECKING:
    from tfgraft.editing._model import EditableModel

# A tf.DType, or whatever tf.as_dtype takes.
DType: TypeAlias = Any
# A number, or an expression in unknown sizes such as "x[0]*2".
Size: TypeAlias = int | str
# A node stands for its only output, and anything else for a new constant.
Operand: TypeAlias = "Value | Node | ArrayLike"


class Node:
    """A handle to an operation. It lasts through any edits, until the node is deleted or passes run."""

    __slots__ = ("_handle", "_model", "_types")

    def __init__(self, model: EditableModel, described: list[Any]) -> None:
        self._model = model
        self._handle: int = described[0]
        self._types: list[int] = described[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._model is other._model and self._handle == other._handle

    def __hash__(self) -> int:
        return self._handle

    def __repr__(self) -> str:
        try:
            return f"<Node {self.name!r} ({self.op})>"
        except BadInputError as error:
            return f"<Node: {error}>"

    @property
    def name(self) -> str:
        return str(self._model._ask("identify", node=self._handle)["name"])

    @property
    def op(self) -> str:
        return str(self._model._ask("identify", node=self._handle)["op"])

    @property
    def device(self) -> str:
        return str(self._model._ask("identify", node=self._handle)["device"])

    @property
    def graph(self) -> Graph:
        """The model, or the body that holds the node."""
        place = self._model._ask("identify", node=self._handle)["graph"]
        return self._model if place is None else Body(Node(self._model, place[0]), place[1])

    @property
    def attrs(self) -> Mapping[str, Any]:
        described, blobs = self._model._ask_with_blobs("attrs", node=self._handle)
        return MappingProxyType({name: decode_attr(attr, blobs) for name, attr in described.items()})

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(map(self._model._value_from, self._model._ask("inputs", node=self._handle)))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(Value(self, index) for index in range(len(self._types)))

    @property
    def output(self) -> Value:
        """The only output."""
        if len(self._types) != 1:
            raise BadInputError(f"'{self.name}' has {len(self._types)} outputs; choose among its .outputs")
        return Value(self, 0)

    @property
    def controls(self) -> tuple[Node, ...]:
        """The nodes that must finish before this one starts."""
        return self._model._nodes_from(self._model._ask("controls", node=self._handle))

    @property
    def dependents(self) -> tuple[Node, ...]:
        """The nodes that wait for this one."""
        return self._model._nodes_from(self._model._ask("dependents", node=self._handle))

    @property
    def bodies(self) -> Mapping[str, Body]:
        """A While has "body" and "cond", an If "then_branch" and "else_branch", and a Case "0" onwards."""
        names = self._model._ask("bodies", node=self._handle)
        return {name: Body(self, index) for index, name in enumerate(names)}

    def set_input(self, slot: int, value: Operand) -> None:
        inputs, slot = self.inputs, integer_from(slot)
        if not -len(inputs) <= slot < len(inputs):
            raise BadInputError(f"'{self.name}' has {len(inputs)} inputs, and so no input {slot}")
        blobs: list[bytes] = []
        operand = self._model._encode_operand(value, inputs[slot].dtype, blobs)
        self._model._ask("set_input", blobs, node=self._handle, slot=slot % len(inputs), input=operand)

    def set_attrs(self, /, **attrs: Any) -> None:
        blobs: list[bytes] = []
        encoded = self._model._definition_of(self.op).encode_attrs(attrs, blobs)
        self._model._ask("set_attrs", blobs, node=self._handle, attrs=encoded)

    def replace(self, op: str, /, *inputs: Operand, **attrs: Any) -> None:
        """Changes the op, with outputs of the same types. The node keeps its name, readers and control edges."""
        blobs: list[bytes] = []
        self._model._ask("replace", blobs, node=self._handle, **self._model._encode_node(op, inputs, "", attrs, blobs))

    def add_control(self, source: Node) -> None:
        """Makes this node wait for `source`."""
        self._model._ask("add_control", node=self._handle, source=self._model._handle_of(source))

    def remove_control(self, source: Node) -> None:
        self._model._ask("remove_control", node=self._handle, source=self._model._handle_of(source))


class Value:
    """An output of a node."""

    __slots__ = ("_index", "_node")

    def __init__(self, node: Node, index: int) -> None:
        self._node = node
        self._index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._node == other._node and self._index == other._index

    def __hash__(self) -> int:
        return hash((self._node, self._index))

    def __repr__(self) -> str:
        try:
            return f"<Value {self.name!r} ({self.dtype.name if self.dtype else 'unknown'})>"
        except BadInputError as error:
            return f"<Value: {error}>"

    @property
    def _model(self) -> EditableModel:
        return self._node._model

    @property
    def _reference(self) -> list[int]:
        return [self._node._handle, self._index]

    @property
    def node(self) -> Node:
        return self._node

    @property
    def index(self) -> int:
        return self._index

    @property
    def name(self) -> str:
        return f"{self._node.name}:{self._index}"

    @property
    def dtype(self) -> DType:
        """None for an output of a custom op that nothing tells the type of."""
        number = self._node._types[self._index]
        return tf.as_dtype(number) if number else None

    @property
    def shape(self) -> tuple[Size, ...] | None:
        """None if the rank is unknown. Sizes that are spelt alike are proved equal."""
        shape = self._model._ask("shape", value=self._reference)
        if shape is None:
            return None

        def spell(size: Size) -> Size:
            return size if isinstance(size, int) else re.sub(r"d\d+", lambda m: shape["names"].get(m[0], m[0]), size)

        return tuple(map(spell, shape["sizes"]))

    @property
    def readers(self) -> tuple[Node, ...]:
        return self._model._nodes_from(self._model._ask("readers", value=self._reference))

    def numpy(self) -> NDArray[Any]:
        """A copy of the constant or variable that this value is, or passes on."""
        return decode_tensor(*self._model._ask_with_blobs("read", value=self._reference))

    def assign(self, array: ArrayLike) -> None:
        """Changes the constant or variable behind this value, for all of its readers."""
        blobs: list[bytes] = []
        dtype = None if self.dtype == tf.resource else self.dtype
        self._model._ask("assign", blobs, value=self._reference, tensor=encode_tensor(array, dtype, blobs))

    def insert(self, op: str, /, *others: Operand, name: str = "", **attrs: Any) -> Value:
        """Adds op(self, *others), and returns its first output, which this value's readers and fetches now get."""
        blobs: list[bytes] = []
        node = self._model._encode_node(op, (self, *others), name, attrs, blobs)
        return Value(Node(self._model, self._model._ask("insert", blobs, value=self._reference, **node)), 0)

    def replace_uses(self, replacement: Operand, *, keep: Node | Iterable[Node] = ()) -> None:
        """Gives `replacement` to the fetches of this value, and to its readers but for those in `keep`."""
        blobs: list[bytes] = []
        operand = self._model._encode_operand(replacement, self.dtype, blobs)
        kept = [self._model._handle_of(node) for node in ([keep] if isinstance(keep, Node) else keep)]
        self._model._ask("replace_uses", blobs, value=self._reference, replacement=operand, keep=kept)


class Match(NamedTuple):
    node: Node
    # The matched values, by their names in the pattern.
    values: Mapping[str, Value]


class Graph:
    """What the model and the body of a loop or branch have in common."""

    @property
    def _model(self) -> EditableModel:
        raise NotImplementedError

    @property
    def _reference(self) -> list[int] | None:
        raise NotImplementedError

    def node(self, name: str) -> Node:
        return Node(self._model, self._model._ask("node", graph=self._reference, name=name))

    def value(self, name: str) -> Value:
        """Takes "split:1", or "relu" for output 0."""
        stem, colon, digits = name.rpartition(":")
        node, index = (self.node(stem), int(digits)) if colon and digits.isdecimal() else (self.node(name), 0)
        if index >= len(node.outputs):
            raise BadInputError(f"'{node.name}' has no output {index}")
        return Value(node, index)

    def find(self, name: str = "*", *, op: str | Iterable[str] = ()) -> tuple[Node, ...]:
        """The nodes here and in all bodies within, whose names fit a shell pattern and whose ops are among these."""
        ops = [op] if isinstance(op, str) else list(op)
        return self._model._nodes_from(self._model._ask("find", graph=self._reference, name=name, ops=ops))

    def match(self, pattern: str) -> tuple[Match, ...]:
        """The roots of each tree of ops like "Relu|Relu6(sum=BiasAdd(MatMul(x, _), bias))", here and within."""
        model = self._model
        return tuple(
            Match(Node(model, node), {name: model._value_from(value) for name, value in values.items()})
            for node, values in model._ask("match", graph=self._reference, pattern=pattern)
        )

    def add(self, op: str, /, *inputs: Operand, name: str = "", **attrs: Any) -> Node:
        """The node goes where its inputs are, or here if all are new constants."""
        blobs: list[bytes] = []
        node = self._model._encode_node(op, inputs, name, attrs, blobs)
        return Node(self._model, self._model._ask("add", blobs, graph=self._reference, **node))

    def constant(self, array: ArrayLike, dtype: DType = None, *, name: str = "") -> Value:
        blobs: list[bytes] = []
        tensor = encode_tensor(array, None if dtype is None else dtype_from(dtype), blobs)
        attrs = {"dtype": ["type", tensor["dtype"]], "value": ["tensor", tensor]}
        added = self._model._ask("add", blobs, graph=self._reference, op="Const", inputs=[], name=name, attrs=attrs)
        return Value(Node(self._model, added), 0)

    def delete(self, *nodes: Node) -> None:
        """The nodes must be of one graph, and used only by one another."""
        self._model._ask("delete", nodes=[self._model._handle_of(node) for node in nodes])


class Body(Graph):
    """A function that one loop, branch or call runs. No other node shares it."""

    def __init__(self, caller: Node, index: int) -> None:
        self.caller = caller
        self._index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self.caller == other.caller and self._index == other._index

    def __hash__(self) -> int:
        return hash((self.caller, self._index))

    @property
    def _model(self) -> EditableModel:
        return self.caller._model

    @property
    def _reference(self) -> list[int]:
        return [self.caller._handle, self._index]

    @property
    def arguments(self) -> tuple[Value, ...]:
        return tuple(map(self._model._value_from, self._model._ask("boundary", graph=self._reference)["arguments"]))

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(map(self._model._value_from, self._model._ask("boundary", graph=self._reference)["results"]))


class Signature:
    """What a caller feeds and fetches. A GraphDef has one, whose keys are the names of nodes."""

    def __init__(self, model: EditableModel, name: str) -> None:
        self._model = model
        self.name = name

    def _ports(self, side: str) -> Mapping[str, Value]:
        ports = self._model._ask("ports", signature=self.name)[side]
        return MappingProxyType({key: self._model._value_from(value) for key, value in ports.items()})

    @property
    def inputs(self) -> Mapping[str, Value]:
        return self._ports("inputs")

    @property
    def outputs(self) -> Mapping[str, Value]:
        return self._ports("outputs")

    def add_input(self, key: str, dtype: DType, shape: Sequence[Size | None] | None) -> Value:
        """None is a free size. So is a name, and sizes with one name are equal."""
        sizes, number = encode_shape(shape), dtype_from(dtype).as_datatype_enum
        labels = [size if isinstance(size, str) else "" for size in shape] if shape is not None and sizes else []
        fields = {"dtype": number, "shape": sizes, "size_names": labels if any(labels) else []}
        return self._model._value_from(self._model._ask("add_input", signature=self.name, key=key, **fields))

    def cut_at(self, key: str, value: Value | Node) -> Value:
        """A new input takes the place of `value`, and the inputs that only `value` needed go.

        Warns of each input of `value` that has to stay, and names the node that still reads from it.
        """
        reference = self._model._own_value(value)._reference
        return self._model._value_from(self._model._ask("cut_at", signature=self.name, key=key, value=reference))

    def remove_input(self, key: str) -> Value:
        """Returns the placeholder, whose readers must be given something else before the model is saved."""
        removed = self.inputs
        self._model._ask("remove_input", signature=self.name, key=key)
        return removed[key if key in removed else f"{key}/0"]

    def add_output(self, key: str, value: Value | Node) -> None:
        self._model._ask("add_output", signature=self.name, key=key, value=self._model._own_value(value)._reference)

    def remove_output(self, key: str) -> None:
        self._model._ask("remove_output", signature=self.name, key=key)
