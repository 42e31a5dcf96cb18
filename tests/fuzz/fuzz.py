"""Compares random programs with eager PyTorch, and prints a small version of any that differs."""

import argparse
import gc
import os
import sys
from collections import Counter
from pathlib import Path

import torch
from isolation import verdicts_of

from judge import judge
from shrinker import shrink
from writer import write_program

SECONDS_PER_PROGRAM = 300
SEEDS_PER_REPORT = 1000
PASSING = {"agreed", "inexact"}


def judge_apart(items, source_of):
    def crashed(reason):
        return {"outcome": "crashed", "detail": reason}

    return verdicts_of(items, lambda item: judge(source_of(item)), crashed, SECONDS_PER_PROGRAM)


def shrunk(source, outcome):
    """A process for each try is slow, so only crashes get that."""

    def crashes(text):
        (verdict,) = judge_apart([text], str)
        return verdict["outcome"] == outcome

    def shrink_divergence(text):
        return shrink(text, lambda each: judge(each)["outcome"] == outcome)

    if outcome == "crashed":
        return shrink(source, crashes)
    (result,) = verdicts_of([source], shrink_divergence, lambda _: source, SECONDS_PER_PROGRAM)
    return result


def report(name, source, verdict, shrinks):
    if shrinks and verdict["outcome"] in ("diverged", "crashed"):
        source = shrunk(source, verdict["outcome"])
        (verdict,) = judge_apart([source], str)
        print(source)
    print(f"# {name} {verdict['outcome']}: {verdict.get('detail')}", flush=True)


def run_seeds(seeds, shrinks):
    outcomes, counts = Counter(), Counter()
    for start in range(0, len(seeds), SEEDS_PER_REPORT):
        part = seeds[start : start + SEEDS_PER_REPORT]
        for seed, verdict in zip(part, judge_apart(part, write_program), strict=True):
            outcomes[verdict["outcome"]] += 1
            counts.update(verdict.get("counts", []))
            if verdict["outcome"] != "agreed":
                report(f"seed {seed}", write_program(seed), verdict, shrinks)
        totals = ", ".join(f"{count} {name}" for name, count in outcomes.most_common())
        print(f"seeds {seeds.start} to {part.stop}: {totals}", flush=True)
    for name, count in counts.most_common():
        print(f"{count:8} {name}")
    return outcomes.keys() <= PASSING


def run_file(path, shrinks):
    source = path.read_text()
    (verdict,) = judge_apart([source], str)
    report(path, source, verdict, shrinks)
    return verdict["outcome"] in PASSING


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100_000, help="how many programs")
    parser.add_argument("--file", type=Path, help="run a program that was printed, instead")
    parser.add_argument("--show", action="store_true", help="only print the first seed's program")
    parser.add_argument("--no-shrink", dest="shrinks", action="store_false", help="only name seeds")
    options = parser.parse_args()
    if options.show:
        print(write_program(options.start))
        return True
    torch.set_num_threads(1)
    gc.freeze()
    os.environ["FRAMEJIT_CACHE_DIR"] = os.devnull  # These kernels are not worth keeping.
    if options.file:
        return run_file(options.file, options.shrinks)
    return run_seeds(range(options.start, options.start + options.count), options.shrinks)


if __name__ == "__main__":
    sys.exit(not main())
