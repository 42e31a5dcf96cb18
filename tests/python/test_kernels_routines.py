"""Large products, convolution, attention and recurrent layers on the CPU.

Factors are small integers where they can be, so that every order of summation gives eager's bits.
"""

import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import framejit
from kernel_checks import assert_fused, check, check_dynamic, compare_replay, dispatcher_calls
from kernel_inputs import EXACT, layouts, ordinary

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def whole(*sizes):
    return ordinary(torch.int32, *sizes).float()


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (5, 130, 131),
        (19, 64, 64),
        (97, 33, 47),
        (64, 1100, 5),
        (1030, 17, 20),
        (7, 515, 200),
        (300, 1, 300),
        (3, 1030, 1400),
        (520, 1030, 260),
        (9000, 3, 3),
    ],
)
def test_products_of_every_size(rows, depth, columns):
    def products(x, weight, bias):
        return (
            F.linear(x, weight, bias).relu(),
            torch.addmm(bias, x, weight.t().contiguous()),
            x.t().contiguous().t() @ weight.t(),
        )

    check(products, whole(rows, depth), whole(columns, depth), whole(columns), **EXACT)


def test_products_of_every_layout():
    for left in layouts(whole(70, 50)):
        for right in layouts(whole(50, 40)):
            is_gapped = 1 not in right.stride()
            check(lambda a, b: a @ b * 2, left, right, dispatched=["matmul"] * is_gapped, **EXACT)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 40, 33), (3, 33, 21)),
        ((2, 1, 40, 33), (3, 33, 21)),
        ((40, 33), (5, 33, 21)),
        ((2, 3, 4, 11, 33), (33, 21)),
        ((300, 1, 33), (1, 33, 21)),
    ],
    ids=str,
)
def test_batches_broadcast(left, right):
    check(
        lambda a, b: (a @ b, a.flip(-1) @ b.mT.contiguous().mT),
        whole(*left),
        whole(*right),
        **EXACT,
    )


def test_any_addend():
    def products(a, b, full):
        addends = full, full[0], full[:, :1], full[:, 0], full[0, 0], full[0, :1]
        return [torch.addmm(addend, a, b) for addend in addends]

    check(products, whole(60, 50), whole(50, 60), whole(60, 60), **EXACT)


def test_factors_and_products_may_be_overwritten():
    def steps(a, b):
        first = a @ b
        a += 1
        second = a @ b
        second[::2] -= first[1::2]
        b.copy_(second.sign())
        return first.addmm_(a, b), second

    check(steps, whole(64, 64), whole(64, 64), **EXACT)


def test_special_values_stay_in_their_rows_and_columns():
    a, b = whole(50, 50), whole(50, 35)
    a[3, 49], a[7, 0], b[20, 34] = math.inf, math.nan, -math.inf
    check(lambda a, b: (a @ b, a @ b.t().contiguous().t()), a, b, **EXACT)


def test_an_unused_product_does_not_run():
    fast = framejit.compile(lambda a: (a @ a, a + 1)[1])
    fast(whole(64, 64))
    assert framejit.stats()["kernels"] == 1


def test_the_sizes_of_a_product_may_vary():
    arguments = [whole(3, 41, 37), whole(29, 37), whole(29)]
    check_dynamic(lambda *given: F.linear(*given).relu(), arguments, [], EXACT)


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((20, 128, 3, 3), {"padding": 1}),
        ((17, 128, 1, 1), {}),
        ((15, 128, 3, 4), {"padding": "same", "dilation": (2, 1)}),
        ((15, 128, 3, 4), {"padding": "valid"}),
        ((12, 128, 1, 1), {"stride": 2, "padding": 1}),
        ((70, 128, 2, 3), {"stride": (2, 1), "padding": (0, 2), "dilation": (3, 2)}),
        ((24, 32, 3, 3), {"groups": 4, "stride": 2}),
        ((128, 1, 3, 3), {"groups": 128, "padding": 1}),
        ((128, 1, 5, 2), {"groups": 128, "padding": (2, 1), "stride": 2, "dilation": (1, 2)}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolutions(filters, options, layout):
    def convolve(x, filters, bias):
        return F.conv2d(x, filters, bias, **options), F.conv2d(
            -x, filters.flip(1), **options
        ).relu()

    x, weight = (whole(*sizes).to(memory_format=layout) for sizes in ((2, 128, 11, 9), filters))
    check(convolve, x, weight, whole(filters[0]), **EXACT)


def heads(queries, keys, width, value_width=None, key_heads=4):
    return (
        torch.randn(2, queries, 4, width).transpose(1, 2),
        torch.randn(2, key_heads, keys, width),
        torch.randn(2, key_heads, keys, value_width or width),
    )


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 41, 32), (101, 101, 20), (130, 7, 64), (9, 600, 3, 70)], ids=str
)
def test_attention(sizes, is_causal):
    def attend(*given):
        return F.scaled_dot_product_attention(*given, is_causal=is_causal)

    check(attend, *heads(*sizes), **TOLERANCE)


def test_heads_may_share_keys():
    def attend(*given):
        return F.scaled_dot_product_attention(*given, scale=0.7, enable_gqa=True)

    check(attend, *heads(50, 33, 16, key_heads=2), **TOLERANCE)


@pytest.mark.parametrize("sizes", [(50, 33), (2, 1, 1, 33), (2, 4, 50, 33), (4, 50, 33)], ids=str)
def test_masks(sizes):
    def attend(q, k, v, keeps):
        scores = torch.where(keeps, k[0, 0, :, 0], -math.inf)
        masks = keeps, scores, keeps.expand(2, 4, 50, 33), keeps.mT.contiguous().mT
        return [F.scaled_dot_product_attention(q, k, v, mask) for mask in masks]

    keeps = ordinary(torch.bool, *sizes)
    keeps.view(-1, 33)[0] = False  # These queries see nothing.
    check(attend, *heads(50, 33, 16), keeps, **TOLERANCE)


def test_attention_to_extreme_scores():
    q, k, v = (each.round() for each in heads(20, 20, 16))
    q[0, 0, 3, 5] = k[1, 2, 4, 0] = math.nan
    q[0, 1] *= 1024
    check(F.scaled_dot_product_attention, q, k, v, **TOLERANCE)


@pytest.mark.parametrize("variant", ["plain", "causal", "masked"])
@pytest.mark.parametrize("sizes", [(101, 101, 20), (5, 70, 32), (60, 9, 8)], ids=str)
def test_gradients_of_attention(sizes, variant):
    mask = ordinary(torch.bool, *sizes[:2]) if variant == "masked" else None
    inputs = [each.requires_grad_() for each in heads(*sizes)]
    of_result = torch.randn_like(inputs[0])

    def attend(*given):
        return F.scaled_dot_product_attention(*given, mask, is_causal=variant == "causal")

    def gradients(fn):
        return torch.autograd.grad(fn(*inputs), inputs, of_result)

    fast = framejit.compile(attend)
    gradients(fast)
    with torch.profiler.profile() as profile:
        got = gradients(fast)
    assert not [event.name for event in profile.events() if event.name.startswith("aten::_scaled")]
    torch.testing.assert_close(got, gradients(attend), **TOLERANCE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.RNN(20, 33, num_layers=2),
        lambda: torch.nn.RNN(20, 96, nonlinearity="relu", bias=False, batch_first=True),
        lambda: torch.nn.GRU(20, 70, num_layers=2, bidirectional=True),
    ],
)
@torch.no_grad()
def test_recurrent_layers(make):
    layer, x = make(), torch.randn(7, 9, 20)
    state, fast = layer(x)[1], framejit.compile(layer)
    fast(x, state)
    compare_replay(fast, layer, [x, state], TOLERANCE)
    assert_fused(fast, [])


@torch.no_grad()
def test_a_long_sequence_is_left_to_aten():
    fast = framejit.compile(torch.nn.RNN(4, 4))
    fast(torch.randn(600, 2, 4))
    assert dispatcher_calls(fast) == ["rnn_tanh"]


def test_results_do_not_depend_on_the_number_of_threads():
    fast = framejit.compile(lambda q, k, v: F.scaled_dot_product_attention(q, k, v) @ k.mT)
    inputs, before = heads(150, 200, 40), torch.get_num_threads()
    fast(*inputs)
    results = []
    try:
        for count in (1, 2, 3, 7):
            torch.set_num_threads(count)
            results.append(fast(*inputs))
    finally:
        torch.set_num_threads(before)
    assert framejit.stats()["replays"] == 4
    assert all(torch.equal(result, results[0]) for result in results)


def test_with_avx2():
    chosen = "every_size or test_attention or gradients or test_masks"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}, check=True)
