"""`options={"splitting_ops": ...}`: framejit's own graphs, compiled in pieces."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import backends
import framejit
import models
import simulated_gpu
from test_cuda_runtime import chain, matrix


def split_at(*names, **arguments):
    return functools.partial(framejit.compile, options={"splitting_ops": list(names)}, **arguments)


def kinds(fast):
    """One letter a piece: S holds splitting operators, c the code between them."""
    found = re.findall(r"piece \d+( \(splitting\))?:", framejit.explain(fast))
    return "".join("S" if is_splitting else "c" for is_splitting in found)


def assert_only_replayed(count):
    stats = framejit.stats()
    assert (stats["replays"], stats["side_exits"], stats["fallbacks"]) == (count, 0, 0)


def gated(x):
    hidden = (x * 2).sin()
    return (hidden.sigmoid() + hidden).cos() * x


@pytest.mark.parametrize(
    "names, expected, kernels",
    [
        (["aten::sigmoid"], "cSc", 2),
        (["aten::sigmoid.default", "aten::add.Tensor"], "cSc", 2),
        (["aten::mul"], "ScS", 1),
        (["aten::add.Scalar"], "", 1),
        ([], "", 1),
    ],
)
def test_pieces_are_fused_apart(backend, names, expected, kernels):
    fast = split_at(*names)(gated)
    for _ in range(3):
        x = torch.randn(5, 16, device=backend.device)
        assert_close(fast(x), gated(x))
    assert kinds(fast) == expected
    assert framejit.stats()["kernels"] == kernels
    assert_only_replayed(2)


def test_explain_shows_what_each_piece_runs():
    fast = split_at("aten::sigmoid")(gated)
    fast(torch.randn(4))
    assert re.search(
        r"piece 0:\s+kernel aten::mul.* aten::sin\s+piece 1 \(splitting\):\s+call aten::sigmoid\s",
        framejit.explain(fast),
    )


def test_dynamic_sizes_and_gradients():
    fast = split_at("aten::sigmoid", dynamic=True)(gated)
    for rows in (5, 7, 12):
        x = torch.randn(rows, 16, requires_grad=True)
        actual, expected = fast(x), gated(x)
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))
    assert kinds(fast) == "cSc"
    assert_only_replayed(2)


def test_writes_and_views_cross_pieces():
    def fn(x, cache):
        y = x + 1
        row = y[0]
        row.sigmoid_()
        y.mul_(row.clone())
        cache[1:].copy_(y[1:].tanh())
        return y, row, cache + torch.rand_like(cache)

    fast = split_at("aten::sigmoid_", "aten::tanh")(fn)
    for seed in range(3):
        x, seen = torch.randn(3, 8), []
        for each in (fast, fn):
            torch.manual_seed(seed)
            cache = torch.zeros(3, 8)
            y, row, total = each(x, cache)
            assert row._base is y
            seen.append((y, row, total, cache, y._version, cache._version))
        assert_close(*seen)
    assert kinds(fast).count("S") == 2
    assert_only_replayed(2)


def test_an_error_in_a_later_piece_is_eagers():
    def fn(x, index, count):
        count.add_(1)
        return (x * 2).sigmoid()[index] + 1

    fast, x, count = split_at("aten::sigmoid")(fn), torch.randn(4), torch.zeros(())
    for _ in range(2):
        fast(x, torch.tensor([1]), count)
    with pytest.raises(IndexError, match="out of bounds"):
        fast(x, torch.tensor([9]), count)
    assert count == 3 and "S" in kinds(fast)


@torch.library.custom_op("splitting::attend", mutates_args=["out"])
def attend(q: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(q.flip(0))


@pytest.mark.parametrize("lengths", [(5, 5, 5), (5, 7, 9)], ids=["static", "dynamic"])
def test_a_custom_operator(lengths):
    def fn(x):
        q = x.sin() * 2
        out = torch.empty_like(q)
        torch.ops.splitting.attend(q, out)
        return out.cos() + q

    fast = split_at("splitting::attend", dynamic=len({*lengths}) > 1)(fn)
    for length in lengths:
        x = torch.randn(length, 16)
        assert_close(fast(x), fn(x))
    assert re.search(r"\(splitting\):\s+call splitting::attend", framejit.explain(fast))
    assert_only_replayed(2)


@torch.library.custom_op("splitting::flipped", mutates_args=[])
def flipped(q: torch.Tensor) -> torch.Tensor:
    return q.flip(0)


flipped.register_autograd(lambda _, grad: grad * 7)


def test_a_custom_operator_that_is_called_as_a_function():
    def fn(x):
        return flipped(x.sin() * 2).cos() + x

    fast = split_at(flipped)(fn)
    for _ in range(3):
        x = torch.randn(5, 16, requires_grad=True)
        assert_close(*((y := each(x), torch.autograd.grad(y.sum(), x)) for each in (fast, fn)))
    assert re.search(r"\(splitting\):\s+call splitting::flipped", framejit.explain(fast))
    assert framejit.stats()["residual_calls"] == 0
    assert_only_replayed(2)


@pytest.mark.parametrize("has_grad", [False, True])
def test_gpt2_is_cut_at_its_attention(has_grad):
    compiled, results = [], []

    def jit(model):
        compiled.append(split_at("aten::scaled_dot_product_attention")(model))
        return compiled[0]

    for each in (jit, lambda model: model):
        torch.manual_seed(0)
        step = models.gpt2(each)
        with torch.set_grad_enabled(has_grad):
            results.append([step(turn) for turn in range(3)])
    assert_close(*results)
    assert kinds(compiled[0]).count("cSc") >= 1 and kinds(compiled[0]).count("S") % 2 == 0
    assert framejit.stats()["replays"] > 0


@pytest.mark.simulated
def test_each_piece_is_its_own_cuda_graph():
    def fn(x):
        return chain(F.relu(chain(x)))

    with backends.using(backends.Simulated()):
        for names, graph_count in (([], 1), (["aten::relu"], 2)):
            fast, x = split_at(*names, mode="reduce-overhead")(fn), matrix("cpu")
            fast(x)
            fast(x)
            calls = "cuGraphLaunch", "cuLaunchKernel"
            graphs, kernels = map(simulated_gpu.count, calls)
            assert torch.equal(fast(x), fn(x))
            assert [*map(simulated_gpu.count, calls)] == [graphs + graph_count, kernels]
