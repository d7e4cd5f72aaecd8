"""Step time with and without fused transfers, on three local servers; and the time to plan for a hundred."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import tensorflow as tf
from common import measure, tfgraft, v1

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from local_cluster import LocalCluster, local_cluster
from train_recommender import batch, recommender

OUTPUTS = "--outputs=score,init,train"


def step_times(scratch: Path, cluster: LocalCluster, tables: int) -> None:
    (scratch / "in.pb").write_bytes(recommender(tables).SerializeToString())
    sessions = []
    for flags in (["--no-fuse"], []):
        tfgraft(
            "partition",
            scratch / "in.pb",
            "-o",
            scratch / "out.pb",
            "--cluster",
            cluster.file,
            OUTPUTS,
            "--force",
            *flags,
        )
        with tf.Graph().as_default():
            tf.import_graph_def(v1.GraphDef.FromString((scratch / "out.pb").read_bytes()), name="")
            sessions.append(v1.Session(cluster.targets[0], config=v1.ConfigProto(isolate_session_state=True)))
        sessions[-1].run("init")
    for fetch in ("score:0", "train"):
        times: list[list[float]] = [[], []]
        for step in range(80):
            for session, own in zip(sessions, times, strict=True):
                feeds, start = batch(step, tables), time.perf_counter()
                session.run(fetch, feeds)
                own.append(time.perf_counter() - start)
        unfused, fused = map(median, times)
        print(
            f"| {tables} | {fetch} | {1e3 * unfused:.1f} ms | {1e3 * fused:.1f} ms | {unfused / fused:.2f}x |",
            flush=True,
        )
    for session in sessions:
        session.close()


def planning(scratch: Path) -> None:
    (scratch / "in.pb").write_bytes(recommender(1000).SerializeToString())
    (scratch / "large.json").write_text(json.dumps({"worker": ["worker:1"], "ps": [f"ps{i}:1" for i in range(100)]}))
    seconds, _ = measure(
        "partition", scratch / "in.pb", "-o", scratch / "large.pb", "--cluster", scratch / "large.json", OUTPUTS
    )
    print(f"Planning the training of 1,000 tables on 100 servers: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with local_cluster(Path(folder), 1, 2) as running:
            print("| Tables | Fetch | `--no-fuse` | Fused | Speed-up |")
            for count in (26, 100):
                step_times(Path(folder), running, count)
        planning(Path(folder))
