"""A slice of the suite over PyTorch's OpInfo and ModuleInfo, and proof that it can fail."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from operator_comparison import Case, Comparison
from operator_inputs import Inputs, noncontiguous

import framejit

SUITE = Path(__file__).parents[1] / "conformance/operator_suite.sh"


def test_a_slice_matches_eager():
    options = ["--slice", "40", "--samples", "1"]
    run = subprocess.run([SUITE, sys.executable, *options], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for figure in "replayed calls", "fused", "fused backward passes":
        assert re.search(rf"^{figure}: [1-9]", run.stdout, re.MULTILINE), run.stdout


def mismatches(right, wrong, jit=framejit.compile):
    """What the comparison says of a compiler that turns `right` into `wrong`."""
    torch.manual_seed(0)
    both = [noncontiguous(Inputs.of([torch.randn(4, 6).requires_grad_()], {}), 0) for _ in range(2)]
    case = Case(right, *both, is_dynamic=True, has_backward=True)
    comparison = Comparison(case, lambda _, **options: jit(wrong, **options)).run()
    return {f"{inputs}/{aspect}" for inputs, aspect, _ in comparison.mismatches}


def double(x):
    return x * 2


def after(effect):
    return lambda x: (effect(x.detach()), x * 2)[1]


FAULTS = {
    "fresh/values": (double, lambda x: x * 2.0001),
    "fresh/types": (double, lambda x: x.double() * 2),
    "fresh/strides": (double, lambda x: (x.t().contiguous() * 2).t()),
    "fresh/aliasing": (lambda x: x[:], lambda x: x.clone()),
    "fresh/versions": (double, after(lambda x: x.mul_(1))),
    "fresh/inputs": (double, after(lambda x: x.as_strided([1], [1], 0).zero_())),
    "fresh/gradients": (double, lambda x: x + x.detach()),
    "fresh/random-stream": (double, after(torch.rand_like)),
    "fresh/warnings": (double, after(lambda x: warnings.warn("extra", stacklevel=1))),
    "fresh/error": (lambda x: x.sum(5), lambda x: x.sum(6)),
    "ties/gradients": (lambda x: x.amax(1), lambda x: x.max(1).values),
    "nans/values": (double, lambda x: (x * 2).nan_to_num()),
    "fresh/conditioning": (lambda x: (x * 2**20).sin(), lambda x: (x * (2**20 + 1 / 8)).sin()),
    "grown/types": (double, lambda x: x[:4] * 2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_comparison_sees(fault):
    right, wrong = FAULTS[fault]
    assert mismatches(right, right) == set()
    assert fault in mismatches(right, wrong)


def test_the_comparison_wants_a_replay():
    assert mismatches(double, double, lambda fn, **_: fn) == {"fresh/replay"}
