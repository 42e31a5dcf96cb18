"""Limits and tools that came with later versions of CPython."""

import sys

import pytest
import torch

import framejit
from differential import assert_captured, assert_same


def test_class_that_has_changed_very_often_is_traced():
    class Settings:
        scale = 0

    for count in range(1500):  # From 3.13, a class gets only 1000 version tags.
        Settings.scale = count
        assert Settings().scale == count
    fast, x = framejit.compile(lambda x: x * Settings().scale), torch.rand(3)
    for scale in (2, 2, 3, 3, 4, 4):
        Settings.scale = scale
        assert_same(fast(x), x * scale)
    assert_captured()


@pytest.mark.skipif(sys.version_info < (3, 13), reason="pdb uses sys.settrace")
def test_debugger_that_uses_monitoring_sees_every_line():
    def double(x):
        y = x + 1
        return y * 2

    fast, x, lines = framejit.compile(double), torch.rand(3), []
    fast(x)
    monitoring, tool = sys.monitoring, sys.monitoring.DEBUGGER_ID
    monitoring.use_tool_id(tool, "test")
    monitoring.register_callback(tool, monitoring.events.LINE, lambda *place: lines.append(place))
    monitoring.set_events(tool, monitoring.events.LINE)
    try:
        fast(x)
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)
    assert sum(code is double.__code__ for code, _ in lines) == 2
    assert_same(fast(x), double(x))
    assert framejit.stats()["replays"] == 1


def test_instrumented_code_is_traced():
    def total(x, count):
        for step in range(count):
            if step < 2:
                x = x + step
        return x

    monitoring, tool = sys.monitoring, 3  # an id that no standard tool has
    monitoring.use_tool_id(tool, "test")
    monitoring.set_local_events(
        tool, total.__code__, monitoring.events.LINE | monitoring.events.INSTRUCTION
    )
    try:
        fast, x = framejit.compile(total), torch.rand(3)
        for count in (3, 3, 1, 4):
            assert_same(fast(x, count), total(x, count))
    finally:
        monitoring.set_local_events(tool, total.__code__, 0)
        monitoring.free_tool_id(tool)
    assert_captured()


def test_attributes_are_followed_with_and_without_a_dict():
    class Plain:
        def __init__(self, scale):
            self.scale = scale

    fast, x = framejit.compile(lambda x, plain: x * plain.scale), torch.rand(3)
    for scale in (2, 2, 3):
        plain = Plain(scale)
        assert_same(fast(x, plain), x * scale)
        plain.scale += 1
        assert_same(fast(x, plain), x * (scale + 1))
        for number in range(64):  # more than fit in the instance itself
            setattr(plain, f"extra{number}", number)
        plain.scale = scale
        assert_same(fast(x, plain), x * scale)
        plain.__dict__ = {"scale": 7}
        assert_same(fast(x, plain), x * 7)
    assert_captured()
