"""Compares generated kernels with eager, and makes sure that it was they that ran."""

import re

import torch

import framejit
from kernel_inputs import assert_same_tensors, copy_of


def check(fn, *args, dispatched=(), **tolerance):
    """Compare results, strides and the arguments afterwards. Only the operators in `dispatched`
    may be left to the dispatcher; None allows any."""
    framejit.reset()
    fast = framejit.compile(fn)
    fast(*copy_of(args))
    ours, theirs = copy_of(args), copy_of(args)
    got, want = fast(*ours), fn(*theirs)
    assert framejit.stats()["replays"] == 1
    if dispatched is not None:
        assert framejit.stats()["kernels"] > 0
        assert set(dispatcher_calls(fast)) <= set(dispatched), framejit.explain(fast)
    assert_same_tensors((got, ours), (want, theirs), **tolerance)
    assert versions(ours) == versions(theirs)


def dispatcher_calls(fast):
    return re.findall(r"^\s*call aten::(\w+)", str(framejit.explain(fast)), re.MULTILINE)


def versions(args):
    return [arg._version for arg in args if isinstance(arg, torch.Tensor)]
