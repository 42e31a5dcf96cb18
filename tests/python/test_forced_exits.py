"""Whichever guard fails, the call goes on in CPython with eager's results, effects and errors."""

import pytest
import torch

import framejit
from catalog import CAPTURED_CASES, CASES, SCENARIOS
from differential import Twins, stats_since
from forced_exits import GuardSampler, force_exits_in_case, force_exits_in_scenario
from framejit import _C
from models import LARGE_MODELS, MODELS

whole_and_split = pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])


@pytest.fixture
def sampler(request, split):
    _C.set_test_mode(strict=True, forced_exits=True, split=split)
    seed = f"{request.config.getoption('guard_seed')} {request.node.name}"
    return GuardSampler(seed, every=request.config.getoption("every_guard"))


@whole_and_split
@pytest.mark.parametrize("name", SCENARIOS)
def test_program(name, sampler):
    twins = Twins(SCENARIOS[name])
    twins.step_through_all_turns()
    sweeps = {turn: sampler.sweep() for turn in twins.TURNS}
    for turn, sweep in sweeps.items():
        force_exits_in_scenario(twins, turn, sweep)
    assert any(sweep.fired for sweep in sweeps.values())


@whole_and_split
@pytest.mark.parametrize("name", CASES)
def test_case(name, sampler):
    # The sample is small because a case records all its traces again for each guard.
    fired = force_exits_in_case(CASES[name], lambda: sampler.sweep(4))
    if name in CAPTURED_CASES:
        assert fired


# Split, a large model is tens of thousands of segments, which take too long to compile.
@pytest.mark.parametrize(
    ("name", "split"),
    [(name, False) for name in MODELS]
    + [(name, True) for name in MODELS if name not in LARGE_MODELS],
)
def test_model(name, sampler):
    with torch.no_grad():
        twins = Twins(MODELS[name])
        for _ in range(3):
            twins.step(0)
        sweep = sampler.sweep(64)
        force_exits_in_scenario(twins, 0, sweep)
    assert sweep.fired


def test_split_traces_exit_between_any_two_effects():
    """Shows that forcing reaches the middle of a trace, which the tests above rely on."""

    def append_three(x, log):
        for _ in range(3):
            log.append(x + 1)

    _C.set_test_mode(strict=True, forced_exits=True, split=True)
    fast, x = framejit.compile(append_three), torch.zeros(2)
    fast(x, [])
    before = framejit.stats()
    sweep = GuardSampler(0, every=True).sweep()
    while sweep.guard:
        log = []
        with sweep.forcing_next_guard():
            fast(x, log)
        assert len(log) == 3
    change = stats_since(before)
    assert change["side_exits"] >= 20  # the loop alone runs more instructions than that
    assert change["recordings"] == 0
