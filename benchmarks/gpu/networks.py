"""The networks, as plain data that each contender builds in its own way.

Batch norms are folded, and Q, K and V are one product, so no contender gains from rewriting the graph. Images have
their channels last, and a convolution of side s is padded by s // 2 unless it moves by its whole side.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
T = TypeVar("T")
EPSILON = 1e-5


@dataclass
class Convolution:
    """Its kernel is [side, side, channels, width], or [side, side, 1, channels] if it is depthwise."""

    kernel: Floats
    bias: Floats
    stride: int
    is_depthwise: bool

    @property
    def margin(self) -> int:
        return 0 if self.stride == len(self.kernel) else len(self.kernel) // 2


@dataclass
class Dense:
    kernel: Floats
    bias: Floats


@dataclass
class LayerNorm:
    scale: Floats
    offset: Floats


@dataclass
class Embedding:
    table: Floats


@dataclass
class Attention:
    """Of [rows, length, 3 * width], which holds the queries, the keys and the values."""

    heads: int
    length: int
    width: int


@dataclass
class Lstm:
    """Gives the last h. The gates lie along the first axis, in the order input, forget, candidate, output."""

    kernel: Floats
    recurrent: Floats
    bias: Floats


@dataclass
class MaxPool:
    """With a stride of 2. It follows a Relu, so its padding may be zeros."""

    side: int

    @property
    def margin(self) -> int:
        return (self.side - 1) // 2


@dataclass
class Mean:
    axes: tuple[int, ...]


@dataclass
class Reshape:
    """Keeps the rows."""

    sizes: tuple[int, ...]


@dataclass
class Join:
    axis: int


@dataclass
class Upsample:
    """Repeats each pixel, to give an image of this side."""

    side: int


@dataclass
class PairProducts:
    """Of [rows, count, width]: the dot products of the pairs at these places among the count * count."""

    count: int
    places: NDArray[np.int32]


# The names are "add", "relu", "relu6" and "gelu".
Layer = (
    Convolution
    | Dense
    | LayerNorm
    | Embedding
    | Attention
    | Lstm
    | MaxPool
    | Mean
    | Reshape
    | Join
    | Upsample
    | PairProducts
    | str
)


class Input(NamedTuple):
    sizes: tuple[int, ...]
    # Of ids. With 0, the input holds floats.
    vocabulary: int = 0


class Value(NamedTuple):
    """The inputs are numbered first, and then the layers' results."""

    number: int
    width: int


class Network:
    """The last layer gives the output."""

    def __init__(self, *inputs: Input) -> None:
        self.inputs = inputs
        self.layers: list[tuple[Layer, list[int]]] = []
        self.random = np.random.default_rng(0)

    def input(self, number: int = 0) -> Value:
        return Value(number, self.inputs[number].sizes[-1])

    def draw_inputs(self, rows: int, seed: int) -> list[NDArray[Any]]:
        """More rows only add to those of a smaller batch."""
        randoms = [np.random.default_rng([seed, number]) for number in range(len(self.inputs))]
        return [
            (random.random((rows, *sizes)) * (vocabulary or 1)).astype("int32" if vocabulary else "float32")
            for random, (sizes, vocabulary) in zip(randoms, self.inputs, strict=True)
        ]

    def build(self, make: Callable[[Layer], Callable[..., T]]) -> Callable[[Sequence[T]], T]:
        """`make` gives each layer as a function of one contender's tensors."""
        last_reader = {source: place for place, (_, sources) in enumerate(self.layers) for source in sources}
        steps = [
            (make(layer), sources, [each for each in sources if last_reader[each] == place])
            for place, (layer, sources) in enumerate(self.layers)
        ]

        def run(inputs: Sequence[T]) -> T:
            values = dict(enumerate(inputs))
            for number, (function, sources, finished) in enumerate(steps, len(inputs)):
                values[number] = function(*[values[each] for each in sources])
                for each in finished:
                    del values[each]
            return values[len(inputs) + len(steps) - 1]

        return run

    def add(self, layer: Layer, *sources: Value, width: int = 0) -> Value:
        self.layers.append((layer, [each.number for each in sources]))
        return Value(len(self.inputs) + len(self.layers) - 1, width or sources[0].width)

    def weights(self, *sizes: int, spread: float) -> Floats:
        return (spread * self.random.standard_normal(sizes, "float32")).astype("float32")

    def activate(self, x: Value, activation: str) -> Value:
        return self.add(activation, x) if activation else x

    def convolve(self, x: Value, width: int, side: int, activation: str = "", stride: int = 1) -> Value:
        """With a width of 0, it is depthwise."""
        depth, channels = (x.width, width) if width else (1, x.width)
        gain = 1.4 if activation else 0.6
        kernel = self.weights(side, side, depth, channels, spread=gain / (side * depth**0.5))
        layer = Convolution(kernel, self.weights(channels, spread=0.1), stride, not width)
        return self.activate(self.add(layer, x, width=channels), activation)

    def dense(self, x: Value, width: int, activation: str = "") -> Value:
        layer = Dense(self.weights(x.width, width, spread=x.width**-0.5), self.weights(width, spread=0.1))
        return self.activate(self.add(layer, x, width=width), activation)

    def normalize(self, x: Value) -> Value:
        return self.add(LayerNorm(1 + self.weights(x.width, spread=0.1), self.weights(x.width, spread=0.1)), x)

    def embed(self, number: int, width: int, spread: float = 1) -> Value:
        table = self.weights(self.inputs[number].vocabulary, width, spread=spread)
        return self.add(Embedding(table), self.input(number), width=width)

    def encode(self, x: Value, length: int, heads: int) -> Value:
        """One block of a transformer."""
        attended = self.add(Attention(heads, length, x.width), self.dense(x, 3 * x.width), width=x.width)
        x = self.normalize(self.add("add", self.dense(attended, x.width), x))
        return self.normalize(self.add("add", self.dense(self.dense(x, 4 * x.width, "gelu"), x.width), x))

    def classify(self, x: Value, *axes: int) -> "Network":
        self.dense(self.add(Mean(axes), x), 1000)
        return self


# Each takes `shrink`, by which a rehearsal divides the sides of images, the lengths and the numbers of blocks.


def image(side: int) -> Input:
    return Input((side, side, 3))


def resnet50(shrink: int) -> Network:
    net = Network(image(224 // shrink))
    x = net.add(MaxPool(3), net.convolve(net.input(), 64, 7, "relu", stride=2))
    for stage, blocks in enumerate([3, 4, 6, 3]):
        narrow = 64 << stage
        for block in range(max(blocks // shrink, 1)):
            stride = 2 if stage > 0 and block == 0 else 1
            y = net.convolve(net.convolve(x, narrow, 1, "relu", stride), narrow, 3, "relu")
            shortcut = x if block > 0 else net.convolve(x, 4 * narrow, 1, stride=stride)
            x = net.add("relu", net.add("add", net.convolve(y, 4 * narrow, 1), shortcut))
    return net.classify(x, 1, 2)


def mobilenet_v2(shrink: int) -> Network:
    net = Network(image(224 // shrink))
    x = net.convolve(net.input(), 32, 3, "relu6", stride=2)
    x = net.convolve(net.convolve(x, 0, 3, "relu6"), 16, 1)
    for width, blocks, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for block in range(max(blocks // shrink, 1)):
            expanded = net.convolve(x, 6 * x.width, 1, "relu6")
            y = net.convolve(net.convolve(expanded, 0, 3, "relu6", stride if block == 0 else 1), width, 1)
            x = y if block == 0 else net.add("add", y, x)
    return net.classify(net.convolve(x, 1280, 1, "relu6"), 1, 2)


def bert(shrink: int) -> Network:
    length = 128 // shrink
    net = Network(Input((length,), 8000))
    x = net.normalize(net.embed(0, 384))
    for _ in range(max(6 // shrink, 1)):
        x = net.encode(x, length, heads=12)
    net.dense(net.add(Mean((1,)), x), 384)
    return net


def lstm(shrink: int) -> Network:
    units = 128
    net = Network(Input((128 // shrink,), 10000))
    kernel, recurrent = (net.weights(4 * units, units, spread=units**-0.5) for _ in range(2))
    net.dense(net.add(Lstm(kernel, recurrent, net.weights(4 * units, spread=0.1)), net.embed(0, units)), 4)
    return net


def dlrm(shrink: int) -> Network:
    """The 26 tables lie in one."""
    count, width = 27, 32
    net = Network(Input((13,)), Input((count - 1,), 130000 // shrink))
    bottom = net.dense(net.dense(net.dense(net.input(), 512, "relu"), 256, "relu"), width, "relu")
    features = net.add(Join(1), net.add(Reshape((1, width)), bottom), net.embed(1, width, spread=0.2))
    places = np.flatnonzero(np.tri(count, k=-1)).astype("int32")
    x = net.add(Join(1), bottom, net.add(PairProducts(count, places), features), width=width + len(places))
    net.dense(net.dense(net.dense(x, 512, "relu"), 256, "relu"), 1)
    return net


def unet(shrink: int) -> Network:
    side = 8 * (16 // shrink)
    net = Network(image(side))
    x, skipped = net.input(), []
    for width in (32, 64, 128):
        skipped.append(net.convolve(net.convolve(x, width, 3, "relu"), width, 3, "relu"))
        x = net.add(MaxPool(2), skipped[-1])
    x = net.convolve(x, 256, 3, "relu")
    for level, skip in reversed(list(enumerate(skipped))):
        x = net.add(Join(3), net.add(Upsample(side >> level), x), skip, width=x.width + skip.width)
        x = net.convolve(net.convolve(x, skip.width, 3, "relu"), skip.width, 3, "relu")
    net.convolve(x, 2, 1)
    return net


def vit(shrink: int) -> Network:
    """Shaped like ViT-S/16."""
    patches = 14 // shrink
    net = Network(image(16 * patches))
    x = net.add(Reshape((patches**2, 384)), net.convolve(net.input(), 384, 16, stride=16))
    for _ in range(max(12 // shrink, 1)):
        x = net.encode(x, patches**2, heads=6)
    return net.classify(x, 1)


def mlp(shrink: int) -> Network:
    net = Network(Input((256,)))
    x = net.input()
    for _ in range(max(4 // shrink, 1)):
        x = net.dense(x, 1024, "relu")
    net.dense(x, 10)
    return net


def stack(sizes: tuple[int, ...], widths: tuple[int, ...], side: int) -> Callable[[int], Network]:
    """Sixteen bare products, dense if `side` is 0, between a lookup and a mean so that little crosses the bus."""

    def network(shrink: int) -> Network:
        own_sizes = tuple(max(size // shrink, 1) for size in sizes)
        net = Network(Input(own_sizes, 1000))
        x = net.embed(0, widths[-1])
        for width in widths * max(16 // len(widths) // shrink, 1):
            kernel = net.weights(*[side] * 2 * bool(side), x.width, width, spread=x.width**-0.5 / max(side, 1))
            bias = np.zeros(width, "float32")
            x = net.add(Convolution(kernel, bias, 1, False) if side else Dense(kernel, bias), x, width=width)
        net.add(Mean(tuple(range(1, len(sizes) + 1))), x)
        return net

    return network


# Each network, with its large batch.
NETWORKS: dict[str, tuple[Callable[[int], Network], int]] = {
    "resnet50": (resnet50, 64),
    "mobilenet_v2": (mobilenet_v2, 64),
    "bert": (bert, 64),
    "lstm": (lstm, 256),
    "dlrm": (dlrm, 4096),
    "unet": (unet, 32),
    "vit": (vit, 64),
    "mlp": (mlp, 4096),
}
# With these, PyTorch's row is the time of cuBLASLt or cuDNN.
STACKS: dict[str, tuple[Callable[[int], Network], int]] = {
    "dense_384_1536": (stack((128,), (1536, 384), 0), 64),
    "dense_2048": (stack((128,), (2048,), 0), 64),
    "conv3_64": (stack((56, 56), (64,), 3), 64),
    "conv3_256": (stack((14, 14), (256,), 3), 64),
    "conv1_128_512": (stack((28, 28), (512, 128), 1), 64),
}
RACED = NETWORKS | STACKS
