"""Partitions a recommender's training graph, and trains it on a worker and two parameter servers on this machine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf
from local_cluster import local_cluster

v1 = tf.compat.v1


def recommender(tables: int, rows: int = 200, width: int = 8) -> Any:
    """A GraphDef with no devices: feeds ids and clicked; fetches score and loss; ops init and train."""
    random = np.random.default_rng(0)

    def variable(name: str, *shape: int) -> Any:
        initializer = v1.random_normal_initializer(stddev=0.1, seed=int(random.integers(1, 2**30)))
        return v1.get_variable(name, shape, initializer=initializer)

    with tf.Graph().as_default() as graph:
        ids, clicked = v1.placeholder(tf.int64, [None, tables], "ids"), v1.placeholder(tf.float32, [None], "clicked")
        vectors = [
            tf.gather(variable(f"table_{i}", rows, width), column) for i, column in enumerate(tf.unstack(ids, axis=1))
        ]
        hidden = tf.nn.relu(tf.concat(vectors, 1) @ variable("hidden", tables * width, 16))
        logit = (hidden @ variable("head", 16, 1))[:, 0]
        tf.sigmoid(logit, "score")
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(clicked, logit), name="loss")
        v1.train.AdagradOptimizer(0.5).minimize(loss, name="train")
        v1.variables_initializer(v1.global_variables(), "init")
    return graph.as_graph_def()


def batch(step: int, tables: int, rows: int = 200) -> dict[str, Any]:
    """Users click on items whose first feature is even."""
    ids = np.random.default_rng(step).integers(0, rows, [64 + step % 3, tables])
    return {"ids:0": ids, "clicked:0": ids[:, 0] % 2 == 0}


def main() -> None:
    tables = 20
    with tempfile.TemporaryDirectory() as scratch, local_cluster(Path(scratch), 1, 2) as cluster:
        source, placed = Path(scratch, "recommender.pb"), Path(scratch, "placed.pb")
        source.write_bytes(recommender(tables).SerializeToString())
        command = [
            Path(sys.executable).with_name("tfgraft"),
            "partition",
            source,
            "-o",
            placed,
            "--cluster",
            cluster.file,
        ]
        subprocess.run([*map(str, command), "--outputs=score,loss,init,train"], check=True)
        with tf.Graph().as_default(), v1.Session(cluster.targets[0]) as session:
            tf.import_graph_def(v1.GraphDef.FromString(placed.read_bytes()), name="")
            session.run("init")
            for step in range(401):
                loss, _ = session.run(["loss:0", "train"], batch(step, tables))
                if step % 100 == 0:
                    print(f"step {step}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
