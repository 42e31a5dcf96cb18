"""Branches and loops, on Python values and on tensor data, and numbers that vary between calls."""

import math

import torch


def program_short_circuits_give_an_operand(x, s):
    bias = s.maybe if s.maybe is not None else 0
    return x * (s.flag and s.n or s.rate) + bias, s.log or s.name, not s.numbers, 2 < s.n <= 3


def program_loops_with_else(x, s):
    for number in s.numbers:
        if number > 5:
            break
        x = x + number
    else:
        x = -x
    remaining = s.n
    while remaining:
        x, remaining = x * 0.5, remaining - 1
    return x


def program_range_of_a_varying_count(x, s):
    return [x + i * j for i in range(s.n) for j in range(i, 0, -2)]


def program_match(x, s):
    match s.numbers, s.maybe:
        case [3, *rest], None:
            return x * len(rest)
        case [first, _, _], torch.Tensor():
            return x + first
        case _:
            return -x


def innermost(x, log):
    log.append("before")
    y = x.sin() if x.sum() > 0 else x.cos()
    log.append("after")
    return y


def middle(x, log):
    kept = {"twice": x * 2}
    return kept["twice"] + innermost(x, log) * 3, kept


def program_branch_on_data_three_frames_deep(x, s):
    x.mul_(2)
    s.n += 1
    return [x + 1, *middle(x, s.log), middle(-x, s.log)]


class Sign:
    def __init__(self, x):
        self.x = x
        self.sign = 1 if x.sum() > 0 else -1

    def __bool__(self):
        return bool(self.x.sum() > 0)

    def __len__(self):
        return 1 if self.x.sum() > 0 else 2

    def __contains__(self, item):
        return [item] if self.x.sum() > 0 else []

    def __setitem__(self, key, value):
        self.x = value if self.x.sum() > 0 else -value
        return "ignored"

    def __add__(self, other):
        return self.x + 1 if self.x.sum() > 0 else NotImplemented

    def __getattr__(self, name):
        if self.x.sum() > 0:
            return self.x * 2
        raise AttributeError(name)


class Reflecting:
    def __radd__(self, other):
        return other.x - 1


def made_without_init(x):
    sign = Sign.__new__(Sign)
    sign.x = x
    return sign


# In each of these, the caller has work left to do on the result of the frame that exits.
def program_branch_on_data_inside_init(x, s):
    return x * Sign(x).sign


def program_branch_on_data_inside_bool(x, s):
    return x + 1 if made_without_init(x) else x - 1


def program_branch_on_data_inside_len(x, s):
    return x * len(made_without_init(x))


def program_branch_on_data_inside_contains(x, s):
    return x + 1, s.n not in made_without_init(x)


def program_branch_on_data_inside_setitem(x, s):
    sign = made_without_init(x)
    sign[0] = x * s.n
    return sign.x


def program_branch_on_data_inside_an_operator(x, s):
    return made_without_init(x) + Reflecting()


def program_branch_on_data_inside_getattr(x, s):
    return getattr(made_without_init(x), "doubled", x)


def program_branch_on_data_under_no_grad(x, s):
    weight = s.tensors[0].requires_grad_()
    with torch.no_grad():
        inside = x * weight if x.sum() > 0 else x + weight
    return inside, inside * weight


def program_views_stay_views_across_a_branch_on_data(x, s):
    y = x * 2
    row = y[0]
    if x.sum() > 0:
        row.add_(1)
    else:
        y.neg_()
    return y, row


def program_item_feeds_python_arithmetic(x, s):
    total = x.sum().item()
    return x / (abs(total) + 1), total > 0, int(s.index[1]) * 2, s.index.tolist()


def program_int_arithmetic(x, s):
    n = s.n
    return x * (-n // 2) + (-n % 3), n / 2, n**2, n << 3, ~n & 6, n ^ 1, divmod(7, n), abs(-n)


def program_float_arithmetic(x, s):
    rate = s.rate
    return x * (1 - rate) ** 2, rate // 0.5, rate % 2, int(rate), round(rate), math.floor(rate)


def program_number_as_size_index_and_option(x, s):
    return torch.arange(s.n), x[s.n % 2], x[:, : s.n], x.clamp(max=s.rate), x.add(1, alpha=s.n)


def scenario_int_outgrows_64_bits(jit):
    fast = jit(lambda x, n: (x * (n * n % 7), n * n, n + n, -n))
    return lambda turn: fast(torch.rand(3), (3, 2**31 + 1, -(2**63), 2**70)[turn])


def scenario_equal_numbers_of_different_types(jit):
    fast = jit(lambda x, number: (x * number, number + number))
    return lambda turn: fast(torch.tensor([True, False]), (1, 1.0, True, 1 + 0j)[turn])


def scenario_special_floats(jit):
    fast = jit(lambda x, value: (1 / (x * value), value == value, value > 0, max(value, 0.0)))
    return lambda turn: fast(torch.ones(3), (0.0, -0.0, math.nan, math.inf)[turn])


def scenario_varying_divisor_becomes_zero(jit):
    @jit
    def divide(x, whole, real):
        try:
            return x * (6 // whole) + 1.0 / real
        except ZeroDivisionError as error:
            return str(error)

    return lambda turn: divide(torch.rand(3), (2, 3, 0, 4)[turn], (0.5, 2.0, 1.0, 0.0)[turn])


def scenario_tensor_metadata_changes(jit):
    fast = jit(lambda x: (x * 2 + x.size(-1), x.is_contiguous(), x.dtype, x.requires_grad))
    variants = (torch.clone, torch.t, torch.Tensor.double, torch.Tensor.requires_grad_)
    return lambda turn: fast(variants[turn](torch.rand(3, 3)))
