"""usage: narrow_arithmetic.py [MODEL...]    The speed and the error of computing in bfloat16 and in int8."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import build, draw_inputs, export, tfgraft

KINDS = ["float32", "bfloat16", "int8"]
# So wide that speed alone decides each layer's type.
BUDGET = ["--metric=l2", "--max-error=1"]


def print_rows(name: str, folder: Path) -> None:
    network, sample = build(name)
    original, samples, unseen = folder / "original", folder / "samples.npz", folder / "unseen.npz"
    export(network, sample, original)
    np.savez(samples, x=draw_inputs(network, 32))
    np.savez(unseen, x=draw_inputs(network, 4))
    for kind in KINDS:
        flags = ["--no-verify"] if kind == "float32" else [f"--precision={kind}", "--samples", str(samples), *BUDGET]
        tfgraft("compile", original, "-o", folder / kind, "--backend=native", *flags)
    timings = tfgraft("bench", *(folder / kind for kind in KINDS), "--samples", unseen)["models"]
    for kind, timing in zip(KINDS, timings, strict=True):
        error = tfgraft("verify", original, folder / kind, "--samples", unseen, *BUDGET)["check"]["error"]
        milliseconds, ratio = 1e3 * timing["median_seconds"], timing["latency_ratio"]
        print(f"| {name} | {kind} | {milliseconds:.3g} | {ratio:.2f}x | {error:.2g} |", flush=True)


if __name__ == "__main__":
    print("| Model | Type | ms | Over float32 | L2 error |")
    for model in sys.argv[1:] or ["ResNet50", "BERT"]:
        with tempfile.TemporaryDirectory() as scratch:
            print_rows(model, Path(scratch))
