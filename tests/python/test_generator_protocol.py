"""Every short sequence of `next`, `send`, `throw` and `close`, on generators of several builds."""

import itertools

import pytest

import framejit
from framejit import _C


def echoes(events):
    return (yield 1)


def returns_objects(events):
    return [(yield 1), (yield 2)]


def cleans_up(events):
    try:
        events.append((yield 1))
        return (yield 2)
    finally:
        events.append("finally")


def recovers(events):
    try:
        yield 1
    except KeyError as error:
        return (yield error.args)
    except GeneratorExit:
        return "closed"


def raises_stop(events):
    raise StopIteration((yield 1))


def alone(source):
    return source


def delegates(source):
    return (yield from source)


def delegates_twice(source):
    try:
        result = yield from delegates(source)
    except KeyError:
        result = "caught"
    return (yield result), result


def loops(source):
    for item in source:
        if (yield item) is not None:
            return item
    return None


ACTIONS = [
    next,
    lambda generator: generator.send(2),
    lambda generator: generator.throw(KeyError(3)),
    lambda generator: generator.close(),
]


def drive(build, wrap, actions):
    events = []
    source = build(events)  # Held here, or CPython's tracebacks would decide when it ends.
    generator = wrap(source)
    for action in actions:
        try:
            events.append(action(generator))
        except Exception as error:
            events.append((type(error), error.args, type(error.__context__)))
    generator.close()
    source.close()
    return events


@pytest.mark.parametrize("mode", [{}, {"split": True}, {"jump_after": 7}], ids=str)
@pytest.mark.parametrize("wrap", [alone, delegates, delegates_twice, loops])
@pytest.mark.parametrize("build", [echoes, returns_objects, cleans_up, recovers, raises_stop])
def test_it_answers_as_in_cpython(build, wrap, mode):
    _C.set_test_mode(strict=True, **mode)
    sequences = itertools.product(ACTIONS, repeat=2)
    for actions in [(action,) for action in ACTIONS] + [(next, *rest) for rest in sequences]:
        framejit.reset()
        fast, want = framejit.compile(drive), drive(build, wrap, actions)
        for _ in range(2):
            assert fast(build, wrap, actions) == want
        assert framejit.stats()["replays"] > 0
