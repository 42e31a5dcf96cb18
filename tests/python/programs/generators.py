"""Generators that are made and consumed inside the call."""


def scaled(x, numbers, log):
    try:
        for number in numbers:
            log.append(f"yield {number}")
            yield x * number
    finally:
        log.append("finished")
    return len(numbers)


def program_generator_interleaves_with_its_consumer(x, s):
    for item in scaled(x, s.numbers, s.log):
        s.log.append(item + 1)


def program_yield_from_gives_the_return_value(x, s):
    def outer():
        count = yield from scaled(x, s.numbers, s.log)
        yield from s.tensors
        yield x + count

    return list(outer())


def program_recursive_generator(x, s):
    def leaves(tree):
        if isinstance(tree, (list, tuple)):
            for branch in tree:
                yield from leaves(branch)
        else:
            yield tree * 2

    return list(leaves([x, (s.tensors, [s.n])]))


def program_next_until_exhausted(x, s):
    items = scaled(x, s.numbers[:1], s.log)
    first = next(items)
    try:
        next(items)
    except StopIteration as stop:
        return first, stop.value, next(items, "empty")


def program_send(x, s):
    def average(total):
        count = 1
        while True:
            total = total + (yield total / count)
            count += 1

    means = average(x)
    return [next(means)] + [means.send(tensor) for tensor in s.tensors]


def program_close_runs_finally(x, s):
    items = scaled(x, s.numbers, s.log)
    first = next(items)
    items.close()
    s.log.append("closed")
    return first, list(items)


def program_abandoned_generator_is_finished_by_the_return(x, s):
    for item in scaled(x, s.numbers, s.log):
        return item


def program_throw(x, s):
    def resilient():
        try:
            yield x
        except KeyError:
            yield x * s.n

    items = resilient()
    next(items)
    try:
        return items.throw(KeyError() if s.flag else ValueError("fatal"))
    except ValueError as error:
        return str(error), next(items, None)


def program_two_suspended_generators_across_a_branch_on_data(x, s):
    total = x
    for left, right in zip(scaled(x, s.numbers, s.log), scaled(x, s.tensors, [])):
        total = total + left if right.sum() > 0 else total - right
    return total


def program_branch_on_data_inside_a_generator(x, s):
    def signed():
        for tensor in s.tensors:
            s.log.append("resumed")
            yield tensor if (x * tensor).sum() > 0 else -tensor

    def relay():
        yield from signed()

    return [item + 1 for item in relay()]


def program_operator_error_inside_a_generator(x, s):
    def rows():
        yield x + 1
        yield x[s.index]

    items = rows()
    try:
        for item in items:
            s.log.append(item)
    except IndexError:
        return next(items, "dead")


def program_stop_iteration_inside_becomes_runtime_error(x, s):
    def take_three(items):
        for _ in range(3):
            yield x + next(items)

    try:
        return list(take_three(iter(s.tensors)))
    except RuntimeError as error:
        return str(error)


def program_generator_expression_sees_later_stores(x, s):
    factor = 0
    items = (tensor * factor for tensor in s.tensors)
    factor = s.n
    first = next(items)
    factor = x
    return first, list(items)


def program_arguments_of_stop_iteration(x, s):
    def once(returned):
        yield
        return returned if s.flag else None

    seen = []
    for returned in (None, 1, (), (1, 2)):
        generator = once(returned)
        next(generator)
        try:
            generator.send(None)
        except StopIteration as stop:
            seen.append(stop.args)
    return x + 1, seen
