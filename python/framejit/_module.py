"""The nn.Module that `compile` and `disable` return for a module."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from torch import nn

from framejit._callables import Wrap, Wrapper

_SLOTS = ("__call__", "_framejit_module", "_framejit_wrap", "_framejit_forward")
_OWN_NAMES = frozenset(
    (*_SLOTS, "forward", "__class__", "__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__")
)
# These return the module, and `compile(module).eval()` must not lose the wrapper.
_CHAINING_METHODS = frozenset(
    {"train", "eval", "requires_grad_", "apply", "_apply", "share_memory"}
    | {"to", "to_empty", "cpu", "cuda", "ipu", "mtia", "xpu"}
    | {"type", "float", "double", "half", "bfloat16"}
)


class ModuleWrapper(nn.Module):
    """Stands in for a module: it has no state of its own, and only its calls differ.

    The module is not a child, so state_dict keys and parameter names stay as they were.
    """

    # With `__call__` in a slot, a call reaches the extension without a Python frame.
    __slots__ = _SLOTS
    _framejit_module: Any
    _framejit_wrap: Wrap
    _framejit_forward: Any  # a Wrapper or None, which mypy would bind as a method

    def __init__(self, module: nn.Module, wrap: Wrap) -> None:
        for name, value in zip(_SLOTS, (wrap(module), module, wrap, None)):
            object.__setattr__(self, name, value)

    @property
    def forward(self) -> Wrapper:  # type: ignore[override]
        """The module's current `forward`, wrapped. As in eager, it does not run the hooks."""
        current = self._framejit_module.forward
        wrapped: Wrapper | None = self._framejit_forward
        if wrapped is None or wrapped._framejit_target != current:
            wrapped = self._framejit_wrap(current)
            object.__setattr__(self, "_framejit_forward", wrapped)
        return wrapped

    # `__getattr__` alone would find nn.Module's methods rather than the module's overrides.
    def __getattribute__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return object.__getattribute__(self, name)
        value = getattr(object.__getattribute__(self, "_framejit_module"), name)
        return _chaining(self, value) if name in _CHAINING_METHODS and callable(value) else value

    # Python asks this after a failed lookup, and nn.Module's would blame the wrong class.
    __getattr__ = __getattribute__

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._framejit_module, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._framejit_module, name)

    def __dir__(self) -> Iterable[str]:
        return dir(self._framejit_module)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._framejit_module!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ModuleWrapper, (self._framejit_module, self._framejit_wrap)

    def __copy__(self) -> "ModuleWrapper":
        return ModuleWrapper(copy.copy(self._framejit_module), self._framejit_wrap)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ModuleWrapper":
        return ModuleWrapper(copy.deepcopy(self._framejit_module, memo), self._framejit_wrap)

    def __bool__(self) -> bool:
        return bool(self._framejit_module)

    def __len__(self) -> int:
        return len(self._framejit_module)

    def __iter__(self) -> Iterator[Any]:
        return iter(cast(Iterable[Any], self._framejit_module))

    def __contains__(self, key: object) -> bool:
        return key in self._framejit_module

    def __getitem__(self, key: Any) -> Any:
        return self._framejit_module[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._framejit_module[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._framejit_module[key]


def call_of(target: Callable[..., Any]) -> Callable[..., Any]:
    """The extension's wrapper inside a module wrapper; any other callable as it is."""
    return target.__call__ if isinstance(target, ModuleWrapper) else target


def _chaining(wrapper: ModuleWrapper, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return wrapper if result is wrapper._framejit_module else result

    return call
