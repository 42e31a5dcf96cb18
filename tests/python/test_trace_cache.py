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

    with pytest.warns(RuntimeWarning, match="`x` at .* keeps changing"):
        call_with_ranks(sorted([*range(48)] * 2))
    traces = _C.describe(fast)["traces"]
    assert sum(trace["origin"] == "entry" for trace in traces) == TRACES_PER_ENTRY

    before = framejit.stats()
    call_with_ranks(range(48))
    change = stats_since(before)
    assert (change["recordings"], change["replays"]) == (0, TRACES_PER_ENTRY)


class Settings:
    kind = None


def by_kind(x, settings):
    return x * 2 if isinstance(x, settings.kind) else x + 1


def test_past_the_bound_one_warning_names_the_value_and_traces_are_rarely_tried():
    fast, x, settings = framejit.compile(by_kind), torch.ones(2), Settings()
    with pytest.warns(RuntimeWarning) as warned:
        for _ in range(2000):
            settings.kind = type("Kind", (), {})
            assert_same(fast(x, settings), x + 1)
    (warning,) = warned
    line = by_kind.__code__.co_firstlineno + 1
    assert f"`settings.kind` at {__file__}:{line} keeps changing" in str(warning.message)
    assert "`settings.kind`" in framejit.explain(fast)
    assert framejit.stats()["recordings"] == TRACES_PER_ENTRY
    traces = _C.describe(fast)["traces"]
    assert max(sum(count for _, _, count in trace["exits"]) for trace in traces) < 80


def test_a_full_entry_wakes_up_when_its_traces_fit_again():
    fast = framejit.compile(lambda x: x * 2, dynamic=False)
    with pytest.warns(RuntimeWarning, match="keeps changing"):
        for size in range(1, 100):
            fast(torch.ones(size))
    for _ in range(1000):
        fast(torch.ones(3))
    assert framejit.stats()["replays"] > 400


def test_a_scheduled_learning_rate_and_a_step_count_record_three_times_at_most():
    def update(weight, gradient, rate, step, log):
        weight.sub_(gradient / (1 - 0.9**step), alpha=rate)
        if step % 100 == 0:
            log.append(step)
        return weight * rate

    fast = framejit.compile(update)
    weights, logs = [torch.zeros(4), torch.zeros(4)], [[], []]
    for step in range(1, 1001):
        arguments = torch.randn(4), 0.1 * 0.999**step, step
        got, want = (f(w, *arguments, log) for f, w, log in zip((fast, update), weights, logs))
        assert_same(got, want)
    assert logs[0] == logs[1]
    assert framejit.stats()["recordings"] <= 3
    assert framejit.stats()["replays"] >= 997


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


@pytest.mark.parametrize(("first", "second"), [([2], [2.0]), ([0, 8], [8, 0]), ([(1,)], [(True,)])])
def test_equal_frozensets_that_can_be_told_apart(first, second):
    def spell(x, members):
        return x + 1, repr(members)

    fast, x = framejit.compile(spell), torch.ones(2)
    for members in (first, first, second, second):
        assert fast(x, frozenset(members))[1] == spell(x, frozenset(members))[1]
    assert framejit.stats()["replays"] > 0
