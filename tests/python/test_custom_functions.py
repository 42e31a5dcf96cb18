"""A custom autograd Function keeps its own backward, and gets a compiled forward."""

import gc
import weakref

import pytest
import torch
from torch.autograd import Function

import framejit
from differential import assert_same, stats_since


class Quantize(Function):
    @staticmethod
    def forward(ctx, x, step):
        ctx.save_for_backward(x)
        ctx.step = step
        return ((x / step).round() * step).clamp(-1, 1)

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() < 1) * ctx.step, None


class Separate(Function):
    @staticmethod
    def forward(x, gain):
        return (x * gain).sin() + 1, (x * 2 + 1).argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.gain = inputs[1]
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, grad, _):
        return grad * ctx.gain, None


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2).add_(1)

    @staticmethod
    def backward(ctx, grad):
        return grad * 7


class Reverse(Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


quantize = Quantize.apply

USES = {
    "saved": lambda x: Quantize.apply(x, 0.25),
    "bound": lambda x: quantize(x, 0.5),
    "setup_context": lambda x: Separate.apply(x, 3.0)[0],
    "in_place": lambda x: InPlace.apply(x.clone()),
    "identity": lambda x: Reverse.apply(x * 2 + 1),
}


@pytest.mark.parametrize("name", USES)
def test_matches_eager_with_a_compiled_forward(name):
    fast = framejit.compile(USES[name], fullgraph=True)
    for count in range(5):
        if count == 2:
            warm = framejit.stats()
        x = torch.randn(8, requires_grad=True)
        got, want = fast(x), USES[name](x)
        assert type(got.grad_fn) is type(want.grad_fn)
        assert_same(*((y, torch.autograd.grad(y.sum(), x)) for y in (got, want)))
    change = stats_since(warm)
    assert (change["recordings"], change["replays"]) == (0, 6)


def test_defaults_reach_setup_context():
    class Defaulted(Separate):
        forward = staticmethod(lambda x, gain=5.0: Separate.forward(x, gain))

    fast = framejit.compile(lambda x: Defaulted.apply(x)[0])
    for _ in range(2):
        x = torch.ones(2, requires_grad=True)
        assert_same(torch.autograd.grad(fast(x).sum(), x), (torch.full((2,), 5.0),))
    assert framejit.stats()["replays"] > 0


def test_a_forward_that_is_replaced_or_raises():
    class Scale(Function):
        forward = staticmethod(lambda ctx, x: x * 2)

    fast = framejit.compile(lambda x: Scale.apply(x))
    for _ in range(2):
        assert fast(torch.ones(())) == 2
    Scale.forward = staticmethod(lambda ctx, x: x * 3)
    assert fast(torch.ones(())) == 3
    Scale.forward = staticmethod(lambda ctx, x: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        fast(torch.ones(()))
    assert all("framejit" not in entry.path.parts[-3:-1] for entry in raised.traceback)


def test_a_function_class_can_be_freed():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            return x * len(Scale.__name__)

    framejit.compile(lambda cls, x: cls.apply(x))(Scale, torch.ones(2))
    alive = weakref.ref(Scale)
    Scale = None
    gc.collect()
    assert alive() is None
