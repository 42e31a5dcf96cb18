"""Calls whose operators cannot join a graph: the rest of the call is still replayed."""

import functools
import warnings
from types import SimpleNamespace

import torch

library = torch.library.Library("framejit_cases", "DEF")


def define(schema, kernel):
    name = schema.partition("(")[0]
    library.define(schema)
    library.impl(name, kernel, "CPU")
    return getattr(torch.ops.framejit_cases, name)


if_positive = define("if_positive(Tensor x) -> Tensor?", lambda x: x * 2 if x.sum() > 0 else None)
positives = define("positives(Tensor x) -> Tensor[]", lambda x: [v.clone() for v in x if v > 0])
upright = define("upright(Tensor(a) x) -> Tensor(a)", lambda x: x if x.sum() > 0 else -x)


class Tagged(torch.Tensor):
    pass


def case_custom_operator_stops_returning_none(jit):
    """An optional result that was None while recording may be a tensor later."""

    def pick(x):
        found = if_positive(x)
        return x + 1 if found is None else found * 5

    pick = jit(pick)
    return [pick(torch.full((3,), v)) for v in (-1.0, -1.0, -1.0, 1.0)]


def case_custom_operator_stops_returning_its_input(jit):
    """An operator that handed back its argument while recording may return another tensor."""
    double = jit(lambda x: upright(x) * 2)
    return [double(torch.full((3,), v)) for v in (1.0, 1.0, 1.0, -1.0)]


def case_custom_operator_returns_a_shorter_list(jit):
    """A `Tensor[]` result may have another length on a later call."""
    count = jit(lambda x: len(positives(x)))
    return [count(torch.tensor([1.0, v])) for v in (1.0, 1.0, 1.0, -1.0)]


def case_constructors_ignore_torch_function(jit):
    """`as_tensor`, `tensor`, `new_tensor` and `full` do not consult a subclass in their data."""

    def copies(x, plain):
        made = torch.as_tensor(x, dtype=torch.float64), torch.tensor(x), plain.new_tensor(x)
        return [type(t).__name__ for t in (*made, torch.full((2,), x))], plain.sin().cos() * 2

    copies = jit(copies)
    with warnings.catch_warnings(action="ignore"):
        return [copies(torch.randn(()).as_subclass(Tagged), torch.randn(2)) for _ in range(4)]


def case_tolist_runs_a_subclass_hook(jit):
    """What `__torch_function__` changes during `tolist()` is seen by the next statement."""
    state = SimpleNamespace(reads=0)

    class Counted(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            state.reads += func is torch.Tensor.tolist
            return super().__torch_function__(func, types, args, kwargs)

    def scale(counted, x):
        before = state.reads
        counted.tolist()
        return x * (state.reads - before)

    scale = jit(scale)
    return [scale(torch.randn(2).as_subclass(Counted), torch.randn(2)) for _ in range(4)]


def case_unknown_code_reaches_a_tensor_through_its_view(jit):
    """An attribute that C-called code sets on `view._base` shows on the base."""
    tag = functools.lru_cache(maxsize=0)(lambda view: setattr(view._base, "gain", 3))

    def amplify(x):
        base = x * 2
        tag(base[0])
        return x * getattr(base, "gain", 1)

    amplify = jit(amplify)
    return [amplify(torch.randn(2, 2)) for _ in range(4)]


def case_printing_a_tensor(jit):
    """Printing shows each call's own tensor."""

    def show(x):
        print(x)
        return x * 2 + 1

    show = jit(show)
    return [show(torch.randn(4)) for _ in range(4)]


def case_in_place_views_of_a_new_tensor(jit):
    """`unsqueeze_`, `transpose_` and `squeeze_` change a tensor made in the trace."""
    turn = jit(lambda x: (x * 2).unsqueeze_(0).transpose_(1, 2).squeeze_())
    return [turn(torch.randn(3, 4)) for _ in range(4)]


def case_factories_with_requires_grad(jit):
    """A factory's result requires a gradient if it is asked to."""
    affine = jit(
        lambda x: torch.ones(4, requires_grad=True) * x + torch.tensor(2.0, requires_grad=True)
    )
    return [affine(torch.randn(4)) for _ in range(4)]


def case_default_device_is_set(jit):
    """`torch.set_default_device` applies to the compiled call."""
    affine = jit(lambda x: x * 2 + 1)
    torch.set_default_device("cpu")
    try:
        return [affine(torch.randn(4)) for _ in range(4)]
    finally:
        torch.set_default_device(None)
