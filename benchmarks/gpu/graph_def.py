"""A network as a GraphDef. The machine has no TensorFlow to write one, so this spells the few fields that it takes."""

from functools import partial
from typing import Any

import numpy as np

from gpu import networks
from gpu.networks import EPSILON, Layer, Network

FLOAT32, INT32 = np.dtype("float32"), np.dtype("int32")
DTYPE_NUMBERS = {FLOAT32: 1, INT32: 3}
OUTPUT = "y"


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(tag: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(8 * tag) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(8 * tag + 2) + varint(len(data)) + data


def shape_proto(sizes: tuple[int, ...]) -> bytes:
    return b"".join(field(2, field(1, size)) for size in sizes)


def attr_value(value: Any) -> bytes:
    """A tuple is a shape, and a list holds integers."""
    match value:
        case np.ndarray():
            tensor = field(1, DTYPE_NUMBERS[value.dtype]) + field(2, shape_proto(value.shape))
            return field(8, tensor + field(4, value.tobytes()))
        case np.dtype():
            return field(6, DTYPE_NUMBERS[value])
        case tuple():
            return field(7, shape_proto(value))
        case list():
            return field(1, b"".join(field(3, each) for each in value))
    return field({str: 2, int: 3, bool: 5}[type(value)], value)


class GraphWriter:
    def __init__(self) -> None:
        self.nodes: list[bytes] = []

    def node(self, op: str, *inputs: Any, name: str = "", **attrs: Any) -> str:
        """An input that is not a tensor's name becomes a constant."""
        sources = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"{op}_{len(self.nodes)}"
        parts = [field(1, name), field(2, op), *(field(3, each) for each in sources)]
        parts += [field(5, field(1, key) + field(2, attr_value(value))) for key, value in attrs.items()]
        self.nodes.append(field(1, b"".join(parts)))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(FLOAT32 if array.dtype.kind == "f" else INT32)
        return self.node("Const", value=array, dtype=array.dtype)

    def op(self, op: str, *inputs: Any, **attrs: Any) -> str:
        return self.node(op, *inputs, T=FLOAT32, **attrs)

    def transpose(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, order)

    def gather(self, table: Any, indices: Any, axis: int) -> str:
        return self.node("GatherV2", table, indices, axis, Tparams=FLOAT32, Tindices=INT32, Taxis=INT32)

    def convolution(self, layer: networks.Convolution, x: str) -> str:
        sliding = sliding_attrs(layer.stride, layer.margin)
        if layer.is_depthwise:
            return self.op("DepthwiseConv2dNative", x, layer.kernel.swapaxes(2, 3), **sliding)
        return self.op("Conv2D", x, layer.kernel, **sliding)

    def layer_norm(self, layer: networks.LayerNorm, x: str) -> str:
        centred = self.op("Sub", x, self.op("Mean", x, [-1], keep_dims=True))
        variance = self.op("Mean", self.op("Square", centred), [-1], keep_dims=True)
        normal = self.op("Mul", centred, self.op("Rsqrt", self.op("AddV2", variance, EPSILON)))
        return self.op("AddV2", self.op("Mul", normal, layer.scale), layer.offset)

    def attention(self, layer: networks.Attention, x: str) -> str:
        depth = layer.width // layer.heads
        parts = self.op("Split", 2, x, num_split=3)
        query, key, value = (
            self.transpose(self.op("Reshape", f"{parts}:{i}", [-1, layer.length, layer.heads, depth]), 0, 2, 1, 3)
            for i in range(3)
        )
        scores = self.op("Mul", self.op("BatchMatMulV2", query, key, adj_y=True), depth**-0.5)
        attended = self.op("BatchMatMulV2", self.op("Softmax", scores), value)
        return self.op("Reshape", self.transpose(attended, 0, 2, 1, 3), [-1, layer.length, layer.width])

    def lstm(self, layer: networks.Lstm, x: str) -> str:
        """As the composite into which `compile` raises Keras's loop."""
        units = layer.recurrent.shape[1]
        forget_first = [
            each.reshape(4, units, -1)[[1, 0, 2, 3]].reshape(each.shape)
            for each in (layer.kernel, layer.recurrent, layer.bias)
        ]
        rows = self.node("Slice", self.op("Shape", x), [0], [1], T=INT32, Index=INT32)
        zeros = self.op("Fill", self.node("ConcatV2", rows, [units], 0, T=INT32, N=2), 0.0)
        steps = self.transpose(x, 1, 0, 2)
        results = self.node("TfGraftRecurrence", steps, *forget_first, zeros, zeros, N=2, cell="lstm")
        return self.op("Reshape", f"{results}:1", [-1, units])

    def layer(self, layer: Layer, x: str, *others: str) -> str:
        match layer:
            case networks.Convolution(bias=bias):
                return self.op("BiasAdd", self.convolution(layer, x), bias)
            case networks.Dense(kernel, bias):
                return self.op("BiasAdd", self.op("BatchMatMulV2", x, kernel), bias)
            case networks.LayerNorm():
                return self.layer_norm(layer, x)
            case networks.Embedding(table):
                return self.gather(table, x, 0)
            case networks.Attention():
                return self.attention(layer, x)
            case networks.Lstm():
                return self.lstm(layer, x)
            case networks.MaxPool(side):
                padded = self.op("Pad", x, [[0, 0], *[[layer.margin] * 2] * 2, [0, 0]]) if layer.margin else x
                return self.op("MaxPool", padded, ksize=[1, side, side, 1], **sliding_attrs(2, 0))
            case networks.Mean(axes):
                return self.op("Mean", x, axes)
            case networks.Reshape(sizes):
                return self.op("Reshape", x, [-1, *sizes])
            case networks.Join(axis):
                return self.op("ConcatV2", x, *others, axis, N=1 + len(others))
            case networks.Upsample(side):
                return self.op("ResizeNearestNeighbor", x, [side, side])
            case networks.PairProducts(count, places):
                products = self.op("BatchMatMulV2", x, x, adj_y=True)
                return self.gather(self.op("Reshape", products, [-1, count * count]), places, 1)
            case "gelu":
                share = self.op("AddV2", self.op("Erf", self.op("Mul", x, 0.5**0.5)), 1.0)
                return self.op("Mul", self.op("Mul", x, 0.5), share)
            case _:
                return self.op({"add": "AddV2", "relu": "Relu", "relu6": "Relu6"}[layer], x, *others)


def sliding_attrs(stride: int, margin: int) -> dict[str, Any]:
    padding = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *[margin] * 4, 0, 0]}
    return {"strides": [1, stride, stride, 1], **(padding if margin else {"padding": "VALID"})}


def graph_def_of(network: Network) -> bytes:
    """Its inputs are x0, x1 and so on."""
    writer = GraphWriter()
    inputs = [
        writer.node("Placeholder", name=f"x{i}", dtype=INT32 if vocabulary else FLOAT32, shape=(-1, *sizes))
        for i, (sizes, vocabulary) in enumerate(network.inputs)
    ]
    result = network.build(lambda layer: partial(writer.layer, layer))(inputs)
    writer.op("Identity", result, name=OUTPUT)
    recent_producer = 1000
    return b"".join([*writer.nodes, field(4, field(1, recent_producer))])
