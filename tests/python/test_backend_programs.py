"""Every program and case gives eager's results under a custom backend."""

import functools

import pytest

import framejit
from catalog import CASES, SCENARIOS
from differential import Twins, assert_captured, assert_case_matches_eager

pytestmark = pytest.mark.slow


@pytest.fixture(params=[lambda gm, inputs: gm, "aot_eager"], ids=["passthrough", "aot_eager"])
def jit(request):
    return functools.partial(framejit.compile, backend=request.param)


@pytest.mark.parametrize("name", SCENARIOS)
def test_program(name, jit):
    Twins(SCENARIOS[name], jit).step_through_all_turns()
    assert_captured()


@pytest.mark.parametrize("name", CASES)
def test_case(name, jit):
    assert_case_matches_eager(CASES[name], jit)
    assert_captured()
