"""Compares generated kernels with eager, and makes sure that it was they that ran."""

import os
import re
import zlib

import torch

import framejit
from kernel_inputs import assert_same_tensors, copy_of, eager_accepts, resized

# One test in this many is repeated with dynamic sizes.
DYNAMIC_EVERY = int(os.environ.get("FRAMEJIT_TEST_DYNAMIC_EVERY", "5"))
RESIZINGS = [lambda size: size + 3, lambda size: 2 * size]


def check(fn, *args, dispatched=(), **tolerance):
    """Compare results, strides and the arguments afterwards. Only the operators in `dispatched`
    may be left to the dispatcher; None allows any."""
    fast = recorded(fn, args, dynamic=None)
    compare_replay(fast, fn, args, tolerance)
    assert framejit.stats()["replays"] == 1
    assert_fused(fast, dispatched)
    if (
        zlib.crc32(os.environ["PYTEST_CURRENT_TEST"].rpartition("::")[2].encode()) % DYNAMIC_EVERY
        == 0
    ):
        check_dynamic(fn, args, dispatched, tolerance)


def check_dynamic(fn, args, dispatched, tolerance):
    """Record at larger sizes, if the function takes any, and then compare at the given ones."""
    candidates = ([resized(arg, resize) for arg in args] for resize in RESIZINGS)
    fast = recorded(fn, next((c for c in candidates if eager_accepts(fn, *c)), args), dynamic=True)
    fast(*copy_of(args))  # records again if the function itself depends on a size
    compare_replay(fast, fn, args, tolerance)
    assert_fused(fast, dispatched)


def recorded(fn, args, dynamic):
    framejit.reset()
    fast = framejit.compile(fn, dynamic=dynamic)
    fast(*copy_of(args))
    return fast


def compare_replay(fast, fn, args, tolerance):
    ours, theirs = copy_of(args), copy_of(args)
    before = framejit.stats()
    got, want = fast(*ours), fn(*theirs)
    assert framejit.stats()["replays"] > before["replays"]
    assert framejit.stats()["recordings"] == before["recordings"]
    assert_same_tensors((got, ours), (want, theirs), **tolerance)
    assert versions(ours) == versions(theirs)


def assert_fused(fast, dispatched):
    if dispatched is not None:
        assert framejit.stats()["kernels"] > 0
        assert set(dispatcher_calls(fast)) <= set(dispatched), framejit.explain(fast)


def dispatcher_calls(fast):
    return re.findall(r"^\s*call aten::(\w+)", str(framejit.explain(fast)), re.MULTILINE)


def versions(args):
    return [arg._version for arg in args if isinstance(arg, torch.Tensor)]
