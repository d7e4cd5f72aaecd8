"""Examples of ops on the number types that have no planned step, in the notation of op_examples.py."""

from functools import partial

import numpy as np
import tensorflow as tf
from op_examples_notation import among, bools, each, f16, f32, f64, floats, i32, i64, integers, op, u8, weights

i8, i16, u16 = (partial(integers, dtype) for dtype in (tf.int8, tf.int16, tf.uint16))
X, ROW, CUBE, IMAGES = f64("b n"), f64("n"), f64("b n m"), f64("b h w 4")
PIXELS = among(range(256), "b h w 3", tf.uint8)
# TensorFlow leaves the cast of a float undefined outside the integer's range.
IN_RANGE = [0, 0.4, 0.99, 1.5, 77.7, 127.9]
# Ties, subnormal numbers and the edge of the range of float16, and ties of bfloat16.
ROUNDED = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 2**-25, 3 * 2**-25, 6e-5, 65519, 65520, -0.0, -1e30]
TWOS, THREES = [1, 2, 2, 1], [1, 3, 3, 1]


def doubles(*shape):
    return weights(*shape).astype("float64")


CASTS = [
    *(op.Cast(X, DstT=dtype) for dtype in (tf.float16, tf.bfloat16, tf.int32, tf.int64, tf.bool)),
    *(op.Cast(among(IN_RANGE, "b n", tf.float32), DstT=dtype) for dtype in (tf.uint8, tf.int8, tf.int16, tf.uint16)),
    *(
        op.Bitcast(op.Cast(among(ROUNDED, "b n m", tf.float32), DstT=dtype), type=tf.int16)
        for dtype in (tf.float16, tf.bfloat16)
    ),
    *(op.Cast(x("b n"), DstT=tf.float64) for x in (f16, partial(floats, tf.bfloat16), i64, i8, u16, bools)),
    op.Cast(f16("b n"), DstT=tf.bfloat16),
    op.Cast(i32("b n"), DstT=tf.int16),
    op.Cast(i8("b n"), DstT=tf.uint16),
    op.Bitcast(u8("b n 4"), type=tf.int32),
    op.Bitcast(X, type=tf.int64),
]

COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"
ELEMENTWISE = [
    *each("Neg Abs Square Sign Reciprocal Floor Ceil Round Rint Sqrt Rsqrt Exp Expm1 Log Log1p Erf Erfc", X),
    *each("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNan IsInf IsFinite ZerosLike OnesLike", X),
    *each("Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign Softmax LogSoftmax", X),
    *each(f"AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference Pow Atan2 {COMPARISONS}", X, ROW),
    *each("DivNoNan MulNoNan Xdivy Xlogy FloorDiv FloorMod Mod", X, f64("b n")),
    op.Sub(f64("b 1 m"), f64("n 1")),
    op.Sub(f64(""), X),
    op.AddV2(X, f64("m")),
    op.AddN([X, f64("b n"), X]),
    op.BiasAdd(CUBE, f64("m")),
    op.ClipByValue(X, np.float64(-1), np.float64(2)),
    op.SelectV2(bools("n"), X, f64("")),
    op.Select(bools("b"), X, f64("b n")),
    op.Select(bools("b n"), u8("b n"), u8("b n")),
    *each(f"AddV2 Sub Mul Maximum Minimum {COMPARISONS}", u8("b n"), u8("n")),
    *(example for x in (i8, i16, u16) for example in each("Sub Mul Maximum Less", x("b n"), x("b 1"))),
    op.Relu(i8("b n")),
]

REDUCTIONS = [
    *each("Sum Mean Prod Max Min", CUBE, [0, 2]),
    *each("Sum Mean Max", CUBE, [1], keep_dims=True),
    op.Sum(CUBE, [-1, 1]),
    *each("Max Min", u8("b n m"), [1]),
    *each("ArgMax ArgMin", CUBE, 1),
    op.ArgMax(u8("b n"), -1, output_type=tf.int32),
    *each("Cumsum Cumprod", CUBE, 1),
    op.Cumsum(CUBE, -1, exclusive=True, reverse=True),
]

PRODUCTS = [
    op.MatMul(f64("b 5"), doubles(5, 3)),
    # Wider and deeper than a panel, and longer than a block.
    op.MatMul(op.Tile(f64("b 400"), [50, 1]), doubles(400, 133)),
    op.MatMul(f64("n b"), f64("m n"), transpose_a=True, transpose_b=True),
    op.MatMul(X, f64("m h")),
    op.BatchMatMulV2(f64("b 1 n m"), f64("h w m"), adj_y=True),
    op.BatchMatMul(CUBE, f64("b n h"), adj_x=True),
    op.Einsum([f64("b n 2 m"), f64("b h 2 m")], equation="bqhd,bkhd->bhqk"),
    op.Einsum([f64("b n 4"), doubles(4, 2, 3)], equation="abc,cde->aedb"),
]

WINDOWS = [
    op.Conv2D(IMAGES, doubles(3, 2, 4, 5), strides=[1, 2, 1, 1], padding="SAME"),
    op.Conv2D(IMAGES, doubles(2, 2, 4, 3), strides=[1, 1, 1, 1], dilations=TWOS, padding="SAME"),
    op.Conv2D(IMAGES, doubles(1, 1, 2, 6), strides=TWOS, padding="VALID"),
    *each("MaxPool AvgPool", IMAGES, ksize=THREES, strides=TWOS, padding="SAME"),
    op.MaxPool(PIXELS, ksize=TWOS, strides=TWOS, padding="VALID"),
    op.ExtractImagePatches(f32("b h w 3"), ksizes=[1, 2, 3, 1], strides=TWOS, rates=[1, 1, 1, 1], padding="SAME"),
    op.ExtractImagePatches(PIXELS, ksizes=TWOS, strides=[1, 1, 1, 1], rates=THREES, padding="VALID"),
    op.LRN(among(IN_RANGE, "b h w 7", tf.float32), depth_radius=2, bias=2.0, alpha=0.01, beta=0.75),
]

KERNELS = "lanczos1 lanczos3 lanczos5 keyscubic mitchellcubic box triangle gaussian"
RESIZING = [
    *each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", PIXELS, [13, 4], half_pixel_centers=True),
    *each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea", PIXELS, [4, 11], align_corners=True),
    *each("ResizeBilinear ResizeArea", among(range(256), "b h w 5", tf.uint8), [2, 7]),
    op.ResizeBilinear(among(range(256), "b h w 1", tf.uint8), among([-1, 0, 3, 4, 9, 10, 12], "2", tf.int32)),
    op.ResizeBicubic(f32("b h w 2"), [5, 12], half_pixel_centers=True),
    op.ResizeBilinear(IMAGES, [3, 3]),
    *(
        op.ScaleAndTranslate(PIXELS, [4, 11], [0.45, 1.7], [0.3, -1.0], kernel_type=kernel, antialias=kernel != "box")
        for kernel in KERNELS.split()
    ),
]

NUMBERS = [*CASTS, *ELEMENTWISE, *REDUCTIONS, *PRODUCTS, *WINDOWS, *RESIZING]
