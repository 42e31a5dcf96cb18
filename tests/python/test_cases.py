"""Each case is modelled on a fault that users reported in another compiler."""

import pytest

import framejit
from catalog import CAPTURED_CASES, CASES, cases_in
from differential import assert_captured, assert_case_matches_eager, observe


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    assert_case_matches_eager(CASES[name])
    assert_captured()
    if name in CAPTURED_CASES:
        stats = framejit.stats()
        assert stats["missed_ops"] <= stats["recorded_ops"]


def test_three_quarters_of_the_kernel_cases_run_kernels():
    def runs_kernels(name):
        framejit.reset()
        observe(CASES[name], framejit.compile)
        return framejit.stats()["kernels"] > 0

    names = cases_in("numerics", "aliasing")
    without_kernels = [name for name in names if not runs_kernels(name)]
    assert len(without_kernels) <= len(names) / 4, without_kernels
