"""Calls, argument binding, unpacking, closures and globals."""

import functools
import sys

import torch

GAIN = 1.0


def weigh(x, /, scale=2, *rest, shift=0.5, **extra):
    return x * scale + shift + len(rest), rest, extra


def program_defaults_and_keywords(x, s):
    return weigh(x), weigh(x, s.n), weigh(x, shift=s.rate, scale=3), weigh(x, 1, 2, 3, x=s.name)


def program_star_arguments(x, s):
    options = {"shift": s.rate, **s.table}
    return weigh(x, *s.numbers, **options), weigh(*(x, s.n), **{"tag": s.name}, other=1)


def program_kwargs_are_a_copy(x, s):
    def consume(**kwargs):
        return kwargs.pop("a")

    return x + consume(**s.table)


def program_wrong_arguments_raise(x, s):
    def pair(first, second):
        return first + second

    try:
        return pair(x, *s.tensors[1:])
    except TypeError as error:
        return str(error)


def program_unpacking(x, s):
    first, *middle, last = s.numbers
    (top, bottom), [*others, final] = x, s.tensors
    top, bottom = bottom, top
    return top * first + bottom * last + final, middle, others


def program_unpacking_the_wrong_length(x, s):
    try:
        first, second = s.tensors
    except ValueError as error:
        return str(error)
    return x * first + second


def program_displays_with_stars(x, s):
    return [x, *s.tensors], (*s.numbers, s.n), {*s.numbers, 1}, {"a": x + 1, **s.table}


def program_closure_counts_with_nonlocal(x, s):
    total, calls = x, 0

    def add(item):
        nonlocal total, calls
        total, calls = total + item, calls + 1

    for tensor in s.tensors:
        add(tensor)
    return total, calls


def program_closures_bind_late(x, s):
    late = [lambda: x * n for n in s.numbers]
    early = [lambda n=n: x * n for n in s.numbers]
    return [fn() for fn in late + early]


def program_empty_cell_raises(x, s):
    def read():
        return value

    if s.flag:
        value = x + 1
    try:
        return read()
    except NameError as error:
        return str(error)


def program_deleted_local_raises(x, s):
    y = x * 2
    if s.flag:
        del y
    try:
        return y
    except UnboundLocalError as error:
        return str(error)


def program_recursion(x, s):
    def power(base, exponent):
        return base if exponent == 1 else base * power(base, exponent - 1)

    return power(x, s.n)


def doubled(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs) * 2

    return wrapper


@doubled
def shifted(x, by):
    return x + by


def program_decorated_function_and_partial(x, s):
    return shifted(x, by=s.rate), functools.partial(shifted, by=s.n)(x), shifted.__name__


def program_bound_methods_as_values(x, s):
    append, activate = s.log.append, x.relu if s.flag else x.tanh
    append(activate())
    return torch.Tensor.add(x, s.n)


def program_import_inside(x, s):
    import math
    from torch.nn import functional  # isort: skip

    return functional.gelu(x) * math.sqrt(s.n) + math.pi


def scenario_returned_closure_shares_its_cell(jit):
    @jit
    def make_accumulator(total):
        def add(item):
            nonlocal total
            total = total + item

        add(1)
        return add, lambda: total

    def step(turn):
        add, read = make_accumulator(torch.rand(3))
        add(turn)
        return read()

    return step


def scenario_cell_changed_between_calls(jit):
    captured = None
    fast = jit(lambda x: x * captured)

    def step(turn):
        nonlocal captured
        captured = (2, 0.5, torch.rand(3), True)[turn]
        return fast(torch.arange(3))

    return step


def scenario_global_read_and_written(jit):
    @jit
    def decay(x):
        global GAIN
        GAIN = GAIN / 2
        return x * GAIN

    def step(turn):
        global GAIN
        GAIN = (1.0, 3.0, 4, torch.rand(3))[turn]
        return decay(torch.rand(3)), GAIN

    return step


def scenario_builtin_shadowed_by_a_global(jit):
    fast = jit(lambda x: x * abs(-2))
    module = sys.modules[__name__]

    def step(turn):
        if turn % 2:
            module.abs = lambda value: value * turn
        try:
            return fast(torch.rand(3))
        finally:
            vars(module).pop("abs", None)

    return step


def scenario_code_object_replaced(jit):
    def helper(x):
        return x

    bodies = [lambda x: x + 1, lambda x: x * 2, lambda x: x.sin(), lambda x: -x]
    fast = jit(lambda x: helper(x) + 1)

    def step(turn):
        helper.__code__ = bodies[turn].__code__
        return fast(torch.rand(3))

    return step


def scenario_compiled_function_calls_another(jit):
    inner = jit(lambda x, n: x.cos() * n if x.sum() > 0 else x - n)
    outer = jit(lambda x, n: inner(x + 0.1, n) + inner(-x, n))
    return lambda turn: outer(torch.rand(3) + 0.5, turn)
