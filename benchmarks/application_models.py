"""Whole applications as people export them, with their parsing, loops and post-processing, and seeded weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Request = dict[str, Any]
random = np.random.default_rng(0)


@dataclass
class Application:
    #: Its first output is called y.
    serve: Callable[..., dict[str, Any]]
    #: The layers, variables and tables that `serve` uses.
    parts: list[Any]
    shapes: dict[str, list[int | None]]
    #: Makes a request with this many rows.
    draw: Callable[[int], Request]
    usual_rows: int = 1
    #: Of the largest element. The original's own rounding to 16 bits needs more.
    tolerance: float = 1e-4


def matrix(*shape: int) -> Any:
    return tf.Variable(random.standard_normal(shape, "float32") / np.float32(shape[-2] ** 0.5))


def table(rows: int, width: int) -> Any:
    return tf.Variable(random.standard_normal([rows, width], "float32"))


def rms_norm(x: Any) -> Any:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6)


def sentences(rows: int) -> Any:
    lengths = random.integers(5, 40, rows)
    return np.array([" ".join(f"Word{n}," for n in random.zipf(1.3, length) % 6000).encode() for length in lengths])


def pictures(rows: int, side: int, encode: Callable[[Any], Any]) -> Any:
    pixels = tf.image.resize(random.uniform(0, 255, [rows, 12, 12, 3]), [side, side])
    return np.array([encode(each).numpy() for each in tf.cast(pixels, tf.uint8)])


def convolutions(x: Any, *widths: int) -> Any:
    for width in widths:
        x = layers.Conv2D(width, 3, 2, "same", activation="relu", kernel_initializer="he_normal")(x)
    return x


def sentiment() -> Application:
    """Raw text through Keras's TextVectorization, and a convolution."""
    split = layers.TextVectorization(vocabulary=[f"word{n}" for n in range(5000)], output_sequence_length=48)
    stack = [layers.Embedding(5002, 64), layers.Conv1D(128, 5, activation="relu"), layers.GlobalMaxPooling1D()]
    network = keras.Sequential([*stack, layers.Dense(3, "softmax")])
    return Application(
        lambda text: {"y": network(split(text))},
        [split, network],
        {"text": [None]},
        lambda n: {"text": sentences(n)},
        8,
    )


def bag_of_ngrams() -> Application:
    """Hashed words and word pairs, averaged as in fastText, and answered with a label's name."""
    vectors, head, names = table(100_000, 32), matrix(32, 20), tf.constant([f"label{n}" for n in range(20)])

    def serve(text: Any) -> dict[str, Any]:
        grams = tf.strings.ngrams(tf.strings.split(tf.strings.lower(text)), [1, 2])
        logits = tf.reduce_mean(tf.gather(vectors, tf.strings.to_hash_bucket_fast(grams, 100_000)), 1) @ head
        return {"y": tf.nn.softmax(logits), "label": tf.gather(names, tf.argmax(logits, 1))}

    return Application(serve, [vectors, head], {"text": [None]}, lambda n: {"text": sentences(n)}, 32)


def click_rate() -> Application:
    """Serialised Examples through Keras's preprocessing layers, into a wide and deep network."""
    words, counts = [f"word{n}" for n in range(8)], [f"count{n}" for n in range(6)]
    features = {name: tf.io.FixedLenFeature([1], tf.string) for name in words}
    features |= {name: tf.io.FixedLenFeature([1], tf.int64) for name in counts}
    lookup = layers.StringLookup(vocabulary=[str(n) for n in range(90)], num_oov_indices=4)
    hashing, crossing = layers.Hashing(20_000), layers.HashedCrossing(1000, output_mode="one_hot")
    bins, scaling = (
        layers.Discretization([1, 3, 10, 30], output_mode="one_hot"),
        layers.Normalization(mean=9, variance=80),
    )
    vectors = table(20_000, 16)
    deep = keras.Sequential([layers.Dense(128, "relu"), layers.Dense(64, "relu"), layers.Dense(1)])
    wide = layers.Dense(1)

    def serve(examples: Any) -> dict[str, Any]:
        parsed = tf.io.parse_example(examples, features)
        numbers = tf.cast(tf.concat([parsed[name] for name in counts], 1), tf.float32)
        ids = [lookup(parsed[name]) for name in words[:4]] + [hashing(parsed[name]) for name in words[4:]]
        dense = tf.concat([*(tf.gather(vectors, each[:, 0]) for each in ids), scaling(numbers)], 1)
        sparse = tf.concat([crossing((parsed[words[0]], parsed[words[1]])), bins(numbers[:, :1])], 1)
        return {"y": tf.sigmoid(deep(dense) + wide(sparse))}

    def example() -> bytes:
        message = tf.train.Example()
        for name in counts:
            message.features.feature[name].int64_list.value.append(random.geometric(0.1))
        for name in words:
            message.features.feature[name].bytes_list.value.append(str(random.integers(100)).encode())
        return bytes(message.SerializeToString(deterministic=True))

    parts = [lookup, hashing, crossing, bins, scaling, vectors, deep, wide]
    return Application(
        serve, parts, {"examples": [None]}, lambda n: {"examples": np.array([example() for _ in range(n)])}, 64
    )


def next_item() -> Application:
    """A session's items through a GRU, and the best 20 of 50,000 that are not among them."""
    items, cell = table(50_000, 64), layers.GRU(64)

    def serve(seen: Any) -> dict[str, Any]:
        scores = tf.matmul(cell(tf.gather(items, seen)), items, transpose_b=True)
        rows = tf.broadcast_to(tf.range(tf.shape(seen)[0])[:, None], tf.shape(seen))
        scores = tf.tensor_scatter_nd_update(scores, tf.stack([rows, seen], -1), tf.fill(tf.shape(seen), -1e9))
        best = tf.math.top_k(scores, 20)
        return {"y": best.values, "items": best.indices[:, :2]}

    def draw(rows: int) -> Request:
        return {"seen": random.integers(0, 50_000, [rows, 20], "int32")}

    return Application(serve, [items, cell], {"seen": [None, None]}, draw, 4)


def translation(width: int = 128, words: int = 4000, beams: int = 4, steps: int = 20) -> Application:
    """An LSTM encoder, and a GRU decoder with attention and beam search."""
    sources, targets, head = table(words, width), table(words, width), matrix(2 * width, words)
    encoder, cell = layers.LSTM(width, return_sequences=True), layers.GRUCell(width)
    cell.build([None, width])

    def serve(ids: Any) -> dict[str, Any]:
        rows, memory = tf.shape(ids)[0], encoder(tf.gather(sources, ids))
        scores = tf.tile([[0.0] + [-1e9] * (beams - 1)], [rows, 1])

        def extend(scores: Any, state: Any, tokens: Any) -> tuple[Any, ...]:
            flat, _ = cell(tf.gather(targets, tf.reshape(tokens[..., -1], [-1])), [tf.reshape(state, [-1, width])])
            state = tf.reshape(flat, [rows, beams, width])
            context = tf.nn.softmax(tf.matmul(state, memory, transpose_b=True)) @ memory
            totals = scores[..., None] + tf.nn.log_softmax(8 * tf.concat([state, context], -1) @ head)
            scores, chosen = tf.math.top_k(tf.reshape(totals, [rows, beams * words]), beams)
            state = tf.gather(state, chosen // words, batch_dims=1)
            tokens = tf.concat([tf.gather(tokens, chosen // words, batch_dims=1), chosen[..., None] % words], -1)
            return scores, state, tokens

        start = scores, tf.tile(memory[:, -1:], [1, beams, 1]), tf.zeros([rows, beams, 1], tf.int32)
        shapes = tuple(tf.TensorShape([None, beams, *more]) for more in ([], [width], [None]))
        scores, _, tokens = tf.while_loop(lambda *_: True, extend, start, shapes, maximum_iterations=steps)
        return {"y": scores, "tokens": tokens[:, 0]}

    def draw(rows: int) -> Request:
        return {"ids": random.integers(0, words, [rows, 15], "int32")}

    return Application(serve, [sources, targets, head, encoder, cell], {"ids": [None, None]}, draw)


def fixed_cache_decoder(depth: int = 3, width: int = 256, heads: int = 4, longest: int = 64) -> Application:
    """Greedy decoding until an end token, with a cache of a fixed size that each step scatters into."""
    words, places = table(5000, width), table(longest, width)
    blocks = [
        [matrix(width, width) for _ in range(4)] + [matrix(width, 1024), matrix(512, width)] for _ in range(depth)
    ]

    def layer(x: Any, at: Any, cache: list[Any], weights: list[Any]) -> tuple[Any, list[Any]]:
        query, key, value = (tf.reshape(rms_norm(x) @ each, [-1, heads, width // heads]) for each in weights[:3])
        keys, values = (
            tf.tensor_scatter_nd_update(old, [[at]], [new]) for old, new in zip(cache, (key, value), strict=True)
        )
        scores = tf.where(tf.range(longest) <= at, tf.einsum("bhd,tbhd->bht", query, keys) / 8, -1e9)
        x += tf.reshape(tf.einsum("bht,tbhd->bhd", tf.nn.softmax(scores), values), [-1, width]) @ weights[3]
        gate, up = tf.split(rms_norm(x) @ weights[4], 2, -1)
        return x + (tf.nn.silu(gate) * up) @ weights[5], [keys, values]

    def serve(first: Any) -> dict[str, Any]:
        def body(at: Any, token: Any, caches: list[Any], written: Any) -> tuple[Any, ...]:
            x, updated = tf.gather(words, token) + places[at], []
            for cache, weights in zip(caches, blocks, strict=True):
                x, cache = layer(x, at, cache, weights)
                updated.append(cache)
            token = tf.argmax(tf.matmul(rms_norm(x[:, ::-1]), words, transpose_b=True), -1, tf.int32)
            return at + 1, token, updated, written.write(at, token)

        empty = tf.zeros([longest, tf.shape(first)[0], heads, width // heads])
        start = 0, first, [[empty, empty]] * depth, tf.TensorArray(tf.int32, 0, dynamic_size=True)
        last = tf.while_loop(lambda at, token, *_: (at < longest) & tf.reduce_any(token != 0), body, start)
        return {"y": tf.transpose(last[-1].stack())}

    def draw(rows: int) -> Request:
        return {"first": random.integers(1, 5000, rows, "int32")}

    return Application(serve, [words, places, blocks], {"first": [None]}, draw)


def streaming() -> Application:
    """Two stateful recurrent layers, which take ten frames of sound at a time."""
    recurrent = [kind(128, return_sequences=True, stateful=True) for kind in (layers.LSTM, layers.GRU)]
    network = keras.Sequential([keras.Input(batch_shape=[1, 10, 40]), *recurrent, layers.Dense(30, "softmax")])

    def draw(_: int) -> Request:
        return {"frames": random.standard_normal([1, 10, 40], "float32")}

    return Application(lambda frames: {"y": network(frames)}, [network], {"frames": [1, 10, 40]}, draw)


def keyword() -> Application:
    """A WAV file in: a spectrogram, MFCC and a small network."""
    bands = keras.Input([49, 13, 1])
    network = keras.Model(bands, layers.Dense(12)(layers.Flatten()(convolutions(bands / 20, 32, 64, 64))))

    def serve(wav: Any) -> dict[str, Any]:
        sound, rate = tf.audio.decode_wav(wav[0], 1, 16000)
        power = tf.raw_ops.AudioSpectrogram(input=sound, window_size=480, stride=320, magnitude_squared=True)
        return {"y": network(tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate)[..., None])}

    def draw(_: int) -> Request:
        sound = random.uniform(-0.5, 0.5, [16000, 1]).astype("float32")
        # An array of bytes cannot end in a zero.
        sound[-1] = 0.5
        return {"wav": np.array([tf.audio.encode_wav(sound, 16000).numpy()])}

    return Application(serve, [network], {"wav": [1]}, draw)


def two_stage_detector(side: int = 256) -> Application:
    """A PNG file in: proposals, non-maximum suppression, and a head on each crop."""
    image = keras.Input([side, side, 3])
    features = convolutions(image, 16, 32, 64, 128)
    backbone = keras.Model(image, [features, layers.Reshape([-1, 5])(layers.Conv2D(45, 1)(features))])
    head = keras.Sequential([layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(21, "softmax")])
    centres = random.uniform(0.1, 0.9, [9 * (side // 16) ** 2, 2]).astype("float32")

    def serve(png: Any) -> dict[str, Any]:
        pixels = tf.image.convert_image_dtype(tf.io.decode_png(png[0], 3), tf.float32)
        maps, proposals = backbone(tf.image.resize_with_pad(pixels, side, side)[None])
        half = 0.1 * tf.exp(proposals[0, :, 1:3])
        # At the very edge, a last bit would decide whether a crop's last row is inside the image.
        boxes = tf.clip_by_value(tf.concat([centres - half, centres + half], 1), 0.001, 0.999)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, proposals[0, :, 0], 50, 0.6))
        classes = head(tf.image.crop_and_resize(maps, kept, tf.zeros_like(kept[:, 0], tf.int32), [4, 4]))
        return {"y": classes, "boxes": tf.boolean_mask(kept, tf.argmax(classes, 1) > 0)}

    def draw(rows: int) -> Request:
        return {"png": pictures(1, 200 + 40 * rows, tf.io.encode_png)}

    return Application(serve, [backbone, head], {"png": [1]}, draw)


def text_reader() -> Application:
    """A line of text as pixels in, and its letters out, by CTC."""
    line = keras.Input([32, 256, 1])
    columns = layers.Reshape([64, -1])(layers.Permute([2, 1, 3])(convolutions(line, 32, 64)))
    network = keras.Model(line, layers.Dense(27)(layers.Bidirectional(layers.LSTM(96, return_sequences=True))(columns)))
    letters = tf.constant(["", *"abcdefghijklmnopqrstuvwxyz"])

    def serve(pixels: Any) -> dict[str, Any]:
        logits = network(tf.cast(pixels, tf.float32) / 255)
        (path,), cost = tf.nn.ctc_greedy_decoder(tf.transpose(logits, [1, 0, 2]), tf.fill(tf.shape(logits)[:1], 64))
        return {"y": cost, "text": tf.strings.reduce_join(tf.gather(letters, tf.sparse.to_dense(path, -1) + 1), 1)}

    def draw(rows: int) -> Request:
        return {"pixels": random.integers(0, 256, [rows, 32, 256, 1], "uint8")}

    return Application(serve, [network], {"pixels": [None, 32, 256, 1]}, draw)


def point_cloud() -> Application:
    """Edge convolutions over each point's nearest neighbours."""
    blocks, head = [matrix(6, 64), matrix(128, 64)], matrix(64, 40)

    def serve(points: Any) -> dict[str, Any]:
        distances = tf.reduce_sum(tf.square(points[:, :, None] - points[:, None]), -1)
        x, nearest = points, tf.math.top_k(-distances, 16).indices
        for weights in blocks:
            around = tf.gather(x, nearest, batch_dims=1)
            centre = tf.broadcast_to(x[:, :, None], tf.shape(around))
            x = tf.reduce_max(tf.nn.leaky_relu(tf.concat([centre, around - centre], -1) @ weights), 2)
        return {"y": tf.reduce_max(x, 1) @ head}

    def draw(rows: int) -> Request:
        return {"points": random.standard_normal([rows, 512, 3], "float32")}

    return Application(serve, [blocks, head], {"points": [None, 512, 3]}, draw)


def experts(width: int = 256, count: int = 8) -> Application:
    """A mixture of experts, each of which sees only the rows that are routed to it."""
    router, blocks = matrix(width, count), [[matrix(width, 512), matrix(512, width)] for _ in range(count)]

    def serve(x: Any) -> dict[str, Any]:
        shares, chosen = tf.math.top_k(tf.nn.softmax(x @ router), 2)
        y = x
        for number, (up, down) in enumerate(blocks):
            places = tf.where(chosen == number)
            answers = tf.nn.gelu(tf.gather(x, places[:, 0]) @ up) @ down
            y = tf.tensor_scatter_nd_add(y, places[:, :1], answers * tf.gather_nd(shares, places)[:, None])
        return {"y": y}

    def draw(rows: int) -> Request:
        return {"x": random.standard_normal([rows, width], "float32")}

    return Application(serve, [router, blocks], {"x": [None, width]}, draw, 64)


def forest(trees: int = 200, depth: int = 6) -> Application:
    """Decision trees, as converters spell them: a loop that takes every row one level down in every tree."""
    nodes = 2**depth - 1
    tested = tf.constant(random.integers(0, 20, trees * nodes, "int32"))
    thresholds = tf.constant(random.standard_normal(trees * nodes, "float32"))
    leaves = tf.constant(random.standard_normal(trees * (nodes + 1), "float32"))

    def serve(x: Any) -> dict[str, Any]:
        def descend(at: Any) -> list[Any]:
            node = at + tf.range(trees) * nodes
            goes_right = tf.gather(x, tf.gather(tested, node), batch_dims=1) > tf.gather(thresholds, node)
            return [2 * at + tf.where(goes_right, 2, 1)]

        roots = tf.zeros([tf.shape(x)[0], trees], tf.int32)
        (at,) = tf.while_loop(lambda _: True, descend, [roots], maximum_iterations=depth)
        return {"y": tf.sigmoid(tf.reduce_mean(tf.gather(leaves, at - nodes + tf.range(trees) * (nodes + 1)), 1))}

    return Application(serve, [], {"x": [None, 20]}, lambda n: {"x": random.standard_normal([n, 20], "float32")}, 64)


def simulation() -> Application:
    """A neural differential equation in float64, by Runge and Kutta's method."""
    up, down = (tf.Variable(tf.cast(each, tf.float64)) for each in (matrix(8, 64), matrix(64, 8)))

    def slope(x: Any) -> Any:
        return tf.tanh(x @ up) @ down - 0.1 * x

    def advance(x: Any, step: Any) -> Any:
        first = slope(x)
        second = slope(x + step / 2 * first)
        third = slope(x + step / 2 * second)
        return x + step / 6 * (first + 2 * second + 2 * third + slope(x + step * third))

    def serve(x: Any) -> dict[str, Any]:
        return {"y": tf.transpose(tf.scan(advance, tf.fill([30], tf.constant(0.05, tf.float64)), x), [1, 0, 2])}

    return Application(serve, [up, down], {"x": [None, 8]}, lambda n: {"x": random.standard_normal([n, 8])}, 16)


def early_exit() -> Application:
    """A network under the mixed_bfloat16 policy, whose second half runs only if the first is unsure."""
    halves = [keras.Sequential([layers.Dense(512, "relu", dtype="mixed_bfloat16") for _ in range(2)]) for _ in range(2)]
    head = layers.Dense(10, dtype="float32")
    head(halves[1](halves[0](tf.zeros([1, 256]))))

    def serve(x: Any) -> dict[str, Any]:
        hidden = halves[0](x)
        is_sure = tf.reduce_min(tf.reduce_max(tf.nn.softmax(head(hidden)), 1)) > 0.9
        return {"y": head(tf.cond(is_sure, lambda: hidden, lambda: halves[1](hidden)))}

    def draw(rows: int) -> Request:
        return {"x": random.standard_normal([rows, 256], "float32")}

    return Application(serve, [*halves, head], {"x": [None, 256]}, draw, 8, tolerance=0.03)


APPLICATIONS = {
    make.__name__: make
    for make in (
        *(sentiment, bag_of_ngrams, click_rate, next_item, translation, fixed_cache_decoder, streaming, keyword),
        *(two_stage_detector, text_reader, point_cloud, experts, forest, simulation, early_exit),
    )
}


def export_application(name: str, folder: Path) -> Application:
    """Writes a SavedModel with the method `serve`."""
    global random
    random = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    application = APPLICATIONS[name]()
    request = {key: tf.constant(value) for key, value in application.draw(1).items()}
    application.serve(**request)
    archive, holder = keras.export.ExportArchive(), tf.Module()
    holder.parts = [part for part in application.parts if not isinstance(part, keras.Layer)]
    for part in [holder, *(part for part in application.parts if isinstance(part, keras.Layer))]:
        archive.track(part)
    inputs = [tf.TensorSpec(shape, request[key].dtype, key) for key, shape in application.shapes.items()]
    archive.add_endpoint("serve", application.serve, inputs)
    archive.write_out(str(folder), verbose=False)
    return application
