"""The other tests are only as good as these helpers, so show that they can fail."""

import functools
import itertools

import pytest
import torch

from differential import Twins, assert_captured, assert_same
from forced_exits import GuardSampler


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (torch.ones(2), torch.tensor([1.0, 1.001])),
        (torch.ones(2), torch.ones(2, dtype=torch.float64)),
        (torch.ones(2), torch.ones(2, requires_grad=True)),
        (True, 1),
        (1.0, 1.001),
        ([1], [1, 1]),
        ([1], (1,)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"a": ["x"]}, {"a": ["y"]}),
    ],
)
def test_a_difference_is_noticed(got, want):
    with pytest.raises(AssertionError):
        assert_same(got, want)


def test_twins_notice_a_lost_effect():
    def scenario(jit):
        return jit(lambda turn: print(turn))

    with pytest.raises(AssertionError, match="printed"):
        Twins(scenario, functools.cache).step_through_all_turns()


def test_code_that_never_replayed_does_not_count_as_captured():
    with pytest.raises(AssertionError, match="no call was served"):
        assert_captured()


def guards_forced(guard_count, sampler, sample_size):
    sweep, forced = sampler.sweep(sample_size), set()
    while sweep.guard:
        forced.add(sweep.guard)
        sweep.advance(fired=sweep.guard <= guard_count)
    return sorted(guard for guard in forced if guard <= guard_count)


@pytest.mark.parametrize(("count", "every"), [*itertools.product((0, 1, 9), (False, True))])
def test_a_short_trace_has_every_guard_forced(count, every):
    assert guards_forced(count, GuardSampler(0, every), 16) == [*range(1, count + 1)]


def test_a_long_trace_is_sampled_unless_every_guard_is_asked_for():
    assert guards_forced(3000, GuardSampler(0, every=True), 16) == [*range(1, 3001)]
    sample = guards_forced(3000, GuardSampler(0, every=False), 16)
    assert 8 <= len(sample) <= 32
    assert max(sample) > 2048
