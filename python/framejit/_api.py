"""`compile` and `disable`: check the arguments, and choose a wrapper."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, cast, overload

from torch import nn

import framejit._C as _C
from framejit._callables import Wrap, wrap_compiled, wrap_disabled
from framejit._module import ModuleWrapper, call_of
from framejit._options import split_options

# torch.compile's names.
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")
_SWITCHES = ("freeze", "verify")  # the options that are on or off


@overload
def compile[F: Callable[..., Any]](
    model: F,
    *,
    backend: str | Callable[..., Any] | None = None,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
) -> F: ...
@overload
def compile[F: Callable[..., Any]](
    model: None = None,
    *,
    backend: str | Callable[..., Any] | None = None,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
) -> Callable[[F], F]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    backend: str | Callable[..., Any] | None = None,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
) -> Callable[..., Any]:
    """Compile a function, a module or any other callable. Also `@compile` and `@compile(...)`.

    The first call runs `model` and records it; later calls replay the recording as native code.

    Args:
        backend: None generates fused kernels. "eager" replays each operator unfused.
            Anything else is a backend for torch.compile, or the name of one.
        fullgraph: raise `TraceError` if the recorder has to hand a frame to CPython.
        dynamic: whether sizes and numbers are run-time values; None decides by what varies.
        mode: one of torch.compile's mode names.
        options: "splitting_ops" lists operators at which graphs are cut. "freeze" computes
            once what follows from parameters and buffers alone. "verify" checks each run of the
            kernels against eager. Any others are for a custom backend.
        disable: return `model` itself, as FRAMEJIT_DISABLE=1 does.
    """
    _check_choice("fullgraph", fullgraph, (False, True))
    _check_choice("dynamic", dynamic, (None, False, True))
    _check_choice("disable", disable, (False, True))
    splitting_ops, other_options = split_options(options)
    custom, switches = None, {}
    if backend is None or backend == "eager":
        _check_choice("mode", mode, _MODES)
        switches = {name: other_options.pop(name, False) for name in _SWITCHES}
        for name, value in switches.items():
            _check_choice(name, value, (False, True))
        if other_options:
            unknown, valid = _listed(tuple(other_options)), _listed(("splitting_ops", *_SWITCHES))
            raise ValueError(f"unknown options {unknown}; valid values: {valid}")
    elif isinstance(backend, str) or callable(backend):
        from framejit._backend.backend import Backend  # It imports torch._dynamo, which is slow.

        custom = Backend(backend, mode, other_options, dynamic, splitting_ops)
    else:
        raise TypeError(f"backend must be a name or a callable, not {type(backend).__name__}")

    wrap = functools.partial(
        wrap_compiled,
        fuse=backend is None,
        fullgraph=fullgraph,
        dynamic=dynamic,
        reduce_overhead=mode in _CUDA_GRAPH_MODES,
        splitting_ops=splitting_ops,
        backend=custom,
        **switches,
    )

    def decorate(target: Callable[..., Any]) -> Callable[..., Any]:
        _check_callable("compile", target)
        if disable or os.environ.get("FRAMEJIT_DISABLE") == "1":
            return target
        return _wrapped(_uncompiled(target), wrap)

    return decorate if model is None else decorate(model)


def disable[F: Callable[..., Any]](fn: F) -> F:
    """Keep the tracer out of `fn`: in a trace, each call of the result is a residual call."""
    _check_callable("disable", fn)
    return cast(F, _wrapped(fn, wrap_disabled))


def _wrapped(target: Callable[..., Any], wrap: Wrap) -> Callable[..., Any]:
    return ModuleWrapper(target, wrap) if isinstance(target, nn.Module) else wrap(target)


def _uncompiled(target: Callable[..., Any]) -> Callable[..., Any]:
    """Compiling twice replaces the options rather than nesting two compilers."""
    call = call_of(target)
    return call._framejit_target if isinstance(call, _C.Compiled) else target


def _check_callable(caller: str, target: object) -> None:
    if not callable(target):
        raise TypeError(f"framejit.{caller} needs a callable, not {type(target).__name__}")


def _check_choice(name: str, value: object, valid: tuple[object, ...]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in valid):
        raise ValueError(f"invalid {name} {value!r}; valid values: {_listed(valid)}")


def _listed(values: tuple[object, ...]) -> str:
    return ", ".join(map(repr, values))
