"""Stand-ins for calls, attributes, operators and conversions."""

import copyreg
from functools import reduce
from operator import index
from typing import Any

from framejit._standins.containers import is_or_equals
from framejit._standins.primitives import bind_special, is_subtype
from framejit._standins.versions import PLACEHOLDER

_new_object = vars(copyreg)["__newobj__"]

# Calls


def enter(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_with_any_count(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_unpacked(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*[*args], **kwargs)


def call_for_effect(function: Any, /, *args: Any) -> None:
    function(*args)


def call_special(obj: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return bind_special(obj, name)(*args, **kwargs)


def call_method(obj: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(obj, name)(*args, **kwargs)


def call_partial(function: Any, bound: Any, named: Any, /, *args: Any, **kwargs: Any) -> Any:
    if PLACEHOLDER is not None:
        bound, args = _fill_placeholders(bound, args)
    return function(*bound, *args, **{**named, **kwargs})


def _fill_placeholders(bound: Any, args: Any) -> Any:
    filled = []
    taken = 0
    for value in bound:
        if value is PLACEHOLDER:
            taken += 1
            value = args[taken - 1] if taken <= len(args) else None
        filled.append(value)
    if taken and taken > len(args):
        raise TypeError(
            "missing positional arguments in 'partial' call; "
            f"expected at least {taken}, got {len(args)}"
        )
    return filled, args[taken:] if taken else args


def get_items(keys: Any, _: Any, obj: Any) -> Any:
    return obj[keys[0]] if len(keys) == 1 else (*[obj[key] for key in keys],)


def get_attributes(paths: Any, _: Any, obj: Any) -> Any:
    found = [reduce(getattr, path.split("."), obj) for path in paths]
    return found[0] if len(found) == 1 else (*found,)


def call_named_method(args: Any, kwargs: Any, obj: Any) -> Any:
    return getattr(obj, args[0])(*args[1:], **kwargs)


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    self = cls.__new__(cls, *args, **kwargs)
    return initialize(self, *args, **kwargs) if is_subtype(type(self), cls) else self


def initialize(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = bind_special(self, "__init__")(*args, **kwargs)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return self


def torch_function(function: Any, overriding: Any, /, *args: Any, **kwargs: Any) -> Any:
    types = (type(overriding),)
    result = overriding.__torch_function__(function, types, args, *([kwargs] if kwargs else []))
    if result is NotImplemented:
        raise TypeError(
            f"Multiple dispatch failed for '{function.__name__}'; all __torch_function__ handlers "
            f"returned NotImplemented:\n\n  - tensor subclass {types[0]}"
        )
    return result


# Attributes and classes


def attribute_or_default(obj: Any, name: str, default: Any) -> Any:
    try:
        return getattr(obj, name)
    except AttributeError:
        return default


def has_attribute(obj: Any, name: str) -> bool:
    try:
        getattr(obj, name)
    except AttributeError:
        return False
    return True


def attribute_or_hook(obj: Any, name: str) -> Any:
    try:
        return bind_special(obj, "__getattribute__")(name)
    except AttributeError:
        pass
    return bind_special(obj, "__getattr__")(name)


def super_attribute(cls: Any, self: Any, name: str) -> Any:
    return getattr(super(cls, self), name)


def instance_state(attributes: Any) -> Any:
    return attributes or None


def reduce_instance(obj: Any) -> Any:
    return _new_object, (type(obj),), obj.__getstate__(), None, None


def any_class(check: Any, obj: Any, classes: Any) -> bool:
    for cls in classes:
        if check(obj, cls):
            return True
    return False


def claims_to_be(obj: Any, cls: Any) -> Any:
    return is_subtype(getattr(obj, "__class__", None), cls)


def is_abc_instance(cls: Any, obj: Any) -> Any:
    claimed = obj.__class__
    return cls.__subclasscheck__(claimed) or (
        claimed is not type(obj) and cls.__subclasscheck__(type(obj))
    )


# Operators and conversions


def try_operators(symbol: str, left: Any, right: Any, attempts: Any) -> Any:
    for self, name, other in attempts:
        result = bind_special(self, name)(other)
        if result is not NotImplemented:
            return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    names = f"'{type(left).__name__}' and '{type(right).__name__}'"
    if symbol in ("<", "<=", ">", ">="):
        raise TypeError(f"'{symbol}' not supported between instances of {names}")
    raise TypeError(f"unsupported operand type(s) for {symbol}: {names}")


def object_ne(self: Any, other: Any, /) -> Any:
    equal = bind_special(self, "__eq__")(other)
    return equal if equal is NotImplemented else not equal


def negate(value: Any, /) -> bool:
    return not value


def truth_of_call(function: Any, *args: Any) -> bool:
    return bool(function(*args))


def truth_by_bool(obj: Any) -> Any:
    truth = bind_special(obj, "__bool__")()
    if type(truth) is not bool:
        raise TypeError(f"__bool__ should return bool, returned {type(truth).__name__}")
    return truth


def truth_by_length(obj: Any) -> bool:
    return len(obj) > 0


def checked_length(obj: Any) -> int:
    length = index(bind_special(obj, "__len__")())
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    return length


def contains(container: Any, item: Any) -> bool:
    return bool(bind_special(container, "__contains__")(item))


def contains_by_iteration(container: Any, item: Any) -> bool:
    for member in container:
        if is_or_equals(member, item):
            return True
    return False


def lacks(container: Any, item: Any) -> bool:
    found = item in container
    return not found


def checked_text(obj: Any, name: str, *args: Any) -> Any:
    text = bind_special(obj, name)(*args)
    if is_subtype(type(text), str):
        return text
    if name == "__format__":
        raise TypeError(f"__format__ must return a str, not {type(text).__name__}")
    raise TypeError(f"{name} returned non-string (type {type(text).__name__})")


def format_converted(convert: Any, value: Any, spec: str) -> str:
    return format(convert(value), spec)


def join(separator: str, parts: Any) -> str:
    return str.join(separator, [*iter(parts)])
