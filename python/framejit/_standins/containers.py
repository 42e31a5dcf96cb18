"""Stand-ins for the methods of lists, tuples, dicts and sets."""

from collections import OrderedDict
from operator import length_hint
from typing import Any

from torch import Size

from framejit._standins.primitives import MISSING, is_subtype, keys_of
from framejit._standins.versions import INDEX_ERROR_SHOWS_ITEM

# Lists and tuples


def is_or_equals(a: Any, b: Any) -> Any:
    # Whether two ints are one object is chance, and a guard on it would keep failing.
    return (type(a) is not int and a is b) or a == b


def new_tuple(cls: Any, iterable: Any) -> Any:
    return tuple.__new__(cls, list(iterable))


def list_init(self: Any, iterable: Any = (), /) -> None:
    list.clear(self)
    list.extend(self, iterable)


def extend(self: Any, iterable: Any) -> None:
    for item in list.copy(self) if iterable is self else iterable:
        list.append(self, item)


def extend_after_hint(self: Any, iterable: Any) -> None:
    iterator = iter(iterable)
    _ask_for_length(iterable)
    while (item := next(iterator, MISSING)) is not MISSING:
        list.append(self, item)


def _ask_for_length(iterable: Any) -> None:
    try:
        len(iterable) if hasattr(type(iterable), "__len__") else length_hint(iterable)
    except TypeError:
        return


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
    items = list.copy(self)
    list.clear(self)
    try:
        items = sorted(items, key=key, reverse=reverse)
    finally:
        was_modified = list.__len__(self) != 0
        list.__setitem__(self, slice(None), items)
    if was_modified:
        raise ValueError("list modified during sort")


def list_remove(self: Any, item: Any, /) -> None:
    position = _position(list, self, item)
    if position is None:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(self, position)


def _position(base: Any, self: Any, item: Any) -> int | None:
    for position, member in enumerate(base.__iter__(self)):
        if is_or_equals(member, item):
            return position
    return None


def sequence_contains(base: Any, self: Any, item: Any) -> bool:
    return _position(base, self, item) is not None


def sequence_index(base: Any, self: Any, item: Any) -> int:
    position = _position(base, self, item)
    if position is None:
        if base is list and INDEX_ERROR_SHOWS_ITEM:
            raise ValueError(f"{item!r} is not in list")
        raise ValueError(f"{base.__name__}.index(x): x not in {base.__name__}")
    return position


def sequence_count(base: Any, self: Any, item: Any) -> int:
    return len([None for member in base.__iter__(self) if is_or_equals(member, item)])


def sequence_eq(base: Any, self: Any, other: Any) -> Any:
    if not is_subtype(type(other), base):
        return NotImplemented
    if base is list and base.__len__(self) != base.__len__(other):
        return False
    equal_items = 0
    for mine, theirs in zip(base.__iter__(self), base.__iter__(other), strict=False):
        if not is_or_equals(mine, theirs):
            break
        equal_items += 1
    return base.__len__(self) == base.__len__(other) <= equal_items


def sequence_ne(base: Any, self: Any, other: Any) -> Any:
    equal = sequence_eq(base, self, other)
    return equal if equal is NotImplemented else not equal


# torch.Size, whose items may vary


def size_item(self: Any, index: Any, /) -> Any:
    part = tuple.__getitem__(self, index)
    return Size(part) if type(index) is slice else part


def size_concatenation(left: Any, right: Any) -> Any:
    return Size((*left, *right))


def size_product(self: Any, /) -> Any:
    return product(self)


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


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
        mine, theirs = dict.get(self, key), dict.get(other, key, MISSING)
        if theirs is MISSING or not is_or_equals(mine, theirs):
            return False
    return True


def dict_fromkeys(cls: Any, keys: Any, value: Any = None, /) -> Any:
    made = cls()
    for key in keys:
        made[key] = value
    return made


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


def namespace_init(self: Any, /, **kwargs: Any) -> None:
    dict.update(object.__getattribute__(self, "__dict__"), kwargs)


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
