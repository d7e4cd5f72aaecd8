"""usage: peers.py CHART.svg [MODEL...]    The latency of `tfgraft compile` beside each peer, all in float32."""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from common import MODELS, build, draw_inputs, export, freeze, tfgraft

COLOURS = {
    "TensorFlow": "#9aa5b1",
    "frozen+oneDNN": "#52606d",
    "XLA": "#e9a23b",
    "OpenVINO": "#5b9bd5",
    "ONNX Runtime": "#b07cc6",
    "tfgraft": "#1b8a5a",
    "tfgraft alone": "#6fd6a3",
}
PEERS = list(COLOURS)[:-2]
BATCHES = {"DLRM": (64, 1024)}
TURNS = 5
Row = dict[str, float]


def race(folder: Path, kinds: list[str], tolerance: float = 1e-3) -> Row:
    """A process for each, so that none shares another's threads. They take turns."""
    with ExitStack() as stack:
        pipes = {}
        for kind in kinds:
            words = [sys.executable, str(Path(__file__).with_name("contender.py")), kind, str(folder)]
            process = stack.enter_context(
                subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            assert process.stdin
            assert process.stdout
            pipes[kind] = process.stdin, process.stdout
        for kind, (_, replies) in pipes.items():
            replies.readline()
            got, want = (np.load(folder / f"{each}.npy") for each in (kind, "TensorFlow"))
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(), err_msg=kind)
        turns: dict[str, list[float]] = {kind: [] for kind in pipes}
        for _ in range(TURNS):
            for kind, (requests, replies) in pipes.items():
                time.sleep(0.05)  # Lets the last one's threads stop spinning.
                print(file=requests, flush=True)
                turns[kind].append(float(replies.readline()))
    return {kind: median(own) for kind, own in turns.items()}


def chart(rows: dict[str, Row]) -> str:
    """A dot for each contender, at its speed over TensorFlow's on a log scale."""
    height = 70 + 26 * len(rows)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" style="font: 13px sans-serif">']
    parts.append('<rect width="100%" height="100%" fill="#fff"/>')

    def place(ratio: float) -> int:
        return round(440 + 75 * math.log2(ratio))

    for ratio in (0.125, 0.25, 0.5, 1, 2, 4, 8, 16):
        parts.append(f'<path d="M{place(ratio)} 36V{height - 26}" stroke="#dde1e6"/>')
        parts.append(f'<text x="{place(ratio)}" y="{height - 10}" text-anchor="middle">{ratio}x</text>')
    parts.append(f'<text x="8" y="{height - 10}">Speed over TensorFlow</text>')
    for i, (kind, colour) in enumerate(COLOURS.items()):
        parts.append(f'<circle cx="{14 + 108 * i}" cy="16" r="6" fill="{colour}"/>')
        parts.append(f'<text x="{24 + 108 * i}" y="21">{kind}</text>')
    for i, (label, row) in enumerate(rows.items()):
        y = 52 + 26 * i
        parts.append(f'<text x="8" y="{y + 5}">{label}</text>')
        for kind, colour in COLOURS.items():
            parts.append(f'<circle cx="{place(row["TensorFlow"] / row[kind])}" cy="{y}" r="6" fill="{colour}"/>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    rows: dict[str, Row] = {}
    print(f"| Model, batch | Weights | {' | '.join(COLOURS)} | tfgraft over the best peer |")
    for name in sys.argv[2:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            folder, (network, sample) = Path(scratch), build(name)
            export(network, sample, folder / "original")
            (folder / "frozen.pb").write_bytes(freeze(network, [None, *sample.shape[1:]]).SerializeToString())
            for batch in BATCHES.get(name, (1, 16)):
                np.savez(folder / "x.npz", x=draw_inputs(network, batch))
                for out, flags in (("compiled", []), ("standalone", ["--for=standalone"])):
                    tfgraft(
                        "compile",
                        folder / "original",
                        "-o",
                        folder / out,
                        "--samples",
                        folder / "x.npz",
                        "--force",
                        *flags,
                    )
                row = rows[f"{name}, {batch}"] = race(folder, list(COLOURS))
                cells = " | ".join(
                    f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:.0f}" for seconds in row.values()
                )
                lead = min(row[peer] for peer in PEERS) / row["tfgraft"]
                print(
                    f"| {name}, {batch} | {network.count_params() / 1e6:.1f} M | {cells} | {lead:.2f}x |",
                    flush=True,
                )
    for peers in (PEERS[:2], PEERS):
        mean = geometric_mean(min(row[peer] for peer in peers) / row["tfgraft"] for row in rows.values())
        print(f"{mean:.2f}x the best of {', '.join(peers)}")
    Path(sys.argv[1]).write_text(chart(rows))


if __name__ == "__main__":
    main()
