"""Under autocast, what it casts stays with it, and everything between is fused."""

import pytest
import torch
import torch.nn.functional as F

import framejit
from autograd_checks import differentiated_operators, ran_fused_backward
from differential import assert_same, observe
from kernel_checks import dispatcher_calls


def autocast(**options):
    return torch.autocast("cpu", torch.bfloat16, **options)


def leaves():
    return [torch.randn(4, 4, requires_grad=True) for _ in range(2)]


def compare(fn, use):
    fast = framejit.compile(fn)
    for turn in range(3):
        assert_same(observe(use, fast, random_seed=turn), observe(use, fn, random_seed=turn))
    assert framejit.stats()["replays"] >= 2
    assert framejit.stats()["kernels"] > 0
    return fast


def block(x, w):
    hidden = (F.linear(x, w) * 2).relu()
    return (x + F.linear(hidden, w)).square().mean()


@pytest.mark.parametrize("cache_enabled", [True, False])
def test_a_training_step_with_gradient_scaling(cache_enabled):
    def use(f):
        x, w = leaves()
        with autocast(cache_enabled=cache_enabled):
            loss = f(x, w)
        torch.amp.GradScaler("cpu").scale(loss).backward()
        return loss, x.grad, w.grad

    fast = compare(block, use)
    assert ran_fused_backward(fast)
    assert {"aten::relu", "aten::add.Tensor", "aten::mean"} <= differentiated_operators(fast)
    assert set(dispatcher_calls(fast)) == {"linear"}


def test_autocast_that_is_entered_inside():
    def fn(x, w):
        with autocast():
            y = F.linear(x, w).abs() + 1
        return y, F.linear(x, w) + y

    compare(fn, lambda f: f(*leaves()))


@pytest.mark.parametrize("cache_enabled", [True, False])
def test_the_cast_of_a_weight_is_kept_as_eager_keeps_it(cache_enabled):
    def use(f):
        x, w = leaves()
        with autocast(cache_enabled=cache_enabled):
            first = f(x, w)
            w.data.mul_(3)
            return first, f(x, w), F.linear(x, w)

    compare(block, use)


def test_a_call_without_gradients_leaves_the_cache_as_eager_does():
    def use(f):
        x, w = leaves()
        with autocast():
            with torch.no_grad():
                first = f(x, w)
            loss = F.linear(x, w).sum()
        return first, loss.requires_grad and torch.autograd.grad(loss, w)

    compare(block, use)


OPERATORS = {
    "matmul": lambda x: x @ x,
    "einsum": lambda x: torch.einsum("ij,jk->ik", x, x),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    "mse_loss": lambda x: F.mse_loss(x, x.t()),
    "cross_entropy": lambda x: F.cross_entropy(x, torch.arange(4)),
    "prod": lambda x: x.prod(0),
    "cat": lambda x: torch.cat([x, x.float()]),
    "reflection": lambda x: F.pad(x, (1, 1), "reflect"),
    "matrix_power": lambda x: x.matrix_power(3).float(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_each_policy_gives_eagers_dtypes(name, dtype):
    def use(f):
        x = torch.randint(-2, 3, (4, 4)).to(dtype).requires_grad_()
        with autocast():
            y = f(x)
        return y, torch.autograd.grad(y.sum(), x)

    compare(lambda x: OPERATORS[name](x * 2) + 1, use)
