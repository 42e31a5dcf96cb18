import re

import pytest
import torch
from torch import nn

import framejit


def noisy(x):
    print("called")
    if x.sum() > 0:
        return x.sin() * 2
    return x.cos() * 2


def place_in_noisy(offset):
    return f"test_explain.py:{noisy.__code__.co_firstlineno + offset}"


def test_report_names_residual_calls_exits_and_graphs():
    fast = framejit.compile(noisy)
    for sign in (1.0, 1.0, -1.0):
        fast(torch.full((4,), sign))
    report = framejit.explain(fast)
    assert report.startswith("noisy: ")
    assert re.search(rf"Residual calls:\n.*{place_in_noisy(1)}: .*print", report)
    assert re.search(rf"Exits:\n.*{place_in_noisy(2)}: ", report)
    assert re.search(r"Graph \d+:\n.*sin", report, re.DOTALL)
    assert repr(report) == str(report)


def test_report_before_the_first_call():
    assert "0 traces" in framejit.explain(framejit.compile(noisy))


def test_guards_of_a_large_module_are_summarised():
    fast = framejit.compile(nn.Sequential(*(nn.Linear(2, 2) for _ in range(50))))
    fast(torch.zeros(2))
    report = framejit.explain(fast)
    count, listing = re.search(r"  (\d+) guards:\n((?:    .*\n)+)", report).groups()
    assert int(count) >= 50
    assert len(listing.splitlines()) <= 13
    assert re.search(r"\.\.\. and \d+ more", listing)


def test_methods_and_a_modules_forward_are_explained():
    class Doubler:
        @framejit.compile
        def double(self, x):
            return x * 2

    Doubler().double(torch.zeros(2))
    assert "Doubler.double: 1 trace," in framejit.explain(Doubler().double)
    fast = framejit.compile(nn.Tanh())
    fast.forward(torch.zeros(2))
    assert "Tanh.forward: 1 trace," in framejit.explain(fast)


def test_something_that_is_not_compiled_is_refused():
    with pytest.raises(TypeError, match=r"needs a result of framejit\.compile, not function"):
        framejit.explain(noisy)


def test_a_disabled_function_is_named_with_the_reason():
    disabled = framejit.disable(noisy)
    fast = framejit.compile(lambda x: disabled(x) + 1)
    fast(torch.ones(2))
    assert "noisy: framejit.disable wraps it" in framejit.explain(fast)


def test_slots_and_parts_of_functions_go_by_their_names():
    class Settings:
        __slots__ = ("mode",)

    def scale(x, settings):
        return x * 2 if settings.mode == "double" else x

    fast, settings = framejit.compile(scale), Settings()
    for settings.mode in (None, True):
        fast(torch.ones(2), settings)
    report = framejit.explain(fast)
    assert re.search(r"Recompiles:\n.*settings\.mode", report)
    assert ".__code__ is code of" in report
