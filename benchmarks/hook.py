"""What the process-wide hook gains on an unmodified training script, and costs plain Python."""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import torch

import framejit

TRAIN = Path(__file__).parents[1] / "examples" / "train.py"
LOSS_TOLERANCE = 1e-4


class Point:
    def __init__(self, x: int) -> None:
        self.x = x

    @property
    def double(self) -> int:
        return 2 * self.x

    def plus(self, other: int) -> int:
        return self.double + other


def arithmetic() -> object:
    total = 0
    for number in range(20_000):
        total += number * number % 7
    return total


def recursion(n: int = 19) -> int:
    return n if n < 2 else recursion(n - 1) + recursion(n - 2)


def methods() -> object:
    return [Point(number).plus(1) for number in range(5_000)]


def generators() -> object:
    def evens(limit: int) -> Iterator[int]:
        for number in range(limit):
            yield 2 * number

    return sum(number + 1 for number in evens(10_000))


def library_code() -> object:
    record = logging.makeLogRecord({"msg": "step %d", "args": (1,)})
    lines = [logging.Formatter("%(levelname)s %(message)s").format(record) for _ in range(200)]
    return json.dumps([{"line": line} for line in lines], indent=1)


PLAIN_PYTHON: list[Callable[[], object]] = [
    arithmetic,
    recursion,
    methods,
    generators,
    library_code,
]


# These are generators because the hook must not compile them, as it does not a program's main loop.
def alone(work: Callable[[], object]) -> Iterator[object]:
    yield [work() for _ in range(10)]


def between_tensors(work: Callable[[], object]) -> Iterator[object]:
    yield [(torch.empty(1), work()) for _ in range(10)]


def short_calls() -> Iterator[object]:
    """The worst case: the loop that makes tensors also makes each of the calls."""
    point = Point(1)
    yield [(torch.empty(1), [point.plus(n) for n in range(5_000)]) for _ in range(10)]


def slowdown(loop: Callable[[], Iterator[object]], rounds: int) -> float:
    def lap(prepare: Callable[[], None]) -> float:
        prepare()
        list(loop())  # CPython specialises its bytecode anew
        start = time.thread_time()
        list(loop())
        return time.thread_time() - start

    try:
        return median(lap(framejit.install) / lap(framejit.uninstall) for _ in range(rounds))
    finally:
        framejit.uninstall()


def report_plain_python(rounds: int) -> None:
    print("| Time under the hook, over time without | Alone | Between tensor operators |")
    print("|---|---|---|")
    for work in PLAIN_PYTHON:
        ratios = (slowdown(partial(loop, work), rounds) for loop in (alone, between_tensors))
        print(f"| `{work.__name__}` | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")
    print(f"| `short_calls` | | {slowdown(short_calls, rounds):.2f} |")
    assert framejit.stats()["calls"] == 0, "the hook compiled what should have stayed plain Python"


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    last_epoch_seconds: float
    losses: list[float]


def train(*launcher: str, epochs: int) -> Run:
    before, start = os.times(), time.perf_counter()
    command = [sys.executable, *launcher, str(TRAIN), "--epochs", str(epochs)]
    output = subprocess.check_output(command, text=True)
    after, seconds = os.times(), time.perf_counter() - start
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    rows = re.findall(r"loss ([\d.]+),.* ([\d.]+) s", output)
    return Run(seconds, cpu, float(rows[-1][1]), [float(loss) for loss, _ in rows])


def report_training(runs: int, epochs: int) -> None:
    pairs = [(train(epochs=epochs), train("-m", "framejit", epochs=epochs)) for _ in range(runs)]
    print(f"\n| `{TRAIN.name}` under `python -m framejit` | |\n|---|---|")
    for label, field in (
        ("the whole process", "seconds"),
        ("the whole process, in CPU time", "cpu_seconds"),
        ("the last epoch", "last_epoch_seconds"),
    ):
        ratio = median(getattr(plain, field) / getattr(hooked, field) for plain, hooked in pairs)
        print(f"| Speed-up of {label} | {ratio:.2f} |")
    difference = max(
        abs(got - want) / want
        for plain, hooked in pairs
        for got, want in zip(hooked.losses, plain.losses, strict=True)
    )
    print(f"| Largest relative difference in a loss | {difference:.0e} |")
    if difference > LOSS_TOLERANCE:
        sys.exit("error: the losses differ from eager's")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hook", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="of each plain Python workload")
    parser.add_argument("--runs", type=int, default=3, help="of the script, each way")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    if args.rounds:
        report_plain_python(args.rounds)
    if args.runs:
        report_training(args.runs, args.epochs)


if __name__ == "__main__":
    main()
