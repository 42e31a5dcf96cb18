"""A fault at any step of the compiler gives one warning and eager's result, or raises if asked."""

import contextlib
import itertools
import warnings

import pytest
import torch

import backends
import framejit
from differential import assert_same, observe
from framejit import _C


def effects(x, log):
    """Each of these would show if it ran twice, or not at all."""
    x.add_(1)
    log.append(torch.rand(2) * x)
    print("midway")
    try:
        x[[5]]
    except IndexError:
        log.append("caught")
    while x.sum() < 5:
        x += 1
    return x * 2


def calls_of(fn, count):
    def run():
        x, log = torch.zeros(2), []
        return [fn(x.zero_(), log) for _ in range(count)], x, log

    return observe(run)


def test_a_fault_at_any_step_costs_one_warning():
    want = calls_of(effects, 3)
    _C.set_test_mode(strict=False)
    for step in itertools.count(1):
        fast = framejit.compile(effects)
        _C.plant_fault(step)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            assert_same(calls_of(fast, 3), want, f"fault at step {step}")
        if _C.plant_fault(0):
            break
        (warning,) = warned
        assert warning.category is RuntimeWarning
        assert "a planted fault" in str(warning.message)
        assert "the compiler failed: a planted fault" in framejit.explain(fast)
    assert step > 50
    assert not warned


@pytest.fixture(params=["default", "fullgraph", "strict"])
def mode(request):
    _C.set_test_mode(strict=request.param == "strict")
    return request.param


def compiled(mode, fn, **options):
    return framejit.compile(fn, fullgraph=mode == "fullgraph", **options)


@contextlib.contextmanager
def planted_fault(mode, error=RuntimeError):
    _C.plant_fault(1)
    if mode == "default":
        with pytest.warns(Warning, match="framejit.*a planted fault") as warned:
            yield
        assert len(warned) == 1
    else:
        with pytest.raises(error, match="a planted fault"):
            yield


@pytest.mark.filterwarnings("error")
def test_a_fault_in_a_recording(mode):
    fast, x = compiled(mode, lambda x: x.sin() + 1), torch.randn(3)
    with planted_fault(mode, framejit.TraceError):
        assert_same(fast(x), x.sin() + 1)
    for _ in range(2):
        assert_same(fast(x), x.sin() + 1)
    # Where faults raise, nothing may later run in CPython in silence.
    assert framejit.stats()["replays"] == (0 if mode == "default" else 1)


@pytest.mark.filterwarnings("error")
def test_a_fault_in_compiling_a_backward_pass(mode):
    fast, x = compiled(mode, lambda x: (x.sin() * 2).sum()), torch.randn(8, requires_grad=True)
    fast(x)
    loss = fast(x)
    with planted_fault(mode):
        assert_same(torch.autograd.grad(loss, x), (x.detach().cos() * 2,))
    assert_same(torch.autograd.grad(fast(x), x), (x.detach().cos() * 2,))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_fault_in_compiling_for_other_sizes(mode, requires_grad):
    def centre(x):
        return x - x.mean(-1, keepdim=True)

    fast, x = compiled(mode, centre, dynamic=True), torch.randn(5, 100_000)
    x.requires_grad_(requires_grad)
    fast(torch.randn(6, 3, requires_grad=requires_grad))
    with planted_fault(mode):
        assert_same(fast(x), centre(x))
    assert_same(fast(x), centre(x))
    assert framejit.stats()["recordings"] == 1


@pytest.mark.simulated
@pytest.mark.filterwarnings("error")
def test_a_fault_in_planning_for_a_gpu(mode):
    fast = compiled(mode, lambda x: x * 2 + 1)
    with backends.using(backends.Simulated()):
        memory = torch.randn(65)
        fast(memory[:64])
        with planted_fault(mode):  # A start that is not aligned needs another plan.
            assert_same(fast(memory[1:]), memory[1:] * 2 + 1)
        assert_same(fast(memory[1:]), memory[1:] * 2 + 1)
    assert framejit.stats()["recordings"] == 1
