"""Handlers and context managers, with errors from Python and from operators."""

import contextlib
import sys
import traceback

import torch

from programs._state import described, error_of


class Scope:
    def __init__(self, log, name, swallow=False):
        self.log, self.name, self.swallow = log, name, swallow

    def __enter__(self):
        self.log.append(f"enter {self.name}")
        return len(self.log)

    def __exit__(self, kind, error, _traceback):
        self.log.append((f"exit {self.name}", described(error)))
        return self.swallow


class Rejected(Exception):
    def __init__(self, value):
        super().__init__("rejected")
        self.value = value


@contextlib.contextmanager
def bracketed(log):
    log.append("open")
    try:
        yield 2
    except IndexError:
        log.append("handled")
    finally:
        log.append("close")


def program_except_else_finally(x, s):
    try:
        y = x + s.table[s.name]
    except (IndexError, KeyError):
        s.log.append("except")
        y = x
    else:
        s.log.append("else")
    finally:
        s.log.append("finally")
    return y


def program_finally_runs_on_return_break_and_continue(x, s):
    for number in s.numbers:
        try:
            if number == 3:
                continue
            if number == 7:
                break
            if number == 9:
                return x
            x = x + number
        finally:
            s.log.append(x)
    return -x


def program_error_carries_a_tensor_through_frames(x, s):
    def check(y):
        if s.flag:
            raise Rejected(y * 2)
        return y

    def middle(y):
        try:
            return check(y + 1)
        finally:
            s.log.append("unwound")

    try:
        return middle(x)
    except Rejected as error:
        return error.value, error.args


def program_errors_chain(x, s):
    try:
        try:
            return x * s.table[s.name]
        except KeyError as error:
            raise ValueError(s.name) from error
    except ValueError as error:
        return described(error), described(error.__cause__), error.__suppress_context__


def program_bare_raise_and_current_exception(x, s):
    try:
        try:
            assert s.flag, f"n is {s.n}"
        except AssertionError:
            s.log.append(x + 1)
            raise
    except Exception:
        s.log.append(described(sys.exception()))
    return x * 2, sys.exception()


def program_branch_on_data_inside_a_handler(x, s):
    try:
        try:
            raise Rejected(x * 2)
        except Rejected as error:
            if error.value.sum() < 0:
                raise
            return error.value
    except Rejected as error:
        return described(error)


def program_nested_with(x, s):
    with Scope(s.log, "outer", swallow=True) as depth, Scope(s.log, "inner"):
        x = x * depth
        x = x + s.table[s.name]
    return x


def program_return_from_with(x, s):
    with Scope(s.log, "only"):
        if x.sum() > 0:
            return x + 1
    return x - 1


def program_operator_error_reaches_a_generator_context(x, s):
    with bracketed(s.log) as factor:
        x = (x * factor).index_select(0, s.index)
    return x


def program_operator_error_reaches_exit(x, s):
    with Scope(s.log, "lookup", swallow=True):
        s.log.append(x + 1)
        s.log.append(x[s.index].sin())
    return x * 2


def program_writes_before_an_operator_error_happen_once(x, s):
    try:
        x.add_(1)
        s.n += 1
        s.log.append(x * 2)
        picked = x[s.index]
        x.mul_(3)
        s.n *= 10
    except IndexError as error:
        return str(error)
    return picked


def program_random_draws_before_an_operator_error_happen_once(x, s):
    noise = torch.rand(3)
    try:
        picked = (x + noise)[s.index] + torch.rand(3)
    except IndexError:
        picked = noise
    return picked, torch.rand(2)


def program_failing_in_place_operator_is_not_retried(x, s):
    try:
        x.mul_(2).index_add_(0, s.index, torch.ones(2, 3))
    except (IndexError, RuntimeError) as error:
        return str(error)


def program_unused_operator_still_raises(x, s):
    try:
        x.index_select(0, s.index)
    except IndexError:
        return -x
    return x + 1


def program_first_of_two_errors_wins(x, s):
    try:
        picked = x[s.index]
        return picked + s.table[s.name]
    except (IndexError, KeyError) as error:
        return described(error)


def program_shape_error(x, s):
    try:
        return x @ torch.ones(s.n, 2)
    except RuntimeError as error:
        return str(error)


def program_grad_mode_is_restored_after_an_error(x, s):
    weight = s.tensors[0].requires_grad_()
    try:
        with torch.no_grad():
            frozen = (x * weight)[s.index]
    except IndexError:
        frozen = None
    return frozen, x * weight, torch.is_grad_enabled()


def scenario_operator_error_leaves_the_call(jit):
    def look_up(table, index, log):
        log.append(table.add_(1).sum())
        return table[index] * 2

    fast = jit(lambda *args: look_up(*args) + 1)

    def step(turn):
        table, log = torch.rand(3), []
        return error_of(fast, table, torch.tensor([turn]), log), table, log

    return step


def scenario_traceback_names_the_users_lines(jit):
    def inner(x, index):
        return x[index]

    @jit
    def outer(x, index):
        y = x + 1
        return sum(map(lambda row: inner(row, index), y))

    def step(turn):
        try:
            return outer(torch.rand(2, 3), torch.tensor([turn]))
        except IndexError as error:
            return [
                (f.filename, f.name, f.lineno) for f in traceback.extract_tb(error.__traceback__)
            ]

    return step


def _scenario_in_a_handler(jit, work):
    @jit
    def handle(x):
        try:
            return {}["missing"]
        except KeyError:
            return work(x + 1)

    def step(turn):
        return error_of(handle, torch.tensor([(1.0, torch.nan, 2.0, torch.nan)[turn]]))

    return step


def scenario_a_numbers_error_has_the_handled_one_as_context(jit):
    return _scenario_in_a_handler(jit, lambda x: int(x.sum()))


def scenario_a_random_operators_error_has_the_handled_one_as_context(jit):
    return _scenario_in_a_handler(jit, lambda x: torch.multinomial(x, 1))
