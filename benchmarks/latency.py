"""usage: latency.py [MODEL...]    Latency and loading time, optimised and compiled, beside the original."""

import sys
import tempfile
from pathlib import Path

from common import MODELS, build, export, tfgraft


def main() -> None:
    print("| Model | Batch | Original | `optimize` | `compile` | Load and first call |")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            original, *rewritten = (Path(scratch, each) for each in ("original", "optimize", "compile"))
            export(*build(name), original)
            for out in rewritten:
                tfgraft(out.name, original, "-o", out)
            for rows in (1, 16):
                timings = tfgraft("bench", original, *rewritten, "--batch-size", rows, "--seconds", 2)["models"]
                ratios = " | ".join(f"{each['latency_ratio']:.2f}x" for each in timings[1:])
                loads = ", ".join(f"{each['load_seconds']:.2f}" for each in timings)
                print(
                    f"| {name} | {rows} | {1e3 * timings[0]['median_seconds']:.1f} ms | {ratios} | {loads} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
