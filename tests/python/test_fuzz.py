"""The differential fuzzer in tests/fuzz: a slice of its programs, and proof that it can fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import framejit
from judge import judge
from shrinker import shrink
from writer import write_program

TESTS = Path(__file__).parents[1]
PROGRAMS = 300


def fuzz(*arguments):
    path = os.pathsep.join(str(TESTS / name) for name in ("python", "conformance"))
    command = [sys.executable, TESTS / "fuzz/fuzz.py", *arguments]
    return subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )


def program_of(*lines, dtype="float32"):
    return "\n".join(
        [
            "settings = {}",
            "def program(x, s):",
            *(f"    {line}" for line in lines),
            "def calls(run):",
            f"    run(data([2, 3], {dtype!r}, 0), State())",
        ]
    )


@pytest.mark.simulated
def test_random_programs_match_eager():
    finished = fuzz("--count", str(PROGRAMS))
    assert finished.returncode == 0, finished.stdout + finished.stderr
    counts = {name: int(count) for count, name in re.findall(r" +(\d+) (.*)", finished.stdout)}
    assert counts["replayed a trace"] > 0.7 * PROGRAMS
    assert counts["replayed kernels: cpu"] > 0.2 * PROGRAMS
    for event in ("replayed kernels: simulator", "was forced out midway", "computed gradients"):
        assert counts[event] > 0.04 * PROGRAMS


def test_a_planted_fault_is_found_and_shrunk():
    def lose_appends_in_replays(result, *arguments):
        if framejit.stats()["replays"]:
            arguments[-1].kept.clear()
        return result

    def fails(source):
        return judge(source, lose_appends_in_replays)["outcome"] == "diverged"

    sources = (write_program(seed) for seed in range(200))
    found = next(source for source in sources if "kept" in source and fails(source))
    small = shrink(found, fails)
    assert "kept" in judge(small, lose_appends_in_replays)["detail"]
    assert judge(small)["outcome"] == "agreed"
    assert re.search(r"def program.*\n( +. = .\n)? +s.kept.append\(.\)\n+def calls", small), small
    assert small.count("run(") == 2


@pytest.mark.parametrize(
    ("line", "change", "difference"),
    [
        ("return x + 1", lambda y, *_: torch.nextafter(y, y + 1), "values"),
        ("return x + 1", lambda y, *_: y.double(), "dtype"),
        ("return x + 1", lambda y, *_: y.t().contiguous().t(), "strides"),
        ("return x[:]", lambda y, *_: y.clone(), "storage"),
        ("return s.items", lambda items, *_: list(items), "again"),
        ("return 1", lambda *_: True, "result"),
        ("return 1", lambda one, x, s: (x.add_(0), one)[1], "versions"),
        ("return None", lambda *_: print(end=" "), "printed"),
        ("return 1", lambda *_: torch.rand(1).numel(), "random"),
        ("return KeyError(1)", lambda *_: KeyError(2), "message"),
    ],
)
def test_each_kind_of_difference_is_seen(line, change, difference):
    verdict = judge(program_of(line), change)
    assert verdict["outcome"] == "diverged"
    assert difference in verdict["detail"]


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("return (x / 4).sum()", "diverged"),
        ("return x / 7", "diverged"),
        ("return (x / 7).sum()", "inexact"),
        ("return (x * 4097) @ (x.t() * 4097)", "inexact"),
    ],
)
def test_only_a_sum_that_rounds_excuses_a_difference(line, outcome):
    assert judge(program_of(line), lambda y, *_: y * 2 + 1)["outcome"] == outcome


def test_a_crash_is_survived_and_shrunk(tmp_path):
    file = tmp_path / "crash.py"
    file.write_text(program_of("s.count = 5", "sys.modules['os']._exit(3)"))
    finished = fuzz("--file", file)
    assert finished.returncode == 1
    assert "crashed: its process ended with status" in finished.stdout
    assert "_exit" in finished.stdout
    assert "s.count" not in finished.stdout
