"""What a worker process does: one workload under one compiler."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.catalog import ALL_OF_FRAMEJIT, COMPILERS, WORKLOADS
from benchmarks.results import save_result

type Row = dict[str, Any]  # what is known about one workload under one compiler

COUNTERS = ("calls", "replays", "recordings", "side_exits", "residual_calls", "graphs", "kernels")


@dataclass(frozen=True)
class Settings:
    device: str
    rounds: int
    round_seconds: float
    timeout: float
    cache_dir: Path | None
    starts_again: bool = False


def phases(name: str, compiler: str, folder: Path, settings: Settings) -> Iterator[Row]:
    """A worker's life, pausing after the cold start, after each round, and at the end.

    Cold time is importing the compiler, applying `jit`, and the first steps.
    """
    device, laps = torch.device(settings.device), []

    def timed[T](fn: Callable[..., T], *args: Any) -> T:
        torch.get_device_module(device).synchronize(device)
        start = time.perf_counter()
        result = fn(*args)
        torch.get_device_module(device).synchronize(device)
        laps.append(time.perf_counter() - start)
        return result

    def run(count: int) -> None:
        once = step.run
        for _ in range(count):
            once()

    def keep(label: str, count: int) -> None:
        for index in range(count):
            save_result(timed(step.run), step.tolerance, folder / f"{label}_{index}.pt")

    jit = timed(COMPILERS[compiler])
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)
    step = WORKLOADS[name](lambda fn: timed(jit, fn), device)
    period = step.period
    keep("cold_step", max(3, 2 * period))
    if compiler.startswith("inductor") and device.type == "cpu":
        _assert_inductor_is_vectorised()
    yield {"cold_s": sum(laps)}

    stats: Callable[[], Row] = (
        sys.modules["framejit"].stats if compiler in ALL_OF_FRAMEJIT else dict
    )
    before, steps, count, rounds = stats(), 0, period, []
    for _ in range(1 + settings.rounds):  # the first only finds out how many steps fill a round
        run(1)  # wake the threads and refill the caches
        timed(run, count)
        rounds.append(laps[-1] / count)
        steps += 1 + count
        count = period * max(1, round(settings.round_seconds / rounds[-1] / period))
        yield {}
    row = {key: value - before[key] for key, value in stats().items() if key in COUNTERS}
    row["rss_mb"] = _peak_memory_mb()
    if device.type == "cuda":  # reserved, as the pool of a CUDA graph is not counted as allocated
        row["device_mb"] = torch.cuda.max_memory_reserved(device) >> 20
    if not step.stateful:  # what was timed may not be what ran at first
        run(period - steps % period)
        keep("steady_step", period)
    if step.streamed_inputs:
        streamed = tree_leaves((step.streamed_inputs, step.run()))
        row["streamed_mb"] = sum(tensor.nbytes for tensor in streamed) / 1e6
    yield {**row, "steps": steps, "step_ms": 1e3 * median(rounds[1:]), "rounds_s": rounds[1:]}


def _assert_inductor_is_vectorised() -> None:
    """When its probe for vector instructions fails, Inductor is silently 5 to 15 times slower."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    assert pick_vec_isa(), "Inductor emits scalar code here, so comparing with it would be unfair"


def _peak_memory_mb() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
