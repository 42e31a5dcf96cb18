"""`install` and `uninstall`, and which code the hook stays away from."""

import atexit
import enum
import os
import sys
import types
from collections.abc import Iterator

import torch

import framejit._C as _C


class Role(enum.IntEnum):
    """Numbered as in runtime/hook/code_records.h."""

    GO_BETWEEN = 1  # never compiled on its own, but its callees may be
    LEFT_ALONE = 2  # with all that it calls
    FENCED = 3  # with all that it calls, and its callers are not compiled


# By the start of a function's dotted name. The longest counts.
_ROLES = {
    **dict.fromkeys(sys.stdlib_module_names - {"__main__"}, Role.GO_BETWEEN),
    "framejit": Role.GO_BETWEEN,
    "torch._compile": Role.GO_BETWEEN,
    "torch._tensor": Role.GO_BETWEEN,
    "torch.autograd": Role.GO_BETWEEN,
    "torch.nn.init": Role.GO_BETWEEN,
    "torch.overrides": Role.GO_BETWEEN,
    "torch.utils._contextlib": Role.GO_BETWEEN,
    "torch.utils._device": Role.GO_BETWEEN,
    "torch._tensor_str": Role.LEFT_ALONE,
    "torch.serialization": Role.LEFT_ALONE,
    # Other compilers, and what they run.
    "torch._dynamo": Role.LEFT_ALONE,
    "torch._export": Role.LEFT_ALONE,
    "torch._functorch": Role.LEFT_ALONE,
    "torch._inductor": Role.LEFT_ALONE,
    "torch.export": Role.LEFT_ALONE,
    "torch._dynamo.eval_frame._TorchDynamoContext": Role.FENCED,
    "torch._dynamo.eval_frame.OptimizedModule.__call__": Role.FENCED,
    # Loading is mostly plain Python, and its workers start afresh in each epoch.
    "torch.utils.data.dataloader": Role.FENCED,
    "torch.utils.data._utils": Role.LEFT_ALONE,
}
# Each of their instances has traces of its own.
_SUBJECT_CLASSES = (torch.nn.Module, torch.optim.Optimizer)


def install() -> None:
    """From now on, compile the hot functions and modules that do tensor work, in every thread.

    Does nothing if the hook is installed already, or under FRAMEJIT_DISABLE=1.
    """
    if os.environ.get("FRAMEJIT_DISABLE") != "1":
        _C.install_hook(torch.Tensor, _SUBJECT_CLASSES, _ROLES)


def uninstall() -> None:
    """Undo `install`. The traces stay, for `explain` and for the next `install`."""
    _C.uninstall_hook()


def roots_for(
    target: object, code_form: int
) -> list[tuple[str, str | None, "_C.Description | None"]]:
    """All that the hook has compiled. Those that are `target` or work on it have a description."""
    is_method = isinstance(target, types.MethodType)
    routines = {id(routine) for routine in _routines_of(target)}
    owner = getattr(target, "__self__", None) if is_method else None
    # A scheduler gives its optimizer a `step` of its own, which is a plain function.
    own_step = vars(target).get("step") if isinstance(target, torch.optim.Optimizer) else None

    def is_wanted(subject: int, routine: int) -> bool:
        if isinstance(owner, _SUBJECT_CLASSES):
            return subject == id(owner) and routine in routines
        return subject in (id(target), id(own_step)) or routine in routines

    return sorted(_C.describe_roots(is_wanted, code_form), key=lambda root: root[0])


def _routines_of(target: object) -> Iterator[object]:
    function = target.__func__ if isinstance(target, types.MethodType) else target
    if not isinstance(function, (types.FunctionType, *_SUBJECT_CLASSES)) and callable(function):
        function = type(function).__call__
    while isinstance(function, types.FunctionType):
        yield from (function, function.__code__)
        function = vars(function).get("__wrapped__")


atexit.register(uninstall)  # Nothing can be compiled once the modules are being torn down.
