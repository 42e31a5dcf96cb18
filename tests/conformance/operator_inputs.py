"""The arguments of one call, and the other arguments that a trace of it is replayed on."""

import copy
import itertools
import math
from dataclasses import dataclass
from functools import partial

import torch
from torch.utils import _pytree as pytree

from kernel_inputs import FLOATS, copy_of, resized

MOST_ELEMENTS_TO_RESIZE = 20_000


def is_plain(leaf):
    """Whether its storage, offset and strides say all about it."""
    return (
        isinstance(leaf, torch.Tensor)
        and not torch.nn.parameter.is_lazy(leaf)
        and leaf.layout == torch.strided
        and leaf.is_cpu
        and not (leaf.is_conj() or leaf.is_neg() or leaf.is_quantized or leaf.is_nested)
    )


def whole_storage(tensor):
    return tensor.new_empty(0).set_(tensor.untyped_storage()) if is_plain(tensor) else tensor


def geometry(leaf):
    if is_plain(leaf):
        return leaf.dtype, leaf.shape, leaf.stride()
    return leaf.shape if isinstance(leaf, torch.Tensor) else None


@dataclass
class Inputs:
    """`(args, kwargs)`, flattened. A module is one leaf."""

    leaves: list
    spec: pytree.TreeSpec

    @classmethod
    def of(cls, args, kwargs):
        return cls(*pytree.tree_flatten((tuple(args), dict(kwargs)), _is_size))

    def unflatten(self):
        return pytree.tree_unflatten(self.leaves, self.spec)

    def tensors(self):
        found = []
        for leaf in self.leaves:
            if isinstance(leaf, torch.nn.Module):
                found += [*leaf.parameters(), *leaf.buffers()]
            elif isinstance(leaf, torch.Tensor):
                found.append(leaf)
        return [tensor for tensor in found if not torch.nn.parameter.is_lazy(tensor)]

    def changed(self, change):
        """With `change` applied to each plain tensor."""

        def apply(leaf):
            if not is_plain(leaf):
                return leaf
            return change(leaf.detach()).requires_grad_(leaf.requires_grad)

        return Inputs([apply(leaf) for leaf in self.leaves], self.spec)

    def copy(self):
        """What shares memory, or is one object, stays so."""
        plain = {id(leaf): leaf for leaf in self.leaves if is_plain(leaf)}
        copies = dict(zip(plain, copy_of(plain.values())))

        def copied(leaf):
            if is_plain(leaf):
                return copies[id(leaf)].requires_grad_(leaf.requires_grad)
            if isinstance(leaf, torch.Tensor):
                return leaf.detach().clone().requires_grad_(leaf.requires_grad)
            is_stateful = isinstance(leaf, (torch.nn.Module, torch.Generator))
            return copy.deepcopy(leaf) if is_stateful else leaf

        return Inputs([copied(leaf) for leaf in self.leaves], self.spec)


def _is_size(node):
    return isinstance(node, torch.Size)


def with_values(inputs, change, dtypes=FLOATS):
    """With the same geometry, and `change(tensor)` in each tensor of these dtypes."""
    result = inputs.copy()
    for leaf in (leaf for leaf in result.leaves if is_plain(leaf) and leaf.dtype in dtypes):
        distinct = leaf.detach()[tuple(slice(None if step else 1) for step in leaf.stride())]
        distinct.copy_(change(distinct.clone()))
    return result


def fresh(recorded, redrawn):
    """The tensors and modules of a second draw, among the other arguments of the first."""
    if [*map(geometry, recorded.leaves)] != [*map(geometry, redrawn.leaves)]:
        redrawn = recorded
    leaves = [
        new if isinstance(old, (torch.Tensor, torch.nn.Module)) else old
        for old, new in zip(recorded.leaves, redrawn.leaves)
    ]
    result = Inputs(leaves, recorded.spec)
    if not has_same_values(recorded, result):
        return result
    return with_values(result, lambda x: x * 0.75)


def has_same_values(first, second):
    pairs = zip(first.tensors(), second.tensors())
    return all(is_plain(a) and torch.equal(a, b) for a, b in pairs)


def noncontiguous(inputs, turn):
    """Tensors take turns at having gaps, and at having their dimensions in reverse order."""
    turns = itertools.count(turn)

    def lay_out(x):
        order = list(reversed(range(x.dim())))
        transposed = x.permute(order).contiguous().permute(order)
        if next(turns) % 2 and not transposed.is_contiguous():
            return transposed
        gaps = torch.full_like(x, math.nan if x.is_floating_point() else 1)
        return torch.stack([gaps, x], -1)[..., 1]

    return inputs.changed(lay_out)


def in_float64(inputs):
    def widen(leaf):
        if isinstance(leaf, torch.nn.Module):
            return leaf.double()
        is_floating = isinstance(leaf, torch.dtype) and leaf.is_floating_point
        return torch.float64 if is_floating else leaf

    def in_same_layout(x):
        return whole_storage(x).double().as_strided(x.shape, x.stride(), x.storage_offset())

    wide = inputs.copy().changed(lambda x: in_same_layout(x) if x.is_floating_point() else x)
    return Inputs([widen(leaf) for leaf in wide.leaves], inputs.spec)


def nudged(inputs, seed):
    """Each float but zero moves to one of its two neighbours, in modules too."""
    result, generator = inputs.copy(), torch.Generator().manual_seed(seed)
    floats = [x.detach() for x in result.tensors() if is_plain(x) and x.is_floating_point()]
    for x in {x.untyped_storage()._cdata: whole_storage(x) for x in floats}.values():
        towards = torch.where(torch.rand(x.shape, generator=generator) < 0.5, -math.inf, math.inf)
        x.copy_(x.nextafter(towards.to(x.dtype)).where(x.isfinite() & (x != 0), x))
    return result


def _sprinkled(x, values):
    """About one element in six, and at least one, becomes one of `values`."""
    chosen = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape)]
    dice = torch.rand(x.shape)
    return torch.where((dice < 1 / 6) | (dice == dice.min()), chosen, x) if x.numel() else x


def hard_values(inputs):
    """By name, values that random ones rarely are. Integers are indices and divisors too."""
    tensors = [leaf for leaf in inputs.leaves if is_plain(leaf)]
    if any(tensor.is_floating_point() for tensor in tensors):
        yield "ties", with_values(inputs, lambda x: (x / 3).round())
        yield "nans", with_values(inputs, lambda x: _sprinkled(x, [math.nan]))
        yield "infinities", with_values(inputs, lambda x: _sprinkled(x, [math.inf, -math.inf]))
    if any(tensor.dtype == torch.int64 for tensor in tensors):
        for name, values in ("negatives", [0, -1]), ("outliers", [1000, -1000]):
            yield name, with_values(inputs, partial(_sprinkled, values=values), [torch.int64])


def other_sizes(inputs):
    """By name, inputs of other sizes. Eager refuses many of them, and then so must a trace."""
    tensors = [leaf for leaf in inputs.leaves if is_plain(leaf)]
    sizes = sorted({size for tensor in tensors for size in tensor.shape if size > 1})
    if not sizes or any(tensor.numel() > MOST_ELEMENTS_TO_RESIZE for tensor in tensors):
        return

    def resize(change):
        # Resizing repeats values, which would hide a wrong address and make matrices singular.
        repeating = inputs.changed(lambda x: resized(x, change))
        return with_values(repeating, lambda x: x * (1 - torch.rand_like(x) / 2))

    grown = resize(lambda size: size + 2)
    leaves = [leaf + 2 if type(leaf) is int and leaf in sizes else leaf for leaf in grown.leaves]
    yield "grown", Inputs(leaves, inputs.spec)
    one = sizes[torch.randint(len(sizes), ())]
    yield "one-longer", resize(lambda size: size + (size == one))
    yield "one-shorter", resize(lambda size: size - (size == one))
    if len(tensors) > 1:
        odd = tensors[torch.randint(len(tensors), ())]
        longer = resized(odd.detach(), lambda size: size + 1).requires_grad_(odd.requires_grad)
        leaves = [longer if leaf is odd else leaf for leaf in inputs.leaves]
        yield "one-grown", Inputs(leaves, inputs.spec)
