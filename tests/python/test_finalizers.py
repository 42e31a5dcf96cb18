"""An object whose death has effects ends when it does in CPython, whatever held it last."""

import contextlib
import functools
import types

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


def shown_to_untraced_code(value):
    holder = [value]
    untraced(holder)
    return holder


def shared_for_a_while(value):
    shared.holder = holder = [value]
    shared.holder = None
    return holder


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
