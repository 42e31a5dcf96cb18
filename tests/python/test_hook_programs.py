"""The programs and cases, with the hook in place of `compile`. `--every-program` runs them all."""

import framejit
from catalog import CASES, SCENARIOS
from differential import Twins, assert_same, eager, observe, tolerance_of
from framejit import _C
from hook_checks import hooked

SAMPLED = 12


def pytest_generate_tests(metafunc):
    names = list(CASES if "case" in metafunc.function.__name__ else SCENARIOS)
    is_full = metafunc.config.getoption("every_program")
    metafunc.parametrize("name", names if is_full else names[::SAMPLED])


def under_hook(fn):
    def call(*args):
        with hooked():
            return fn(*args)

    return call


def test_program_matches_eager(name):
    _C.set_test_mode(strict=True, hook_after=1)
    twins = Twins(SCENARIOS[name], jit=eager)
    twins.compiled_step = under_hook(twins.compiled_step)
    twins.step_through_all_turns()
    assert framejit.stats()["replays"] > 0


def test_case_matches_eager(name):
    _C.set_test_mode(strict=True, hook_after=1)
    case = CASES[name]
    assert_same(observe(under_hook(case), eager), observe(case, eager), **tolerance_of(case))
    assert framejit.stats()["replays"] > 0
