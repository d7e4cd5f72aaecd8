"""Examples for every op entry. op_examples_notation.py explains them, and test_ops.py holds them against TensorFlow."""

import numpy as np
import tensorflow as tf
from op_examples_data import DATA
from op_examples_notation import among, bools, call, each, f16, f32, f64, i32, i64, indices, op, strings, u8, weights
from op_examples_numbers import NUMBERS
from op_examples_readers import READERS
from stock import v1

X, Y, CUBE = f32("b n"), f32("b n"), f32("b n m")
IMAGES, PLANES, VOLUMES = f32("b h w 4"), f32("b 4 h w"), f32("b n h w 2")
WORDS = strings([b"", b" a b", b"Tf graft ", b"\xc3\xa9"], "b n")
COMPLEX = op.Complex(X, Y)
POSITIVE = np.abs(weights(4)) + 0.5
ONES, TWOS, THREES = [1, 1, 1, 1], [1, 2, 2, 1], [1, 3, 3, 1]
MARGINS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def size(tensor, axis):
    return op.StridedSlice(op.Shape(tensor), [axis], [axis + 1], [1], shrink_axis_mask=1)


def quantized(tensor):
    return op.QuantizeV2(tensor, -4.0, 4.0, T=tf.quint8, mode="MIN_FIRST")


# Each function below builds ops that cannot stand alone.


def old_loop(x):
    v1.disable_control_flow_v2()
    try:
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h * 0.5 + 1), [0, x])[1]
    finally:
        v1.enable_control_flow_v2()


def reference_loop():
    """Passes a reference round a loop that runs once."""
    variable = tf.raw_ops.Assign(ref=tf.raw_ops.VariableV2(shape=[2], dtype=tf.float32), value=[1.0, 2.0])
    entered = tf.raw_ops.RefEnter(data=tf.raw_ops.RefIdentity(input=variable), frame_name="loop")
    merged, source = tf.raw_ops.RefMerge(inputs=[entered, entered])
    is_first = tf.logical_not(tf.cast(source, tf.bool))
    done, going = tf.raw_ops.RefSwitch(data=merged, pred=tf.raw_ops.LoopCond(input=is_first))
    merged.op._update_input(1, tf.raw_ops.RefNextIteration(data=going))
    return tf.raw_ops.RefExit(data=done)


def after(first, then):
    with tf.control_dependencies([first]):
        return tf.identity(then)


def resource_variable(ids):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[5, 3], shared_name="resource")
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=weights(5, 3))]):
        return [
            tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32),
            tf.raw_ops.ResourceGather(resource=handle, indices=ids, dtype=tf.float32),
            tf.raw_ops.VariableShape(input=handle),
            tf.raw_ops.VarIsInitializedOp(resource=handle),
            tf.size(tf.raw_ops.ResourceGatherNd(resource=handle, indices=ids[..., None], dtype=tf.float32)),
        ]


def reference_variable(x, kind):
    assigned = tf.raw_ops.Assign(ref=getattr(tf.raw_ops, kind)(shape=[4], dtype=tf.float32), value=x)
    updated = tf.raw_ops.AssignSub(ref=tf.raw_ops.AssignAdd(ref=assigned, value=POSITIVE), value=x)
    return updated, tf.raw_ops.IsVariableInitialized(ref=updated)


def table(keys, kind, suffix="V2"):
    handle = getattr(tf.raw_ops, kind)(key_dtype=tf.int64, value_dtype=tf.float32)
    fill = getattr(tf.raw_ops, "LookupTableImport" + suffix)
    with tf.control_dependencies([fill(table_handle=handle, keys=np.arange(4), values=POSITIVE)]):
        found = getattr(tf.raw_ops, "LookupTableFind" + suffix)(table_handle=handle, keys=keys, default_value=-1.0)
        return found, getattr(tf.raw_ops, "LookupTableSize" + suffix)(table_handle=handle)


def exported_table():
    handle = tf.raw_ops.MutableHashTableOfTensorsV2(key_dtype=tf.int64, value_dtype=tf.float32, value_shape=[2])
    return tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=tf.int64, Tvalues=tf.float32)


def restored(prefix):
    saved = tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["a"], shape_and_slices=[""], tensors=[POSITIVE])
    with tf.control_dependencies([saved]):
        return tf.raw_ops.RestoreV2(prefix=prefix, tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.float32])


def record(*numbers):
    feature = tf.train.Feature(int64_list=tf.train.Int64List(value=numbers))
    features = {"sparse": feature, "dense": tf.train.Feature(float_list=tf.train.FloatList(value=[1, 2]))}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


ELEMENTWISE = [
    *each("Neg Abs Relu Relu6 Square Sign Floor Ceil Rint Round Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p", X),
    *each("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Lgamma Digamma Erf Erfc Erfinv", X),
    *each("Sigmoid Elu Selu Softplus Softsign BesselI0e BesselI1e IsNan IsInf IsFinite ZerosLike OnesLike", X),
    *each("Neg Abs Relu Square Sign Invert ZerosLike OnesLike", i32("b n")),
    *each("Neg Abs Square", i64("b n")),
    *each("Neg Floor Sqrt Exp Tanh", f64("b n")),
    *each("Relu Sigmoid", f16("b n")),
    *each("Real Imag Conj Angle ComplexAbs", COMPLEX),
    *(op.LeakyRelu(X, alpha=alpha) for alpha in (0.2, 0.0, 1.5)),
    op.LogicalNot(bools("b n")),
    op.Bucketize(X, boundaries=[-1.0, 0.0, 2.5]),
    *(op.Cast(X, DstT=dtype) for dtype in (tf.float64, tf.float16, tf.bfloat16, tf.int32, tf.uint8, tf.bool)),
    *(op.Cast(x("b n"), DstT=tf.float32) for x in (f16, f64, u8, i32, i64, bools)),
    *(op.Cast(i64("b n"), DstT=dtype) for dtype in (tf.int32, tf.uint8, tf.bool, tf.float16)),
    *(op.Cast(i32("b n"), DstT=dtype) for dtype in (tf.int64, tf.bool, tf.bfloat16)),
    *(op.Bitcast(i32("b n 2"), type=dtype) for dtype in (tf.uint32, tf.uint8, tf.int64)),
    op.FakeQuantWithMinMaxArgs(X),
    op.FakeQuantWithMinMaxVars(X, -3.0, 4.0, num_bits=3),
    op.FakeQuantWithMinMaxVars(X, -1.0, 6.0, narrow_range=True),
    op.FakeQuantWithMinMaxVarsPerChannel(IMAGES, -POSITIVE, POSITIVE),
    op.Dequantize(op.Bitcast(u8("b n"), type=tf.quint8), -1.0, 2.0),
    op.Dequantize(op.Bitcast(u8("b 4"), type=tf.quint8), -POSITIVE, POSITIVE, axis=1),
    *each("Add AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Mod Maximum Minimum Pow SquaredDifference", X, Y),
    *each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2 ApproximateEqual", X, Y),
    *each("Equal NotEqual Less LessEqual Greater GreaterEqual", X, Y),
    *each("AddV2 Mul Maximum Less", f32("b 1 m"), f32("b n 1")),
    *each("Sub RealDiv Minimum", f32("b 4"), POSITIVE),
    *(op.Pow(X, exponent) for exponent in (2.0, 0.5, -1.0)),
    *each("AddV2 Sub Mul Div FloorDiv FloorMod TruncateDiv TruncateMod Maximum Pow Equal", i32("b n"), i32("b n")),
    *each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Less", i32("b n"), i32("b n")),
    *each("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Pow", i32("b n"), 3),
    *each("AddV2 Mul FloorDiv Minimum Greater", i64("b n"), i64("b n")),
    *each("AddV2 RealDiv FloorMod", f64("b n"), f64("b n")),
    *each("AddV2 Mul", f16("b n"), f16("b n")),
    *each("LogicalAnd LogicalOr Equal", bools("b n"), bools("b 1")),
    COMPLEX,
    op.ClipByValue(X, -1.0, 2.5),
    op.ClipByValue(X, Y, f32("b n")),
    op.ClipByValue(X, 1.0, -1.0),
    *(op.Select(bools(dims), X, Y) for dims in ("b", "b n")),
    op.SelectV2(bools("b 1"), X, -1.0),
    op.SelectV2(bools("b n"), i32("b n"), i32("b 1")),
    *(op.AddN(parts) for parts in ([X], [X, Y], [X, Y, X])),
    *each("BiasAdd BiasAddV1", IMAGES, weights(4)),
    op.BiasAdd(PLANES, weights(4), data_format="NCHW"),
    *each("Identity StopGradient PreventGradient Snapshot", X),
    *each("CheckNumerics CheckNumericsV2", X, message=""),
    op.IdentityN([X, i32("b")]),
    op.EnsureShape(X, shape=[None, 4]),
    op.AsString(i32("b n")),
    op.StringToNumber(strings([b"1.5", b"-0"], "b n")),
    *each("StringLower StringUpper StringStrip StringLength EncodeBase64", WORDS),
    *each("StringToHashBucket StringToHashBucketFast", WORDS, num_buckets=7),
    op.StringToHashBucketStrong(WORDS, num_buckets=7, key=[1, 2]),
    op.StaticRegexReplace(WORDS, pattern="a", rewrite="o"),
    op.StaticRegexFullMatch(WORDS, pattern=".*a.*"),
    op.RegexReplace(WORDS, "a", "o"),
    op.DecodeBase64(op.EncodeBase64(WORDS)),
    op.StringJoin([WORDS, "-"]),
]

REDUCTIONS = [
    *each("Sum Prod Mean Max Min EuclideanNorm ArgMax ArgMin Cumsum Cumprod CumulativeLogsumexp", CUBE, 1),
    *each("Sum Mean Max", CUBE, [-1, 1], keep_dims=True),
    *each("Sum Prod Mean Max Min", i32("b n"), -1),
    op.Sum(X, np.zeros(0, "int32")),
    *each("All Any", bools("b n"), 1),
    *each("Cumsum Cumprod", X, -1, exclusive=True, reverse=True),
    *each("Softmax LogSoftmax", X),
    op.Softmax(CUBE),
    op.ReduceJoin(WORDS, 1),
    op.TopKV2(X, 2),
    *each("FFT IFFT", COMPLEX),
    op.RFFT(f32("b 8"), [6]),
    op.IRFFT(op.RFFT(f32("b 8"), [8]), [8]),
    *each("UpperBound LowerBound", op.Cumsum(op.Abs(f32("b 4")), 1), X),
]

BLOCKS = op.SpaceToBatchND(f32("b 5 4 4"), [2, 2], [[1, 0], [0, 2]])
LSTM_WEIGHTS = [weights(6, 8), weights(2), weights(2), weights(2), weights(8)]
LAYERS = [
    op.MatMul(f32("b 4"), weights(4, 3)),
    op.MatMul(f32("b 4"), weights(3, 4), transpose_b=True),
    op._FusedMatMul(f32("b 4"), weights(4, 3), [weights(3)], fused_ops=["BiasAdd", "Relu"]),
    *each("BatchMatMul BatchMatMulV2", CUBE, f32("b m w")),
    op.BatchMatMulV2(CUBE, f32("b w n"), adj_x=True, adj_y=True),
    op.BatchMatMulV3(f32("b n 4"), weights(1, 4, 3), Tout=tf.float32),
    op.Einsum([CUBE, f32("b w m")], equation="bnm,bwm->bnw"),
    op.Einsum([f32("b n 4"), weights(4, 2, 3)], equation="...i,ijk->...kj"),
    op.Einsum([f32("b n n")], equation="bii->bi"),
    op.MatrixBandPart(CUBE, 1, 0),
    *(
        call(name, IMAGES, weights(3, 2, 4, 2), strides=strides, padding=padding)
        for name in ("Conv2D", "DepthwiseConv2dNative")
        for strides, padding in ((ONES, "VALID"), (TWOS, "SAME"))
    ),
    op.Conv2D(IMAGES, weights(2, 2, 4, 3), strides=ONES, padding="SAME", dilations=[1, 2, 3, 1]),
    op.Conv2D(
        IMAGES, weights(3, 3, 4, 3), strides=TWOS, padding="EXPLICIT", explicit_paddings=np.ravel(MARGINS).tolist()
    ),
    op.Conv2D(IMAGES, weights(1, 1, 2, 6), strides=ONES, padding="VALID"),
    op.Conv3D(VOLUMES, weights(2, 2, 2, 2, 3), strides=[1, 1, 2, 2, 1], padding="SAME"),
    op._FusedConv2D(
        IMAGES, weights(3, 3, 4, 2), [weights(2)], [], num_args=1, strides=TWOS, padding="SAME", fused_ops=["BiasAdd"]
    ),
    op.Conv2DBackpropInput(op.Mul(op.Shape(IMAGES), TWOS), weights(3, 3, 4, 4), IMAGES, strides=TWOS, padding="SAME"),
    op.Conv2DBackpropInput([7, 6], weights(3, 2, 2, 4), f32("b 3 3 4"), strides=TWOS, padding="VALID"),
    op.Conv3DBackpropInputV2(op.Shape(VOLUMES), weights(2, 2, 2, 2, 2), VOLUMES, strides=[1] * 5, padding="SAME"),
    *(op.Dilation2D(IMAGES, weights(2, 2, 4), strides=TWOS, rates=TWOS, padding=p) for p in ("SAME", "VALID")),
    *each("MaxPool AvgPool MaxPoolWithArgmax", IMAGES, ksize=THREES, strides=TWOS, padding="SAME"),
    *each("MaxPool AvgPool", IMAGES, ksize=TWOS, strides=[1, 1, 2, 1], padding="VALID"),
    op.MaxPool(IMAGES, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
    *(op.MaxPoolV2(IMAGES, THREES, TWOS, padding=padding) for padding in ("SAME", "VALID")),
    *each("MaxPool3D AvgPool3D", VOLUMES, ksize=[1, 2, 2, 3, 1], strides=[1, 1, 2, 2, 1], padding="SAME"),
    *(
        pool[0]
        for pool in each(
            "FractionalAvgPool FractionalMaxPool", IMAGES, pooling_ratio=[1, 1.5, 1.2, 1], deterministic=True, seed=1
        )
    ),
    *(
        norm[0]
        for norm in each(
            "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", IMAGES, *[weights(4)] * 3, POSITIVE, is_training=False
        )
    ),
    op.FusedBatchNormV3(PLANES, *[weights(4)] * 3, POSITIVE, is_training=False, data_format="NCHW")[0],
    op.LRN(IMAGES, depth_radius=1, alpha=0.3),
    *each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea", IMAGES, [7, 3]),
    *each("ResizeBilinear ResizeNearestNeighbor", IMAGES, [4, 10], half_pixel_centers=True),
    *each("ResizeBilinear ResizeNearestNeighbor", IMAGES, [5, 3], align_corners=True),
    op.AdjustContrastv2(IMAGES, 1.5),
    op.BatchToSpaceND(op.Conv2D(BLOCKS, weights(2, 2, 4, 3), strides=ONES, padding="SAME"), [2, 2], [[0, 1], [1, 1]]),
    op.BatchToSpaceND(op.Relu(BLOCKS), [4], [[0, 0]]),
]

LIST = op.TensorListFromTensor(op.Transpose(f32("b 2 n"), [1, 0, 2]), -1)
ARRAY = op.TensorArrayV3(2, dtype=tf.float32)
WRITTEN = op.TensorArrayWriteV3(ARRAY, 1, Y, op.TensorArrayWriteV3(ARRAY, 0, X, ARRAY[1]))
MOVEMENT = [
    op.Reshape(f32("b 6"), [-1, 2, 3]),
    op.Reshape(IMAGES, op.Pack([size(IMAGES, 0), -1, 2, 2])),
    op.Reshape(CUBE, op.Pack([size(CUBE, 0), -1, 2, 3])),
    op.Reshape(CUBE, op.Pack([op.Mul(size(CUBE, 0), size(CUBE, 1)), size(CUBE, 2)])),
    *(op.ExpandDims(X, axis) for axis in (1, -1)),
    op.Squeeze(f32("b 1 n 1"), squeeze_dims=[1, -1]),
    op.Transpose(CUBE, [0, 2, 1]),
    *(op.ReverseV2(x("b n m"), [-1, 1]) for x in (f32, i32)),
    op.ReverseSequence(f32("b 4 n"), indices("b", 5), seq_dim=1),
    op.Roll(CUBE, [1, -2], [1, -1]),
    *each("DepthToSpace SpaceToDepth", IMAGES, block_size=2),
    *(op.ConcatV2([x("b n"), x("b m")], -1) for x in (f32, i32, i64)),
    op.Concat(1, [X, f32("b 2"), Y]),
    *(op.Pack([X, Y], axis=axis) for axis in (1, -1)),
    op.Pad(IMAGES, MARGINS),
    op.Pad(i32("b n"), [[0, 0], [0, 2]]),
    op.PadV2(IMAGES, MARGINS, -1.5),
    *(op.MirrorPad(IMAGES, MARGINS, mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
    op.Tile(CUBE, [1, 2, 3]),
    op.BroadcastTo(f32("b 1"), op.Shape(X)),
    op.Fill(op.Shape(X), 1.5),
    *(op.OneHot(indices("b n", 4), 4, 1.0, -1.0, axis=axis) for axis in (-1, 1)),
    op.Slice(X, [0, 1], [-1, 2]),
    op.Slice(CUBE, [0, 1, 0], [-1, -1, 1]),
    *(
        op.StridedSlice(x, [0, begin], [0, end], [1, step], begin_mask=1, end_mask=1)
        for x in (X, f32("b 5"))
        for begin, end, step in ((1, 9, 2), (-2, -9, -1), (3, 1, 1))
    ),
    op.StridedSlice(CUBE, [0, 0, -1], [0, 0, 0], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4),
    op.Split(1, X, num_split=2),
    *(op.SplitV(x, [1, -1, 2], -1, num_split=3) for x in (X, f32("b 5"))),
    op.Unpack(f32("b 3 n"), num=3, axis=1),
    op.Gather(weights(5, 3), indices("b n", 5)),
    *(op.GatherV2(weights(5, 3), indices("b n", 5, dtype), 0) for dtype in (tf.int32, tf.int64)),
    op.GatherV2(f32("b 4 n"), [[3, 0], [1, 1]], 1),
    op.GatherV2(X, [2], -1),
    op.GatherV2(f32("b 4 m"), indices("b n", 4), 1, batch_dims=1),
    op.GatherNd(weights(3, 3, 2), indices("b n 2", 3)),
    op.TensorListGetItem(LIST, 1, -1, element_dtype=tf.float32),
    op.TensorArrayReadV3(ARRAY, 1, WRITTEN, dtype=tf.float32),
    call(old_loop, X),
]

# tfgraft must prove that these can be split along b.
ROW_BY_ROW = [*ELEMENTWISE, *REDUCTIONS, *LAYERS, *MOVEMENT]

# These mix their rows, or only look as if they did not.
ACROSS_ROWS = [
    op.FakeQuantWithMinMaxVarsPerChannel(
        f32("b"), op.Neg(among([1, 2, 3], "b", tf.float32)), among([1, 2, 3], "b", tf.float32)
    ),
    op.Dequantize(op.Bitcast(u8("b n"), type=tf.quint8), f32("b"), among([30, 40], "b", tf.float32), axis=0),
    *each("MaxPool AvgPool", IMAGES, ksize=[2, 1, 1, 1], strides=ONES, padding="SAME"),
    op.MaxPoolV2(IMAGES, [2, 1, 1, 1], ONES, padding="SAME"),
    op.MaxPoolWithArgmax(IMAGES, ksize=TWOS, strides=TWOS, padding="VALID", include_batch_in_index=True),
    op.FractionalMaxPool(IMAGES, pooling_ratio=[1, 1.5, 1.2, 1], deterministic=True, seed=1),
    op.FusedBatchNormV3(IMAGES, weights(4), weights(4), [], [], is_training=True)[0],
    op.FusedBatchNormV3(op.ExpandDims(CUBE, 0), f32("b"), f32("b"), [], [], data_format="NCHW")[0],
    op.FusedPadConv2D(f32("b 5 6 4"), MARGINS, weights(3, 2, 4, 2), mode="REFLECT", strides=TWOS, padding="VALID"),
    op.FusedResizeAndPadConv2D(
        IMAGES, [5, 6], MARGINS, weights(3, 2, 4, 2), mode="SYMMETRIC", strides=TWOS, padding="SAME"
    ),
    op.AdjustContrastv2(f32("b w 3"), 1.5),
    op.Equal(X, f32("b m"), incompatible_shape_error=False),
    op.AddV2(X, f32("n")),
    op.ClipByValue(X, f32("1 n"), 9.0),
    op.Select(bools(""), X, Y),
    op.BiasAdd(X, f32("n")),
    op.MatMul(X, f32("n m")),
    op.MatMul(X, Y, transpose_a=True),
    op.MatMul(X, Y, transpose_b=True),
    op.BatchMatMul(CUBE, f32("1 m w")),
    op.Einsum([f32("b"), f32("b b")], equation="i,ii->i"),
    op._FusedMatMul(f32("b 4"), f32("4 n"), [f32("n")], fused_ops=["BiasAdd"]),
    op._FusedMatMul(f32("b n"), f32("3 n"), [f32("3")], transpose_b=True, fused_ops=["BiasAdd", "Relu6"]),
    *each("Sum Max ArgMax Cumsum", X, 0),
    op.Mean(X, [0, 1]),
    op.Softmax(f32("b")),
    op.L2Loss(X),
    op.Reshape(X, op.ReverseV2(op.Shape(X), [0])),
    op.Reshape(CUBE, op.Pack([-1, size(CUBE, 0), 2])),
    op.Reshape(X, op.Pack([2, size(X, 0), -1])),
    op.Squeeze(f32("2 1 3")),
    op.Transpose(CUBE, [2, 0, 1]),
    op.ReverseV2(X, [0]),
    op.Roll(X, 1, 0),
    op.SpaceToBatchND(IMAGES, [2, 2], [[0, 0], [1, 1]]),
    op.BatchToSpaceND(op.Tile(IMAGES, [2, 1, 1, 1]), [2], [[0, 0]]),
    op.BatchToSpaceND(op.Reshape(f32("b 4 3"), [-1, 1, 3]), [4], [[0, 0]]),
    op.ConcatV2([X, Y], 0),
    op.Pack([X, Y]),
    op.Pad(X, [[1, 0], [0, 0]]),
    op.PadV2(X, [[0, 0], [1, 1]], f32("")),
    op.Tile(X, [2, 1]),
    op.Tile(f32("1 n"), op.Pack([size(X, 0), 1])),
    op.StridedSlice(X, [1], [0], [1], end_mask=1),
    op.StridedSlice(X, [0], [0], [-1], begin_mask=1, end_mask=1),
    op.Slice(X, [0, 0], [1, -1]),
    op.GatherV2(X, indices("m", 2), 0),
    op.GatherNd(CUBE, indices("w 1", 2)),
    op.DynamicStitch([[2, 0], [1]], [f32("2 n"), f32("1 n")]),
    op.MatrixDiag(X),
    *(
        call(name, x, band, rows, columns, 0.5)
        for name in ("MatrixDiagV2", "MatrixDiagV3")
        for x, band, rows, columns in ((X, 1, -1, -1), (f32("b 3 n"), [-1, 1], -1, -1), (X, -2, -1, 9), (X, 2, 9, -1))
    ),
    op.MatrixSetDiag(f32("b n n"), X),
    *each("MatrixSetDiagV2 MatrixSetDiagV3", f32("b n n"), X, 0),
    *each(
        "BlockLSTM BlockLSTMV2", op.Cast(size(X, 1), DstT=tf.int64), f32("n b 4"), f32("b 2"), f32("b 2"), *LSTM_WEIGHTS
    ),
    *each("ReluGrad Relu6Grad SigmoidGrad TanhGrad EluGrad SeluGrad SqrtGrad RsqrtGrad", X, Y),
]

SIZES_AS_VALUES = [
    *each("Shape Size Rank", CUBE),
    op.Shape(X, out_type=tf.int64),
    op.ShapeN([X, CUBE]),
    *(
        op.Fill(op.Pack([arithmetic]), 1.0)
        for arithmetic in each("AddV2 Sub Mul Maximum Minimum", size(X, 1), size(X, 0))
    ),
    *(op.Fill(op.Pack([arithmetic]), 1.0) for arithmetic in each("Sub FloorDiv FloorMod Maximum", size(X, 1), 3)),
    op.Fill(op.Prod(op.Shape(CUBE), [0], keep_dims=True), 2),
    op.Fill(op.BroadcastArgs(op.Shape(f32("b 1")), op.Shape(f32("n"))), True),
    op.BroadcastGradientArgs(op.Shape(X), op.Shape(f32("n"))),
    op.ConcatOffset(1, [op.Shape(X), op.Shape(f32("b m"))]),
    op.Range(1, size(X, 1), 2),
    op.Range(size(X, 1), -1, -3),
    op.Range(0.5, 3.0, 0.75),
    op.LinSpace(0.0, 1.0, size(X, 1)),
    op.Const(value=tf.make_tensor_proto(POSITIVE), dtype=tf.float32),
    op.PlaceholderWithDefault(X, shape=[None, None]),
]

# Part of the way through, these leave the range of float32.
OVERFLOWS = [
    *each("Sum Mean", [3e38, 3e38, -3e38], 0),
    op.Sum([2e-38, -1.5e-38], 0),
    *(op.Prod(factors, 0) for factors in ([1e30, 1e30, 1e-30], [1e-30, 1e-30, 1e30], [1e-20, 1e-20], [1e30, 1e30, 0])),
]

QUANTIZED_IMAGES, QUANTIZED_FILTER = quantized(f32("b 5 6 4")), quantized(weights(2, 2, 4, 3))
QUANTIZED_PRODUCT = op.QuantizedMatMul(quantized(f32("b 4")), quantized(weights(4, 3)), -4.0, 4.0, -4.0, 4.0)
QUANTIZED = [
    quantized(X),
    op.QuantizeV2(f32("b 4"), -POSITIVE, POSITIVE, T=tf.qint8, mode="SCALED", axis=1),
    *each("QuantizedRelu QuantizedRelu6", QUANTIZED_IMAGES, -4.0, 4.0),
    *each("QuantizedMaxPool QuantizedAvgPool", QUANTIZED_IMAGES, -4.0, 4.0, ksize=TWOS, strides=TWOS, padding="SAME"),
    op.QuantizedConv2D(QUANTIZED_IMAGES, QUANTIZED_FILTER, -4.0, 4.0, -4.0, 4.0, strides=TWOS, padding="VALID"),
    op.QuantizedReshape(QUANTIZED_IMAGES, [-1, 4], -4.0, 4.0),
    QUANTIZED_PRODUCT,
    op.RequantizationRange(QUANTIZED_PRODUCT, -9.0, 9.0),
    op.Requantize(QUANTIZED_PRODUCT, -9.0, 9.0, -1.0, 1.0, out_type=tf.quint8),
]

BOXES, SCORES = among([0, 0.3, 0.6, 1], "n 4", tf.float32), f32("n")
PIXELS = u8("5 6 3")
SPECTROGRAM = op.AudioSpectrogram(f32("40 2"), window_size=12, stride=5)
# One black pixel, as a BMP file.
BITMAP = b"BM" + np.array([58, 0, 54, 40, 1, 1, 0x180001, *[0] * 7], "<i4").tobytes()
MEDIA = [
    op.CropAndResize(IMAGES, BOXES, indices("n", 1), [2, 3]),
    op.NonMaxSuppression(BOXES, SCORES, 3),
    op.NonMaxSuppressionV2(BOXES, SCORES, 3, 0.5),
    *(suppression[0] for suppression in each("NonMaxSuppressionV3 NonMaxSuppressionV4", BOXES, SCORES, 3, 0.5, 0.0)),
    op.NonMaxSuppressionV5(BOXES, SCORES, 3, 0.5, 0.0, 0.0)[0],
    op.CombinedNonMaxSuppression(among([0, 0.5, 1], "b 5 1 4", tf.float32), f32("b 5 2"), 2, 3, 0.5, 0.0),
    op.DecodePng(op.EncodePng(PIXELS), channels=1),
    op.DecodeJpeg(op.EncodeJpeg(PIXELS)),
    op.DecodeBmp(BITMAP, channels=3),
    op.DecodeWav(op.EncodeWav(f32("9 2"), 8000), desired_channels=1, desired_samples=12),
    SPECTROGRAM,
    op.Mfcc(op.AudioSpectrogram(f32("300 1"), window_size=256, stride=20), 8000, filterbank_channel_count=14),
]

RECORDS = strings([record(), record(1, 2)], "b")
NO_NAMES, NO_DEFAULT = np.zeros(0, object), np.zeros(0, "float32")
FEATURES = {"sparse_types": [tf.int64], "dense_shapes": [[2]]}
FLAGS = bools("b n")
PLACES, EXTENT = op.Where(FLAGS), op.Shape(FLAGS, out_type=tf.int64)
SEGMENTS = op.Cumsum(among([0, 1], "b", tf.int32), 0)
BAGS = "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments"
SPARSE = [
    PLACES,
    op.Unique(i32("n")),
    op.DynamicPartition(f32("n m"), indices("n", 2), num_partitions=2),
    op.Bincount(indices("n", 6), 4, NO_DEFAULT),
    op.ParseExample(RECORDS, NO_NAMES, ["sparse"], ["dense"], [NO_DEFAULT], **FEATURES),
    op.ParseExampleV2(
        *(RECORDS, NO_NAMES, ["sparse"], ["dense"], NO_NAMES, [NO_DEFAULT]),
        **FEATURES,
        num_sparse=1,
        ragged_value_types=[],
        ragged_split_types=[],
    ),
    *each("StringSplit StringSplitV2", op.Reshape(WORDS, [-1]), " "),
    op.StringNGrams(
        *(strings([b"a", b"b"], "4"), [0, 1, 4]),
        separator=" ",
        ngram_widths=[2],
        left_pad="",
        right_pad="",
        pad_width=0,
        preserve_short_sequences=False,
    ),
    op.SparseToDense(PLACES, EXTENT, 1.0, 0.0),
    op.SparseReshape(PLACES, EXTENT, [-1]),
    op.SparseFillEmptyRows(PLACES, op.GatherNd(X, PLACES), EXTENT, 0.0),
    op.ScatterNd(indices("b 1", 4), f32("b 3"), [4, 3]),
    *each("TensorScatterUpdate TensorScatterAdd TensorScatterSub", f32("4 n"), indices("1 1", 4), f32("1 n")),
    *each("SegmentSum SegmentMean SegmentMax SegmentMin", X, SEGMENTS),
    *each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", f32("4 n"), indices("b", 4), SEGMENTS),
    *each(BAGS, f32("4 n"), indices("b", 4), SEGMENTS, 4),
    *each(BAGS, weights(4, 3), indices("b", 4), indices("b", 3), 3),
    *each("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin", CUBE, indices("b n", 3), 3),
]

LIST_TYPE = {"element_dtype": tf.float32}
STATE = [
    op.TensorListStack(LIST, -1, **LIST_TYPE, num_elements=2),
    op.TensorListStack(op.TensorListSetItem(op.TensorListReserve(-1, 2, **LIST_TYPE), 1, X), -1, **LIST_TYPE),
    op.TensorListStack(op.TensorListPushBack(op.EmptyTensorList(-1, -1, **LIST_TYPE), X), -1, **LIST_TYPE),
    op.TensorListLength(LIST),
    op.TensorListStack(op.TensorListResize(LIST, 3), -1, **LIST_TYPE),
    op.TensorListPopBack(LIST, -1, **LIST_TYPE)[1],
    op.TensorListGather(LIST, indices("h", 2), -1, **LIST_TYPE),
    op.TensorListConcatV2(LIST, -1, np.zeros(0, "int64"), **LIST_TYPE),
    op.TensorListStack(op.TensorListScatter(f32("2 n"), [2, 0], -1), -1, **LIST_TYPE),
    op.TensorListStack(op.TensorListScatterV2(f32("2 n"), indices("2", 3), -1, 3), -1, **LIST_TYPE),
    op.TensorListStack(op.TensorListScatterIntoExistingList(LIST, f32("1 b n"), indices("1", 3)), -1, **LIST_TYPE),
    op.TensorArrayGatherV3(ARRAY, [1, 0], WRITTEN, dtype=tf.float32),
    op.TensorArrayGatherV3(ARRAY, [1], op.TensorArrayScatterV3(ARRAY, [1, 0], f32("2 n"), ARRAY[1]), dtype=tf.float32),
    op.TensorArrayGatherV3(
        *(ARRAY, [1], op.TensorArraySplitV3(ARRAY, f32("4 n"), [2, 2], ARRAY[1])),
        dtype=tf.float32,
        element_shape=[2, None],
    ),
    op.TensorArrayConcatV3(ARRAY, WRITTEN, dtype=tf.float32),
    op.TensorArraySizeV3(ARRAY, WRITTEN),
    call(after, op.NoOp(), X),
    call(resource_variable, indices("b n", 5)),
    *(call(reference_variable, f32("4"), kind) for kind in ("Variable", "VariableV2")),
    call(reference_loop),
    call(table, indices("b n", 6, tf.int64), "HashTable", ""),
    call(table, indices("b n", 6, tf.int64), "HashTableV2"),
    call(table, indices("b n", 6, tf.int64), "MutableHashTableV2"),
    call(exported_table),
    call(restored, "ram://op_examples/checkpoint"),
]

SEED, KEY, COUNTER = [1, 2], np.ones(1, "uint64"), np.ones(2, "uint64")
RANDOM = [
    *each("RandomUniform RandomStandardNormal TruncatedNormal", op.Shape(X), dtype=tf.float32),
    op.RandomUniformInt(op.Shape(X), 0, 1000),
    op.RandomShuffle(X),
    *each("StatelessRandomUniform StatelessRandomNormal", op.Shape(X), SEED),
    *each("StatelessRandomUniformV2 StatelessRandomNormalV2", op.Shape(X), KEY, COUNTER, 1),
    op.FractionalAvgPool(IMAGES, pooling_ratio=[1, 1.5, 1.2, 1])[0],
]

EXAMPLES = [*ROW_BY_ROW, *ACROSS_ROWS, *SIZES_AS_VALUES, *OVERFLOWS, *QUANTIZED, *MEDIA, *SPARSE, *STATE, *RANDOM]
EXAMPLES += [*DATA, *READERS, *NUMBERS]
