"""Each spelling of an embedding bag becomes one that the engine runs in one pass, with its answers and refusals."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from stock import answer, assert_same_outcome, graph_file, load_graph, normal, ops, v1

TABLE = normal(20, 8)
# Ids, their segments and their weights.
REQUESTS = [
    ([3, 19, 3, 0, 7], [0, 0, 2, 2, 5], [0.5, 2, -1, 3, 1]),
    ([4], [1], [2]),
    ([], [], []),
    ([1, 20], [0, 1], [1, 1]),
    ([1, -1], [0, 1], [1, 1]),
    ([1, 2, 3], [1, 0, 1], [1, 1, 1]),
    ([1, 2], [-1, 0], [1, 1]),
    ([1, 2, 3], [0, 1], [1, 1, 1]),
    ([1, 2, 3], [0, 1, 1], [2]),
]


def by_distinct_ids(reduce, ids, segments, _):
    distinct, positions = tf.unique(ids)
    return reduce(tf.gather(TABLE, distinct), positions, segments)


def gathered(reduce, ids, segments, _):
    return reduce(tf.gather(TABLE, ids), segments)


def weighted(combiner, ids, segments, weights):
    places = tf.stack([segments, tf.zeros_like(segments)], 1)
    ids, weights = (tf.SparseTensor(places, values, [9, 9]) for values in (ids, weights))
    return tf.nn.embedding_lookup_sparse(TABLE, ids, weights, combiner=combiner)


SPELLINGS = {
    "distinct": (partial(by_distinct_ids, tf.sparse.segment_sqrt_n), "SparseSegmentSqrtN"),
    "counted": (partial(by_distinct_ids, partial(tf.sparse.segment_sum, num_segments=7)), "WithNumSegments"),
    "sum": (partial(gathered, tf.math.segment_sum), "SparseSegmentSum"),
    "mean": (partial(gathered, tf.math.segment_mean), "SparseSegmentMean"),
    "weighted sum": (partial(weighted, "sum"), "UnsortedSegmentSum"),
    "weighted mean": (partial(weighted, "mean"), "UnsortedSegmentSum"),
}


@pytest.mark.parametrize(("build", "expected"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_bag_is_one_op(cli, tmp_path, build, expected):
    inputs = {"ids": tf.int64, "segments": tf.int64, "weights": tf.float32}
    with graph_file(tmp_path / "in.pb"):
        tf.identity(build(*(v1.placeholder(dtype, [None], name) for name, dtype in inputs.items())), "y")
    flags = [tmp_path / "in.pb", f"--inputs={','.join(inputs)}", "--outputs=y"]
    cli("optimize", *flags, "-o", tmp_path / "optimized.pb", "--enable=bags")
    left = ops(tmp_path / "optimized.pb")
    assert any(op.endswith(expected) for op in left)
    assert "Unique" not in left
    assert left.count("GatherV2") == (expected == "UnsortedSegmentSum")
    cli("compile", *flags, "-o", tmp_path / "compiled.pb", "--backend=native", "--force-offload=*", "--no-verify")
    assert ops(tmp_path / "compiled.pb").count("TfGraftCluster") == 1

    original, *results = (load_graph(tmp_path / name) for name in ("in.pb", "optimized.pb", "compiled.pb"))
    for request in REQUESTS:
        feeds = {f"{name}:0": np.array(values) for name, values in zip(inputs, request, strict=True)}
        for result in results:
            assert_same_outcome(answer(result, feeds), answer(original, feeds), str(request))
