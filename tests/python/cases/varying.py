"""Indices, lengths, keys and class attributes that change on every call need no new trace."""

from enum import IntEnum
from types import SimpleNamespace

import numpy
import torch
from torch import nn


class Tagged(torch.Tensor):
    pass


def case_index_differs_on_every_call(jit):
    """An int index that varies is a run-time value, so one trace serves every position."""
    table = torch.randn(12, 4)
    embed = jit(lambda x, position: x + table[position])
    return [embed(torch.randn(4), position) for position in range(12)]


def case_ring_buffer_position(jit):
    """A write at a cursor that advances on every call is replayed."""
    ring, cursor = torch.zeros(8, 4), SimpleNamespace(at=0)

    def push(x):
        ring[cursor.at] = x
        cursor.at = (cursor.at + 1) % 8
        return ring.sum(0)

    push = jit(push)
    return [push(torch.randn(4)) for _ in range(6)]


def case_last_item_of_a_growing_list(jit):
    """`history[-1]` needs no new trace each time that the list grows."""
    history = [torch.randn(4)]

    def extend(x):
        history.append(history[-1] + x)

    extend = jit(extend)
    for _ in range(6):
        extend(torch.randn(4))
    return history


def case_pop_from_a_shrinking_list(jit):
    """`pending.pop()` needs no new trace each time that the list shrinks."""
    pending = [torch.randn(4) for _ in range(9)]
    consume = jit(lambda x: pending.pop() + x)
    return [consume(torch.randn(4)) for _ in range(6)]


def case_store_under_a_new_string_key(jit):
    """A store under a key that differs on every call is replayed."""
    saved = {}

    def save(x, step):
        saved[f"step{step}"] = x * 2

    save = jit(save)
    for step in range(6):
        save(torch.randn(2), step)
    return saved


def case_counter_on_the_class(jit):
    """A class attribute that changes on every call becomes a run-time value."""

    class Counted(nn.Module):
        calls = 0

        def forward(self, x):
            type(self).calls += 1
            return x * 2

    module = jit(Counted())
    return [module(torch.randn(2)) for _ in range(6)], Counted.calls


def case_hook_registered_for_one_call(jit):
    """Registering and removing a forward hook inside the call is replayed."""
    layer = nn.Linear(4, 4)

    def probe(x):
        seen = []
        handle = layer.register_forward_hook(lambda module, args, out: seen.append(out))
        result = layer(x)
        handle.remove()
        return result + seen[0]

    probe = jit(probe)
    return [probe(torch.randn(4)) for _ in range(6)]


def case_numpy_and_enum_scalars(jit):
    """A NumPy float or an IntEnum is passed to an operator as the number that it is."""
    Axis = IntEnum("Axis", "ROWS COLUMNS", start=0)
    scale = numpy.sqrt(64.0)
    pool = jit(lambda x: (x / scale).sum(Axis.COLUMNS))
    return [pool(torch.randn(3, 4)) for _ in range(4)]


def case_arithmetic_on_a_plain_subclass(jit):
    """Operators written as `*` and `+` are captured for a subclass that overrides nothing."""
    affine = jit(lambda x: (x * 2 + 1).sum() - x.shape[0])
    return [affine(torch.randn(4).as_subclass(Tagged)) for _ in range(4)]


def case_varying_position_in_a_tuple_index(jit):
    """A varying int works in any place of a basic index, and fails as in eager out of range."""
    grid = torch.randn(3, 4, 5)

    def read_and_write(position, value):
        try:
            seen = grid[:, position] + grid[..., position, 1:2].sum() + grid[1, 2, position]
            grid[1:, :, position] = value
        except IndexError as error:
            return str(error)
        return seen

    read_and_write = jit(read_and_write)
    return [
        read_and_write(position, position / 2) for position in (0, 1, 2, -1, 4, 3, -5, -4)
    ], grid
