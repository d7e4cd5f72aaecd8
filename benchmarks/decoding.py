"""One decoding step of a model the size of distilgpt2, with its weights in each type."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from common import tfgraft

LAYERS, WIDTH, HEADS, VOCABULARY, EARLIER_TOKENS = 6, 768, 12, 50257, 64
CACHE = [LAYERS, 2, HEADS, EARLIER_TOKENS, WIDTH // HEADS]
random = np.random.default_rng(0)


def weights(*shape: int) -> Any:
    return 0.02 * random.standard_normal(shape, "float32")


def dense(x: Any, width: int) -> Any:
    return x @ weights(x.shape[-1], width) + weights(width)


def norm(x: Any) -> Any:
    return tf.nn.batch_normalization(
        x, *tf.nn.moments(x, [-1], keepdims=True), weights(WIDTH), 1 + weights(WIDTH), 1e-5
    )


def step(token: Any, cache: Any) -> dict[str, Any]:
    """The logits of the next token, and this one's keys and values. The last layer shares the embedding's table."""
    table, added = weights(VOCABULARY, WIDTH), []
    x = tf.gather(table, token)
    for layer in range(LAYERS):
        query, key, value = tf.unstack(tf.reshape(dense(norm(x), 3 * WIDTH), [3, HEADS, 1, -1]))
        added += [key, value]
        keys, values = tf.concat([cache[layer, 0], key], 1), tf.concat([cache[layer, 1], value], 1)
        attention = tf.nn.softmax(tf.matmul(query, keys, transpose_b=True) * (WIDTH // HEADS) ** -0.5)
        x += dense(tf.reshape(attention @ values, [1, WIDTH]), WIDTH)
        x += dense(tf.nn.gelu(dense(norm(x), 4 * WIDTH), approximate=True), WIDTH)
    return {"logits": tf.matmul(norm(x), table, transpose_b=True), "added": tf.stack(added)}


def export_decoder(original: Path, samples: Path) -> None:
    inputs = [tf.TensorSpec([1], tf.int32, "token"), tf.TensorSpec(CACHE, tf.float32, "cache")]
    tf.saved_model.save(tf.Module(), str(original), tf.function(step, autograph=False).get_concrete_function(*inputs))
    np.savez(samples, token=np.array([7], "int32"), cache=random.normal(size=CACHE).astype("float32"))


def main(folder: Path) -> None:
    original, samples = folder / "original", folder / "step.npz"
    export_decoder(original, samples)
    kinds, reports = ["float32", "float16", "bfloat16", "int8", "int4"], []
    for kind in kinds:
        flags = [] if kind == "float32" else [f"--precision={kind}", "--weights-only"]
        reports.append(tfgraft("compile", original, "-o", folder / kind, "--no-verify", *flags))
    timings = tfgraft("bench", *(folder / kind for kind in kinds), "--samples", samples)["models"]
    print("| Weights | ms | Over float32 | MB | L2 error |")
    for kind, report, timing in zip(kinds, reports, timings, strict=True):
        # Only int4 in every layer is expected to miss the default budget.
        budget = ["--metric=l2", f"--max-error={1 if kind == 'int4' else 0.05}"]
        check = tfgraft("verify", original, folder / kind, "--samples", samples, *budget)["check"]
        print(
            f"| {kind} | {1e3 * timing['median_seconds']:.3g} | {timing['latency_ratio']:.2f}x "
            f"| {report['output']['bytes'] / 1e6:.0f} | {check['error']:.2g} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
