"""What `explain` says by source line, and about recompiles."""

import contextlib
import re
import types

import pytest
import torch
from torch import nn

import framejit
from source_places import place


def facts_at(fast, function, text):
    number = place(function, text).rpartition(":")[2]
    listing = re.search(rf"^ +{number}  (.*)\n((?: {{12}}.*\n)+)", framejit.explain(fast), re.M)
    assert text in listing[1]
    return [line.strip() for line in listing[2].splitlines()]


def recompiles(fast):
    listing = re.search(r"^Recompiles:\n((?:  .*\n)+)", framejit.explain(fast), re.MULTILINE)
    return re.findall(r"trace \d+, as (.*)", listing[1]) if listing else []


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.ConvTranspose1d(2, 2, 3)
        self.act = nn.ReLU()

    def forward(self, x):
        scaled = x.sin() * 2
        mixed = self.conv(scaled + 1)
        return self.act(mixed).flatten()


def test_operators_stand_at_the_users_line_with_their_kernel():
    fast = framejit.compile(Block())
    with torch.no_grad():
        fast(torch.randn(1, 2, 8))
    assert facts_at(fast, Block.forward, "x.sin()")[0] == "kernel 0: sin, mul"
    assert facts_at(fast, Block.forward, "self.conv")[:2] == [
        "kernel 0: add",
        "dispatcher: conv_transpose1d",
    ]
    assert facts_at(fast, Block.forward, "self.act")[0] == "kernel 1: relu"
    lines = [place(Block.forward, text).rpartition("/")[2] for text in ("x.sin()", "self.conv")]
    assert f"kernel 0: framejit::sin_mul_add, from {', '.join(lines)}\n" in framejit.explain(fast)


def test_layers_that_repeat_share_their_lines_and_kernels():
    fast = framejit.compile(nn.Sequential(Block(), nn.Unflatten(0, (1, 2, 10)), Block()))
    with torch.no_grad():
        fast(torch.randn(1, 2, 8))
    assert "dispatcher: conv_transpose1d (2 times)" in facts_at(fast, Block.forward, "self.conv")


def test_a_backward_kernel_stands_at_the_line_that_it_differentiates():
    def loss(x):
        wave = x.sin()
        return wave.exp().sum()

    fast = framejit.compile(loss)
    for _ in range(2):
        fast(torch.randn(8, requires_grad=True)).backward()
    assert any(re.match(r"backward kernel \d+: sin", f) for f in facts_at(fast, loss, "x.sin()"))


def test_residual_calls_guards_exits_and_fallbacks_stand_at_their_lines():
    def mixed(x, flag):
        if flag:
            x = x.cos()
        print("called")
        if x.sum() > 0:
            return x
        return locals()["x"]

    fast = framejit.compile(mixed)
    for value in (0.0, 0.0, 0.0, 3.0, 3.0):
        fast(torch.full((4,), value), True)
    assert facts_at(fast, mixed, "x.cos()")[1].endswith("guards, such as x is a tensor f32[4]")
    assert facts_at(fast, mixed, "print")[0].startswith("residual call: print: ")
    branch = facts_at(fast, mixed, "x.sum()")
    assert any(re.fullmatch(r"exit: guard failed: .* \(2 times\)", fact) for fact in branch)
    assert any(re.fullmatch("recompile: .* changed from True to False", fact) for fact in branch)
    assert facts_at(fast, mixed, "locals")[0].startswith("fallback: ")


def scale(x, factor=2):
    return x * factor


X = torch.zeros(4)
CHANGED_ARGUMENTS = {
    "size": ((torch.zeros(5),), "x changed from f32[4] to f32[5]"),
    "dtype": ((X.double(),), "x changed from f32[4] to f64[4]"),
    "stride": ((torch.zeros(8)[::2],), "x changed from f32[4] to f32[4]{2}"),
    "class": ((nn.Parameter(X),), "x changed from class Tensor to class Parameter"),
    "count": ((X, 2), "the argument list changed from (1 positional) to (2 positional)"),
}


@pytest.mark.parametrize("case", CHANGED_ARGUMENTS)
def test_a_recompile_names_the_argument(case):
    arguments, expected = CHANGED_ARGUMENTS[case]
    fast = framejit.compile(scale)
    fast(X), fast(X)
    assert recompiles(fast) == []
    fast(*arguments)
    assert recompiles(fast) == [expected]


@pytest.mark.parametrize(("old", "new"), [(2, 3), (0.5, 1.5), (True, False)])
def test_a_recompile_gives_both_numbers(old, new):
    fast = framejit.compile(scale)
    fast(X, old), fast(X, new)
    assert recompiles(fast) == [f"factor changed from {old} to {new}"]
    assert f"{place(scale, '* factor')}: trace 1, as factor" in framejit.explain(fast)


def test_a_recompile_names_an_attribute_and_a_length():
    def total(state):
        return sum(state.parts) * (2 if state.mode == "double" else 1)

    fast = framejit.compile(total)
    state = types.SimpleNamespace(parts=[X], mode="double")
    fast(state)
    state.parts.append(X.clone())
    fast(state)
    state.mode = "single"
    fast(state)
    assert recompiles(fast) == [
        "len(state.parts) changed from 1 to 2",
        "state.mode changed from 'double' to 'single'",  # and not the first trace's length
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (torch.no_grad, "grad mode changed from on to off"),
        (torch.inference_mode, "inference mode changed from off to on"),
        (
            lambda: torch.device("cpu"),
            "the torch function mode changed from off to default device cpu",
        ),
        (lambda: torch.autocast("cpu"), "autocast changed from off to on (BFloat16 on the CPU"),
    ],
)
def test_a_recompile_names_the_setting(setting, expected):
    fast = framejit.compile(scale)
    for context in (contextlib.nullcontext, setting):
        with context():
            fast(X)
    (change,) = recompiles(fast)
    assert change.startswith(expected)


def test_a_recompile_names_the_size_behind_a_condition():
    fast = framejit.compile(lambda x: x.sin() if x.shape[0] > 6 else x.cos(), dynamic=True)
    for size in (9, 12, 3):
        fast(torch.zeros(size))
    assert recompiles(fast) == ["x.shape[0] changed from 9 to 3, so that s0 >= 7 fails"]


def test_the_cause_outlives_a_trace_that_is_replaced():
    state = types.SimpleNamespace(step=1)

    def late(x):
        print()
        return x * state.step

    fast = framejit.compile(late)
    for state.step in (1, 1, 1, 7, 8):
        fast(X)
    assert recompiles(fast) == ["state.step changed from 1 to 7"]


def test_naming_a_value_runs_none_of_its_code():
    class Loud:
        def __repr__(self):
            raise AssertionError

    fast = framejit.compile(lambda x, flag: x + (flag is None))
    fast(X, None), fast(X, Loud())
    assert recompiles(fast) == ["flag changed from None to a Loud"]
