"""The names that a random program can use. Each run executes this file afresh, so programs may
change its classes and globals."""

import collections
import contextlib
import dataclasses
import functools  # noqa: F401
import itertools  # noqa: F401
import math
import sys  # noqa: F401

import torch
import torch.nn.functional as F

import framejit

level = 1


class Refusal(Exception):
    pass


class Counter:
    step = 1

    def __init__(self, value):
        self.value = value

    @property
    def double(self):
        return 2 * self.value

    @double.setter
    def double(self, value):
        self.value = value // 2

    def bump(self, by=1):
        self.value = (self.value + by * self.step) % 5
        return self.value

    def __add__(self, other):
        return self.value + other if other % 3 else NotImplemented

    def __radd__(self, other):
        return other - self.value

    def __bool__(self):
        return self.value > 1

    def __getitem__(self, index):
        if index > 2:
            raise IndexError(index)
        return self.value + index

    def __enter__(self):
        return self.bump()

    def __exit__(self, kind, error, traceback):
        self.bump(2)
        return kind is not None and self.value % 2 == 0


class Countdown(Counter):
    def bump(self, by=1):
        return super().bump(-by) - 1

    def __getattr__(self, name):
        if name == "extra":
            return self.value - 1
        raise AttributeError(name)


@dataclasses.dataclass(slots=True)
class Pair:
    left: int
    right: int = 2


class State:
    bonus = 2

    def __init__(self, trains=False):
        self.count, self.scale, self.flag, self.name = 1, 0.5, True, "p"
        self.items, self.others = [1, 2, 0], [3, -1]
        self.table = {"p": 1, "q": -2}
        self.marks = {1, 2}
        self.queue = collections.deque([1, 2], maxlen=3)
        self.counter, self.spare, self.pair = Counter(2), Countdown(3), Pair(1)
        self.activation = torch.relu
        self.buffer = data((3,), "float32", 5)
        self.layer = torch.nn.Linear(3, 3)
        self.layer.weight.data = data((3, 3), "float32", 6)
        self.layer.bias.data = data((3,), "float32", 7)
        self.layer.requires_grad_(trains)
        self.kept = []
        self.stream, self.callback = ticker(self), abs


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * -2


def ticker(state):
    for tick in range(12):
        try:
            state.count = (yield tick + state.count) or state.count
        except LookupError:
            state.flag = not state.flag


def data(sizes, dtype, seed, layout="dense"):
    """Whole numbers from -3 to 3, which add up alike in any order."""
    generator = torch.Generator().manual_seed(seed)

    def fresh(*sizes):
        return torch.randint(-3, 4, sizes, generator=generator).to(getattr(torch, dtype))

    if layout == "reversed":
        return fresh(*sizes[::-1]).permute(*reversed(range(len(sizes))))
    if layout == "gaps":
        return fresh(*sizes, 2)[..., 1]
    if layout == "offset":
        return fresh(2, *sizes)[1]
    if layout == "unbounded" and "float" in dtype:
        values = fresh(*sizes)
        return values.where(values.abs() < 3, (values * math.inf).where(values > 0, math.nan))
    if layout == "expanded":
        return fresh(1, *sizes[1:]).expand(sizes)
    return fresh(*sizes)


# The last bits of an elementary function may differ from eager's, so these round them away.
def squash(x):
    return (x.detach().float().tanh() * 3).round()


def is_likely(x, dim):
    return x.detach().float().softmax(dim) > 0.3


def stands_out(x):
    return F.layer_norm(x.detach().float().clamp(-8, 8), x.shape[-1:]) > 0.31


def total_by_mean(x, dim):
    return (x.detach().float().clamp(-8, 8).floor().mean(dim) * x.shape[dim]).round()


def gradient(result, source):
    if not (result.requires_grad and source.requires_grad):
        return None
    (found,) = torch.autograd.grad(result.sum(), source, retain_graph=True, allow_unused=True)
    return found if found is None else found.clone(memory_format=torch.contiguous_format)


def curvature(result, source):
    if not (result.requires_grad and source.requires_grad):
        return None
    (slope,) = torch.autograd.grad(result.sum(), source, create_graph=True, allow_unused=True)
    found = None if slope is None else gradient(slope * source, source)
    return found if found is None else found.detach()


def watch(x):
    if x.requires_grad and not x.is_leaf:
        x.register_hook(lambda gradient: gradient if gradient is None else gradient * 2)


def check(value):
    if value % 3 == 0:
        raise Refusal(value)
    return value


def weigh(first, second=1, *rest, sign=1, **named):
    return sign * (first - second) + len(rest) + sum(named.values())


def descend(depth):
    return depth if depth <= 0 else 1 + descend(depth - 1)


@contextlib.contextmanager
def flipped(state):
    state.flag = not state.flag
    try:
        yield state.count
    finally:
        state.flag = not state.flag


@framejit.disable
def meddle(state):
    state.count = (state.count + 1) % 4
    state.items.reverse()
    state.buffer.detach().neg_()
    return state.count
