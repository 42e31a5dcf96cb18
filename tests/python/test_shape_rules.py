"""A trace with symbolic sizes gives eager's geometry, values and errors at every size."""

import random
import string

import pytest
import torch

import framejit
from differential import assert_same
from framejit import _C
from shape_examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = 2
CALLS_PER_ROUND = 5


class Argument:
    """One argument of an example. It keeps its layout while its sizes change."""

    def __init__(self, text, rng=None):
        self.kind, _, self.dims = text.rpartition(":")
        self.outer_first = list(range(len(self.dims)))
        self.allocated = {}
        if rng is not None and rng.random() < 0.5:
            rng.shuffle(self.outer_first)
        if rng is not None and rng.random() < 0.4:
            self.allocated[rng.choice(self.outer_first)] = rng.choice([4, 7])

    def sizes(self, letters):
        return [int(dim) if dim.isdigit() else letters[dim] for dim in self.dims]

    def make(self, sizes):
        if self.kind == "n":
            return sizes[0]
        whole = [max(sizes[dim], self.allocated.get(dim, 0)) for dim in self.outer_first]
        data = torch.randn(whole)
        data = {"": data, "b": data > 0, "i": (data > 0).long()}[self.kind]
        data = data.permute([self.outer_first.index(dim) for dim in range(len(sizes))])
        return data[tuple(slice(size) for size in sizes)].detach()


def tensors_in(value):
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def with_geometry(fn):
    """Inside a trace, sizes and strides are what the rules say they are."""

    def described(*args):
        result = fn(*args)
        return result, [(tensor.shape, tensor.stride()) for tensor in tensors_in(result)]

    return described


def outcome(fn, arguments, sizes):
    torch.manual_seed(0)
    args = [argument.make(its_sizes) for argument, its_sizes in zip(arguments, sizes)]
    try:
        result, geometry = fn(*args)
    except (RuntimeError, IndexError, ValueError) as error:
        return {"error": repr(error)}
    return {
        "geometry in the trace": geometry,
        "geometry": [(t.stride(), t.storage_offset()) for t in tensors_in(result)],
        "aliasing": [
            [(t is arg, torch._C._is_alias_of(t, arg)) for arg in tensors_in(args)]
            for t in tensors_in(result)
        ],
        "result": result,
        "arguments": args,
    }


def check(fast, fn, arguments, sizes):
    want = outcome(fn, arguments, sizes)
    where = f"at {sizes}, laid out as {[(a.outer_first, a.allocated) for a in arguments]}: "
    assert_same(outcome(fast, arguments, sizes), want, where, rtol=1e-4, atol=1e-4)
    return want


@pytest.mark.parametrize("name", EXAMPLES)
def test_one_trace_serves_sizes_that_are_alike(name):
    text, fn = EXAMPLES[name][0], with_geometry(EXAMPLES[name][1])
    arguments = [Argument(word) for word in text.split()]
    fast = framejit.compile(fn, dynamic=True)
    # The first three keep their order, and all keep their remainders by 2 and 3.
    for values in ((12, 8, 6, 10, 7), (18, 8, 6, 16, 13), (24, 8, 6, 10, 7), (18, 14, 12, 16, 7)):
        letters = dict(zip(string.ascii_lowercase, values))
        assert "error" not in check(fast, fn, arguments, [a.sizes(letters) for a in arguments])
    stats = framejit.stats()
    assert (stats["recordings"], stats["replays"]) == (1, 3), framejit.explain(fast)
    assert stats["residual_calls"] == stats["side_exits"] == 0, framejit.explain(fast)
    # A result that no rule gave would be guarded as well.
    guards = _C.describe(fast)["traces"][0]["shape_guards"]
    assert sum("is a tensor" in guard for guard in guards) <= sum(a.kind != "n" for a in arguments)


@pytest.mark.parametrize("name", EXAMPLES)
def test_random_sizes_and_layouts_match_eager(name):
    text, fn = EXAMPLES[name][0], with_geometry(EXAMPLES[name][1])
    rng = random.Random(name)
    for _ in range(ROUNDS):
        arguments = [Argument(word, rng) for word in text.split()]
        fast = framejit.compile(fn, dynamic=True)
        letters = {letter: rng.choice([0, 1, 1, 2, 3, 4, 4, 4, 5, 6, 7]) for letter in "abcde"}
        for call in range(CALLS_PER_ROUND):
            sizes = [argument.sizes(letters) for argument in arguments]
            if call > 0 and rng.random() < 0.3:
                mismatched = rng.choice(sizes)
                mismatched[rng.randrange(len(mismatched))] += 1
            check(fast, fn, arguments, sizes)
            # A trace for a size of 0 or 1 serves only that size.
            letters |= {k: rng.randint(2, 8) for k, size in letters.items() if size > 1}
