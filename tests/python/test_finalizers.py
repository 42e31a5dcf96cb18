"""An object whose death has effects ends when it does in CPython, whatever held it last."""

import collections
import contextlib
import functools
import types
import weakref

import pytest
import torch

import framejit
from differential import assert_captured
from framejit import _C

events = []
shared = types.SimpleNamespace()


def without_gradients():
    with torch.no_grad():
        yield
        yield


def started(generator):
    next(generator)
    return generator


class Mortal:
    def __del__(self):
        events.append("died")


class Box:
    def __init__(self, value):
        self.value = value


class SlotBox(Box):
    __slots__ = ("value",)


def waits(value):
    yield


def waits_protected(value):
    try:
        yield
    finally:
        events.append("outer ended")


def relays(source):
    for item in source:
        yield item, item


@framejit.disable
def untraced(*values):
    pass


untraced_append = framejit.disable(list.append)


def shown_to_untraced_code(value):
    holder = [value]
    untraced(holder)
    return holder


def shared_for_a_while(value):
    shared.holder = holder = [value]
    shared.holder = None
    return holder


def stored_by_untraced_code(value):
    holder = []
    untraced_append(holder, value)
    return holder


def caught(value):
    try:
        raise KeyError(value)
    except KeyError as error:
        return error.with_traceback(None)


def share(value):
    shared.value = value
    return shared


def drain(generator):
    for _ in generator:
        pass


def throw_into(generator):
    with contextlib.suppress(KeyError):
        generator.throw(KeyError())


SOURCES = {
    "traced generator": lambda: started(without_gradients()),
    "untraced generator": framejit.disable(lambda: started(without_gradients())),
    "object": Mortal,
}
HOLDERS = {
    "variable": lambda value: value,
    "list": lambda value: [value],
    "tuple": lambda value: (value,),
    "dict": lambda value: {"key": value},
    "set": lambda value: {value},
    "attribute": Box,
    "slot": SlotBox,
    "nest": lambda value: [Box([value])],
    "closure": lambda value: lambda: value,
    "partial": lambda value: functools.partial(print, value),
    "exception": ValueError,
    "iterator": lambda value: enumerate([value]),
    "new generator": waits,
    "generator": lambda value: started(waits([value])),
    "protected generator": lambda value: started(waits_protected(value)),
    "caught exception": caught,
    "deque": lambda value: collections.deque([value]),
    "untraced result": framejit.disable(lambda value: [value]),
    "untraced store": stored_by_untraced_code,
    "escaped list": shown_to_untraced_code,
    "once shared list": shared_for_a_while,
}
ENDINGS = [
    ("list", list.clear),
    ("list", list.pop),
    ("dict", dict.clear),
    ("set", set.clear),
    ("nest", list.clear),
    ("escaped list", list.clear),
    ("attribute", lambda box: setattr(box, "value", None)),
    ("slot", lambda box: delattr(box, "value")),
    ("new generator", drain),
    ("generator", drain),
    ("generator", throw_into),
    ("generator", types.GeneratorType.close),
    ("protected generator", types.GeneratorType.close),
]


def assert_ends_on_time(make_holder, end=None):
    def step(weight):
        holder = make_holder()
        before = weight * 2
        events.append("held")
        if end:
            end(holder)
        else:
            del holder
        events.append("dropped")
        return before.requires_grad, (weight * 3).requires_grad

    def observe(function):
        events.clear()
        return function(torch.ones(2, requires_grad=True)), events.copy()

    want, fast = observe(step), framejit.compile(step, backend="eager")
    assert want[0] == (False, True) or want[1][-2:] == ["died", "dropped"]
    for _ in range(3):
        assert observe(fast) == want
    assert_captured()


@pytest.fixture(autouse=True, params=[False, True], ids=["whole", "split"])
def test_mode(request):
    _C.set_test_mode(strict=True, split=request.param)


@pytest.mark.parametrize("source", SOURCES)
class TestEndsOnTime:
    @pytest.mark.parametrize("holder", HOLDERS)
    def test_when_its_holder_is_dropped(self, source, holder):
        make, hold = SOURCES[source], HOLDERS[holder]
        assert_ends_on_time(lambda: hold(make()))

    @pytest.mark.parametrize(("holder", "end"), ENDINGS)
    def test_when_its_holder_lets_go(self, source, holder, end):
        make, hold = SOURCES[source], HOLDERS[holder]
        assert_ends_on_time(lambda: hold(make()), end)

    def test_when_an_older_object_lets_go(self, source):
        make = SOURCES[source]
        assert_ends_on_time(lambda: share(make()), lambda holder: delattr(holder, "value"))


@pytest.mark.parametrize("wrap", [iter, enumerate, zip])
def test_closing_a_generator_closes_its_source(wrap):
    assert_ends_on_time(
        lambda: started(relays(wrap(without_gradients()))), types.GeneratorType.close
    )


def test_it_lives_while_another_holder_does():
    def make_both():
        generator = started(without_gradients())
        return [Box(generator), Box(generator)]

    def drop_in_turn(holders):
        while holders:
            events.append(torch.is_grad_enabled())
            holders.pop()

    assert_ends_on_time(make_both, drop_in_turn)
    assert events == ["held", False, False, "dropped"]


def test_a_generator_ends_the_source_that_it_breaks_away_from():
    def outer():
        for turn, _ in enumerate(without_gradients()):
            if turn == 1:
                break
            yield
        events.append(torch.is_grad_enabled())
        yield

    assert_ends_on_time(lambda: started(outer()), next)


def test_a_generator_ends_what_it_drops_between_two_yields():
    def outer():
        inner = started(without_gradients())
        yield
        del inner
        events.append(torch.is_grad_enabled())
        yield

    assert_ends_on_time(lambda: started(outer()), next)


def assert_as_in_eager(function):
    def observe(function):
        events.clear()
        return function(), events.copy()

    want, fast = observe(function), framejit.compile(function)
    for _ in range(3):
        assert observe(fast) == want
    assert framejit.stats()["replays"] > 0
    return want


@pytest.mark.parametrize("count", [3, 700])
def test_many_end_at_once(count):
    _C.set_test_mode(strict=True)  # Splitting would give the loop a trace of its own.

    def drop_all():
        generators = [started(waits_protected(None)) for _ in range(count)]
        del generators
        return len(events)

    assert assert_as_in_eager(drop_all)[0] == count


@pytest.mark.parametrize("depth", range(594, 600))
def test_generators_end_near_the_limit_on_depth(depth):
    def descend(levels):
        if levels:
            return descend(levels - 1)
        generators = [started(waits_protected(None)), started(waits_protected(None))]
        del generators
        return len(events)

    assert assert_as_in_eager(lambda: descend(depth))[0] == 2


@pytest.mark.parametrize("source", SOURCES)
def test_weak_references_are_cleared(source):
    make = SOURCES[source]

    def drop():
        value = make()
        reference = weakref.ref(value)
        was_alive = reference() is not None
        del value
        return was_alive, reference()

    assert assert_as_in_eager(drop)[0] == (True, None)


def test_an_exception_ends_what_it_holds_once_it_is_handled():
    def handle():
        try:
            raise KeyError(Mortal())
        except KeyError:
            events.append("handling")
        events.append("handled")

    assert assert_as_in_eager(handle)[1] == ["handling", "died", "handled"]


def test_a_generator_that_refuses_to_end_is_asked_once(monkeypatch):
    def stubborn():
        for _ in range(3):
            with contextlib.suppress(GeneratorExit):
                yield
            events.append("asked")

    def drop():
        started(stubborn())

    monkeypatch.setattr("sys.unraisablehook", lambda report: events.append(report.exc_type))
    assert assert_as_in_eager(drop)[1] == ["asked", RuntimeError]
