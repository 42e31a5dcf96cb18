"""Stand-ins for the classes of `itertools`."""

from itertools import chain as _chain
from itertools import islice as _islice
from typing import Any

from framejit._standins.primitives import EMPTY, MISSING, field, set_field


def chain(*iterables: Any) -> Any:
    return chain_from_iterable(_chain, iterables)


def chain_from_iterable(cls: Any, iterables: Any, /) -> Any:
    items = (item for iterable in iterables for item in iterable)
    return _chain(items) if cls is _chain else _chain.__new__(cls, items)


def islice(iterable: Any, *bounds: Any) -> Any:
    window = slice(*bounds)
    return _islice(_sliced(iter(iterable), window.start or 0, window.stop, window.step or 1), None)


def _sliced(iterator: Any, wanted: int, stop: int | None, step: int) -> Any:
    taken = 0
    while taken < wanted or stop is None or taken < stop:
        item = next(iterator, MISSING)
        if item is MISSING:
            return
        taken += 1
        if taken > wanted:
            wanted = wanted + step if stop is None else min(wanted + step, stop)
            yield item


def identity(item: Any) -> Any:
    return item


def call_with_tuples(cls: Any, count: int, /, *args: Any, **kwargs: Any) -> Any:
    return cls(*[tuple(pool) for pool in args[:count]], *args[count:], **kwargs)


def next_of_starmap(function: Any, iterator: Any) -> Any:
    return function(*tuple(next(iterator)))


def next_of_filterfalse(predicate: Any, iterator: Any) -> Any:
    while True:
        item = next(iterator)
        if not (item if predicate is None else predicate(item)):
            return item


def next_of_compress(iterator: Any, selectors: Any) -> Any:
    while True:
        item = next(iterator)
        if next(selectors):
            return item


def next_of_batched(iterator: Any, size: int) -> Any:
    batch = [next(iterator)]
    while len(batch) < size and (item := next(iterator, MISSING)) is not MISSING:
        batch.append(item)
    return (*batch,)


def next_of_zip_longest(fill: Any, *iterators: Any) -> Any:
    items = [next(iterator, MISSING) for iterator in iterators]
    for item in items:
        if item is not MISSING:
            return (*[fill if item is MISSING else item for item in items],)
    raise StopIteration


def next_of_pairwise(iterator: Any, self: Any, previous: int) -> Any:
    first = field(self, previous)
    if first is EMPTY:
        first = next(iterator)
    second = next(iterator)
    set_field(self, previous, second)
    return first, second


def next_of_accumulate(iterator: Any, function: Any, self: Any, total: int, initial: int) -> Any:
    item = field(self, initial)
    if item is not None:
        set_field(self, initial, None)
    else:
        item, so_far = next(iterator), field(self, total)
        if so_far is not EMPTY:
            item = so_far + item if function is None else function(so_far, item)
    set_field(self, total, item)
    return item
