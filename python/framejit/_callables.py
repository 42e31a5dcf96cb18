"""Gives the extension's wrappers the name of what they wrap, and lets them be copied."""

import copyreg
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import framejit._C as _C

type Wrapper = _C.Compiled | _C.Disabled
type Wrap = Callable[[Callable[..., Any]], Wrapper]


def wrap_compiled(
    target: Callable[..., Any],
    *,
    fuse: bool,
    fullgraph: bool,
    dynamic: bool | None,
    reduce_overhead: bool = False,
    splitting_ops: tuple[str, ...] = (),
    backend: object = None,
    freeze: bool = False,
    verify: bool = False,
) -> Wrapper:
    return _named(
        _C.Compiled(
            target,
            fuse=fuse,
            fullgraph=fullgraph,
            dynamic=dynamic,
            reduce_overhead=reduce_overhead,
            splitting_ops=splitting_ops,
            backend=backend,
            freeze=freeze,
            verify=verify,
        )
    )


def wrap_disabled(target: Callable[..., Any]) -> Wrapper:
    return _named(_C.Disabled(target))


def _named(wrapper: Wrapper) -> Wrapper:
    target = wrapper._framejit_target
    # The attributes of a callable object are its state, and a copy of them would go stale.
    updated = functools.WRAPPER_UPDATES if inspect.isroutine(target) else ()
    functools.update_wrapper(wrapper, target, updated=updated)
    return wrapper


def _global_name(wrapper: Wrapper) -> str | None:
    """The name under which a decorator left the wrapper in its module, if it did."""
    name: str = getattr(wrapper, "__qualname__", "")
    found: object = sys.modules.get(getattr(wrapper, "__module__", ""))
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else None


def _reduce(wrapper: Wrapper) -> str | tuple[Wrap, tuple[Callable[..., Any]]]:
    # A decorated function cannot be pickled by its name, since the wrapper has taken it.
    if name := _global_name(wrapper):
        return name
    target = wrapper._framejit_target
    if isinstance(wrapper, _C.Disabled):
        return wrap_disabled, (target,)
    return functools.partial(wrap_compiled, **wrapper._framejit_options), (target,)


copyreg.pickle(_C.Compiled, _reduce)  # type: ignore[arg-type]
copyreg.pickle(_C.Disabled, _reduce)  # type: ignore[arg-type]
