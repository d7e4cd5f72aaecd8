"""What ResNet50 costs before its first answer, and its throughput with one caller and with four."""

import tempfile
from pathlib import Path

from common import build, export, measure, tfgraft

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        original, *rewritten = models = [Path(scratch, name) for name in ("original", "optimize", "compile")]
        export(*build("ResNet50"), original)
        print(f"inspect takes {min(measure('inspect', original) for _ in range(5))[0]:.2f} s")
        for out in rewritten:
            print(f"{out.name} takes {measure(out.name, original, '-o', out)[0]:.1f} s", flush=True)
        for callers in (1, 4):
            for model, timing in zip(models, tfgraft("bench", *models, "--callers", callers)["models"], strict=True):
                print(
                    f"{model.name}, {callers} calling: {timing['calls_per_second']:.1f} calls a second; "
                    f"loading and the first call take {timing['load_seconds']:.2f} s"
                )
