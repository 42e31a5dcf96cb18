"""Makes the guards of a trace fail one at a time, so that every exit's snapshot gets used."""

import contextlib
import itertools
import random

import framejit
from differential import assert_case_matches_eager, stats_since
from framejit import _C


class Sweep:
    """The guards to force in one call: `guard` is the next, and None once there are no more."""

    def __init__(self, guards):
        self._guards = guards
        self.guard = next(guards)
        self.fired = 0

    def advance(self, fired):
        self.fired += fired
        try:
            self.guard = self._guards.send(fired)
        except StopIteration:
            self.guard = None

    @contextlib.contextmanager
    def forcing_next_guard(self):
        _C.force_exit(self.guard)
        try:
            yield
        finally:
            fired = not _C.force_exit_pending()
            _C.force_exit(0)
            self.advance(fired)


class GuardSampler:
    def __init__(self, seed, every):
        self._random = random.Random(seed)
        self._every = every

    def sweep(self, sample_size=None):
        return Sweep(self._guards(sample_size))

    def _guards(self, sample_size):
        """Yields guard numbers, and is sent whether the call got as far as that guard."""
        if self._every or sample_size is None:
            guards = itertools.count(1)
        else:
            bound = 16
            while (yield bound):
                bound *= 2
            guards = sorted(self._random.sample(range(1, bound), min(sample_size, bound - 1)))
        for guard in guards:
            if not (yield guard):
                return


def force_exits_in_scenario(twins, turn, sweep):
    while sweep.guard:
        with sweep.forcing_next_guard():
            twins.step(turn, f", guard {sweep.guard} forced")


class _Intercepted:
    """A compiled function or module whose calls run inside a context manager."""

    def __init__(self, compiled, around):
        self._compiled, self._around = compiled, around

    def __call__(self, *args, **kwargs):
        with self._around():
            return self._compiled(*args, **kwargs)

    def __getattr__(self, name):
        return getattr(self._compiled, name)


def _run_case(case, around_call, where="result"):
    """`around_call(index)` gives the context manager for the case's index-th compiled call."""
    framejit.reset()
    indices = itertools.count()

    def jit(fn, **options):
        return _Intercepted(framejit.compile(fn, **options), lambda: around_call(next(indices)))

    assert_case_matches_eager(case, jit, where)


def force_exits_in_case(case, make_sweep):
    """Run the case again and again, forcing exits in the calls that only replay.

    The other calls are the warm-up: nothing is recorded while an exit is armed. Returns the number
    of exits that were forced.
    """
    sweeps = {}

    @contextlib.contextmanager
    def note_if_only_replayed(index):
        before = framejit.stats()
        try:
            yield
        finally:
            change = stats_since(before)
            if change["replays"] and not change["recordings"]:
                sweeps[index] = make_sweep()

    def force_next_guard(index):
        return sweeps[index].forcing_next_guard() if index in guards else contextlib.nullcontext()

    _run_case(case, note_if_only_replayed)
    while guards := {index: sweep.guard for index, sweep in sweeps.items() if sweep.guard}:
        _run_case(case, force_next_guard, f"guard forced in each call {guards}: result")
    return sum(sweep.fired for sweep in sweeps.values())
