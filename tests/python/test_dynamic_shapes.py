"""Sizes that vary become symbols, and a few traces then serve them all."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framejit
from differential import assert_same, stats_since
from framejit import _C

SIZES = (5, 7, 3, 12, 2, 33, 300, 8, 16, 9)


def check(fast, fn, *args):
    """Compares values, errors, strides and what happens to the arguments."""

    def outcome(function):
        copies = [a.clone() if isinstance(a, torch.Tensor) else a for a in args]
        try:
            return function(*copies), copies
        except (RuntimeError, IndexError, ZeroDivisionError) as error:
            return (type(error), str(error)), copies

    got, want = outcome(fast), outcome(fn)
    assert_same(got, want, rtol=1e-4, atol=1e-4)
    if isinstance(want[0], torch.Tensor) and want[0].numel() > 1:
        dims = [dim for dim, size in enumerate(want[0].shape) if size > 1]
        assert [got[0].stride(d) for d in dims] == [want[0].stride(d) for d in dims]


def assign_rows(x):
    y = torch.zeros(x.shape[0] + 2, 4)
    y[1 : x.shape[0] + 1] = x
    y[: len(x)] += x[0]
    y[:, 1:] = y[None, :, :1] * 2
    return y


def unpack_and_rebuild(x):
    *leading, width = x.shape
    shape = x.shape[:-1] + (2, width // 2)  # noqa: RUF005
    return x.view(shape).sum(-1), torch.Size([*leading, 1]), (3,) + x.size(), x.stride()  # noqa: RUF005


# Each needs one trace for all sizes from 2 up, and no residual call.
ONE_TRACE = {
    "pointwise": lambda x: (x * 2 + x[0]).relu(),
    "reduction": lambda x: (x - x.mean(0)).square().sum(0) / (x.shape[0] - 1),
    "softmax": lambda x: (x @ x.T).softmax(-1),
    "reshape": lambda x: x.reshape(x.shape[0] * 2, -1).t().contiguous().view(-1) + 1,
    "factories": lambda x: torch.arange(len(x))[:, None] * torch.ones(x.size(0), 4) + x,
    "cat": lambda x: torch.cat([x, x * 2, x[:1]]).cumsum(0),
    "counts": lambda x: (x.numel(), x.shape.numel(), math.prod(x.shape), x.nbytes, -len(x) % 4),
    "floats": lambda x: x * x.shape[0] ** -0.5 + math.log(len(x)) + len(x) / 3,
    "equal_shapes": lambda x: x + 1 if x.shape == (x * 2).shape else None,
    "index": lambda x: x[len(x) - 1] + x[-2] + x[len(x) // 2],
    "pad": lambda x: F.pad(x, (0, 0, 0, len(x))) + 1,
    "expand": lambda x: x[:, :1].expand(-1, len(x)) * 2,
    "assign_rows": assign_rows,
    "unpack_and_rebuild": unpack_and_rebuild,
    "in_place": lambda x: x.mul_(len(x)).sum(1),
}


@pytest.mark.parametrize("name", ONE_TRACE)
def test_the_second_size_makes_a_trace_for_all(name):
    fast = framejit.compile(ONE_TRACE[name])
    for size in SIZES:
        check(fast, ONE_TRACE[name], torch.randn(size, 4))
    stats = framejit.stats()
    assert (stats["recordings"], stats["replays"]) == (2, len(SIZES) - 2)
    assert stats["residual_calls"] == stats["side_exits"] == 0
    for size in (1, 0, 1, 0):
        check(fast, ONE_TRACE[name], torch.randn(size, 4))


# These depend on the size in some way that needs a few traces, or a call that is not captured.
FEW_TRACES = {
    "clamped_slice": lambda x: x[:8] + 1,
    "clamped_second_slice": lambda x: x.T[:, :8] + 1,
    "negative_slice": lambda x: x[-6:, -3:] * 2,
    "branch": lambda x: x.sum(0) if len(x) > 8 else x.mean(0),
    "parity": lambda x: x * 2 if len(x) % 2 else x * 3,
    "extremes": lambda x: x[: min(len(x), 6)].sum() + max(len(x), 10),
    "mismatch": lambda x: x + torch.ones(7, 4),
    "out_of_range": lambda x: x[6] + 1,
    "zero_divisor": lambda x: x * (10 // (len(x) - 3)),
    "rows": lambda x: sum(row * 2 for row in x),
    "range": lambda x: torch.stack([x[i] * i for i in range(len(x))]),
    "chunks": lambda x: torch.cat([part + 1 for part in x.split(4)]),
    "text": lambda x: (x + 1, f"{x.shape} has {len(x)} rows"),
    "repetition": lambda x: (x + 1, [0] * len(x)),
    "no_rule": lambda x: torch.linalg.pinv(x.double() + torch.eye(len(x), 4)).float().sum(0),
    "huge": lambda x: (x + 1, len(x) ** 8 * 10**9, len(x) << 31 << 31),
    "contiguous": lambda x: x[:, :4].contiguous().is_contiguous(),
}


@pytest.mark.parametrize("name", FEW_TRACES)
def test_recording_stops(name):
    fast = framejit.compile(FEW_TRACES[name])
    for size in (*SIZES, 1, 0) * 3:
        check(fast, FEW_TRACES[name], torch.randn(size, 4))
    before = framejit.stats()
    for size in (40, 41, 42, 43) if name != "mismatch" else (7,):
        check(fast, FEW_TRACES[name], torch.randn(size, 4))
    change = stats_since(before)
    assert change["recordings"] == 0
    assert change["replays"] > 0


def test_dynamic_true_needs_one_recording():
    def fn(x, y, shift, scale):
        return (x @ y + shift) * scale, F.dropout(x, scale / 10, training=False)

    fast = framejit.compile(fn, dynamic=True)
    for m, k, n in ((4, 4, 4), (5, 6, 7), (2, 30, 3)):
        check(fast, fn, torch.randn(m, k), torch.randn(k, n), m - n + 9, 1.5)
    assert framejit.stats()["recordings"] == 1


def test_dynamic_true_keeps_parameters_static():
    fast = framejit.compile(nn.Linear(6, 3).forward, dynamic=True)
    fast(torch.randn(4, 6))
    (trace,) = _C.describe(fast)["traces"]
    assert trace["shape_guards"] == ["input is a tensor f32[s0, s1]", "s1 == 6"]


def test_dynamic_false_records_each_size():
    fast = framejit.compile(lambda x: x * 2, dynamic=False)
    for size in SIZES * 2:
        assert_same(fast(torch.ones(size)), torch.full((size,), 2.0))
    assert framejit.stats()["recordings"] == len(SIZES)


@pytest.mark.parametrize("dynamic", [None, False])
@pytest.mark.parametrize("owner", ["framejit", "torch"])
def test_a_marked_dimension_is_dynamic_at_once(owner, dynamic):
    import torch._dynamo

    mark = framejit.mark_dynamic if owner == "framejit" else torch._dynamo.mark_dynamic
    fast = framejit.compile(lambda x: x.sum(0), dynamic=dynamic)
    first = torch.ones(4, 3)
    mark(first, 0)
    fast(first)
    for size in SIZES:
        assert_same(fast(torch.ones(size, 3)), torch.full((3,), float(size)))
    assert framejit.stats()["recordings"] == 1
    fast(torch.ones(4, 5))
    assert framejit.stats()["recordings"] == 2


def test_a_dimension_marked_static_stays_so():
    import torch._dynamo

    fast = framejit.compile(lambda x: x * 2, dynamic=True)
    x = torch.ones(4, 3)
    torch._dynamo.mark_static(x, 1)
    fast(x)
    assert _C.describe(fast)["traces"][0]["shape_guards"] == ["x is a tensor f32[s0, 3]"]


def test_mark_dynamic_checks_its_arguments():
    with pytest.raises(TypeError, match="needs a tensor, not list"):
        framejit.mark_dynamic([1], 0)
    with pytest.raises(IndexError, match="dimension -3 of a tensor with 2"):
        framejit.mark_dynamic(torch.ones(2, 2), [0, -3])


def test_sizes_that_were_equal_by_chance_may_differ():
    fast = framejit.compile(lambda x, y: (x * 2, y * 3), dynamic=True)
    fast(torch.ones(4), torch.ones(4))
    assert_same(fast(torch.ones(5), torch.ones(6)), (torch.full((5,), 2.0), torch.full((6,), 3.0)))
    assert framejit.stats()["recordings"] == 1


def test_explain_prints_the_conditions_relied_on():
    def fn(x, y):
        return x + y if len(x) <= 100 else x

    fast = framejit.compile(fn, dynamic=True)
    fast(torch.ones(4), torch.ones(4))
    listing = "x is a tensor f32[s0]", "s0 <= 100", "y is a tensor f32[s1]", "s0 == s1"
    assert "Shape guards:\n" + "".join(f"    {line}\n" for line in listing) in framejit.explain(
        fast
    )


def test_a_window_that_slides_keeps_its_width():
    def window(x, start):
        return x[start : start + 4] * torch.arange(start, start + 4)

    fast, x = framejit.compile(window), torch.randn(50)
    for start in range(1, 46):
        check(fast, window, x, start)
    assert framejit.stats()["recordings"] == 2
    for start in (0, -6, 47, 60, 2**70):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                want = window(x, start)
            except (RuntimeError, OverflowError, ValueError) as error:
                with pytest.raises(type(error)):
                    fast(x, start)
            else:
                assert_same(fast(x, start), want)


def test_an_int_is_told_from_a_constant_with_its_value():
    def fn(n):
        return torch.ones(n, 4).view(4, n), F.max_pool1d(torch.arange(40.0)[None], n, 4)

    fast = framejit.compile(fn)
    for n in (3, 4, 5, 6):
        check(fast, fn, n)


def test_a_stride_that_varies_becomes_a_symbol():
    fast = framejit.compile(lambda x: x + 1)
    for width in range(3, 30):
        x = torch.randn(2, width)[:, -2:]
        assert_same(fast(x), x + 1)
    assert framejit.stats()["recordings"] == 2


@torch.library.custom_op("framejit_tests::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


SIZES_FROM_DATA = {
    "nonzero": lambda x: (x > 0).nonzero()[:, 0] * 2 + 1,
    "mask": lambda x: (x[x > 0] * 2 + 1).sin(),
    "unique": lambda x: (x * 3).long().unique() * 2 + 1,
    "int_of_max": lambda x: torch.arange(int((x.abs() * 9).max()) + 2) * 2 + 1,
    "item": lambda x: x[: (x > 0).sum().item()] * 2 + 1,
    "tolist": lambda x: torch.ones((x[:2].abs() * 9 + 2).long().tolist()) * 2 + 1,
    "custom": lambda x: positive(x) * 2 + 1,
}


@pytest.mark.parametrize("name", SIZES_FROM_DATA)
def test_fusion_goes_on_after_a_size_from_data(name):
    fast = framejit.compile(SIZES_FROM_DATA[name])
    torch.manual_seed(0)
    for _ in range(40):
        check(fast, SIZES_FROM_DATA[name], torch.randn(64))
    assert framejit.stats()["recordings"] <= (2 if name == "custom" else 1)
    assert framejit.stats()["residual_calls"] == 0
    last_graph = _C.describe(fast)["traces"][0]["graphs"][-1]
    assert any("mul" in line and "add" in line for line in last_graph.splitlines())


def test_gradients_flow_at_any_size():
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Flatten(0))
    fast = framejit.compile(model)
    for size in SIZES:
        x = torch.randn(size, 4, requires_grad=True)
        got, want = (torch.autograd.grad(m(x).cos().sum(), x) for m in (fast, model))
        assert_same(got, want)
    assert framejit.stats()["recordings"] == 2
