"""Stand-ins for parts of `raise`, `with`, `import` and `match`."""

from sys import modules as _modules
from typing import Any, NoReturn

from framejit._standins.primitives import MISSING, bind_special, is_subtype

_default_import = __import__


def as_exception(value: Any) -> Any:
    if is_subtype(value, BaseException):
        value = value()
    if not is_subtype(type(value), BaseException):
        raise TypeError("exceptions must derive from BaseException")
    return value


def raise_from(exception: Any, cause: Any) -> NoReturn:
    exception = as_exception(exception)
    if is_subtype(cause, BaseException):
        cause = cause()
    if cause is not None and not is_subtype(type(cause), BaseException):
        raise TypeError("exception causes must derive from BaseException")
    raise exception from cause


def enter_context(manager: Any) -> Any:
    return bind_special(manager, "__enter__")()


def import_name(importer: Any, name: str, names: Any, fromlist: Any, level: int) -> Any:
    package = names.get("__package__") if level else ""
    if importer is _default_import and package is not None and package.count(".") + 1 >= level:
        base = package.rsplit(".", level - 1)[0] if level else ""
        module = _modules.get(f"{base}.{name}" if base and name else base or name)
        spec = getattr(module, "__spec__", None)
        if module is not None and not getattr(spec, "_initializing", False):
            if fromlist and all(hasattr(module, member) for member in fromlist):
                return module
            if not fromlist and name.partition(".")[0] in _modules:
                return _modules[name.partition(".")[0]]
    return importer(name, names, None, fromlist, level)


def import_from(module: Any, name: str) -> Any:
    value = getattr(module, name, MISSING)
    return import_from_in_cpython(module, name) if value is MISSING else value


def import_from_in_cpython(module: Any, name: str) -> Any:
    scope = {"__builtins__": {"__import__": lambda *_: module}}
    exec(f"from _ import {name} as found", scope)
    return scope["found"]


def match_keys(subject: Any, keys: Any) -> Any:
    values = []
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return (*values,)


_MATCH_THEMSELVES = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def match_class(subject: Any, cls: Any, positional: int, keywords: Any) -> Any:
    if not isinstance(cls, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, cls):
        return None
    names: Any = getattr(cls, "__match_args__", MISSING) if positional else ()
    if names is not MISSING and type(names) is not tuple:
        raise TypeError(
            f"{cls.__name__}.__match_args__ must be a tuple (got {type(names).__name__})"
        )
    values = [subject] if names is MISSING and issubclass(cls, _MATCH_THEMSELVES) else []
    names = () if names is MISSING else names
    allowed = len(values) + len(names)
    if positional > allowed:
        plural = "" if allowed == 1 else "s"
        accepted = f"{allowed} positional sub-pattern{plural}"
        raise TypeError(f"{cls.__name__}() accepts {accepted} ({positional} given)")
    wanted = (*names[:positional], *keywords)
    for position, name in enumerate(wanted):
        if name in wanted[:position]:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return (*values,)
