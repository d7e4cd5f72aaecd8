"""First inputs for readers.cpp, each after the letter of its reader."""

import base64

import tensorflow as tf
from test_readers import COMMON_PATTERNS, FULL, JPEGS, PNGS, UNUSUAL, bmp


def reader_seeds(_scratch):
    yield from (b"E" + each for each in [FULL, *UNUSUAL])
    yield from (b"P" + each for each in [*JPEGS, *PNGS, bmp(1, 3), bmp(3, -4), bmp(4, 2)])
    yield b"W" + tf.audio.encode_wav(tf.ones([9, 2]), 8000).numpy()
    yield b"B" + base64.urlsafe_b64encode(b"some bytes")
    yield from (b"N" + each for each in (b"-12", b"1e-3", b" 0x1p4"))
    yield "Uaé€\U0001f600".encode()
    yield from (f"R{each}\n<\\0>\nSome <br /> téxt, 1.5 € ".encode() for each in COMMON_PATTERNS)
