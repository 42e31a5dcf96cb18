"""Builtins that call back into Python: the calls happen in eager's order, and stop when it does."""

import functools
import itertools
import operator

import torch


def logged(items, log):
    for item in items:
        log.append(item)
        yield item


def program_sorted_with_a_key(x, s):
    def key(number):
        s.log.append(number)
        return number % 2

    return [x * number for number in sorted(s.numbers, key=key, reverse=s.flag)]


def program_sort_key_runs_operators(x, s):
    return sorted([x * 2, x, x * 3], key=lambda tensor: tensor.sum().item())


def program_map_and_filter_are_lazy(x, s):
    products = map(operator.mul, logged(s.numbers, s.log), s.tensors)
    s.log.append("made")
    odd = filter(lambda number: number % 2, logged(s.numbers, s.log))
    return x * next(odd), list(products), list(filter(None, s.numbers))


def program_any_and_all_stop_early(x, s):
    some = any(number < 2 for number in logged(s.numbers, s.log))
    every = all(number > 0 for number in logged(s.numbers, s.log))
    return x * some + every, any([]), all(())


def program_any_of_tensors(x, s):
    return x + 1 if any(row.sum() > 0 for row in x) else x - 1


def program_sum(x, s):
    return sum(s.tensors), sum((x * n for n in s.numbers), start=x), sum(s.numbers), sum([[x]], [])


def program_sum_refuses_strings(x, s):
    try:
        return sum((s.name for _ in s.numbers), "")
    except TypeError as error:
        return x, str(error)


def program_sum_of_floats_is_compensated(x, s):
    return x * sum([1e16, s.rate, -1e16])


def program_max_and_min(x, s):
    longest = max(s.table, s.numbers, key=len)
    return x * max(s.numbers) + min(s.n, s.rate), longest, min((), default=s.name), max(1, 1.0)


def program_max_of_nothing_raises(x, s):
    try:
        return x * max(number for number in s.numbers if number > 3)
    except ValueError as error:
        return str(error)


def program_zip_stops_at_the_shortest(x, s):
    return [x * number + tensor for number, tensor in zip(logged(s.numbers, s.log), s.tensors)]


def program_strict_zip_raises(x, s):
    try:
        for number, tensor in zip(s.numbers, s.tensors, strict=True):
            s.log.append(x * number + tensor)
    except ValueError as error:
        return str(error)


def program_enumerate_and_reversed(x, s):
    for index, tensor in enumerate(reversed(s.tensors), start=s.n):
        x = x * 0.5 + tensor * index
    return x, list(enumerate(s.table)), list(reversed(range(s.n)))


def program_constructors_drain_generators(x, s):
    return (
        tuple(x * number for number in s.numbers),
        dict((key, value + 1) for key, value in s.table.items()),
        set(logged(s.numbers, s.log)),
        "-".join(key * 2 for key in s.table),
        torch.stack(list(map(torch.sin, s.tensors))),
    )


def program_iter_with_a_sentinel(x, s):
    s.numbers.insert(0, None)
    return [x * number for number in iter(s.numbers.pop, None)]


def program_reduce(x, s):
    return functools.reduce(lambda total, tensor: total * 0.5 + tensor, s.tensors, x)


def program_itertools(x, s):
    chained = itertools.chain(s.tensors, s.table.values())
    return [x + tensor for tensor in itertools.islice(chained, 1, 4)], next(chained, None)


class Links(itertools.chain):
    pass


def program_chain_from_iterable(x, s):
    chained = itertools.chain.from_iterable(map(reversed, (s.tensors, [x] * s.n)))
    links = Links.from_iterable([s.numbers])
    return [x + next(chained), *chained], type(links).__name__, next(links)


def program_callback_raises_midway(x, s):
    def invert(number):
        s.log.append(x * number)
        return 1 / (number - 1)

    try:
        return sorted(map(invert, s.numbers))
    except ZeroDivisionError:
        return len(s.log)


def program_branch_on_data_inside_a_callback(x, s):
    def fold(tensor):
        s.log.append("fold")
        return tensor + 1 if (tensor * x).sum() > 0 else tensor - 1

    return sum(map(fold, s.tensors)), [pair for pair in zip(map(fold, s.tensors), s.numbers)]
