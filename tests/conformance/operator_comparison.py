"""Records one call, replays it on other inputs, and says where it differs from eager."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy
import torch
from operator_inputs import (
    Inputs,
    hard_values,
    in_float64,
    is_plain,
    nudged,
    other_sizes,
    whole_storage,
)
from torch.utils import _pytree as pytree

import framejit
from autograd_checks import FUSED, node_names
from differential import stats_since

NUDGES = 16


@dataclass
class Case:
    function: Callable
    recorded: Inputs
    fresh: Inputs
    is_dynamic: bool = False
    has_backward: bool = False
    may_resize: bool = True


@dataclass
class Observation:
    """All that a caller can see after one call."""

    facts: dict = field(default_factory=dict)  # by aspect; these must be equal
    tensors: dict = field(default_factory=dict)  # by aspect and place; these may be rounded
    has_fused_backward: bool = False


def _aliasing(inputs, results):
    """For each: which input or result it is, and where it lies in an earlier one's memory."""
    tensors = [tensor for tensor in [*inputs, *results] if is_plain(tensor)]
    objects = [id(tensor) for tensor in tensors]
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    facts = []
    for place, tensor in enumerate(tensors):
        owner = storages.index(storages[place])
        offset = tensor.storage_offset() - tensors[owner].storage_offset()
        is_view_of_input = owner < len(inputs) and tensor._is_view()
        facts.append((objects.index(id(tensor)), owner, offset, is_view_of_input))
    return facts


def _describe(leaf):
    if isinstance(leaf, torch.Tensor):
        return type(leaf), leaf.dtype, leaf.layout, leaf.device, leaf.shape, leaf.requires_grad
    return leaf.tobytes() if isinstance(leaf, numpy.ndarray) else repr(leaf)


def _steps(gradient):
    """Autograd keeps whatever stride a gradient has in a dimension of size 1."""
    if not is_plain(gradient) or not gradient.numel():
        return None
    return [step for size, step in zip(gradient.shape, gradient.stride()) if size > 1]


def _run_backward(results, seen):
    results = [result for result in results if result.requires_grad]
    seen.has_fused_backward = FUSED in node_names(*results)
    generator = torch.Generator().manual_seed(0)

    def gradient(result):
        if result.layout != torch.strided:
            return result.detach()
        # Every floating dtype holds these exactly.
        return torch.randn(result.shape, generator=generator).bfloat16().to(result.dtype)

    try:
        torch.autograd.backward(results, [gradient(result) for result in results])
    except Exception as error:
        seen.facts["backward-error"] = type(error), str(error)


def observe(function, inputs, has_backward):
    inputs, seen = inputs.copy(), Observation()
    args, kwargs = inputs.unflatten()
    before = [(tensor, tensor._version) for tensor in inputs.tensors()]
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            returned = function(*args, **kwargs)
        except Exception as error:
            returned, seen.facts["error"] = None, (type(error), str(error))
    leaves, spec = pytree.tree_flatten(returned)
    results = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    arguments = inputs.tensors()
    seen.facts |= {
        "types": (spec, [_describe(leaf) for leaf in [*leaves, *arguments]]),
        "strides": [tensor.stride() for tensor in [*results, *arguments] if is_plain(tensor)],
        "aliasing": _aliasing(arguments, results),
        "versions": [tensor._version != version for tensor, version in before],
        "random-stream": hash(torch.get_rng_state().numpy().tobytes()),
        "warnings": [(warning.category, str(warning.message)) for warning in warned],
    }
    if has_backward:
        _run_backward(results, seen)
    gradients = [tensor.grad if tensor.is_leaf else None for tensor in arguments]
    seen.facts["gradient-types"] = [(_describe(each), _steps(each)) for each in gradients]
    for aspect, tensors in (
        ("values", results),
        # A write must not touch the gaps either.
        ("inputs", [whole_storage(tensor.detach()) for tensor in arguments]),
        ("gradients", gradients),
    ):
        for place, tensor in enumerate(tensors):
            if tensor is not None and not tensor.is_meta:
                seen.tensors[aspect, place] = tensor.detach()
    return seen


def _difference(got, want, **tolerance):
    if got.is_complex() and got.itemsize < torch.complex64.itemsize:  # which torch cannot compare
        got, want = got.to(torch.complex64), want.to(torch.complex64)
    if is_plain(got) and torch.equal(got, want):
        return None
    try:
        torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def is_as_accurate(got, want, exact):
    """Whether `got` is at most twice as far from the float64 result as eager's, and a rounding."""
    if exact is None or not want.is_floating_point() or exact.shape != want.shape:
        return False
    finite = want.isfinite()
    if not finite.any() or _difference(got[~finite], want[~finite]):
        return False
    exact = exact[finite].double()
    ours, eagers = ((each[finite] - exact).abs().max() for each in (got, want))
    return bool(ours <= 2 * eagers + torch.finfo(want.dtype).eps * exact.abs().max())


def _differs_in_kind_of_nonfinite(got, want, exact):
    """Whether all that differs is a NaN for an infinity, or the reverse."""
    if not (is_plain(want) and want.is_floating_point()):
        return False
    got, want = (each.where(each.isfinite(), torch.nan) for each in (got, want))
    return not _difference(got, want) or is_as_accurate(got, want, exact)


def _is_ill_conditioned(got, want, moved):
    """Whether eager's own result is half as far off, in one of those in `moved`."""
    if not (is_plain(want) and want.is_floating_point()):
        return False
    distance = (got.double() - want).abs().max()
    return any(
        each is not None and distance <= 2 * (each.double() - want).abs().max() < math.inf
        for each in moved
    )


class Comparison:
    """`mismatches` holds the name of the inputs, the aspect that differs, and how it does."""

    def __init__(self, case, jit=framejit.compile):
        self.case, self.mismatches, self.counts = case, [], Counter(cases=1)
        function = case.function
        framejit.reset()
        self.fast = jit(lambda *a, **k: function(*a, **k), dynamic=case.is_dynamic or None)
        self.is_fused = False

    def run(self):
        case = self.case
        # Eager goes first, and uses up the warnings that are given only once.
        want = observe(case.function, case.recorded, case.has_backward)
        if want.facts["warnings"]:
            want = observe(case.function, case.recorded, case.has_backward)
        self.compare("recorded", case.recorded, want)
        recorded = framejit.stats()
        self.compare("fresh", case.fresh)
        if "error" in want.facts:  # A recording that raises is not kept.
            self.counts["raise"] += 1
            return self
        if not stats_since(recorded)["replays"]:
            self.mismatches.append(("fresh", "replay", f"no trace served it: {framejit.stats()}"))
        is_captured = recorded["recorded_ops"] > 0
        self.counts["fused" if self.is_fused else "captured" if is_captured else "residual"] += 1
        torch.default_generator.manual_seed(0)
        others = [*hard_values(case.fresh)] if self.is_fused else []
        if case.is_dynamic and case.may_resize and is_captured:
            others += other_sizes(case.fresh)
        for name, inputs in others:
            self.compare(name, inputs)
        return self

    def compare(self, name, inputs, want=None):
        case, before = self.case, framejit.stats()
        got = observe(self.fast, inputs, case.has_backward)
        self.is_fused |= got.has_fused_backward or framejit.stats()["kernels"] > 0
        self.counts["calls"] += 1
        self.counts["replayed calls"] += stats_since(before)["replays"] > 0
        self.counts["fused backward passes"] += got.has_fused_backward
        want = want or observe(case.function, inputs, case.has_backward)
        differing = [a for a in got.facts | want.facts if got.facts.get(a) != want.facts.get(a)]
        for aspect in differing:
            detail = f"{got.facts.get(aspect)}, eager gives {want.facts.get(aspect)}"
            self.mismatches.append((name, aspect, detail))
        if not {"types", "gradient-types"} & {*differing}:
            self.compare_tensors(name, inputs, got.tensors, want.tensors)

    def compare_tensors(self, name, inputs, got, want):
        case = self.case
        exact = functools.cache(
            lambda: observe(case.function, in_float64(inputs), case.has_backward).tensors
        )
        moved = functools.cache(
            lambda seed: observe(case.function, nudged(inputs, seed), case.has_backward).tensors
        )
        # Only kernels may round otherwise than eager.
        tolerance = {} if self.is_fused else {"rtol": 0, "atol": 0}
        for key in want:
            ours, eagers = got[key], want[key]
            difference = _difference(ours, eagers, **tolerance)
            if not difference:
                continue
            aspect, place = key
            if self.is_fused and is_as_accurate(ours, eagers, exact().get(key)):
                self.counts["tensors judged by float64"] += 1
                continue
            if self.is_fused and _differs_in_kind_of_nonfinite(ours, eagers, exact().get(key)):
                aspect = "nonfinite"
            elif self.is_fused and _is_ill_conditioned(
                ours, eagers, (moved(seed).get(key) for seed in range(NUDGES))
            ):
                aspect = "conditioning"
            self.mismatches.append((name, aspect, f"tensor {place}: {difference}"))
