"""Seeded random graphs. Values are multiples of 1/4 and edge cases, so that most arithmetic on them is exact."""

import numpy as np
import tensorflow as tf
from stock import graph_file, session, v1

raw = tf.raw_ops
FLOAT_EDGES = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0, -1.0]
INT_EDGES = [0, 1, -1, 2**31 - 1, -(2**31) + 1, 2**24 + 3]
MOST_ELEMENTS = 3000


class RandomGraph:
    """Has the inputs x, y (float32) and n (int32), which share a free first dimension, and the scalar p (bool)."""

    def __init__(self, seed, path, *, size=30, edges=True, constants=0.25, flow=True):
        self.random, self.edges, self.constants = np.random.default_rng(seed), edges, constants
        self.shapes = {"x": [None, *self.dims(1, 3)], "y": [None, *self.dims(1, 2)], "n": [None, 3]}
        self.makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        self.makers += [self.make_arithmetic] * 3 + ([self.branch, self.loop, self.call] if flow else [])
        with graph_file(path, v1_flow=seed % 2 == 0) as graph:
            self.pool = [v1.placeholder(self.dtype(name), shape, name) for name, shape in self.shapes.items()]
            self.predicate = v1.placeholder(tf.bool, [], "p")
            self.pool += [self.constant(self.dims(0, 3), dtype) for dtype in (tf.float32, tf.int32)]
            made = [tensor for _ in range(size) for tensor in self.grow()]
            made += [self.choose([tf.exp, tf.tanh, tf.sqrt, tf.math.rsqrt])(self.pick(tf.float32)) for _ in range(2)]
            tensors = [tf.identity(tensor, f"out{i}") for i, tensor in enumerate(made)]
        self.session = session(graph)
        self.outputs = [tensor.name for tensor in tensors]

    @staticmethod
    def dtype(name):
        return tf.int32 if name == "n" else tf.float32

    def feeds(self, rows):
        feeds = {f"{name}:0": self.values([rows, *shape[1:]], self.dtype(name)) for name, shape in self.shapes.items()}
        return feeds | {"p:0": self.choose([True, False])}

    def answers(self, feeds, outputs):
        """For the outputs that TensorFlow can compute."""
        try:
            return dict(zip(outputs, self.session.run(outputs, feeds), strict=True))
        except tf.errors.OpError:
            half = len(outputs) // 2
            return self.answers(feeds, outputs[:half]) | self.answers(feeds, outputs[half:]) if half else {}

    def grow(self):
        try:
            made = tf.nest.flatten(self.choose(self.makers)(self.pick()))
        except (ValueError, TypeError, IndexError):
            return []
        made = [tensor for tensor in made if tensor.shape.rank is not None and tensor.shape.rank <= 5]
        made = [tensor for tensor in made if np.prod([size or 5 for size in tensor.shape]) <= MOST_ELEMENTS]
        self.pool += [tensor for tensor in made if tensor.dtype in (tf.float32, tf.int32)]
        return made

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def dims(self, lowest_rank, highest_rank):
        return [self.choose([1, 2, 3, 4]) for _ in range(self.number(lowest_rank, highest_rank))]

    def values(self, shape, dtype):
        array = (self.random.integers(-8, 9, shape) / (4 if dtype.is_floating else 1)).astype(dtype.as_numpy_dtype)
        edges = self.random.choice(FLOAT_EDGES if dtype.is_floating else INT_EDGES, shape).astype(array.dtype)
        return np.where(self.random.random(shape) < (0.1 if self.edges else 0), edges, array)

    def constant(self, shape, dtype):
        uniform = self.random.random() < 0.4
        return tf.constant(
            self.choose([0, 1, 1, 2, -0.0]) * np.ones(shape) if uniform else self.values(shape, dtype), dtype
        )

    def pick(self, dtype=None):
        if self.random.random() < self.constants:
            return self.constant(self.dims(0, 3), dtype or self.choose([tf.float32, tf.int32]))
        options = [tensor for tensor in self.pool if dtype in (None, tensor.dtype)]
        return self.choose(self.choose([options, options[-3:]]))

    def partner(self, x):
        if self.random.random() < 0.5:
            return self.pick(x.dtype)
        return self.constant([self.choose([size or 1, 1]) for size in x.shape[self.number(0, x.shape.rank) :]], x.dtype)

    def axis(self, x, extra=0):
        return self.number(-x.shape.rank - extra, x.shape.rank + extra - 1)

    def make_arithmetic(self, x):
        op = self.choose([raw.AddV2, raw.Sub, raw.Mul, raw.Mul, raw.SquaredDifference])
        operands = [x, self.partner(x)][:: self.choose([1, -1])]
        return op(x=operands[0], y=operands[1])

    def make_division(self, x):
        ops = [raw.FloorDiv, raw.FloorMod, raw.RealDiv if x.dtype.is_floating else raw.Div]
        return self.choose(ops)(x=x, y=tf.constant(self.choose([1, 2, -2, 4]), x.dtype))

    def make_extreme(self, x):
        # Which zero TensorFlow picks depends on how the loop was vectorised.
        return tf.abs(self.choose([tf.maximum, tf.minimum])(x, self.partner(x)))

    def make_unary(self, x):
        op = self.choose([tf.negative, tf.abs, tf.identity, tf.stop_gradient, tf.zeros_like, tf.ones_like, tf.square])
        return op(op(x)) if self.choose([0, 1]) else op(x)

    def make_activation(self, _):
        return tf.abs(self.choose([tf.nn.relu, tf.floor, tf.math.ceil, tf.nn.relu6])(self.pick(tf.float32)))

    def make_cast(self, x):
        tamed = tf.where(tf.abs(x) < 1000, x, tf.ones_like(x))
        through = self.choose([tf.float64, tf.int64, tf.float16, tf.bool, tf.int32])
        return tf.cast(tf.cast(tamed, through), self.choose([tf.float32, tf.int32]))

    def make_select(self, x):
        condition = self.choose([tf.less, tf.equal, tf.greater_equal, tf.not_equal])(x, self.partner(x))
        return tf.where(self.choose([condition, ~condition, condition & condition, True]), x, self.partner(x))

    def make_reduction(self, x):
        op, axes = self.choose([tf.reduce_sum, tf.reduce_max, tf.reduce_min]), self.choose([self.axis(x), None])
        return tf.abs(op(x, axes, keepdims=self.choose([True, False])))

    def make_scan(self, x):
        return tf.abs(tf.cumsum(x, self.axis(x))), tf.reverse(x, [self.axis(x)])

    def make_transpose(self, x):
        return tf.transpose(x, self.random.permutation(x.shape.rank).astype("int32"))

    def make_reshape(self, x):
        shape, cut = tf.shape(x), self.number(0, x.shape.rank)
        merged = [tf.reduce_prod(shape[:cut]), tf.reduce_prod(shape[cut:])]
        target = self.choose([[-1], [shape[0], -1], [-1, shape[-1]], merged, merged[::-1], shape[::-1]])
        return tf.reshape(tf.reshape(x, target), shape) if self.choose([0, 1]) else tf.reshape(x, target)

    def make_unit_axis(self, x):
        axis = self.axis(x, 1)
        return tf.expand_dims(x, axis), tf.squeeze(tf.expand_dims(x, axis), self.choose([[axis], [self.axis(x)], None]))

    def make_strided_slice(self, x):
        def bound():
            return self.choose([None, None, self.number(-4, 4), 0, tf.shape(x)[0]])

        def part():
            return self.choose(
                [slice(None), slice(bound(), bound(), self.choose([1, 1, 2, -1])), self.number(-1, 1), None]
            )

        parts = [part() for _ in range(self.number(1, x.shape.rank))]
        return x[tuple(self.choose([parts, [..., *parts]]))]

    def make_slice(self, x):
        sizes = [self.choose([-1, -1, 1, tf.shape(x)[axis]]) for axis in range(x.shape.rank)]
        return tf.slice(x, [self.choose([0, 0, 0, 1]) for _ in sizes], sizes)

    def make_split(self, x):
        axis = self.axis(x)
        return tf.unstack(x, axis=axis) if self.choose([0, 1]) else tf.split(x, self.choose([1, 2, [1, -1]]), axis)

    def make_join(self, x):
        other = self.choose([x, -x, self.pick(x.dtype)])
        return tf.concat([x, other], self.axis(x)) if self.choose([0, 1]) else tf.stack([x, other], self.axis(x, 1))

    def make_gather(self, x):
        indices = self.choose([tf.constant(self.random.integers(0, 2, self.dims(0, 2))), self.pool[2] % 2])
        return tf.gather(x, indices, axis=self.axis(x), batch_dims=self.choose([0, 0, 1]))

    def make_padding(self, x):
        margins = self.random.choice([0, 0, 0, 1], [x.shape.rank, 2]).astype("int32")
        return tf.pad(x, margins), tf.tile(x, margins[:, 0] + 1)

    def make_from_shape(self, x):
        shape = tf.shape(x)
        options = [
            shape,
            tf.size(x),
            tf.range(shape[0]),
            tf.fill(shape, 2.0),
            shape * 2 - 1,
            (shape + 3) // 2,
            shape % 2,
        ]
        return self.choose([*options, tf.broadcast_to(self.partner(x), shape)])

    def make_product(self, _):
        x = self.pick(tf.float32)
        weights = tf.constant(self.random.integers(1, 5, [x.shape[-1], 2]), tf.float32)
        products = [lambda: tf.matmul(x, weights), lambda: tf.einsum("...i,ij->...j", x, weights)]
        products += [lambda: tf.tensordot(x, weights, 1), lambda: tf.matmul(x, x, transpose_a=True)]
        return tf.abs(self.choose(products)() * self.choose([2.0, [0.5, 2.0]]) + self.choose([0.25, [1.0, -1.0]]))

    def make_dependency(self, x):
        with tf.control_dependencies([self.choose([self.pool[0] * 2, raw.Assert(condition=True, data=[1])])]):
            return tf.identity(x)

    def branch(self, x):
        other, condition = self.partner(x), self.choose([self.predicate, tf.constant(True), tf.rank(x) > 2])
        return tf.cond(condition, lambda: [x * 1 + other, tf.shape(x)], lambda: [-(x + other), tf.shape(-x) + 0])

    def loop(self, x):
        step, grows = self.constant([], x.dtype), x.shape.rank > 0 and self.choose([True, False])

        def body(i, value, size):
            value = tf.concat([value, x], -1) if grows else value * 1 + step * 2
            return i + 1, value, tf.size(value) + tf.cond(i > 0, lambda: size, lambda: tf.size(x))

        shapes = [[], [*x.shape[:-1], None] if grows else x.shape, []]
        count = self.number(0, 3)
        return tf.while_loop(lambda i, *_: i < count, body, [0, x, 0], [*map(tf.TensorShape, shapes)])[1:]

    def call(self, x):
        other = self.partner(x)
        return tf.function(lambda value: [value + other, value, tf.shape(value)], autograph=False)(x)
