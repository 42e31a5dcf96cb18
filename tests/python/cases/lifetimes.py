"""Generators, files and guard objects end when eager ends them."""

import gc
import tempfile
import weakref
from types import SimpleNamespace

import torch


def case_abandoned_generator_restores_grad_mode(jit):
    """A generator dropped inside `no_grad` leaves it at once, so later operators get gradients."""

    def candidates(x):
        with torch.no_grad():
            yield x * 2
            yield x * 3

    def step(x):
        first = next(candidates(x))
        return first * x

    step = jit(step)
    return [step(torch.randn(3, requires_grad=True)) for _ in range(4)]


def case_break_runs_the_generators_finally(jit):
    """`break` closes the loop's generator before the next statement."""
    state = SimpleNamespace(scale=1)

    def boosted(x):
        state.scale = 5
        try:
            yield x * 2
            yield x * 3
        finally:
            state.scale = 1

    def first(x):
        for item in boosted(x):
            break
        return item * state.scale

    first = jit(first)
    return [first(torch.randn(3)) for _ in range(4)]


def case_dropped_file_is_flushed(jit):
    """`open(path, "w").write(text)` has reached the file by the next statement."""

    def round_trip(x, path):
        open(path, "w").write("3")
        return x * int(open(path).read() or 0)

    round_trip = jit(round_trip)
    with tempfile.TemporaryDirectory() as folder:
        return [round_trip(torch.randn(2), f"{folder}/scale") for _ in range(4)]


def case_guard_object_ends_with_its_frame(jit):
    """A torch guard held in a helper's local stops applying when the helper returns."""

    def untracked(x):
        guard = torch._C._AutoDispatchBelowAutograd()  # noqa: F841
        return x * 2

    both = jit(lambda x: (untracked(x), x * 2))
    return [both(torch.randn(3, requires_grad=True)) for _ in range(4)]


def case_frozenset_of_objects(jit):
    """The members of a frozenset are not constants, and a trace does not keep them alive."""

    class Term:
        weight = 1

    term = Term()
    term.weight = 2
    terms = frozenset([term])
    scale = jit(lambda x, terms: x * sum(t.weight for t in terms) * len(terms))
    results = [scale(torch.ones(2), terms) for _ in range(3)]
    term.weight = 4
    results.append(scale(torch.ones(2), terms))
    alive = weakref.ref(term)
    del term, terms
    gc.collect()
    return results, alive() is None
