"""Runs the same code in eager PyTorch and compiled, and compares what a user could observe."""

import contextlib
import io
import math
import random
from collections import deque
from collections.abc import Mapping

import numpy
import torch

import framejit


def eager(fn, **_options):
    """Takes the place of `framejit.compile` in the run that serves as the oracle."""
    return fn


def seed(value):
    random.seed(value)
    numpy.random.seed(value)
    torch.default_generator.manual_seed(value)


def observe(fn, *args, random_seed=0):
    seed(random_seed)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        returned = fn(*args)
    return {"returned": returned, "printed": printed.getvalue()}


def assert_same(got, want, where="result", **tolerance):
    """Raise AssertionError at the first place where two nested results differ."""
    assert type(got).__name__ == type(want).__name__, (
        f"{where}: {type(got).__name__}, eager gives {type(want).__name__}"
    )
    if isinstance(want, torch.Tensor):
        assert got.requires_grad == want.requires_grad, f"{where}: requires_grad differs"
        torch.testing.assert_close(
            got, want, equal_nan=True, msg=lambda text: f"{where}: {text}", **tolerance
        )
    elif isinstance(want, numpy.ndarray):
        assert_same(torch.tensor(got), torch.tensor(want), where, **tolerance)
    elif isinstance(want, Mapping):
        assert list(got) == list(want), f"{where}: keys {list(got)}, eager gives {list(want)}"
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]", **tolerance)
    elif isinstance(want, (list, tuple, deque)):
        assert len(got) == len(want), f"{where}: {len(got)} items, eager gives {len(want)}"
        for index, pair in enumerate(zip(got, want)):
            assert_same(*pair, f"{where}[{index}]", **tolerance)
    elif isinstance(want, float):
        both_nan = math.isnan(got) and math.isnan(want)
        assert both_nan or math.isclose(got, want, rel_tol=1e-5, abs_tol=1e-6), (
            f"{where}: {got}, eager gives {want}"
        )
    else:
        assert got == want, f"{where}: {got!r}, eager gives {want!r}"


def tolerance_of(subject):
    return getattr(subject, "tolerance", {})


def assert_case_matches_eager(case, jit=framejit.compile, where="result"):
    """A case is `case(jit)`: it wraps things with `jit`, calls them, and returns what it saw."""
    want = observe(case, eager)
    assert_same(observe(case, jit), want, where, **tolerance_of(case))


class Twins:
    """An eager and a compiled instance of a scenario, run in lockstep.

    A scenario is `scenario(jit)`, which returns `step(turn)`. A step puts the state in one of four
    configurations, calls the compiled code, and returns what it saw. Turns may come in any order.
    """

    TURNS = range(4)

    def __init__(self, scenario, jit=framejit.compile):
        self.eager_step = observe(scenario, eager)["returned"]
        self.compiled_step = observe(scenario, jit)["returned"]
        self.tolerance = tolerance_of(scenario)
        self.steps = 0

    def step(self, turn, note=""):
        self.steps += 1
        want = observe(self.eager_step, turn, random_seed=self.steps)
        got = observe(self.compiled_step, turn, random_seed=self.steps)
        assert_same(got, want, f"step {self.steps}, turn {turn}{note}: result", **self.tolerance)

    def step_through_all_turns(self):
        """Repeats record and replay each configuration; alternating then leaves stale traces."""
        for turn in [*sorted([*self.TURNS] * 3), *self.TURNS, *reversed(self.TURNS)]:
            self.step(turn)


def assert_captured():
    stats = framejit.stats()
    assert stats["replays"] > 0, f"no call was served by a trace: {stats}"
    assert stats["fallbacks"] == 0, f"a frame was handed to CPython: {stats}"


def stats_since(before):
    return {name: count - before[name] for name, count in framejit.stats().items()}
