"""usage: load.py [MODEL...]    The engine with many callers, and beside OpenVINO with a busy process on one core."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import build, export, freeze, tfgraft
from peers import race

CORES = sorted(os.sched_getaffinity(0))


def measure_under_load(name: str, folder: Path) -> str:
    network, sample = build(name)
    x = sample[:1]
    export(network, x, folder / "original")
    (folder / "frozen.pb").write_bytes(freeze(network, list(x.shape)).SerializeToString())
    np.savez(folder / "x.npz", x=x)
    tfgraft("compile", folder / "original", "-o", folder / "compiled", "--backend=native", "--no-verify")
    one, *more = (
        tfgraft("bench", folder / "compiled", "--callers", callers)["models"][0]["calls_per_second"]
        for callers in (1, len(CORES), 4 * len(CORES))
    )
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, CORES[-1:])
            seconds = race(folder, ["TensorFlow", "OpenVINO", "tfgraft"])
        finally:
            busy.kill()
    ratios = [*(each / one for each in more), seconds["OpenVINO"] / seconds["tfgraft"]]
    return f"| {name} | {one:.3g} | " + " | ".join(f"{ratio:.2f}x" for ratio in ratios) + " |"


if __name__ == "__main__":
    print("| Model | Calls a second | A caller for each core | Four for each | Over OpenVINO, with a busy core |")
    for model in sys.argv[1:] or ["ResNet50", "MobileNetV2", "BERT"]:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure_under_load(model, Path(scratch)), flush=True)
