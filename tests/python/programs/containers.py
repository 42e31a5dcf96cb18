"""Lists, tuples, dicts, sets, strings and Mappings, passed in and made inside."""

import collections
from collections.abc import Mapping

import torch

Point = collections.namedtuple("Point", "x y", defaults=[0])


class View(Mapping):
    def __init__(self, items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Defaulting(dict):
    def __missing__(self, key):
        return len(key)


def edit_list(items, x, n):
    items.append(x * 2)
    items.insert(0, n)
    items.extend((n + 1, x))
    items[1] = items.pop() + 1
    del items[-1]
    items += [None]
    items.reverse()
    return len(items)


def program_edit_a_list_argument(x, s):
    return edit_list(s.tensors, x, s.n)


def program_edit_a_new_list(x, s):
    items = s.tensors.copy()
    return edit_list(items, x, s.n), items


def program_list_searches_and_sorts(x, s):
    found = s.numbers.index(1) if 1 in s.numbers else -1
    s.numbers.sort(reverse=s.flag)
    s.numbers.remove(s.numbers[0])
    return x * found, s.numbers.count(2), s.numbers == [2, 1]


def program_list_slices(x, s):
    head, backwards = s.tensors[:1], s.numbers[::-1]
    s.numbers[1:] = [s.n]
    del s.tensors[:1]
    return head + [x] * 2, backwards


def program_list_grows_while_iterated(x, s):
    for number in s.numbers:
        x = x + number
        if number > 2:
            s.numbers.append(number // 2)
    return x


def program_index_out_of_range(x, s):
    try:
        return x * s.numbers[s.n]
    except IndexError as error:
        return str(error)


def program_containers_cleared(x, s):
    result = x + s.tensors[-1] + s.table["a"]
    s.tensors.clear()
    s.table.clear()
    return result, bool(s.tensors), len(s.table)


def program_tuples(x, s):
    sizes = tuple(s.numbers) + (s.n,) * 2
    return x * sizes[-1], sizes[1:], sizes.count(2), sizes.index(s.n), sizes < (3, 2), 7 in sizes


def program_named_tuple(x, s):
    point = Point(x + 1)._replace(y=s.n)
    first, second = point
    return point, point.x * second, first is point[0], point._fields


def program_shape_is_a_tuple(x, s):
    *leading, last = x.shape
    return x.new_ones(x.shape[:-1] + (s.n,)), leading, last, x.shape == (2, 3), x.shape.numel()


def edit_dict(table, x, name):
    table["new"] = x + table.get(name, 1)
    table.setdefault(name, x * 2)
    table.update({"a": x}, extra=1)
    del table["b"]
    table["b"] = table.pop("absent", None)
    return table.pop("new"), table.popitem(), list(table)


def program_edit_a_dict_argument(x, s):
    return edit_dict(s.table, x, s.name)


def program_edit_a_new_dict(x, s):
    table = dict(s.table)
    return edit_dict(table, x, s.name), table


def program_dict_views_follow_insertion_order(x, s):
    for key, value in s.table.items():
        x = x * 0.5 + value
        s.log.append(key)
    return x, list(s.table.values()), "c" in s.table.keys(), list(reversed(s.table))


def program_dict_constructors(x, s):
    return dict(zip("xy", x), z=s.n), dict.fromkeys(s.table, 0), s.table | {"a": x}, s.table.copy()


def program_missing_key_raises(x, s):
    try:
        return x + s.table[s.name]
    except KeyError as error:
        return error.args


def program_dict_resized_while_iterated(x, s):
    try:
        for key in s.table:
            s.table[key if s.flag else key * 2] = x
    except RuntimeError as error:
        return str(error)


def program_equal_keys_of_different_types(x, s):
    table = {1: x, (s.n, "k"): x + 1}
    table[True], table[2.0] = x * 2, x * 3
    return table, table.get(s.n), table.get((2, "k"))


def program_tensors_as_keys(x, s):
    seen = {tensor: index for index, tensor in enumerate(s.tensors)}
    return x * seen[s.tensors[-1]], x in seen


def program_dict_subclasses(x, s):
    groups = collections.defaultdict(list)
    for number in s.numbers:
        groups[number % 2].append(x * number)
    ordered = collections.OrderedDict(s.table)
    ordered.move_to_end("a")
    return groups, ordered, Defaulting(a=x)[s.name]


def program_mapping_mixins(x, s):
    view = View(s.table)
    total = x * view.get(s.name, 2) + sum(view.values())
    return total, s.name in view, list(view.items()), {**view}, isinstance(view, Mapping)


def program_sets(x, s):
    seen = set(s.numbers)
    seen.add(s.n)
    seen.discard(1)
    both = seen & {2, 3, 4}
    return x * len(seen), both, seen - both | {0}, s.name in {"a", "c"}, frozenset(both) <= seen


def program_deque(x, s):
    window = collections.deque(s.tensors, maxlen=2)
    window.append(x[0] * 2)
    return window.popleft() + window[0], window


def program_string_methods(x, s):
    path = ".".join(["layer", s.name, str(s.n)])
    head, _, tail = path.partition(".")
    if path.startswith("layer.a") and not tail.endswith("3"):
        x = x + len(head)
    return x, path.split("."), path.upper().replace("A", "_"), path[-3:], "b" in path


def program_string_formatting(x, s):
    return f"{s.name!r:>10}/{s.rate:.2f}/{x.shape}", "%s=%d" % (s.name, s.n), "{}".format(x.dtype)


def program_comprehensions(x, s):
    item = "outer"
    rows = [[row * item for item in s.numbers if item % 2] for row in x]
    table = {key: value + 1 for key, value in s.table.items() if key != s.name}
    return rows, table, {item % 3 for item in s.numbers}, item


def program_walrus_in_a_comprehension(x, s):
    total = x
    return [(total := total + tensor) for tensor in s.tensors], total


def program_error_in_a_comprehension_restores_the_variable(x, s):
    number = "outer"
    try:
        return [x * (6 // number) for number in s.numbers], number
    except ZeroDivisionError:
        return number


def program_nested_containers_share_their_parts(x, s):
    inner = [x]
    outer = {"first": inner, "both": (inner, s.log)}
    outer["both"][0].append(x + s.n)
    outer["both"][1].append(inner)
    return outer, outer["first"] is s.log[0]


def scenario_container_type_changes(jit):
    fast = jit(lambda items: sum(item * 2 for item in items))
    kinds = (list, tuple, iter, lambda items: dict(enumerate(items)).values())
    return lambda turn: fast(kinds[turn]([torch.rand(3), torch.rand(3)]))


def scenario_iterator_argument_is_advanced(jit):
    fast = jit(lambda x, numbers: x * next(numbers) + next(numbers, -1))

    def step(turn):
        numbers = iter([1, 2, 3, 4][turn:])
        return fast(torch.rand(3), numbers), list(numbers)

    return step
