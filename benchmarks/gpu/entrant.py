"""One contender on one network, in a process of its own."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gpu.networks import RACED, Network
from gpu.ours import CompiledNetwork

Call = Callable[[Sequence[Any]], Any]
OURS = "tfgraft"
CONTENDERS = (OURS, "xla", "pytorch", "torch.compile")
SHRINK_OF_REHEARSAL = 7
NEW_BATCHES = (2, 3, 5, 6, 7)


@dataclass(frozen=True)
class Heat:
    """What all the contenders of two rows of the table run."""

    kit: Path
    name: str
    precision: str
    seconds: float
    is_rehearsal: bool

    def network(self) -> Network:
        return RACED[self.name][0](SHRINK_OF_REHEARSAL if self.is_rehearsal else 1)

    def batches(self) -> tuple[int, int]:
        return 1, 2 if self.is_rehearsal else RACED[self.name][1]


class Timing(NamedTuple):
    seconds: float
    # Of the answer to the first inputs.
    first_row: Any


@dataclass
class Entrant:
    heat: Heat
    network: Network
    # By batch: the ways in which the contender can be called, of which the quickest counts.
    ways: dict[int, list[Call]] = field(default_factory=dict)
    ours: CompiledNetwork | None = None


entrant: Entrant


def pytorch_ways(heat: Heat, network: Network, device: str, compiles: bool) -> dict[int, list[Call]]:
    from gpu import pytorch

    model = pytorch.model_of(network, heat.precision, device, compiles)
    if heat.is_rehearsal:
        return {rows: [pytorch.eager(model, device)] for rows in heat.batches()}
    return {
        rows: [pytorch.replayed(model, network.draw_inputs(rows, 0), is_pinned) for is_pinned in (False, True)]
        for rows in heat.batches()
    }


def prepare(contender: str, heat: Heat) -> None:
    """Compiles and tunes for both batches."""
    global entrant
    entrant = Entrant(heat, heat.network())
    device = "cpu" if heat.is_rehearsal else "cuda"
    if contender == OURS:
        entrant.ours = CompiledNetwork(heat.kit, entrant.network, heat.precision, "cuda")
        entrant.ways = {rows: [entrant.ours] for rows in heat.batches()}
    elif contender == "xla":
        from gpu import xla

        model = xla.jitted(entrant.network, heat.precision, device)
        entrant.ways = {rows: [model] for rows in heat.batches()}
    else:
        entrant.ways = pytorch_ways(heat, entrant.network, device, contender == "torch.compile")
    for rows, ways in entrant.ways.items():
        for call in ways:
            call(entrant.network.draw_inputs(rows, 0))


def reference_row(heat: Heat) -> Any:
    """From the CPU engine, in float32."""
    network = heat.network()
    return CompiledNetwork(heat.kit, network, "float32", "cpu")(network.draw_inputs(1, 0))[0]


def seconds_of(call: Call, inputs: Sequence[Any]) -> float:
    start = time.perf_counter()
    call(inputs)
    return time.perf_counter() - start


def time_batch(rows: int) -> Timing:
    """On two inputs in turn. The first third of the calls lets the GPU's clock rise, and does not count."""
    requests = [entrant.network.draw_inputs(rows, seed) for seed in range(2)]
    timings = []
    for call in entrant.ways[rows]:
        samples: list[float] = []
        while len(samples) < (1 if entrant.heat.is_rehearsal else 15) or sum(samples) < entrant.heat.seconds:
            samples.append(seconds_of(call, requests[len(samples) % 2]))
        timings.append(Timing(statistics.median(samples[len(samples) // 3 :]), call(requests[0])[0]))
    if entrant.ours:
        entrant.ours.require_gpu()
    return min(timings, key=lambda timing: timing.seconds)


def time_new_shapes() -> list[float]:
    """tfgraft's first call at batches that it has not met."""
    assert entrant.ours
    batches = (3,) if entrant.heat.is_rehearsal else NEW_BATCHES
    return [seconds_of(entrant.ours, entrant.network.draw_inputs(rows, 0)) for rows in batches]
