"""Corners of the language where a model of it could part from the interpreter."""

import errno
import itertools
import warnings
import weakref

import torch

import framejit
from programs._state import error_of


def program_generator_knows_that_it_runs(x, s):
    def resume_self():
        yield generator.gi_running
        yield error_of(generator.send, None)
        yield x + 1

    generator = resume_self()
    s.log.append(repr(generator)[:10])
    return list(generator), generator.gi_running


def program_key_replaced_during_iteration(x, s):
    def replace_keys():
        table = {0: x + 1}
        for key in table:
            table[key] = table.pop(key)

    return x * 2, error_of(replace_keys)


def program_list_is_empty_while_sorted(x, s):
    numbers = [3, 1, 2]

    def meddle(number):
        s.log.append(len(numbers))
        numbers.append(number)
        return number

    return x + 1, error_of(lambda: numbers.sort(key=meddle)), numbers


def program_exception_picks_its_subclass(x, s):
    error = OSError(errno.ENOENT if s.flag else errno.EEXIST, "trouble")
    return x + 1, type(error).__name__, type(BaseExceptionGroup("all", [error])).__name__


def program_inverted_bool_warns_each_time(x, s):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        inverted = ~s.flag
    return x + inverted, len(caught)


class Node:
    pass


@framejit.disable
def _set_through(reference, value):
    reference().value = value


def program_weak_reference_reaches_a_new_object(x, s):
    node = Node()
    node.value = x
    _set_through(weakref.ref(node), x + s.n)
    return node.value * 2


def program_copied_set_keeps_its_order(x, s):
    numbers = {number * 23 + s.n for number in (*s.numbers, 11, 12, 13)}
    return x + 1, list(set(numbers)), list(set(dict.fromkeys(numbers)))


def program_pairwise_ends_with_an_error(x, s):
    pairs = itertools.pairwise(map(lambda number: x * (1 // number), [1, 1, 0, 1, 1]))
    return next(pairs), error_of(next, pairs), list(pairs)


def scenario_closing_an_older_generator_closes_its_source(jit):
    def inner():
        with torch.no_grad():
            yield

    def outer():
        for item in inner():
            yield item

    @jit
    def close(generator, weight):
        generator.close()
        return weight * 2

    def step(_turn):
        generator = outer()
        next(generator)
        return close(generator, torch.ones(2, requires_grad=True))

    return step
