"""Calls that the tracer does not look into happen once, in order, and see what eager's would."""

import sys
import warnings

import numpy
import torch

import framejit
from programs._state import described


@framejit.disable
def snapshot(s):
    return s.n, list(s.log), list(s.table)


@framejit.disable
def meddle(s, items):
    s.n *= 2
    s.table["a"] = s.table["b"]
    items.append(s.n)


@framejit.disable
def call_stack(depth):
    frames = [sys._getframe(level + 1) for level in range(depth)]
    return [(f.f_code.co_filename, f.f_code.co_name, f.f_lineno) for f in frames]


@framejit.disable
def call(fn, *args):
    return fn(*args)


def program_call_sees_earlier_stores_only(x, s):
    s.n += 1
    s.log.append(x * 2)
    s.table["early"] = x
    seen = snapshot(s)
    s.n += 1
    s.log.append("late")
    return seen


def program_stores_of_a_call_are_seen_afterwards(x, s):
    items = [s.n]
    before = x * s.n + s.table["a"]
    meddle(s, items)
    return before, x * s.n + s.table["a"], len(items), items


def program_call_writes_to_a_tensor(x, s):
    y = x * 2
    before = y + 1
    call(torch.Tensor.add_, y, s.n)
    return before, y + 1


def program_call_reshapes_a_tensor_in_place(x, s):
    y = x * 2
    call(torch.Tensor.unsqueeze_, y, int(s.flag))
    return y + 1, y.shape


def program_call_writes_to_a_cell(x, s):
    factor = 1

    def update():
        nonlocal factor
        factor = s.n

    call(update)
    return x * factor


def program_call_changes_grad_mode(x, s):
    weight = s.tensors[0].requires_grad_()
    call(torch.set_grad_enabled, s.flag)
    product = x * weight
    torch.set_grad_enabled(True)
    return product


def program_result_of_a_call_changes_type(x, s):
    return x * call(lambda: s.rate if s.maybe is None else s.maybe)


def program_call_raises_into_a_handler(x, s):
    try:
        s.log.append(x + 1)
        return x + call(s.table.__getitem__, s.name)
    except KeyError as error:
        return described(error)


def program_call_sees_the_exception_being_handled(x, s):
    try:
        raise ValueError(s.name)
    except ValueError:
        return x + 1, described(call(sys.exception))


def program_call_sees_file_and_line_of_inlined_frames(x, s):
    def inner():
        if s.flag:
            return call_stack(2)
        return call_stack(2)

    first = inner()
    x = x + 1
    return x, first, inner(), call_stack(1)


def program_prints_in_order(x, s):
    print("start", s.n, sep=":")
    s.index.add_(1)
    print(s.index, f"{s.rate:.1f}")
    if x.sum() > 0:
        print("positive")
    print("end")


def program_numpy_shares_memory_with_a_tensor(x, s):
    y = x * 2
    array = y.numpy()
    numpy.negative(array, out=array)
    return y + 1, torch.from_numpy(numpy.cumsum(array)) * s.n


def scenario_warning_names_the_callers_line(jit):
    def deprecated(x, level):
        warnings.warn("old", UserWarning, stacklevel=level)
        return x + 1

    fast = jit(lambda x, level: deprecated(x, level) * 2)

    def step(turn):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = fast(torch.rand(3), 1 + turn % 2)
        return result, [(str(w.message), w.filename, w.lineno) for w in caught]

    return step


def scenario_call_reenters_the_compiled_function(jit):
    @jit
    def descend(x, depth):
        kept = x.sin() * 2
        below = call(descend, x + 1, depth - 1) if depth else x
        return kept + below

    return lambda turn: descend(torch.rand(3), turn)
