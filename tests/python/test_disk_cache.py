"""Processes share kernels on disk. tests/cpp/object_cache_test.cpp has the other mishaps."""

import subprocess
import sys

import pytest

import framejit

PROGRAM = """
import framejit, torch
torch.manual_seed(0)
def step(x):
    return (x.sin() * x.atan()).softmax(-1) + 1
fast, x = framejit.compile(step), torch.randn(33, 65)
for _ in range(2):
    torch.testing.assert_close(fast(x), step(x))
assert framejit.stats()["kernels"] and framejit.stats()["replays"]
"""


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEJIT_CACHE_DIR", str(tmp_path))
    return lambda: {file: file.stat().st_ino for file in tmp_path.glob("kernels/llvmcache-*")}


def test_processes_that_race_leave_entries_that_a_later_one_loads(entries):
    racers = [subprocess.Popen([sys.executable, "-c", PROGRAM]) for _ in range(2)]
    assert [racer.wait() for racer in racers] == [0, 0]
    first = entries()
    assert first
    exec(PROGRAM, {})
    assert entries() == first


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:200] + bytes(64) + data[264:]]
)
def test_damaged_entries_are_compiled_again(entries, damage):
    exec(PROGRAM, {})
    whole = {file: file.read_bytes() for file in entries()}
    assert whole
    for file, data in whole.items():
        file.write_bytes(damage(data))
    framejit.reset()
    exec(PROGRAM, {})
    assert {file: file.read_bytes() for file in entries()} == whole
