"""Past a limit the code runs in CPython, and `explain` says so. See also test_trace_cache.py."""

import contextlib
import sys
import threading

import pytest
import torch

import framejit
from differential import assert_same


@contextlib.contextmanager
def recursion_limit(limit):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def descend(x, depth):
    return x if depth == 0 else descend(x, depth - 1) + 1


@pytest.mark.parametrize(("depth", "is_past"), [(590, False), (610, True)])
def test_inlining_depth(depth, is_past):
    fast = framejit.compile(descend, backend="eager")
    for _ in range(2):
        assert fast(torch.zeros(()), depth) == depth
    assert framejit.stats()["replays"] == 1
    assert ("calls nest more than 600 deep" in framejit.explain(fast)) == is_past


def test_trace_length():
    def count_leaves(depth):
        return 1 if depth == 0 else count_leaves(depth - 1) + count_leaves(depth - 1)

    fast = framejit.compile(lambda x: x * 2 + count_leaves(17))
    for _ in range(2):
        assert_same(fast(torch.ones(2)), torch.full((2,), 2.0 + 2**17))
    assert framejit.stats()["replays"] == 1
    assert "the trace is too long" in framejit.explain(fast)


class Name(str):
    pass


@pytest.mark.parametrize("keywords", [{Name("a"): 1}, {f"k{n}": n for n in range(3000)}], ids=len)
def test_keywords_that_are_not_modelled(keywords):
    def scale(x, **named):
        return x * len(named), type(next(iter(named)))

    fast, x = framejit.compile(scale), torch.ones(2)
    fast(x, a=1)
    assert_same(fast(x, **keywords), scale(x, **keywords))
    assert "too many keywords, or one that is not exactly a str" in framejit.explain(fast)
    with pytest.raises(framejit.TraceError, match="keywords"):
        framejit.compile(scale, fullgraph=True)(x, **keywords)


def test_fullgraph_raises_past_a_limit():
    with pytest.raises(framejit.TraceError, match=r"test_limits\.py.*more than 600 deep"):
        framejit.compile(descend, fullgraph=True)(torch.zeros(()), 610)


def test_endless_recursion_raises_eagers_error():
    @framejit.compile
    def endless(x):
        return endless(x) + 1

    for _ in range(3):
        with pytest.raises(RecursionError):
            endless(torch.zeros(()))
    assert framejit.stats()["replays"] > 0


def test_a_compiled_function_calls_itself_deeply_on_a_small_stack():
    @framejit.compile(backend="eager")
    def count(x, depth):
        return x if depth == 0 else count(x, depth - 1) + 1

    results = []
    before = threading.stack_size(1 << 20)
    with recursion_limit(100_000):
        thread = threading.Thread(target=lambda: results.append(count(torch.zeros(()), 30_000)))
        thread.start()
        threading.stack_size(before)
        thread.join()
    assert results == [30_000]
