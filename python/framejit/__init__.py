"""A tracing JIT for PyTorch."""

from framejit import _compatibility  # noqa: F401  (must come before the extension)

# isort: split
# The tracer's first use of `_known` may come where an import fails, as near the recursion limit.
from framejit import _known, _log, partition  # noqa: F401
from framejit._api import compile, disable
from framejit._C import TraceError, reset, stats
from framejit._explain import explain
from framejit._hook import install, uninstall
from framejit._marks import mark_dynamic

__all__ = [
    "TraceError",
    "compile",
    "disable",
    "explain",
    "install",
    "mark_dynamic",
    "partition",
    "reset",
    "stats",
    "uninstall",
]
