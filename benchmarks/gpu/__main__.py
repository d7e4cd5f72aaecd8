"""Times tfgraft, XLA, PyTorch and torch.compile on a GPU, from host array to host array, and checks their answers.

The contenders of a few networks compile side by side, and are then timed one at a time. Each row is printed as soon as
it is known. The exit status is 1 if a contender fails or answers wrongly, since the table then lacks its figure.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing.pool import AsyncResult, Pool
from pathlib import Path
from typing import Any

import numpy as np

from gpu import entrant
from gpu.entrant import CONTENDERS, OURS, Heat
from gpu.networks import NETWORKS, RACED

# The most relative L2 error of a right answer.
BOUNDS = {"float32": 1e-4, "tf32": 1e-2, "float16": 2e-2, "bfloat16": 0.2}
LONGEST_TIMING = 120
ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


class Race:
    def __init__(self, contenders: list[str], patience: float) -> None:
        self.contenders, self.patience = contenders, patience
        self.faults: list[str] = []
        # By precision, and by whether the batch is 1.
        self.leads: dict[tuple[str, bool], list[float]] = {}

    def outcome(self, result: AsyncResult[Any], seconds: float, title: str) -> tuple[bool, Any]:
        """Whether the call returned in time, and what."""
        try:
            return True, result.get(max(seconds, 0))
        except Exception as error:
            self.note_fault(f"{title}: {error!r}")
            return False, None

    def note_fault(self, fault: str) -> None:
        self.faults.append(fault)
        print(fault, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def prepared(self, heats: list[Heat]) -> Iterator[dict[Heat, dict[str, Pool]]]:
        """A process for each contender that got ready, by heat."""
        ready: dict[Heat, dict[str, Pool]] = {heat: {} for heat in heats}
        with contextlib.ExitStack() as processes:
            pools = {
                (heat, contender): processes.enter_context(multiprocessing.get_context("spawn").Pool(1))
                for heat in heats
                for contender in self.contenders
            }
            started = {key: pool.apply_async(entrant.prepare, (key[1], key[0])) for key, pool in pools.items()}
            deadline = time.monotonic() + self.patience
            for (heat, contender), result in started.items():
                if self.outcome(result, deadline - time.monotonic(), f"{contender} on {heat.name}")[0]:
                    ready[heat][contender] = pools[heat, contender]
                else:
                    pools[heat, contender].terminate()
            yield ready

    def time_row(self, heat: Heat, rows: int, pools: dict[str, Pool], reference: Any) -> None:
        seconds, errors = {}, {}
        for contender, pool in pools.items():
            title = f"{contender} on {heat.name}, batch {rows}"
            is_timed, timing = self.outcome(pool.apply_async(entrant.time_batch, (rows,)), LONGEST_TIMING, title)
            if not is_timed:
                continue
            errors[contender] = np.linalg.norm(timing.first_row - reference) / np.linalg.norm(reference)
            if errors[contender] <= BOUNDS[heat.precision]:
                seconds[contender] = timing.seconds
            else:
                self.note_fault(f"{title}: its error is {errors[contender]:.1e}")
        cells = [f"{1e3 * seconds[each]:.3f} ({errors[each]:.0e})" if each in seconds else "" for each in CONTENDERS]
        peers = [each for contender, each in seconds.items() if contender != OURS]
        lead = min(peers) / seconds[OURS] if peers and OURS in seconds else None
        if lead:
            self.leads.setdefault((heat.precision, rows == 1), []).append(lead)
        print_row(f"{heat.name}, {rows}", heat.precision, *cells, f"{lead:.2f}" if lead else "")

    def run(self, heats: list[Heat]) -> dict[Heat, list[float]]:
        """Returns the seconds of tfgraft's first calls at new shapes."""
        new_shapes = {}
        references = {heat: entrant.reference_row(heat) for heat in heats}
        with self.prepared(heats) as ready:
            for heat, pools in ready.items():
                for rows in heat.batches():
                    self.time_row(heat, rows, pools, references[heat])
                if OURS in pools:
                    timed = pools[OURS].apply_async(entrant.time_new_shapes)
                    new_shapes[heat] = self.outcome(timed, LONGEST_TIMING, f"new shapes of {heat.name}")[1]
        return {heat: seconds for heat, seconds in new_shapes.items() if seconds}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench-gpu", description=__doc__)
    parser.add_argument("--kit", type=Path, required=True, help="the folder that ./run gpu-kit wrote")
    parser.add_argument("--networks", nargs="+", choices=RACED, default=list(NETWORKS))
    parser.add_argument("--precisions", nargs="+", choices=BOUNDS, default=["float32", "float16"])
    parser.add_argument("--peers", nargs="*", choices=CONTENDERS[1:], default=CONTENDERS[1:])
    parser.add_argument("--seconds", type=float, default=0.3, help="of each timing")
    parser.add_argument("--patience", type=float, default=180, help="the seconds that a contender may compile for")
    together = max((os.cpu_count() or 1) // len(CONTENDERS), 1)
    parser.add_argument("--together", type=int, default=together, help="how many networks compile at once")
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny networks, and peers on the CPU; times mean nothing"
    )
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    os.environ.update(ENVIRONMENT)
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=False)
    heats = [
        Heat(options.kit, name, precision, options.seconds, options.rehearse)
        for precision in options.precisions
        for name in options.networks
    ]
    race, new_shapes = Race([OURS, *options.peers], options.patience), {}
    print("Median ms, with the relative L2 error of the first row against the CPU engine in float32.\n")
    print_row("Network, batch", "Precision", *CONTENDERS, "Over the best peer")
    print_row(*["---"] * (len(CONTENDERS) + 3))
    for first in range(0, len(heats), options.together):
        new_shapes.update(race.run(heats[first : first + options.together]))
    print()
    for (precision, is_single), leads in race.leads.items():
        batch = "batch 1" if is_single else "the large batch"
        mean = statistics.geometric_mean(leads)
        print(f"In {precision} at {batch}: {mean:.2f}x over {len(leads)} networks, and {min(leads):.2f}x at least.")
    for heat, seconds in new_shapes.items():
        median, most = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
        print(f"A new shape of {heat.name} in {heat.precision}: {median:.1f} ms, and {most:.1f} at most.")
    print(*race.faults, sep="\n")
    return 1 if race.faults else 0


if __name__ == "__main__":
    sys.exit(main())
