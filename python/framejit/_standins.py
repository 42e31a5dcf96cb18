"""Python for what the interpreter does in C around a call of Python code.

The tracer inlines these, so that an exit can rebuild every frame that was running. They are hidden
from tracebacks and stack walks, and must behave as the C code does, for CPython finishes them after
an exit. The tracer takes this module's globals for constants.
"""

from __future__ import annotations

import builtins
import itertools
import sys
from collections import OrderedDict
from operator import index
from types import CodeType, FunctionType
from typing import Any, NoReturn

from ._C import _natives as natives

# Copied, so that patching a builtin cannot change a stand-in.
globals().update({name: value for name, value in vars(builtins).items() if name[0] != "_"})

# Names for the functions themselves, since an attribute of a module would need a guard.
bind_special, is_subtype = natives.bind_special, natives.is_subtype
keys_of, take_count = natives.keys_of, natives.take_count
_modules = sys.modules
_default_import = __import__
_chain, _islice = itertools.chain, itertools.islice
_MISSING = object()


# Calls


def enter(function: Any, args: Any, kwargs: Any) -> Any:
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
    return function(*bound, *args, **{**named, **kwargs})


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
        if member is item or member == item:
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
    return str.join(separator, [*parts])


# Iteration


def get_iterator(obj: Any) -> Any:
    iterator = bind_special(obj, "__iter__")()
    if not hasattr(type(iterator), "__next__"):
        raise TypeError(f"iter() returned non-iterator of type '{type(iterator).__name__}'")
    return iterator


def next_or_default(iterator: Any, default: Any) -> Any:
    try:
        return next(iterator)
    except StopIteration:
        return default


def call_with_iterators(cls: Any, first: int, last: int, /, *args: Any, **kwargs: Any) -> Any:
    iterators = [iter(iterable) for iterable in args[first:last]]
    return cls(*args[:first], *iterators, *args[last:], **kwargs)


def next_of_zip(*iterators: Any) -> Any:
    if not iterators:
        raise StopIteration
    return (*[next(iterator) for iterator in iterators],)


def next_of_strict_zip(*iterators: Any) -> Any:
    items: list[Any] = []
    for iterator in iterators:
        item = next(iterator, _MISSING)
        if item is _MISSING:
            break
        items.append(item)
    if items and len(items) < len(iterators):
        _uneven_zip(len(items), "shorter")
    if items:
        return (*items,)
    for position in range(1, len(iterators)):
        if next(iterators[position], _MISSING) is not _MISSING:
            _uneven_zip(position, "longer")
    raise StopIteration


def _uneven_zip(position: int, how: str) -> NoReturn:
    earlier = "argument 1" if position == 1 else f"arguments 1-{position}"
    raise ValueError(f"zip() argument {position + 1} is {how} than {earlier}")


def next_of_map(function: Any, *iterators: Any) -> Any:
    return function(*[next(iterator) for iterator in iterators])


def next_of_filter(predicate: Any, iterator: Any) -> Any:
    while True:
        item = next(iterator)
        if item if predicate is None else predicate(item):
            return item


def next_of_enumerate(iterator: Any, self: Any) -> Any:
    item = next(iterator)
    return take_count(self), item


def chain(*iterables: Any) -> Any:
    return chain_from_iterable(iterables)


def chain_from_iterable(iterables: Any, /) -> Any:
    return _chain(item for iterable in iterables for item in iterable)


def islice(iterable: Any, *bounds: Any) -> Any:
    window = slice(*bounds)
    return _islice(_sliced(iter(iterable), window.start or 0, window.stop, window.step or 1), None)


def _sliced(iterator: Any, wanted: int, stop: int | None, step: int) -> Any:
    taken = 0
    while taken < wanted or stop is None or taken < stop:
        item = next(iterator, _MISSING)
        if item is _MISSING:
            return
        taken += 1
        if taken > wanted:
            wanted = wanted + step if stop is None else min(wanted + step, stop)
            yield item


def unpack(iterable: Any, before: int, after: int | None) -> Any:
    items = []
    for item in iterable:
        if after is None and len(items) == before:
            raise ValueError(f"too many values to unpack (expected {before})")
        items.append(item)
    if len(items) < before + (after or 0):
        expected = before if after is None else f"at least {before + after}"
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
    return items


def all_(iterable: Any, /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def any_(iterable: Any, /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def sum_(iterable: Any, /, start: Any = 0) -> Any:
    items = iter(iterable)
    total = start
    floats = []  # The builtin adds a run of floats with compensation, so it gets them together.
    for item in items:
        if type(total) in (int, float) and (type(item) is float or (floats and type(item) is int)):
            floats.append(item)
            continue
        if floats:
            total, floats = add_floats(total, *floats), []
        total = total + item
    return add_floats(total, *floats) if floats else total


def add_floats(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def extreme(which: Any, /, *args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    best = best_key = _MISSING
    if len(args) > 1 and default is not _MISSING:
        raise TypeError(
            f"Cannot specify a default for {which.__name__}() with multiple positional arguments"
        )
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is _MISSING or (rank > best_key if which is max else rank < best_key):
            best, best_key = item, rank
    if best is _MISSING and default is _MISSING:
        raise ValueError(f"{which.__name__}() iterable argument is empty")
    return default if best is _MISSING else best


def reduce(function: Any, iterable: Any, initial: Any = _MISSING, /) -> Any:
    for item in iterable:
        initial = item if initial is _MISSING else function(initial, item)
    if initial is _MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = [*iterable]
    ranks = items if key is None else [key(item) for item in items]
    return [items[position] for position in sorting_order(ranks, reverse)]


def sorting_order(ranks: Any, reverse: bool) -> Any:
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)


# Lists and tuples


def new_tuple(cls: Any, iterable: Any) -> Any:
    return tuple.__new__(cls, list(iterable))


def list_init(self: Any, iterable: Any = (), /) -> None:
    list.clear(self)
    list.extend(self, iterable)


def extend(self: Any, iterable: Any) -> None:
    for item in list.copy(self) if iterable is self else iterable:
        list.append(self, item)


def list_iadd(self: Any, iterable: Any, /) -> Any:
    list.extend(self, iterable)
    return self


def list_copy(self: Any, /) -> Any:
    return list.__getitem__(self, slice(None))


def list_clear(self: Any, /) -> None:
    list.__delitem__(self, slice(None))


def list_reverse(self: Any, /) -> None:
    list.__setitem__(self, slice(None), list.__getitem__(self, slice(None, None, -1)))


def list_sort(self: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    list.__setitem__(self, slice(None), sorted(list.copy(self), key=key, reverse=reverse))


def list_remove(self: Any, item: Any, /) -> None:
    position = _position(list, self, item)
    if position is None:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(self, position)


def _position(base: Any, self: Any, item: Any) -> int | None:
    for position, member in enumerate(base.__iter__(self)):
        if member is item or member == item:
            return position
    return None


def sequence_contains(base: Any, self: Any, item: Any) -> bool:
    return _position(base, self, item) is not None


def sequence_index(base: Any, self: Any, item: Any) -> int:
    position = _position(base, self, item)
    if position is None:
        raise ValueError(
            f"{item!r} is not in list" if base is list else "tuple.index(x): x not in tuple"
        )
    return position


def sequence_count(base: Any, self: Any, item: Any) -> int:
    return len([None for member in base.__iter__(self) if member is item or member == item])


def sequence_eq(base: Any, self: Any, other: Any) -> Any:
    if not is_subtype(type(other), base):
        return NotImplemented
    same_length = base.__len__(self) == base.__len__(other)
    if base is list and not same_length:
        return False
    for mine, theirs in zip(base.__iter__(self), base.__iter__(other), strict=False):
        if not (mine is theirs or mine == theirs):
            return False
    return same_length


def sequence_ne(base: Any, self: Any, other: Any) -> Any:
    equal = sequence_eq(base, self, other)
    return equal if equal is NotImplemented else not equal


# Dicts and sets


def build_map(*parts: Any) -> Any:
    return {parts[key]: parts[key + 1] for key in range(0, len(parts), 2)}


def build_set(*items: Any) -> Any:
    made: set[Any] = set()
    made.update(items)
    return made


def _pairs(source: Any) -> Any:
    if is_subtype(type(source), dict) and type(source).__iter__ is dict.__iter__:
        return dict.items(source)
    if hasattr(source, "keys"):
        return ((key, source[key]) for key in list(source.keys()))
    return (_pair(number, tuple(item)) for number, item in enumerate(source))


def _pair(number: int, item: Any) -> Any:
    if len(item) != 2:
        raise ValueError(
            f"dictionary update sequence element #{number} has length {len(item)}; 2 is required"
        )
    return item


def dict_update(self: Any, source: Any = (), /, **kwargs: Any) -> None:
    for key, value in _pairs(source):
        dict.__setitem__(self, key, value)
    for key, value in kwargs.items():
        dict.__setitem__(self, key, value)


def ordered_update(self: Any, source: Any = (), /, **kwargs: Any) -> None:
    for key, value in _pairs(source):
        self[key] = value
    for key, value in kwargs.items():
        self[key] = value


def dict_copy(self: Any, /) -> Any:
    return {**self}


def ordered_copy(self: Any, /) -> Any:
    copy = type(self)()
    for key in keys_of(self):
        copy[key] = self[key]
    return copy


def dict_or(self: Any, other: Any, /) -> Any:
    return {**self, **other} if is_subtype(type(other), dict) else NotImplemented


def dict_ior(self: Any, other: Any, /) -> Any:
    dict.update(self, other)
    return self


def dict_eq(self: Any, other: Any, /) -> Any:
    if not is_subtype(type(other), dict):
        return NotImplemented
    if dict.__len__(self) != dict.__len__(other):
        return False
    for key in keys_of(self):
        mine, theirs = dict.get(self, key), dict.get(other, key, _MISSING)
        if theirs is _MISSING or not (mine is theirs or mine == theirs):
            return False
    return True


def dict_setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
    if not dict.__contains__(self, key):
        dict.__setitem__(self, key, default)
    return dict.get(self, key)


def ordered_setdefault(self: Any, /, key: Any, default: Any = None) -> Any:
    if key in self:
        return self[key]
    self[key] = default
    return default


def dict_popitem(self: Any, /) -> Any:
    keys = keys_of(self)
    if not keys:
        raise KeyError("popitem(): dictionary is empty")
    return keys[-1], dict.pop(self, keys[-1])


def ordered_popitem(self: Any, /, last: bool = True) -> Any:
    keys = keys_of(self)
    if not keys:
        raise KeyError("dictionary is empty")
    key = keys[-1 if last else 0]
    return key, OrderedDict.pop(self, key)


def dict_clear(self: Any, /) -> None:
    for key in keys_of(self):
        dict.__delitem__(self, key)


def default_init(self: Any, factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
    if factory is not None and not callable(factory):
        raise TypeError("first argument must be callable or None")
    self.default_factory = factory
    dict.update(self, *args, **kwargs)


def default_missing(self: Any, key: Any, /) -> Any:
    if self.default_factory is None:
        raise KeyError(key)
    value = self[key] = self.default_factory()
    return value


def set_update(self: Any, iterable: Any) -> None:
    for item in iterable:
        set.add(self, item)


def set_discard(self: Any, item: Any, /) -> None:
    if set.__contains__(self, item):
        set.remove(self, item)


# Statements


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
    value = getattr(module, name, _MISSING)
    return import_from_in_cpython(module, name) if value is _MISSING else value


def import_from_in_cpython(module: Any, name: str) -> Any:
    scope = {"__builtins__": {"__import__": lambda *_: module}}
    exec(f"from _ import {name} as found", scope)
    return scope["found"]


def match_keys(subject: Any, keys: Any) -> Any:
    values = []
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, _MISSING)
        if value is _MISSING:
            return None
        values.append(value)
    return (*values,)


_MATCH_THEMSELVES = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def match_class(subject: Any, cls: Any, positional: int, keywords: Any) -> Any:
    if not isinstance(cls, type):
        raise TypeError("called match pattern must be a class")
    if not isinstance(subject, cls):
        return None
    names = getattr(cls, "__match_args__", _MISSING) if positional else ()
    if names is not _MISSING and type(names) is not tuple:
        raise TypeError(
            f"{cls.__name__}.__match_args__ must be a tuple (got {type(names).__name__})"
        )
    values = [subject] if names is _MISSING and issubclass(cls, _MATCH_THEMSELVES) else []
    names = () if names is _MISSING else names
    allowed = len(values) + len(names)
    if positional > allowed:
        plural = "" if allowed == 1 else "s"
        raise TypeError(
            f"{cls.__name__}() accepts {allowed} positional sub-pattern{plural} ({positional} given)"
        )
    wanted = (*names[:positional], *keywords)
    for position, name in enumerate(wanted):
        if name in wanted[:position]:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, _MISSING)
        if value is _MISSING:
            return None
        values.append(value)
    return (*values,)


def _hide(code: CodeType) -> None:
    natives.hide(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _hide(constant)


for _function in [*globals().values()]:
    if isinstance(_function, FunctionType) and _function.__module__ == __name__:
        _hide(_function.__code__)
