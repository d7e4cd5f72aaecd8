"""Examples of the ops that read text, records, images and sound, in the notation of op_examples.py.

test_readers.py tries the same ops on damaged files and on many more patterns.
"""

import numpy as np
import tensorflow as tf
from op_examples_notation import among, bools, call, each, f32, f64, i32, i64, indices, op, strings


def record(**features):
    def feature(values):
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        return {kind: {"value": values}}

    return tf.train.Example(features={"feature": {key: feature(values) for key, values in features.items()}})


def hashed(texts):
    """Backends are tried only on examples that give numbers."""
    return op.StringToHashBucketFast(texts, num_buckets=2**20)


def parts(numbers):
    return op.Pack([op.Real(numbers), op.Imag(numbers)], axis=-1)


def ragged_cross(tokens, sparse, dense, cross):
    indices, values, shape = sparse
    rows = tf.raw_ops.Cumsum(x=tf.ones([tf.shape(tokens)[0] + 1], tf.int64), axis=0, exclusive=True)
    return tf.raw_ops.RaggedCross(
        **{"ragged_values": [tokens], "ragged_row_splits": [rows], "dense_inputs": [dense], "input_order": "SDR"},
        **{"sparse_indices": [indices], "sparse_values": [values], "sparse_shape": [shape]},
        **{"hashed_output": cross == tf.int64, "num_buckets": 0, "hash_key": 7},
        **{"out_values_type": cross, "out_row_splits_type": tf.int64},
    )


PHRASES = [b"", b" ", b"a", b" a  b,c ", b"Tf graft!\n", "é€ k\U0001f600".encode(), b"a\xe2\x82b\xff", b"x" * 70]
TEXTS, LINES, LINE = (strings(PHRASES, dims) for dims in ("b n", "b", ""))
RECORDS = [
    record(),
    record(ids=[1, -2, 300], tags=[b"a", b""], pair=[0.5, 2.0]),
    record(ids=[7], name=[b"n"], other=[1.0], pairs=[1, 2, 3, 4]),
]
RECORDS = [each.SerializeToString(deterministic=True) for each in RECORDS]
NONE = np.zeros(0, object)
DEFAULTS = [np.array([1, 2], "float32"), np.array(b"?", object), np.int64(-1)]
DENSE = {"dense_shapes": [[2], [], [None, 2]]}
RAGGED = {"ragged_value_types": [tf.int64], "ragged_split_types": [tf.int32]}
NUMBERS_ONLY = {"sparse_types": [tf.int64], "dense_shapes": [[2], [None, 2]]}
EXAMPLES = [
    *(
        op.ParseExampleV2(
            *(strings(RECORDS, dims), NONE, ["tags"], ["pair", "name", "pairs"], ["ids"], DEFAULTS),
            **{"num_sparse": 1, "sparse_types": [tf.string], **DENSE, **RAGGED},
        )
        for dims in ("b", "")
    ),
    op.ParseExample(strings(RECORDS, "b"), NONE, ["ids"], ["pair", "pairs"], DEFAULTS[::2], **NUMBERS_ONLY),
    op.ParseSingleExample(
        *(strings(RECORDS, ""), DEFAULTS[::2]),
        **{"num_sparse": 1, "sparse_keys": ["ids"], "dense_keys": ["pair", "pairs"], **NUMBERS_ONLY},
    ),
]

TOKENS = op.StringSplitV2(LINES, "")
SPARSE = [TOKENS[0]], [TOKENS[1]], [TOKENS[2]]
HASHES = {"hashed_output": True, "hash_key": 956888297470, "out_type": tf.int64, "internal_type": tf.int64}
CROSSES = [
    op.SparseCross([], [], [], [TEXTS, i64("b 2")], num_buckets=1000, **HASHES),
    op.SparseCross(*SPARSE, [TEXTS], num_buckets=0, **HASHES),
    hashed(op.SparseCrossV2(*SPARSE, [TEXTS, i64("b 2")], "+")[1]),
    *(op.SparseCrossHashed(*SPARSE, [TEXTS], 0, strong, [1, -2]) for strong in (False, True)),
    call(ragged_cross, LINES, [TOKENS[0], TOKENS[1], TOKENS[2]], i64("b n"), tf.int64),
    hashed(call(ragged_cross, LINES, [TOKENS[0], TOKENS[1], TOKENS[2]], TEXTS, tf.string)),
]

NGRAMS = {"separator": "_", "left_pad": "<", "right_pad": ">", "ngram_widths": [3, 5]}
CODES = among([0, 65, 0xE9, 0x20AC, 0xD800, 0x1F600, 0x110000, -1], "5", tf.int32)
NUMERALS = [b"1", b" -25 ", b"+7", b"2147483648", b"1e3", b"-.5", b"0x10", b"inf", b"1e400", b"", b"+-1", b"1 2"]
TEXT = [
    *each("Equal NotEqual", TEXTS, strings(PHRASES, "n")),
    op.Equal(TEXTS, "", incompatible_shape_error=False),
    hashed(op.SelectV2(bools("n"), TEXTS, "none")),
    hashed(op.Select(bools("b"), TEXTS, strings(PHRASES, "b n"))),
    *map(hashed, each("StringLower StringUpper StringStrip", TEXTS)),
    op.StringLength(TEXTS, unit="UTF8_CHAR"),
    *(hashed(op.Substr(LINE, i32(""), i32(""), unit=unit)) for unit in ("BYTE", "UTF8_CHAR")),
    hashed(op.Substr(strings(PHRASES[3:], "b 1"), indices("n", 4), indices("n", 4))),
    hashed(op.StringJoin([TEXTS, "-", TEXTS], separator=", ")),
    hashed(op.ReduceJoin(strings(PHRASES, "b n m"), [2, 0], separator=" ")),
    hashed(op.ReduceJoin(TEXTS, -1, keep_dims=True)),
    *(hashed(op.StringSplit(LINES, by, skip_empty=skip)[1]) for by, skip in [(" ,", True), (" ", False), ("", True)]),
    *(hashed(op.StringSplitV2(LINES, by, maxsplit=most)[1]) for by, most in [("", 1), ("", 0), (" ", 2), ("  ", -1)]),
    *(
        hashed(
            op.StringNGrams(
                strings(PHRASES, "6"), [0, 0, 1, 6], pad_width=pad, preserve_short_sequences=short, **NGRAMS
            )
        )
        for pad, short in [(0, True), (1, False), (-1, False)]
    ),
    op.RegexFullMatch(TEXTS, r"\s*a.*"),
    hashed(op.StaticRegexReplace(TEXTS, pattern=r"(\w)([[:punct:]]|$)", rewrite=r"\2\1")),
    *(op.StringToNumber(strings(NUMERALS, ""), out_type=each) for each in (tf.float32, tf.float64, tf.int32, tf.int64)),
    *(op.StringToNumber(strings(NUMERALS[:3], "b n"), out_type=each) for each in (tf.int32, tf.int64)),
    hashed(op.RegexReplace(TEXTS, r"\s+", "_", replace_global=False)),
    hashed(op.Substr(strings(PHRASES[3:], "b n"), -2, 3, unit="UTF8_CHAR")),
    hashed(op.AsString(i64("b n"), width=5, fill="0")),
    hashed(op.AsString(f32("b n"))),
    hashed(op.AsString(f64("b n"), precision=2, scientific=True, width=12)),
    hashed(op.AsString(f32("b n"), shortest=True)),
    *each("UnicodeDecode UnicodeDecodeWithOffsets", TEXTS, input_encoding="UTF-8"),
    op.UnicodeDecode(LINE, input_encoding="UTF-8", errors="strict"),
    hashed(op.UnicodeEncode(CODES, [0, 2, 2, 5], output_encoding="UTF-8")),
    op.DecodeRaw(strings([b"abcd", b"\1\2\3\4", b"\xff\xfe\0\1"], "b n"), out_type=tf.int16),
    op.DecodeRaw(strings(PHRASES, "2"), out_type=tf.uint8),
    op.DecodePaddedRaw(LINES, 8, out_type=tf.int32),
]

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24, 3), "uint8")
JPEG, PNG = tf.io.encode_jpeg(PIXELS).numpy(), tf.io.encode_png(PIXELS[:3]).numpy()
PICTURES = [
    op.DecodeImage(strings([JPEG, PNG, JPEG[:-90]], ""), channels=3, dtype=tf.float32, expand_animations=False),
    op.DecodeAndCropJpeg(strings([JPEG], ""), [2, 9, 7, 11], channels=3),
    op.ExtractJpegShape(strings([JPEG, PNG], "")),
]

# Where a sum meets an infinity, its order decides between infinity and NaN.
SAMPLES = np.linspace(-2, 2, 23)
SIGNAL = op.Complex(among(SAMPLES, "b n", tf.float32), among(SAMPLES, "b n", tf.float32))
OTHER = op.Complex(among(SAMPLES[::2], "n", tf.float32), 0.25)
SOUND = [
    *(parts(op.RFFT(among(SAMPLES, "b 80", tf.float32), [length])) for length in (1, 2, 15, 37, 40, 64)),
    *(op.IRFFT(op.Complex(among(SAMPLES, "b 21", tf.float32), 0.5), [length]) for length in (1, 8, 15, 37)),
    *(parts(op.Cast(x("b n"), DstT=tf.complex64)) for x in (f32, i32)),
    op.Cast(SIGNAL, DstT=tf.float32),
    *map(parts, each("FFT IFFT Conj Neg Exp", SIGNAL)),
    *map(parts, each("AddV2 Sub Mul RealDiv", SIGNAL, OTHER)),
    op.AudioSpectrogram(among(SAMPLES, "40 n", tf.float32), window_size=6, stride=7, magnitude_squared=True),
    op.Mfcc(among(SAMPLES**2, "b n 33", tf.float32), among([4000, 8000, 16000], "", tf.int32)),
]

READERS = [*EXAMPLES, *CROSSES, *TEXT, *PICTURES, *SOUND]
