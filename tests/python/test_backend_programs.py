"""Every program and case gives eager's results under a custom backend."""

import copy
import functools
import itertools
import string

import pytest
import torch
from torch.utils._pytree import tree_leaves

import framejit
from catalog import CASES, SCENARIOS
from differential import Twins, assert_captured, assert_case_matches_eager, assert_same, observe
from shape_examples import EXAMPLES
from test_shape_rules import Argument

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


@pytest.mark.parametrize("name", AOT_DIFFERENCES)
def test_torch_compile_differs_from_eager_there_too(name):
    jit = functools.partial(torch.compile, backend="aot_eager")
    with pytest.raises((AssertionError, RuntimeError), match=r"not close|bounds|donated|double"):
        if name in CASES:
            assert_case_matches_eager(CASES[name], jit)
        else:
            Twins(SCENARIOS[name], jit).step_through_all_turns()


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_values_are_those_of_a_run(name):
    class Checker(torch.fx.Interpreter):
        def run_node(self, node):
            value = super().run_node(node)
            for real, fake in zip(
                *map(tree_leaves, (value, node.meta["example_value"])), strict=True
            ):
                if isinstance(fake, torch.SymInt):
                    symbols.setdefault(fake.node.expr, real)
                elif isinstance(fake, torch.Tensor):
                    expected = [
                        n if type(n) is int else n.node.expr.subs(symbols) for n in fake.shape
                    ]
                    assert (real.dtype, [*real.shape]) == (fake.dtype, expected), node
            return value

    texts, fn = EXAMPLES[name]
    arguments, symbols = [*map(Argument, texts.split())], {}
    fast = framejit.compile(fn, backend=lambda gm, inputs: Checker(gm).run, dynamic=True)
    for first in (16, 16, 18):
        letters = dict(zip(string.ascii_lowercase, itertools.cycle(range(first, first - 8, -2))))
        args = [argument.make(argument.sizes(letters)) for argument in arguments]
        symbols.clear()
        assert_same(observe(fast, *copy.deepcopy(args)), observe(fn, *args))
    assert_captured()


@pytest.mark.parametrize("name", CASES)
def test_case(name, jit):
    assert_case_matches_eager(CASES[name], jit)
    assert_captured()
