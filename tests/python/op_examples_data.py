"""Examples of the ops whose sizes are data, in the notation of op_examples.py."""

import numpy as np
import tensorflow as tf
from op_examples_notation import Input, among, bools, each, f32, f64, i32, i64, indices, op, strings, u8, weights

NO_WEIGHTS = np.zeros(0, "float32")
FLAGS, NAMES = bools("b n"), strings([b"", b"a", b"ab"], "n")
BOXES, SCORES = among([0, 0.3, 0.6, 1], "h 4", tf.float32), f32("h")

# A sparse tensor, and the same entries in reverse order.
PLACES, EXTENT = op.Where(FLAGS), op.Shape(FLAGS, out_type=tf.int64)
ENTRIES = op.GatherNd(f32("b n"), PLACES)
BACKWARDS = op.ReverseV2(PLACES, [0]), op.ReverseV2(ENTRIES, [0]), EXTENT

# A ragged tensor.
RANGES = op.RaggedRange(0, indices("b", 4), 1)
SPLITS, COUNTED = RANGES[0], RANGES[1]

ORDERS = [
    op.TopKV2(i64("b h"), 3, sorted=False),
    op.TopKV2(u8("b 4"), 1, index_type=tf.int64),
    op.TopKV2(f32("b 20"), 20),
    op.NthElement(f32("b n"), 1, reverse=True),
    op.InTopKV2(f32("b 3"), indices("b", 3), 2),
    op.InvertPermutation(indices("2", 2)),
    op.InvertPermutation(op.TopKV2(i32("5"), 5)[1]),
    op.Bucketize(i64("b n"), boundaries=[-1.5, 2, 2, 2**24 + 4]),
]

SETS = [
    op.Where(f32("b n m")),
    op.UniqueWithCounts(f32("h"), out_idx=tf.int64),
    op.Unique(NAMES)[1],
    op.UniqueV2(bools("2 h"), [1]),
    op.UniqueWithCountsV2(among([0, -0.0, np.nan, 1], "h 2", tf.float32), [0]),
    op.ListDiff(i32("h"), i32("b")),
]

COUNTS = [
    op.SegmentProd(f64("b n"), op.Cumsum(among([0, 1, 2], "b", tf.int64), 0)),
    op.SegmentMean(i32("2 n"), indices("2", 2)),
    op.UnsortedSegmentProd(f32("b n"), indices("b", 3), 3),
    op.DenseBincount(indices("b n", 4), 3, f32("b n")),
    op.DenseBincount(indices("n", 4), 3, NO_WEIGHTS, binary_output=True),
    op.RaggedBincount(SPLITS, COUNTED, 2, NO_WEIGHTS),
    op.SparseBincount(PLACES, op.GatherNd(indices("b n", 4), PLACES), EXTENT, 3, ENTRIES),
]

MOVES = [
    op.GatherV2(i32("b m 4 2"), indices("b n", 4, tf.int64), 2, batch_dims=1),
    *each("TensorScatterMin TensorScatterMax", f32("4 3 n"), indices("b 2", 3), f32("b n")),
    op.MatrixDiagPart(f32("b n m")),
    op.MatrixDiagPartV2(f32("n m"), -1, 7.0),
    op.MatrixDiagPartV3(f32("b n m"), [-1, 2], 7.0, align="LEFT_RIGHT"),
    op.Mod(i64("b n"), i64("n")),
    op.Range(among([-1, 0.1], "", tf.float32), among([0, 2.5], "", tf.float32), among([0, 0.3, 0.7], "", tf.float32)),
]

SPARSE_TENSORS = [
    op.SparseFillEmptyRows(*BACKWARDS, -1.0),
    op.SparseReorder(*BACKWARDS),
    op.SparseConcat([PLACES, BACKWARDS[0]], [ENTRIES, BACKWARDS[1]], [EXTENT, EXTENT], concat_dim=1),
    op.SparseSlice(PLACES, ENTRIES, EXTENT, [1, 1], [5, 2]),
    op.SparseReduceSum(*BACKWARDS, [-1], keep_dims=True),
    op.SparseTensorDenseAdd(*BACKWARDS, f32("b n")),
    op.SparseTensorDenseMatMul(*BACKWARDS, f32("3 b"), adjoint_a=True, adjoint_b=True),
    op.SparseTensorDenseMatMul(indices("n 2", 3, tf.int64), f32("n"), [3, 3], weights(3, 9)),
]

RAGGED_TENSORS = [
    RANGES,
    op.RaggedGather([SPLITS], COUNTED, indices("n 2", 2), OUTPUT_RAGGED_RANK=2),
    op.RaggedTensorToSparse([SPLITS], COUNTED),
    op.RaggedTensorToTensor(np.int64(-1), COUNTED, 9, [SPLITS], row_partition_types=["ROW_SPLITS"]),
    op.RaggedTensorToTensor(
        *([-1, 2, 3], f32("n 3"), [1.0, 2.0, 3.0], [4, op.Cumsum(among([0, 0, 1], "n", tf.int32), 0)]),
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
]

DETECTIONS = [
    op.NonMaxSuppressionV4(BOXES, SCORES, 5, 0.2, -1.0, pad_to_max_output_size=True),
    op.NonMaxSuppressionV5(BOXES, SCORES, 5, 0.2, 0.1, 0.5),
    op.NonMaxSuppressionWithOverlaps(f32("h h"), SCORES, 4, 0.5, -2.0),
    op.CombinedNonMaxSuppression(f32("b h 3 4"), f32("b h 3"), 2, 9, 0.1, -3.0, pad_per_class=True, clip_boxes=False),
    # TensorFlow crashes on a box that is vast.
    op.CropAndResize(
        u8("2 h w 9"),
        among([-0.5, 0, 0.3, 0.5, 1, 1.2], "n 4", tf.float32),
        indices("n", 2),
        [1, 3],
        method="nearest",
        extrapolation_value=2.0,
    ),
]

# Logits that never tie, since paths of equal chances have no set order.
LOGITS = Input(tf.float32, "7 b 4", lambda rng, shape, _: rng.normal(size=shape) * 2)
LENGTHS = among([0, 3, 6, 7, 7, 7, 7, 7, 7, 7, 7, 8], "b", tf.int32)
DECODERS = [
    op.CTCGreedyDecoder(f32("h b 3"), indices("b", 7), merge_repeated=True, blank_index=0),
    op.CTCGreedyDecoder(LOGITS, LENGTHS),
    op.CTCBeamSearchDecoder(LOGITS, LENGTHS, beam_width=3, top_paths=1),
    op.CTCBeamSearchDecoder(LOGITS, LENGTHS, beam_width=20, top_paths=3, merge_repeated=False),
]

DATA = [*DECODERS, *ORDERS, *SETS, *COUNTS, *MOVES, *SPARSE_TENSORS, *RAGGED_TENSORS, *DETECTIONS]
