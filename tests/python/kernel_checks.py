"""Compares generated kernels with eager, and makes sure that it was they that ran."""

import contextlib
import itertools
import os
import re
import zlib

import torch

import backends
import framejit
from kernel_inputs import assert_same_tensors, copy_of, eager_accepts, resized

# One test in this many is repeated with dynamic sizes.
DYNAMIC_EVERY = int(os.environ.get("FRAMEJIT_TEST_DYNAMIC_EVERY", "5"))
RESIZINGS = [lambda n: n + 3, lambda n: n + 6, lambda n: 2 * n, lambda n: 3 * n]


def check(fn, *args, dispatched=(), dispatched_on_gpu=(), **tolerance):
    """Compare results, strides and the arguments afterwards, on the current back end. Only the
    operators in `dispatched` may be left to the dispatcher; None allows any."""
    if dispatched is not None and backends.current.is_gpu:
        dispatched = [*dispatched, *dispatched_on_gpu]
    framejit.reset()
    fast = framejit.compile(fn)
    fast(*placed(args))
    has_kernels = framejit.stats()["kernels"] > 0
    with backends.current.expecting_kernels() if has_kernels else contextlib.nullcontext():
        compare_replay(fast, fn, args, tolerance)
    assert framejit.stats()["replays"] == 1
    # After a launch that fails, eager would give the right result.
    assert not backends.current.is_gpu or framejit.stats()["side_exits"] == 0
    assert_fused(fast, dispatched)
    if (
        zlib.crc32(os.environ["PYTEST_CURRENT_TEST"].rpartition("::")[2].encode()) % DYNAMIC_EVERY
        == 0
    ):
        check_dynamic(fn, args, dispatched, tolerance)


def check_dynamic(fn, args, dispatched, tolerance):
    """Record at larger sizes, if the function takes any, and then compare at the given ones."""
    framejit.reset()
    fast = framejit.compile(fn, dynamic=True)
    larger = ([resized(arg, resize) for arg in args] for resize in RESIZINGS)
    # Two, since a stride with a gap is a constant until it has changed.
    for others in itertools.islice((each for each in larger if eager_accepts(fn, *each)), 2):
        fast(*placed(others))
    for _ in range(2):  # a function that depends on a size is recorded again
        fast(*placed(args))
    compare_replay(fast, fn, args, tolerance)
    assert_fused(fast, dispatched)


def placed(args):
    return copy_of(args, backends.current.device)


def compare_replay(fast, fn, args, tolerance):
    ours, theirs = placed(args), placed(args)
    backend = backends.current
    replays, kernels = framejit.stats()["replays"], backend.simulated_kernels()
    got = fast(*ours)
    # In simulation, a graph that is replayed unfused runs the CPU's operators.
    with backend.oracle() if backend.simulated_kernels() > kernels else contextlib.nullcontext():
        want = fn(*theirs)
    assert framejit.stats()["replays"] > replays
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
