"""What the versions of CPython compile, store or word differently."""

import functools
import sys

import framejit
from programs._state import error_of


class Verdict:
    def __init__(self, log, truth):
        self.log, self.truth = log, truth

    def __bool__(self):
        self.log.append("bool")
        if self.truth is None:
            raise ValueError("undecided")
        return self.truth


class Judged:
    def __init__(self, log):
        self.log = log

    def __lt__(self, truth):
        self.log.append("lt")
        return Verdict(self.log, truth)


def program_comparison_is_made_a_bool_once(x, s):
    judged = Judged(s.log)
    negated = not (judged < s.flag)
    try:
        return x + 1 if judged < (None if s.n == 2 else s.flag) else x - 1, negated
    except ValueError as error:
        return x, negated, str(error)


def program_computed_method_is_called(x, s):
    def method(self):
        s.log.append("bound")
        return x.add

    holder = Holder(method)
    return holder.method(s.n, alpha=2), holder.method(*[1], **{})


class Holder:
    def __init__(self, find):
        self.find = find

    @property
    def method(self):
        return self.find(self)


class Refusing:
    def __neg__(self):
        raise KeyError("neg")

    def __format__(self, spec):
        raise KeyError("format")


@framejit.disable
def lines_of(error):
    entry, lines = error.__traceback__, []
    while entry is not None:
        columns = list(entry.tb_frame.f_code.co_positions())[entry.tb_lasti // 2]
        lines.append((entry.tb_lineno, columns))
        entry = entry.tb_next
    return lines


def program_error_at_the_last_instruction_of_a_statement(x, s):
    def formatted(value):
        return f"{value}"

    try:
        try:
            -Refusing()
        finally:
            s.log.append(x + 1)
    except KeyError as error:
        s.log.append(lines_of(error))
    try:
        formatted(Refusing())
    except KeyError as error:
        s.log.append(lines_of(error))


class Entering:
    def __init__(self, log):
        self.log = log

    @property
    def __enter__(self):
        self.log.append("find")
        return lambda: self.log.append("enter")

    def __exit__(self, kind, error, trace):
        self.log.append(kind and kind.__name__)


def program_handlers_keep_their_position(x, s):
    def inner():
        with Entering(s.log):
            try:
                raise KeyError(s.name)
            except KeyError:
                s.log.append(x * 2)
                raise

    try:
        inner()
    except KeyError as error:
        return lines_of(error)


def program_pairs_of_locals(x, s):
    a, b = s.n, s.rate
    for _ in s.numbers:
        a, b = divmod(a + 7, 3)
        x = x * a + b
    return x, [item for item in s.numbers], x[:1, 1:], x[::2]


def program_builtins_that_consume_a_generator(x, s):
    def noted(number):
        s.log.append(number)
        return number

    found = any(noted(number) > 2 for number in s.numbers)
    every = all(noted(number) for number in s.numbers)
    return found, every, tuple(x * number for number in s.numbers)


def program_messages(x, s):
    def unpack(items):
        first, second = items
        return first, second

    sources = s.numbers, (*s.numbers,), s.table, iter(s.numbers)
    return [error_of(unpack, items) for items in sources]


def program_missing_item_message(x, s):
    return error_of([Holder].index, Judged), error_of((Holder,).index, Judged)


def program_annotations(x, s):
    kind = int if s.flag else float

    def scale(value: kind, *, by: float = 2.0) -> "result":  # noqa: F821
        return value * by

    return scale(x), [str(annotation) for annotation in scale.__annotations__.values()]


def program_sum_of_complex_numbers(x, s):
    return repr(sum(number * s.rate for number in (1e17j, 1j, -1e17j)))


class HoldsBoundMethod:
    bound = Refusing().__format__


def program_bound_method_as_a_class_attribute(x, s):
    return error_of(HoldsBoundMethod().bound, "")


if sys.version_info >= (3, 14):

    class Scaler:
        factor = 3
        scale = functools.partial(lambda by, self, x: x * by * self.factor, 2)

    def program_partial_with_placeholders(x, s):
        def affine(value, scale, shift):
            return value * scale + shift

        shifted = functools.partial(affine, functools.Placeholder, s.rate)
        return shifted(x, s.n), error_of(shifted), Scaler().scale(x)

    exec("""
def program_template_string(x, s):
    template = t"{x + 1} is {s.name!r:>{s.n}}{s.rate}."
    parts = [(p.value, p.expression, p.conversion, p.format_spec) for p in template.interpolations]
    return template.strings, parts
""")
