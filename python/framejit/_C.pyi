"""The C++ extension. Import torch first: it loads the libraries that the extension links to."""

from collections.abc import Callable, Mapping
from logging import Logger
from typing import Any, TypedDict, final, type_check_only

@type_check_only
class Options(TypedDict):
    fuse: bool
    fullgraph: bool
    dynamic: bool | None
    reduce_overhead: bool
    splitting_ops: tuple[str, ...]
    backend: Any  # None, or a framejit._backend.backend.Backend
    freeze: bool
    verify: bool

@type_check_only
class Operator(TypedDict):
    id: int
    where: str
    name: str
    type: str  # of its first result
    producers: list[int]  # the operators whose results it takes
    inputs: list[str]  # its other operands

@type_check_only
class Step(TypedDict):
    name: str  # a kernel's, or that of the operator that the dispatcher is given
    is_kernel: bool
    is_backward: bool
    operators: list[int]  # those that it stems from
    code: str

type Recompile = tuple[str, str, str, str, str]  # the new trace, where, what, old value, new value

@type_check_only
class TraceDescription(TypedDict):
    name: str
    origin: str
    replays: int
    guards: list[str]
    shape_guards: list[str]
    exits: list[tuple[str, str, int]]  # where, reason, count
    residual_calls: list[tuple[str, str, str]]  # where, callee, reason
    graphs: list[str]
    ir: str
    cause: Recompile | None
    notes: list[tuple[str, str, str, int]]  # the user's line, kind, text, count
    operators: list[Operator]
    steps: list[Step]

@type_check_only
class Description(TypedDict):
    traces: list[TraceDescription]
    fallbacks: list[tuple[str, str, int]]  # where, reason, count
    recompiles: list[Recompile]

_natives: Any  # see tracer/natives.h

class TraceError(RuntimeError):
    """Under `fullgraph=True`, the recorder had to give a frame up."""

@final
class Compiled:
    """Calls `fn` through the trace cache. Binds as a function does."""

    def __new__(
        cls,
        fn: Callable[..., Any],
        *,
        fuse: bool,
        fullgraph: bool,
        dynamic: bool | None,
        reduce_overhead: bool,
        splitting_ops: tuple[str, ...],
        backend: object,
        freeze: bool,
        verify: bool,
    ) -> Compiled: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...
    @property
    def _framejit_target(self) -> Callable[..., Any]: ...
    @property
    def _framejit_options(self) -> Options: ...

@final
class Disabled:
    """Calls `fn`, and is a residual call in any trace. Binds as a function does."""

    def __new__(cls, fn: Callable[..., Any]) -> Disabled: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...
    @property
    def _framejit_target(self) -> Callable[..., Any]: ...

def stats() -> dict[str, int]:
    """The process-wide counters."""

def reset() -> None:
    """Drop all traces and zero the counters."""

def assign_pieces(
    nodes: list[tuple[int, int, bool, list[int], list[int], list[int]]],
    strategy: str,
    min_block_size: int = 1,
    /,
) -> list[int]:
    """The piece of each node, by "marks", "fast" or "global": see partition/splitters.h."""

def describe(compiled: Compiled, code_form: int = 0, /) -> Description:
    """`code_form` is a runtime::CodeForm, and says what the steps' `code` holds."""

def set_log(
    loggers: tuple[Logger, ...],
    on_trace: Callable[[str, TraceDescription], None],
    on_fallback: Callable[[str, str, str], None],
    /,
) -> None:
    """While any of the loggers is at DEBUG, tell of each new trace and fallback of a callable."""

def set_test_mode(
    *,
    strict: bool = False,
    forced_exits: bool = False,
    split: bool = False,
    jump_after: int = 0,
    hook_after: int = -1,
) -> None:
    """Applies to traces recorded afterwards.

    `strict` makes a fault in the compiler raise instead of warn. `forced_exits` compiles the
    countdown of `force_exit` into each guard. `split` starts a segment, with a guard and a
    snapshot of its own, before every bytecode instruction. `jump_after` ends each trace after that
    many instructions, so that a call runs as a chain of traces. `hook_after` makes the hook
    compile any function once it has been called that many times, and give none up.
    """

def install_hook(
    tensor_class: type, subject_classes: tuple[type, ...], roles: Mapping[str, int], /
) -> None: ...
def uninstall_hook() -> None: ...
def describe_roots(
    is_wanted: Callable[[int, int], bool], code_form: int = 0, /
) -> list[tuple[str, str | None, Description | None]]:
    """For all that the hook has compiled: a name, why it was given up, and a description.

    Only those get one for which `is_wanted(id(subject), id(routine))`, which are a hook::Key.
    """

def call_without_callers(function: Callable[..., Any], /, *args: Any) -> Any:
    """Calls it as if the thread had no frames."""

def force_exit(n: int, /) -> None:
    """Fail the nth guard checked from now on; 0 disarms. While armed, nothing new is recorded."""

def fused_operators() -> set[str]:
    """The overloads that have a rule in ir/rules/, such as "aten::add.Tensor"."""

def composite_operators() -> set[str]:
    """Those that are differentiated as the operators that eager runs for them."""

def differentiable_operators() -> set[str]:
    """The operators that have a compiled derivative, so that tests can cover them all."""

def force_exit_pending() -> bool:
    """Whether the forced exit has yet to fire."""

def plant_fault(n: int, /) -> int:
    """Fail at the compiler's nth step from now on; 0 disarms. Returns the steps that were left."""

def simulate_cuda(library: str | None, ordinal: int = 0, /) -> None:
    """Compile graphs of CPU tensors for a device of this test double of the driver; None stops."""
