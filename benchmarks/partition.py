"""Step time of a recommender on three local servers, with each way to cut its traffic; and the time to plan for 100.

usage: partition.py [--loopback]
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tensorflow as tf
from common import measure, tfgraft, v1

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from local_cluster import LocalCluster, local_cluster

ROWS, WIDTH, SERVERS = 10_000, 16, 2
OUTPUTS = "--outputs=score,init,train"
# Whether each server's tables are one, and the flags. The first is what the others are compared with.
VARIANTS = {
    "Fused": (False, ["--distinct-ids=never"]),
    "`--no-fuse`": (False, ["--distinct-ids=never", "--no-fuse"]),
    "Merged tables": (True, ["--distinct-ids=never"]),
    "Distinct ids": (False, ["--distinct-ids=always"]),
}
# Features, batch size, and how ids are drawn.
WORKLOADS = [(26, 128, "Zipf"), (100, 128, "Zipf")]
WORKLOADS += [(26, size, draw) for size in (1024, 4096) for draw in ("Zipf", "uniform")]


def recommender(features: int, merged: bool = False) -> Any:
    def variable(name: str, *shape: int) -> Any:
        return v1.get_variable(name, shape, initializer=v1.random_normal_initializer(stddev=0.1))

    with tf.Graph().as_default() as graph:
        ids, clicked = v1.placeholder(tf.int64, [None, features], "ids"), v1.placeholder(tf.float32, [None], "clicked")
        vectors = []
        if merged:
            count = features // SERVERS
            for i, columns in enumerate(tf.split(ids, SERVERS, 1)):
                rows = tf.gather(variable(f"table_{i}", count * ROWS, WIDTH), columns + ROWS * np.arange(count))
                vectors.append(tf.reshape(rows, [-1, count * WIDTH]))
        else:
            for i, column in enumerate(tf.unstack(ids, axis=1)):
                vectors.append(tf.gather(variable(f"table_{i}", ROWS, WIDTH), column))
        hidden = tf.nn.relu(tf.concat(vectors, 1) @ variable("hidden", features * WIDTH, 16))
        logit = (hidden @ variable("head", 16, 1))[:, 0]
        tf.sigmoid(logit, "score")
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(clicked, logit))
        v1.train.AdagradOptimizer(0.05).minimize(loss, name="train")
        v1.variables_initializer(v1.global_variables(), "init")
    return graph.as_graph_def()


def batch(step: int, features: int, size: int, draw: str) -> dict[str, Any]:
    random = np.random.default_rng(step)
    # Row r comes up in proportion to 1 / r.
    weights = 1 / np.arange(1, ROWS + 1) if draw == "Zipf" else np.ones(ROWS)
    ids = random.choice(ROWS, [size, features], p=weights / weights.sum())
    return {"ids:0": ids, "clicked:0": ids[:, 0] % 2 == 0}


def start(scratch: Path, cluster: LocalCluster, graph_def: Any, flags: list[str]) -> Any:
    source, placed = scratch / "in.pb", scratch / "out.pb"
    source.write_bytes(graph_def.SerializeToString())
    tfgraft("partition", source, "-o", placed, "--cluster", cluster.file, OUTPUTS, "--force", *flags)
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(placed.read_bytes()), name="")
        session = v1.Session(cluster.targets[0], config=v1.ConfigProto(isolate_session_state=True))
    session.run("init")
    return session


def step_times(scratch: Path, cluster: LocalCluster, features: int, size: int, draw: str) -> None:
    inputs = f"--inputs=ids={size}x{features},clicked={size}"
    with ExitStack() as stack:
        sessions = [
            stack.enter_context(closing(start(scratch, cluster, recommender(features, merged), [inputs, *flags])))
            for merged, flags in VARIANTS.values()
        ]
        for fetch in ("score:0", "train"):
            times: list[list[float]] = [[] for _ in sessions]
            for step in range(60 if size < 1000 else 20):
                feeds = batch(step, features, size, draw)
                for session, own in zip(sessions, times, strict=True):
                    begin = time.perf_counter()
                    session.run(fetch, feeds)
                    own.append(time.perf_counter() - begin)
            fused, *others = map(median, times)
            cells = [features, size, draw, fetch.removesuffix(":0"), f"{1e3 * fused:.1f} ms"]
            print("|", " | ".join(map(str, [*cells, *(f"{fused / each:.2f}x" for each in others)])), "|", flush=True)


def planning(scratch: Path) -> None:
    (scratch / "in.pb").write_bytes(recommender(1000).SerializeToString())
    (scratch / "large.json").write_text(json.dumps({"worker": ["worker:1"], "ps": [f"ps{i}:1" for i in range(100)]}))
    seconds, _ = measure(
        "partition", scratch / "in.pb", "-o", scratch / "large.pb", "--cluster", scratch / "large.json", OUTPUTS
    )
    print(f"Planning the training of 1,000 tables on 100 servers: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with local_cluster(Path(folder), 1, SERVERS, namespaces="--loopback" not in sys.argv) as running:
            print(f"On {running.network}")
            print("|", " | ".join(["Tables", "Batch", "Ids", "Fetch", *VARIANTS]), "|")
            for workload in WORKLOADS:
                step_times(Path(folder), running, *workload)
        planning(Path(folder))
