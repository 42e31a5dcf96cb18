"""Turns PyTorch's OpInfo and ModuleInfo databases into calls to record and replay.

Importing those changes torch's global settings, so pytest never imports this file.
"""

import functools
import random

import torch
from operator_comparison import Case
from operator_exceptions import UNCHECKED
from operator_inputs import Inputs, fresh, is_plain, noncontiguous
from torch.testing._internal import common_methods_invocations as opinfo
from torch.testing._internal import common_modules
from torch.utils import _pytree as pytree

from differential import seed

DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "int64", "bool")}
FORMS = [
    *("plain", "noncontiguous", "dynamic", "alias", "inplace", "out", "dynamic-out"),
    *("backward", "noncontiguous-backward", "dynamic-backward", "inplace-backward"),
    *("error", "caught-error"),
]

# The comparison seeds each call itself, and also checks what the call leaves of the stream.
opinfo.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Operator:
    def __init__(self, info):
        self.info, self.name, self.function = info, info.full_name, info.op
        self.is_foreach = isinstance(info, opinfo.ForeachFuncInfo)
        self.in_place = info.inplace_variant
        self.has_out = info.supports_out and not self.is_foreach
        others = [info.method_variant, info.operator_variant, *(a.op for a in info.aliases)]
        self.aliases = [other for other in others if other not in (None, info.op)]

    def supports(self, dtype, has_backward):
        info = self.info
        dtypes = info.supported_backward_dtypes if has_backward else info.supported_dtypes
        return dtype in dtypes("cpu")

    def samples(self, dtype, requires_grad, uses_references):
        info = self.info
        # Some of the longer lists cannot be made with gradients.
        references = uses_references and not requires_grad and info.reference_inputs_func
        make = references or info.sample_inputs_func
        options = {"num_input_tensors": [3]} if self.is_foreach else {}
        return [self._inputs(each) for each in make(info, "cpu", dtype, requires_grad, **options)]

    def errors(self):
        make = self.info.error_inputs_func
        return [self._inputs(each.sample_input) for each in make(self.info, "cpu")] if make else []

    @staticmethod
    def _inputs(sample):
        return Inputs.of([sample.input, *sample.args], sample.kwargs)


class Module:
    in_place, has_out, aliases = None, False, ()

    def __init__(self, info):
        self.info, self.name = info, info.name

    @staticmethod
    def function(module, /, *args, **kwargs):
        return module(*args, **kwargs)

    def supports(self, dtype, has_backward):
        return dtype.is_floating_point

    def samples(self, dtype, requires_grad, uses_references):
        info = self.info
        return [
            self._inputs(sample, dtype, requires_grad, training)
            for training in ([False, True] if info.train_and_eval_differ else [True])
            for sample in info.module_inputs_func(info, "cpu", dtype, requires_grad, training)
            if sample.forward_input is not None
        ]

    def errors(self):
        make = self.info.module_error_inputs_func
        return [
            self._inputs(error.module_error_input, torch.float32, False, True)
            for error in (make(self.info, "cpu", torch.float32, False, True) if make else [])
            if error.error_on == common_modules.ModuleErrorEnum.FORWARD_ERROR
        ]

    def _inputs(self, sample, dtype, requires_grad, training):
        made, call = sample.constructor_input, sample.forward_input
        module = self.info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
        # Weights of one and biases of zero would hide a wrong result.
        for tensor in Inputs.of([module], {}).tensors():
            if tensor.is_floating_point():
                tensor.detach().add_(0.1 * torch.rand_like(tensor))
        for parameter in module.parameters():
            parameter.requires_grad = requires_grad
        return Inputs.of([module, *call.args], call.kwargs)


SUBJECTS = {
    subject.name: subject
    for subject in [
        *map(Operator, [*opinfo.op_db, *opinfo.foreach_op_db]),
        *map(Module, common_modules.module_db),
    ]
}


def _drawn_twice(draw):
    """Python's and NumPy's generators mostly choose sizes, so only torch's gets another seed."""
    draws = []
    for torch_seed in 1, 2:
        seed(0)
        torch.default_generator.manual_seed(torch_seed)
        draws.append(draw())
    return list(zip(*draws))


def _catching(function):
    def call(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            return type(error), str(error)

    return call


def _on_a_clone(in_place):
    """Autograd allows no write to a leaf."""

    def call(first, *args, **kwargs):
        cloned = [x.clone() for x in first] if isinstance(first, list) else first.clone()
        in_place(cloned, *args, **kwargs)
        return cloned

    return call


def _with_out(function, both):
    args, kwargs = both[0].copy().unflatten()
    try:
        out = function(*args, **kwargs)
    except Exception:
        return both
    out = pytree.tree_map(lambda x: torch.ones_like(x) if is_plain(x) else x, out)
    out = {"out": tuple(out) if isinstance(out, tuple) else out}
    return [Inputs.of(args, kwargs | out) for args, kwargs in map(Inputs.unflatten, both)]


def _case(subject, form, index, recorded, redrawn):
    function, both = subject.function, [recorded, fresh(recorded, redrawn)]
    if form.startswith("noncontiguous"):
        both = [noncontiguous(inputs, index) for inputs in both]
    elif form == "alias":
        function = subject.aliases[index % len(subject.aliases)]
    elif form == "inplace":
        function = subject.in_place
    elif form == "inplace-backward":
        function = _on_a_clone(subject.in_place)
    elif form.endswith("out"):
        both = _with_out(function, both)
    elif form.endswith("error"):
        function = _catching(function) if form == "caught-error" else function
        both = [recorded, recorded]  # The error may be in the values.
    is_dynamic, has_backward = form.startswith("dynamic"), form.endswith("backward")
    return Case(function, *both, is_dynamic, has_backward, subject.name not in UNCHECKED)


def _has_form(subject, dtype, form):
    if form.endswith("error"):
        return dtype == torch.float32  # Error inputs choose their own dtypes.
    needs = {"alias": subject.aliases, "inplace": subject.in_place, "out": subject.has_out}
    has_backward = form.endswith("backward")
    return all(needs.get(word, True) for word in form.split("-")) and subject.supports(
        dtype, has_backward
    )


def cases_of(subject, options, wants_more):
    """Gives each with its group, `NAME/DTYPE/FORM`, and the number of its sample.

    `options.samples` caps each group, except while `wants_more(group)`.
    """

    @functools.cache
    def samples(dtype, has_backward):
        return _drawn_twice(lambda: subject.samples(dtype, has_backward, options.references))

    for dtype in options.dtypes:
        for form in options.forms:
            if not _has_form(subject, DTYPES[dtype], form):
                continue
            group = f"{subject.name}/{dtype}/{form}"
            if form.endswith("error"):
                pairs = _drawn_twice(subject.errors)
            else:
                pairs = samples(DTYPES[dtype], form.endswith("backward"))
            order = random.Random(f"{options.seed} {group}").sample(range(len(pairs)), len(pairs))
            for count, index in enumerate(order):
                if options.samples and count >= options.samples and not wants_more(group):
                    break
                yield group, index, _case(subject, form, index, *pairs[index])
