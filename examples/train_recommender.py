"""Trains a Keras recommender on a worker and two parameter servers on this machine, and takes its weights back."""

import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
from local_cluster import local_cluster
from tfgraft.cluster import PartitionedModel

import tfgraft

# The rows of each feature's table.
FEATURES = {"user": 100_000, "item": 2_000, "shop": 200, "hour": 24}


def recommender(features: dict[str, int], optimizer: Any, width: int = 16) -> Any:
    inputs = {name: keras.Input([], dtype="int64", name=name) for name in features}
    vectors = [
        keras.layers.Embedding(rows, width, name=f"{name}_table")(inputs[name]) for name, rows in features.items()
    ]
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(vectors))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(optimizer, "binary_crossentropy")
    return model


def batch(step: int, features: dict[str, int], size: int = 256) -> tuple[dict[str, Any], Any]:
    """Users click on what even shops offer."""
    random = np.random.default_rng(step)
    ids = {name: random.integers(0, rows, size) for name, rows in features.items()}
    return ids, (ids["shop"][:, None] % 2 == 0).astype("float32")


def main() -> None:
    model = recommender(FEATURES, keras.optimizers.Adagrad(0.5))
    with tempfile.TemporaryDirectory() as scratch, local_cluster(Path(scratch), 1, 2) as cluster:
        print(f"The servers run on {cluster.network}")
        placed = Path(scratch, "placed")
        # The users' table and its Adagrad slot are 12.8 MB, so they are sharded.
        report = tfgraft.partition(model, placed, cluster=cluster.file, memory_limit="8MB")
        for task in report["partition"]["tasks"]:
            print(f"{task['device']} holds {task['bytes']:,} bytes")
        with PartitionedModel(placed, cluster.targets[0]) as trainer:
            for step in range(201):
                ids, clicked = batch(step, FEATURES)
                loss = trainer.run("train", **ids, label=clicked)["loss"]
                if step % 50 == 0:
                    print(f"step {step}: loss {loss:.3f}")
            trainer.copy_weights_to(model)
    print(f"Back in Keras, the loss on new data is {model.evaluate(*batch(1000, FEATURES), verbose=0):.3f}")


if __name__ == "__main__":
    main()
