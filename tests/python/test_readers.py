"""The engine's readers give TensorFlow's answer to sound input and to damaged input, or both refuse it."""

import base64
import struct
import zlib
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from op_examples_graphs import difference
from op_examples_readers import record
from stock import graph_file, load_graph, v1

raw = tf.raw_ops


class Readers:
    """Functions of one tensor, each compiled into a cluster of its own."""

    def __init__(self, cli, folder, builders, shape=(), dtype=tf.string):
        self.fetches = {}
        with graph_file(folder / "in.pb"):
            for i, (name, build) in enumerate(builders.items()):
                with tf.name_scope(f"case{i}"):
                    x = v1.placeholder(dtype, shape, "x")
                    self.fetches[name] = x.name, [tf.identity(y).name for y in tf.nest.flatten(build(x))]
        outputs = ",".join(y for _, ys in self.fetches.values() for y in ys)
        flags = ["--backend=native", "--no-verify", "--force-offload=*", f"--outputs={outputs}"]
        offload = cli("compile", folder / "in.pb", "-o", folder / "out.pb", *flags)["offload"]
        left = {node["name"].split("/")[0] for each in offload["in_tensorflow"] for node in each["nodes"]}
        self.left = {name for i, name in enumerate(builders) if f"case{i}" in left}
        self.ours, self.theirs = load_graph(folder / "out.pb"), load_graph(folder / "in.pb")

    def run(self, model, name, value):
        x, ys = self.fetches[name]
        return [
            np.asarray(y) for y in model.run(ys, {x: np.array(value, object) if isinstance(value, list) else value})
        ]

    def outcome(self, model, name, value):
        try:
            return self.run(model, name, value)
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError):  # TensorFlow's message may quote any bytes.
            return None

    def assert_same(self, values, tolerance=0):
        """Returns how many requests were answered."""
        assert not self.left
        faults, answered = [], 0
        for name in self.fetches:
            for value in values:
                got, want = self.outcome(self.ours, name, value), self.outcome(self.theirs, name, value)
                answered += want is not None
                if got is None or want is None:
                    wrong = [] if got is want else [f"only {'the engine' if want else 'TensorFlow'} refuses"]
                else:
                    wrong = [difference(*pair, tolerance) for pair in zip(got, want, strict=True)]
                faults += [f"{name} on {value!r:.300}: {each}" for each in wrong if each]
        assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:20])
        return answered


@pytest.fixture
def readers(cli, tmp_path):
    return partial(Readers, cli, tmp_path)


def damaged(files, count, reach=None):
    """Copies that are cut short, or in which one of the first `reach` bytes is changed, added or missing."""
    rng = np.random.default_rng(0)
    for i in range(count):
        file = files[i % len(files)]
        at = rng.integers(min(len(file), reach or len(file)))
        byte = bytes([rng.choice([rng.integers(256), rng.integers(20), (file[at] + 1) % 256, (file[at] - 1) % 256])])
        changes = [file[:at] + byte + file[at + 1 :], file[:at] + byte + file[at:], file[:at] + file[at + 1 :]]
        yield [*changes, changes[0], changes[0], file[: rng.integers(len(file))]][rng.integers(6)]


# Examples


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def entry(key, feature):
    return field(1, field(1, field(1, key) + field(2, feature)))


def parse(serialized):
    """Parses with every kind of feature."""
    defaults = [tf.constant([1.0, 2.0]), tf.constant("?"), tf.constant(-1, tf.int64)]
    return raw.ParseExampleV2(
        serialized=serialized,
        names=[],
        sparse_keys=["tags", "scores"],
        num_sparse=2,
        sparse_types=[tf.string, tf.float32],
        dense_keys=["pair", "name", "pairs"],
        dense_defaults=defaults,
        dense_shapes=[[2], [], [None, 2]],
        ragged_keys=["ids"],
        ragged_value_types=[tf.int64],
        ragged_split_types=[tf.int64],
    )


FULL = record(ids=[1, -2, 300], tags=[b"a", b""], pair=[0.5, 2.0], name=[b"n"], pairs=[1, 2, 3, 4], scores=[3.0], z=[1])
FULL = FULL.SerializeToString(deterministic=True)
UNPACKED = entry(b"ids", field(3, b"\x08\x01\x08\xac\x02")) + entry(b"pair", field(2, b"\x0d\0\0\x80\x3f" * 2))
UNKNOWN_FIELDS = b"\x10\x05" + field(3, b"xy") + b"\x25abcd" + b"\x29abcdefgh"
UNUSUAL = [
    UNPACKED,
    FULL + UNPACKED,
    FULL + entry(b"pair", b"") + entry(b"tags", b"") + entry(b"ids", b"") + entry(b"pairs", b""),
    entry(b"name", field(3, b"\x08\x01")) + FULL,
    UNKNOWN_FIELDS + UNPACKED + UNKNOWN_FIELDS,
    field(1, field(1, field(2, field(1, field(1, b"value first"))) + field(1, b"name"))),
    entry(b"scores", field(2, field(1, b"abcdefg"))),
]


@pytest.mark.parametrize("shape", [[None], []], ids=["batch", "scalar"])
def test_examples(readers, shape):
    records = [b"", FULL, *UNUSUAL, *damaged([FULL, *UNUSUAL], 600)]
    requests = [[FULL, each, b""] for each in records] + [[FULL, b"", UNPACKED] * 400, []] if shape else records
    assert 100 < readers({"parse": parse}, shape).assert_same(requests) < 500


# Pictures


def png(colour, depth, interlaced=False, transparent=False, side=(5, 7)):
    """Any bytes are valid pixels, and the first of each row names its filter."""
    height, width = side
    bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rng, rows = np.random.default_rng([colour, depth]), b""
    for left, top, across, down in passes if interlaced else [(0, 0, 1, 1)]:
        length = (len(range(left, width, across)) * bits + 7) // 8
        rows += b"".join(bytes([y % 5]) + rng.bytes(length) for y in range(top, min(height, 9), down) if length)
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))]
    if colour == 3:
        chunks.append((b"PLTE", rng.bytes(3 << depth)))
    if transparent:
        chunks.append((b"tRNS", {0: b"\0\1", 2: b"\0\1" * 3, 3: b"\x40\x80"}[colour]))
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    framed = (
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data)) for name, data in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def bmp(channels, height, width=5):
    pixels = np.random.default_rng(0).bytes(abs(height) * ((width * channels + 3) // 4 * 4))
    return struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, width, height, 1, 8 * channels) + pixels


def jpeg(height, width, channels=3, **options):
    pixels = tf.image.resize(np.random.default_rng(0).uniform(0, 255, (5, 6, channels)), [height, width])
    return tf.io.encode_jpeg(tf.cast(pixels, tf.uint8), **options).numpy()


DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 4, 8), 4: (8, 16), 6: (8, 16)}
PNGS = [
    png(colour, depth, interlaced=transparent, transparent=transparent and colour < 4)
    for colour, depths in DEPTHS.items()
    for depth in depths
    for transparent in (False, True)
]
JPEGS = [
    jpeg(37, 53),
    jpeg(40, 48, chroma_downsampling=False, quality=60),
    jpeg(33, 41, progressive=True),
    jpeg(35, 40, channels=1),
    jpeg(1, 1, quality=100),
]


def test_jpeg(readers):
    builders = {f"{n} channels": partial(tf.io.decode_jpeg, channels=n) for n in (0, 1, 3)}
    builders |= {f"ratio {n}": partial(tf.io.decode_jpeg, ratio=n) for n in (2, 4, 8)}
    builders["plain upscaling"] = partial(tf.io.decode_jpeg, fancy_upscaling=False)
    builders["accurate"] = partial(tf.io.decode_jpeg, dct_method="INTEGER_ACCURATE")
    for window in ([0, 0, 33, 40], [3, 19, 20, 15], [17, 1, 1, 1], [30, 0, 9, 9], [-1, 0, 2, 2]):
        builders[f"crop {window}"] = partial(tf.io.decode_and_crop_jpeg, crop_window=window)
    builders["shape"] = tf.io.extract_jpeg_shape
    cut = [file[:-missing] for file in JPEGS for missing in (1, 2, 3, 50)]
    assert readers(builders).assert_same([*JPEGS, *cut, PNGS[0], bmp(3, 2), b"", b"text"]) > 60


def test_damaged_jpeg(readers):
    assert 50 < readers({"jpeg": tf.io.decode_jpeg}).assert_same(list(damaged(JPEGS, 300))) < 250


def test_png(readers):
    builders = {
        f"{channels} channels of {dtype.name}": partial(tf.io.decode_png, channels=channels, dtype=dtype)
        for channels in (0, 1, 3, 4)
        for dtype in (tf.uint8, tf.uint16)
    }
    assert readers(builders).assert_same([*PNGS, JPEGS[0], *damaged(PNGS, 30)]) >= 8 * len(PNGS)


def test_any_picture(readers):
    builders = {f"bmp of {n} channels": partial(tf.io.decode_bmp, channels=n) for n in (0, 1, 3, 4)}
    for dtype in (tf.uint8, tf.uint16, tf.float32):
        builders[dtype.name] = lambda x, dtype=dtype: raw.DecodeImage(contents=x, dtype=dtype, expand_animations=False)
    files = [bmp(channels, 3) for channels in (1, 3, 4)]
    assert readers(builders).assert_same([*files, *JPEGS[:2], *PNGS[::5]]) > 30


def test_damaged_bmp(readers):
    files = [bmp(1, 3), bmp(3, -4), bmp(4, 2)]
    model = readers({"bmp": tf.io.decode_bmp})
    # A header that claims a vast picture meets the engine's own limit.
    modest = [each for each in damaged(files, 200, reach=32) if each[21:22] + each[25:26] in (b"\0\0", b"\0\xff")]
    assert model.assert_same([*files, *modest]) > 30


def test_limits_and_lacking_formats(readers):
    model = readers({"picture": tf.io.decode_png})
    with pytest.raises(tf.errors.ResourceExhaustedError, match="134217728 pixels"):
        model.run(model.ours, "picture", png(0, 1, side=(20_000, 20_000)))
    with pytest.raises(tf.errors.UnimplementedError, match="does not decode GIF"):
        model.run(model.ours, "picture", b"GIF89a" + bytes(20))


# Other files


def test_wav(readers):
    sound = np.random.default_rng(0).uniform(-1, 1, (9, 2)).astype("float32")
    plain = tf.audio.encode_wav(sound, 8000).numpy()
    files = [plain, plain[:12] + b"JUNK\2\0\0\0ab" + plain[12:] + b"LIST\4\0\0\0abcd"]
    sizes = [(-1, -1), (1, 4), (3, 20)]
    builders = {each: partial(tf.audio.decode_wav, desired_channels=each[0], desired_samples=each[1]) for each in sizes}
    assert 50 < readers(builders).assert_same([*files, *damaged(files, 150)]) < 400


def test_base64(readers):
    texts = [base64.urlsafe_b64encode(np.random.default_rng(0).bytes(length)) for length in range(1, 9)]
    texts += [b"", b"=", b"====", b"+/+/", *(each.rstrip(b"=") for each in texts), *damaged(texts, 100)]
    assert 20 < readers({"base64": tf.io.decode_base64}).assert_same(texts) < 100


@pytest.mark.parametrize("length", [4, 16, 400, 512, 1009, 2048])
def test_transforms_of_many_rows(readers, length):
    def transforms(x):
        spectrum = tf.signal.rfft(x, [length])
        return tf.math.real(spectrum), tf.math.imag(spectrum), tf.abs(spectrum), tf.signal.irfft(spectrum, [length])

    signals = [np.random.default_rng(rows).normal(size=(rows, length + 3)).astype("float32") for rows in (1, 7, 83)]
    assert readers({"transforms": transforms}, [None, length + 3], tf.float32).assert_same(signals, 1e-4) == 3


# Regular expressions

COMMON_PATTERNS = [
    r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""",
    *[
        r"<br\s*/?>",
        r"[^a-z0-9\s]",
        r"\s+",
        r"^\s+|\s+$",
        r"[[:punct:]]",
        r"(\d+)\.(\d*)",
        r"https?://\S+",
        r"<[^>]*>",
        r"(?i)[k-s]+",
        r"(?s).{2,3}?",
    ],
    *[r"[^\x00-\x7f]", r"[à-ž€-\x{1F600}]+", r"\bk\b", r"b*", r"$", r"[]a-]", r"(a|ab)(c|bcd)?", r"[^é]"],
    "",
]
ATOMS = [
    *"abk. é€-",
    *[
        r"\s",
        r"\S",
        r"\w",
        r"\W",
        r"\d",
        r"\n",
        r"\.",
        r"[ab]",
        r"[^a]",
        r"[^é\s]",
        r"[[:^alpha:]]",
        r"^",
        r"$",
        r"\b",
        r"\B",
    ],
]


def random_pattern(rng, depth=0):
    def item():
        is_group = depth < 2 and rng.random() < 0.25
        atom = f"({rng.choice(['', '?:'])}{random_pattern(rng, depth + 1)})" if is_group else rng.choice(ATOMS)
        return atom + rng.choice(["", "*", "+", "?", "*?", "+?", "{2}", "{0,2}"], p=[0.65, *[0.05] * 7])

    return "|".join("".join(item() for _ in range(rng.integers(1, 4))) for _ in range(rng.integers(1, 3)))


def use_pattern(pattern, x):
    rewrite = r"<\0\\\1>" if "(" in pattern.replace("(?", "").replace("()", "") else r"<\0>"
    replace = partial(tf.strings.regex_replace, x, pattern, rewrite)
    return replace(), replace(replace_global=False), tf.strings.regex_full_match(x, pattern)


def test_regular_expressions(readers, seeds):
    rng = np.random.default_rng(0)
    pieces = [each.encode() for each in [*"aaabbcdkKS1. \n\v-<>é€\u212a\u017f\U0001f600", "<br />", "http://"]]
    pieces += [b"\xff", b"\xc3", b"\x82", b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf4\x90\x80\x80", b"\0"]
    texts = [b"".join(pieces[i] for i in rng.integers(len(pieces), size=rng.integers(9))) for _ in range(500)]
    patterns = [*COMMON_PATTERNS, *(rng.choice(["", "", "(?i)"]) + random_pattern(rng) for _ in seeds)]
    model = readers({each: partial(use_pattern, each) for each in patterns}, [None])
    assert model.left.isdisjoint(COMMON_PATTERNS)
    assert len(model.left) < 0.7 * len(seeds)
    for pattern in model.left:
        del model.fetches[pattern]
    model.left.clear()
    assert model.assert_same([texts]) == len(model.fetches)


def test_patterns_that_might_differ_stay_in_tensorflow(readers):
    patterns = [r"(a*)*", r"(a|)+", r"(a+b)+", r"\pL", r"(?i)é", r"a(?m)$", r"\Qa\E", r"\C", r"a{,2}"]
    assert readers({each: partial(tf.strings.regex_full_match, pattern=each) for each in patterns}).left == set(
        patterns
    )


def test_matching_is_bounded(readers):
    model = readers({"trim": lambda x: tf.strings.regex_replace(x, r"\s+$", "")})
    assert model.assert_same([b"a " * 500_000]) == 1
    with pytest.raises(tf.errors.ResourceExhaustedError, match="256 steps"):
        model.run(model.ours, "trim", b" " * 100_000 + b"a")
