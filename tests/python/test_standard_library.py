"""Idioms of the standard library are traced through: no call of theirs is left in the trace."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import operator
import sys
import threading
import types
import typing
import weakref

import pytest
import torch
from torch.utils import _pytree as pytree

import framejit
from differential import Twins, assert_captured
from forced_exits import GuardSampler, force_exits_in_scenario
from framejit import _C
from programs._state import as_scenario


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    rest: list = dataclasses.field(default_factory=list)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Scaled[T]:
    def __init__(self, value):
        self.value = value

    def __round__(self):
        return self.value.round()

    def __pow__(self, exponent):
        return self.value**exponent

    @functools.cached_property
    def sine(self):
        return self.value.sin()


class Doubled(Scaled):
    def __class_getitem__(cls, item):
        return item * 2

    def __round__(self):
        parent = super()
        return (lambda: parent.__round__() * len([self]) * 2)()


class Sized:
    def __init__(self, log):
        self.log = log

    def __len__(self):
        self.log.append("len")
        return 1

    def __iter__(self):
        self.log.append("iter")
        return iter([1])


@functools.singledispatch
def dispatched(value):
    return value


dispatched.register(torch.Tensor, torch.cos)
dispatched(torch.ones(1))


@functools.lru_cache(maxsize=8, typed=True)
def bounded(number, offset=0):
    return number * 2 + offset


@functools.cache
def unbounded(number):
    return number + 1


for number in (2, 3, 5):
    bounded(number, offset=1), unbounded(number)

LOCAL = threading.local()
SCALE = 3
FIRST_AND_LAST = operator.itemgetter(0, -1)
IMMUTABLE = frozenset([int, float])


def three(x):
    return (x * factor for factor in range(1, 4))


def logged(x, log):
    try:
        yield x.sin()
        log.append("resumed")
    finally:
        log.append(x.cos())


def with_exit_stack(x, s):
    with contextlib.ExitStack() as stack:
        y = stack.enter_context(contextlib.contextmanager(logged)(x, s.log))
        stack.callback(s.log.append, x + 1)
        stack.enter_context(torch.no_grad())
        return y * 2


def closed_early(x, s):
    with contextlib.closing(logged(x, s.log)) as items:
        return next(items) + 1


def with_queue(x, s):
    queue = collections.deque()
    queue.append(x + 1)
    queue.appendleft(x * 2)
    queue.append(s.n)
    return queue.popleft() * queue.pop(), len(queue), queue


def with_namespace(x, s):
    space = types.SimpleNamespace(y=x + 1)
    space.z = space.y * s.n
    return vars(space)


def with_thread_local(x, s):
    LOCAL.value = x + 1
    return LOCAL.value * getattr(LOCAL, "missing", 2)


def with_wraps(x, s):
    @functools.wraps(logged)
    def wrapper():
        return x + 1

    return wrapper(), wrapper.__name__


def with_handled_exception(x, s):
    try:
        raise KeyError(s.name)
    except KeyError as error:
        seen = sys.exception() is error, sys.exc_info()[0] is KeyError
    return x + 1, seen, sys.exception()


def half_used(make):
    """The iterator escapes after one item, and has to give the others."""

    def program(x, s):
        iterator = make(x, s)
        s.log.append(iterator)
        return next(iterator)

    def scenario(jit):
        step = as_scenario(program)(jit)

        def step_and_finish(turn):
            first, _, state = step(turn)
            (iterator,) = state["log"]
            return first, type(iterator).__name__, list(itertools.islice(iterator, 5))

        return step_and_finish

    return scenario


def running_total(total):
    while True:
        try:
            total = total + (yield total * 2)
        except KeyError:
            total = -total


def generators_older_than_the_call(jit):
    first, second = running_total(torch.ones(3)), running_total(torch.zeros(3))
    next(first), next(second)

    @jit
    def feed(a, b, x):
        return a.send(x.sin()) + b.send(x), a.throw(KeyError())

    return lambda turn: feed(first, second if turn < 2 else first, torch.rand(3))


ITERATORS = {
    "accumulate": lambda x, s: itertools.accumulate(three(x)),
    "accumulate from": lambda x, s: itertools.accumulate([x, s.n], torch.mul, initial=x + 1),
    "batched": lambda x, s: itertools.batched(three(x), 2),
    "combinations": lambda x, s: itertools.combinations(three(x), 2),
    "compress": lambda x, s: itertools.compress(three(x), [s.flag, 1, 1]),
    "count": lambda x, s: map(x.mul, itertools.count(2, 3)),
    "cycle": lambda x, s: map(x.mul, itertools.cycle((2, 3))),
    "filterfalse": lambda x, s: itertools.filterfalse(lambda y: y.dim() == 0, [x.sum(), x + 1]),
    "pairwise": lambda x, s: itertools.pairwise(three(x)),
    "permutations": lambda x, s: itertools.permutations([x + 1, s.name, 3], r=2),
    "product": lambda x, s: itertools.product([x + 1, x], "ab", repeat=2),
    "repeat": lambda x, s: itertools.repeat(x + 1, 3),
    "repeat forever": lambda x, s: itertools.repeat(x + 1),
    "reversed items": lambda x, s: reversed({"a": x + 1, "b": x}.items()),
    "starmap": lambda x, s: itertools.starmap(torch.add, [(x, 1), [x, x]]),
    "zip_longest": lambda x, s: itertools.zip_longest(three(x), [1], fillvalue=s.n),
}

PROGRAMS = {
    "attrgetter": lambda x, s: operator.attrgetter("T.mT", "ndim")(x + 1),
    "cache": lambda x, s: (x + 1) * bounded(s.n, offset=1) * unbounded(s.n),
    "cached_property": lambda x, s: Scaled(x).sine + 1,
    "call": lambda x, s: operator.call(torch.add, x, 1, alpha=2),
    "class_getitem": lambda x, s: (Doubled[x], Scaled[int] is not None),
    "closing": closed_early,
    "copy": lambda x, s: vars(copy.copy(Pair(x + 1))),
    "deepcopy": lambda x, s: (x + 1, copy.deepcopy({"a": [s.n, "b", (1, [2.5])], "c": Pair(3)})),
    "deque": with_queue,
    "enum": lambda x, s: x * Colour(1).value * Colour["BLUE"].value,
    "exc_info": with_handled_exception,
    "ExitStack": with_exit_stack,
    "fromkeys": lambda x, s: dict.fromkeys("ab", x + 1),
    "frozenset": lambda x, s: x + (type(s.n) in IMMUTABLE) + (type(s) in IMMUTABLE),
    "globals": lambda x, s: x * globals()["SCALE"],
    "itemgetter": lambda x, s: (operator.itemgetter(1)(x + 1), FIRST_AND_LAST(x)),
    "length hint": lambda x, s: (x + 1, list(Sized(s.log))),
    "methodcaller": lambda x, s: operator.methodcaller("sum", 0, keepdim=True)(x),
    "namespace": with_namespace,
    "pow and round": lambda x, s: (pow(x, 2), pow(Scaled(x), 3), round(Doubled(x))),
    "pytree": lambda x, s: pytree.tree_map_only(torch.Tensor, torch.sin, {"a": [x, (1, x)]}),
    "replace": lambda x, s: vars(dataclasses.replace(Pair(x), first=x + 1)),
    "set order": lambda x, s: (x + 1, list({8, 1, 16} | {32, 0, 24}), list(set({9: 0, 1: 0}))),
    "setdefault": lambda x, s: s.table.setdefault("b", x) + s.table.setdefault("new", x + 1),
    "singledispatch": lambda x, s: dispatched(x),
    "sizes as tensors": lambda x, s: x.reshape(s.index[0] + 3, -1) + torch.ones([s.index[0] + 2]),
    "thread-local": with_thread_local,
    "typing": lambda x, s: typing.cast(torch.Tensor, x + 1),
    "weakref": lambda x, s: x * weakref.ref(s)().n,
    "wraps": with_wraps,
}

SCENARIOS = {
    "older generators": generators_older_than_the_call,
    **{name: as_scenario(program) for name, program in PROGRAMS.items()},
    **{
        name: as_scenario(lambda x, s, make=make: take(make(x, s)))
        for name, make in ITERATORS.items()
    },
    **{f"half of {name}": half_used(make) for name, make in ITERATORS.items()},
}


def take(iterator):
    return [item for _, item in zip(range(5), iterator)]


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_is_traced_through_and_matches_eager(name):
    _C.set_test_mode(strict=True, forced_exits=True)
    twins = Twins(SCENARIOS[name])
    for _ in range(3):
        twins.step(0)
    stats = framejit.stats()
    assert (stats["residual_calls"], stats["missed_ops"], stats["replays"]) == (0, 0, 2)
    twins.step_through_all_turns()
    assert_captured()
    sweep = GuardSampler(name, every=False).sweep(24)
    force_exits_in_scenario(twins, 0, sweep)
    assert sweep.fired


def test_hits_of_an_lru_cache_are_counted_and_a_cleared_one_is_filled_again():
    calls = []

    @functools.lru_cache(maxsize=2)
    def scale(number):
        calls.append(number)
        return number + len(calls)

    fast = framejit.compile(lambda x, number: x * scale(number))
    scale(1)
    assert [fast(torch.ones(()), 1).item() for _ in range(3)] == [2, 2, 2]
    assert (scale.cache_info().hits, framejit.stats()["residual_calls"]) == (3, 0)
    scale.cache_clear()
    assert [fast(torch.ones(()), 1).item() for _ in range(3)] == [3, 3, 3]
    assert (calls, scale.cache_info().hits) == ([1, 1], 2)


def test_each_thread_has_its_own_attributes_of_a_thread_local():
    fast = framejit.compile(lambda x: x * getattr(LOCAL, "factor", 1))
    seen = []

    def work(factor):
        if factor:
            LOCAL.factor = factor
        seen.extend(fast(torch.ones(())).item() for _ in range(2))

    for factor in (2, None, 3):
        thread = threading.Thread(target=work, args=[factor])
        thread.start()
        thread.join()
    assert seen == [2, 2, 1, 1, 3, 3]
    assert_captured()
