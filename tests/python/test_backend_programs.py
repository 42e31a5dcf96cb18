"""Every program and case gives eager's results under a custom backend."""

import functools

import pytest

import framejit
from catalog import CASES, SCENARIOS
from differential import Twins, assert_captured, assert_case_matches_eager

pytestmark = pytest.mark.slow


# These differ from eager because of what AOTAutograd does with a graph.
AOT_DIFFERENCES = {
    "errors.failing_in_place_operator_is_not_retried": "a failed write leaves nothing behind",
    "errors.unused_operator_still_raises": "unused operators are dropped",
    "aliasing.write_through_gapped_windows_spares_the_gaps": "the gaps are zeroed",
    "autograd.unused_output_contributes_no_gradient": "its gradient is zeros, not absent",
    "autograd.graph_retained_only_on_later_steps": "saved tensors are reused",
    "autograd.gradient_penalty_differentiates_twice": "there is no double backward",
}


@pytest.fixture(params=[lambda gm, inputs: gm, "aot_eager"], ids=["passthrough", "aot_eager"])
def jit(request, name):
    if request.param == "aot_eager" and name in AOT_DIFFERENCES:
        request.applymarker(pytest.mark.xfail(reason=AOT_DIFFERENCES[name], strict=True))
    return functools.partial(framejit.compile, backend=request.param)


@pytest.mark.parametrize("name", SCENARIOS)
def test_program(name, jit):
    Twins(SCENARIOS[name], jit).step_through_all_turns()
    assert_captured()


@pytest.mark.parametrize("name", CASES)
def test_case(name, jit):
    assert_case_matches_eager(CASES[name], jit)
    assert_captured()
