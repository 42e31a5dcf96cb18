"""How many traces get recorded."""

import pytest
import torch
from torch import nn

import framejit
from differential import assert_same, stats_since
from framejit import _C

TRACES_PER_ENTRY = 32


def test_traces_per_entry_are_bounded():
    fast = framejit.compile(lambda x: x * 2 + x.dim())

    def call_with_ranks(ranks):
        for rank in ranks:
            x = torch.randn([1] * rank)
            assert_same(fast(x), x * 2 + rank)

    call_with_ranks(sorted([*range(48)] * 2))
    traces = _C.describe(fast)["traces"]
    assert sum(trace["origin"] == "entry" for trace in traces) == TRACES_PER_ENTRY

    before = framejit.stats()
    call_with_ranks(range(48))
    change = stats_since(before)
    assert (change["recordings"], change["replays"]) == (0, TRACES_PER_ENTRY)


def test_the_bound_is_not_shared_between_modules():
    for width in range(1, TRACES_PER_ENTRY + 9):
        fast = framejit.compile(nn.Linear(width, 1), backend="eager")
        for _ in range(2):
            fast(torch.randn(width))
        assert framejit.stats()["replays"] == width


@pytest.mark.parametrize(
    "values", [range(-50, 50), [0.99**n for n in range(100)]], ids=["int", "float"]
)
def test_a_varying_number_stops_causing_recordings(values):
    def scale(x, value):
        return x * value + (value * 2 - 1)

    fast = framejit.compile(scale)
    for value in values:
        x = torch.rand(5)
        assert_same(fast(x, value), scale(x, value))
    assert framejit.stats()["recordings"] <= 3
    assert framejit.stats()["replays"] >= 97


def test_a_counter_on_an_object_stops_causing_recordings():
    class Counting(nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += 1
            return x / self.steps

    fast = framejit.compile(Counting())
    for step in range(1, 101):
        assert_same(fast(torch.ones(3)), torch.ones(3) / step)
    assert framejit.stats()["recordings"] <= 3


def test_new_weights_need_no_new_trace():
    model = nn.Linear(3, 3)
    fast, x = framejit.compile(model), torch.randn(3)
    for assign in (False, False, True, True):
        model.load_state_dict(nn.Linear(3, 3).state_dict(), assign=assign)
        assert_same(fast(x), model(x))
    assert framejit.stats()["recordings"] == 1
