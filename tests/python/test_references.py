"""Traces keep nothing of the user's alive, and replays and exits leak no references."""

import gc
import sys
import weakref

import pytest
import torch
from torch import nn

import framejit
from differential import assert_captured
from forced_exits import GuardSampler
from framejit import _C


class Box:
    def __init__(self, value):
        self.value = value


@pytest.fixture
def without_collector():
    """Memory must come back by reference counting, as it does in eager."""
    gc.disable()
    yield
    gc.enable()


def test_arguments_and_results_die_with_the_call(without_collector):
    fast = framejit.compile(lambda box, x: Box([box.value * x, x.view(-1)]))
    for _ in range(4):
        box, x = Box(torch.randn(3)), torch.randn(3)
        result = fast(box, x)
        references = [weakref.ref(item) for item in (box, box.value, x, result, *result.value)]
        del box, x, result
        assert [reference() for reference in references] == [None] * 6
    assert_captured()


def test_a_temporary_dies_by_the_time_the_call_returns(without_collector):
    deaths = []

    class Mortal:
        def __del__(self):
            deaths.append(1)

    @framejit.compile
    def use_temporary(x):
        temporary = Mortal()
        temporary.value = x + 1
        return temporary.value

    for calls in range(1, 5):
        use_temporary(torch.zeros(2))
        assert len(deaths) == calls


def test_an_overwritten_attribute_dies(without_collector):
    @framejit.compile
    def advance(box):
        box.value = box.value + 1

    box = Box(torch.zeros(2))
    for _ in range(4):
        old = weakref.ref(box.value)
        advance(box)
        assert old() is None
    assert_captured()


def test_dropping_a_compiled_module_frees_it(without_collector):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    fast = framejit.compile(model)
    for _ in range(3):
        fast(torch.randn(3))
        fast.forward(torch.randn(3))
    references = [weakref.ref(item) for item in (fast, model, model[0], model[0].weight)]
    del fast, model
    assert [reference() for reference in references] == [None] * 4


def test_a_live_trace_does_not_keep_a_module_argument(without_collector):
    fast = framejit.compile(lambda model, x: model(x))
    for _ in range(3):
        model = nn.Linear(3, 3)
        fast(model, torch.randn(3))
        references = [weakref.ref(model), weakref.ref(model.weight)]
        del model
        assert [reference() for reference in references] == [None] * 2
    assert framejit.stats()["recordings"] == 1


def test_a_live_trace_does_not_keep_a_callbacks_closure(without_collector):
    def multiplier(weight):
        return lambda x: x * weight

    fast = framejit.compile(lambda callback, x: callback(x))
    for _ in range(3):
        weight = torch.randn(3)
        fast(multiplier(weight), torch.randn(3))
        reference = weakref.ref(weight)
        del weight
        assert reference() is None
    assert_captured()


def test_a_cycle_through_the_wrapper_is_collected():
    model = nn.Linear(3, 3)
    model.forward = framejit.compile(model.forward)
    for _ in range(3):
        model(torch.randn(3))
    reference = weakref.ref(model.weight)
    del model
    gc.collect()
    assert reference() is None


def helper(box, x):
    return box.value if x.sum() > 0 else [box]


def busy(x, box, index):
    held = {"box": box, "pair": (x, box.value)}
    try:
        picked = x.index_select(0, index)
    except IndexError:
        picked = x
    repr(box)
    return helper(held["box"], x * 2), picked, (lambda: held)()


class Watched:
    """Calls `busy`, and counts the references to everything that it touches."""

    def __init__(self):
        self.fast = framejit.compile(busy)
        self.box = Box(torch.ones(2))
        self.inputs = [torch.ones(2), -torch.ones(2)]
        self.indices = [torch.tensor([0]), torch.tensor([9])]

    def call_every_way(self):
        for x in self.inputs:
            for index in self.indices:
                self.fast(x, self.box, index)

    def reference_counts(self):
        gc.collect()
        objects = [self.box, self.box.value, Box, helper, helper.__code__, busy, busy.__code__]
        tensors = [*self.inputs, *self.indices]
        return [*map(sys.getrefcount, objects + tensors), *(t._use_count() for t in tensors)]


def test_reference_counts_are_steady_over_replays_exits_and_errors():
    watched = Watched()
    for _ in range(50):
        watched.call_every_way()
    before, blocks = watched.reference_counts(), sys.getallocatedblocks()
    for _ in range(500):
        watched.call_every_way()
    assert watched.reference_counts() == before
    assert sys.getallocatedblocks() - blocks < 250  # one leaked object a round would be 500
    assert framejit.stats()["replays"] >= 2000


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_reference_counts_are_steady_over_forced_exits(split):
    _C.set_test_mode(strict=True, forced_exits=True, split=split)
    watched = Watched()
    for _ in range(50):
        watched.call_every_way()
    before = watched.reference_counts()
    sweep = GuardSampler(0, every=True).sweep(0)
    while sweep.guard:
        with sweep.forcing_next_guard():
            watched.call_every_way()
    assert sweep.fired
    assert watched.reference_counts() == before


def test_reset_gives_back_every_reference():
    watched = Watched()
    watched.call_every_way()
    framejit.reset()
    before = watched.reference_counts()
    for _ in range(3):
        watched.call_every_way()
        framejit.reset()
    assert watched.reference_counts() == before


def test_a_collection_inside_the_call_frees_what_the_call_dropped():
    class Holder:  # Not a module: once Dynamo has run, it notes each new one's address.
        pass

    @framejit.compile(fullgraph=True)
    def drop_and_collect(x):
        holder = Holder()
        holder.cycle, holder.value = [holder], x + 1
        references = weakref.ref(holder), weakref.ref(holder.value)
        total = holder.value.sum()
        del holder
        gc.collect()
        return total.item(), [reference() for reference in references]

    for _ in range(4):
        assert drop_and_collect(torch.ones(3)) == (6, [None, None])
    assert framejit.stats()["replays"] >= 6
