"""usage: standalone.py [latency] [start] [memory]    What a model costs when it runs without TensorFlow."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import keras
import numpy as np
from common import build, draw_inputs, export, freeze, tfgraft
from decoding import export_decoder
from peers import race

PEERS = ["OpenVINO", "ONNX Runtime"]
OURS = ["tfgraft alone", "tfgraft alone, by method"]


def mlp() -> Any:
    """So small that the cost of a call is everything."""
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input([30]), *layers])


def prepare(name: str, folder: Path) -> Path:
    """Writes the model, its compiled form and a request of one row, unless they are there."""
    if folder.exists():
        return folder
    folder.mkdir()
    if name == "Decoder":
        export_decoder(folder / "original", folder / "x.npz")
    else:
        network, sample = build(name, mlp if name == "MLP" else None)
        export(network, sample, folder / "original")
        (folder / "frozen.pb").write_bytes(freeze(network, [None, *sample.shape[1:]]).SerializeToString())
        np.savez(folder / "x.npz", x=draw_inputs(network, 1))
    flags = ["--for=standalone", "--backend=native", "--no-verify"]
    tfgraft("compile", folder / "original", "-o", folder / "standalone", *flags)
    return folder


def first_answer(host: str, folder: Path, model: str) -> tuple[float, Any]:
    """The seconds from the start of a process to its first answer, and its memory."""
    words = [sys.executable, Path(__file__).with_name("first_answer.py"), host, folder / model, folder / "x.npz"]
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        return time.perf_counter() - start, json.loads(process.stdout.readline())


def latency(scratch: Path) -> None:
    row = race(prepare("MLP", scratch / "MLP"), ["TensorFlow", *PEERS, *OURS])
    cells = " | ".join(f"{1e6 * seconds:.3g}" for seconds in row.values())
    print(f"| {' | '.join(row)} | Over the best peer |")
    print(f"| {cells} | {min(row[peer] for peer in PEERS) / row[OURS[0]]:.2f}x |", flush=True)


def start(scratch: Path) -> None:
    folder = prepare("ResNet50", scratch / "ResNet50")
    for host, model, runs in (("alone", "standalone", 9), ("session", "original", 3)):
        seconds = median(first_answer(host, folder, model)[0] for _ in range(runs))
        print(f"ResNet50, {host}: {seconds:.2f} s from the start of Python to the first answer", flush=True)


def memory(scratch: Path) -> None:
    print("| MB | Packed weights | Alone | Its peak | In TensorFlow: compiled | Original | Optimised |")
    for name in ("ResNet50", "Decoder"):
        folder = prepare(name, scratch / name)
        tfgraft("optimize", folder / "original", "-o", folder / "optimized", "--force")
        alone = first_answer("alone", folder, "standalone")[1]
        inside = [first_answer("session", folder, model)[1] for model in ("standalone", "original", "optimized")]
        sizes = [alone["packed"], alone["resident"], alone["peak"], *(each["resident"] for each in inside)]
        print(f"| {name} | {' | '.join(f'{size / 1e6:.0f}' for size in sizes)} |", flush=True)


if __name__ == "__main__":
    parts = {"latency": latency, "start": start, "memory": memory}
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:] or parts:
            parts[part](Path(temporary))
