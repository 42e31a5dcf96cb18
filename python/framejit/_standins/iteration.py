"""Stand-ins for iterators and the builtins that consume them."""

from typing import Any, NoReturn

from framejit._standins.primitives import MISSING, bind_special, report_unraisable, take_count
from framejit._standins.versions import CLOSE_GIVES_RESULT, UNPACKING_COUNTS_ITEMS_OF


def get_iterator(obj: Any) -> Any:
    iterator = bind_special(obj, "__iter__")()
    if not hasattr(type(iterator), "__next__"):
        raise TypeError(f"iter() returned non-iterator of type '{type(iterator).__name__}'")
    return iterator


def do_nothing() -> None:
    """Entering it lets the interpreter handle signals and switch threads."""


def next_or_default(iterator: Any, default: Any) -> Any:
    try:
        return next(iterator)
    except StopIteration:
        return default


def close_generator(generator: Any) -> Any:
    try:
        raise GeneratorExit  # which gives it a context
    except GeneratorExit as raised:
        request = raised
    try:
        generator.throw(request)
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if CLOSE_GIVES_RESULT else None
    raise RuntimeError("generator ignored GeneratorExit")


def close_dropped(generator: Any) -> None:
    try:
        generator.close()
    except BaseException as error:
        report_unraisable(error, generator)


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
        item = next(iterator, MISSING)
        if item is MISSING:
            break
        items.append(item)
    if items and len(items) < len(iterators):
        _uneven_zip(len(items), "shorter")
    if items:
        return (*items,)
    for position in range(1, len(iterators)):
        if next(iterators[position], MISSING) is not MISSING:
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


def unpack(iterable: Any, before: int, after: int | None) -> Any:
    items: list[Any] = []
    for item in iterable:
        if after is None and len(items) == before:
            got = f", got {len(iterable)}" if type(iterable) in UNPACKING_COUNTS_ITEMS_OF else ""
            raise ValueError(f"too many values to unpack (expected {before}{got})")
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
    if isinstance(start, (str, bytes, bytearray)):
        return add_floats(start)  # which refuses it
    total = start
    # The builtin adds a run of floats with compensation, so it gets them together.
    floats: list[Any] = []
    for item in items:
        if type(total) in (int, float, complex) and (
            type(item) is float or type(item) is complex or (floats and type(item) is int)
        ):
            floats.append(item)
            continue
        if floats:
            total, floats = add_floats(total, *floats), []
        total = total + item
    return add_floats(total, *floats) if floats else total


def add_floats(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def extreme(which: Any, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    best = best_key = MISSING
    if len(args) > 1 and default is not MISSING:
        raise TypeError(
            f"Cannot specify a default for {which.__name__}() with multiple positional arguments"
        )
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best is MISSING or (rank > best_key if which is max else rank < best_key):
            best, best_key = item, rank
    if best is MISSING and default is MISSING:
        raise ValueError(f"{which.__name__}() iterable argument is empty")
    return default if best is MISSING else best


def reduce(function: Any, iterable: Any, initial: Any = MISSING, /) -> Any:
    for item in iterable:
        initial = item if initial is MISSING else function(initial, item)
    if initial is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = [*iterable]
    ranks = items if key is None else [key(item) for item in items]
    return [items[position] for position in sorting_order(ranks, reverse)]


def sorting_order(ranks: Any, reverse: bool) -> Any:
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)
