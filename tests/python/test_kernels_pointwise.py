"""Each pointwise operator, on each dtype that eager accepts, with special values."""

import operator

import pytest
import torch
import torch.nn.functional as F

from kernel_checks import check
from kernel_inputs import (
    DTYPES,
    EXACT,
    FLOATS,
    INTEGERS,
    eager_accepts,
    layouts,
    ordinary,
    special_values,
)


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


EXACT_UNARY = named(
    torch,
    "neg abs sign floor ceil trunc round frac relu square isnan isinf isfinite signbit "
    "logical_not bitwise_not nan_to_num",
)
ROUNDED_UNARY = named(
    torch,
    "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
    "cosh tanh erf sigmoid",
)
ACTIVATIONS = {
    **named(F, "relu6 leaky_relu hardtanh silu mish hardsigmoid hardswish logsigmoid softplus elu"),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "sharp_softplus": lambda x: F.softplus(x, beta=3, threshold=4),
}
EXACT_BINARY = named(
    torch,
    "add sub rsub mul div maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift copysign",
)


def without_gpu_form(dtype):
    """The operators that need a math library on a GPU."""
    rare = "tan asin acos atan sinh cosh atan2"
    if dtype == torch.float64:
        rare += " exp2 expm1 log2 log10 log1p sin cos tanh erf pow"
        rare += " elu gelu log_sigmoid mish softplus"
    return rare.split()


@pytest.fixture(autouse=True)
def seeded(backend):
    torch.manual_seed(0)


def all_at_once(functions, *args):
    """One function that applies those of `functions` that eager accepts for these arguments."""
    accepted = {name: fn for name, fn in functions.items() if eager_accepts(fn, *args)}
    assert accepted
    return lambda *args: {name: fn(*args) for name, fn in accepted.items()}


def hard_values(dtype):
    return torch.cat([special_values(dtype), ordinary(dtype, 44), special_values(dtype)])


def all_pairs(first, second):
    return [grid.flatten() for grid in torch.broadcast_tensors(first[:, None], second[None, :])]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_unary(dtype):
    x = hard_values(dtype)
    check(all_at_once(EXACT_UNARY, x), x, dispatched=["nan_to_num", "sign"], **EXACT)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
def test_elementary_functions(dtype):
    x = hard_values(dtype)
    check(all_at_once(ROUNDED_UNARY, x), x, dispatched_on_gpu=without_gpu_form(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_activations(dtype):
    x = torch.cat([ordinary(dtype, 70), torch.tensor([0, -0.0, 50, -50, torch.nan], dtype=dtype)])
    check(all_at_once(ACTIVATIONS, x), x, dispatched_on_gpu=without_gpu_form(dtype))


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "erf"])
def test_inlined_functions_are_within_two_ulps(name):
    every_exponent = torch.arange(-(2**31), 2**31, 4099).to(torch.int32).view(torch.float32)
    x = torch.cat([every_exponent, torch.linspace(-5, 5, 200_001)])
    fn = getattr(torch, name)

    def is_accurate(x, exact):
        rounded = exact.float()
        error = (fn(x).double() - exact).abs()
        is_close = error <= 2 * (exact.abs() * 2.0**-23).clamp(min=2.0**-149)
        return (is_close | (fn(x) == rounded) | (fn(x).isnan() & rounded.isnan())).all()

    assert is_accurate(x, fn(x.double()))
    check(is_accurate, x, fn(x.double()))


def test_signs_of_zero_survive():
    def signs(x):
        results = [-x, x + 0, x * 2, x.relu(), x.tanh(), x.erf(), x.log1p(), x.ceil(), x // 5]
        return [result.signbit() for result in results], x[:, None].sum(1).signbit()

    check(signs, torch.tensor([0.0, -0.0, -1e-30, -0.5] * 8), dispatched_on_gpu=["floor_divide"])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_binary(dtype):
    a, b = all_pairs(special_values(dtype), special_values(dtype))
    check(all_at_once(EXACT_BINARY, a, b), a, b, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *INTEGERS], ids=str)
def test_division_with_rounding(dtype):
    def divide(a, b):
        return a // b, a % b, torch.fmod(a, b), torch.div(a, b, rounding_mode="trunc"), a / b

    values = torch.cat([special_values(dtype), ordinary(dtype, 9)])
    if dtype.is_floating_point:  # on huge quotients eager's vector and scalar loops disagree
        values = values[~((values.abs() > 1e30) & values.isfinite())]
        a, b = all_pairs(values, values[~((values.abs() < 1e-30) & (values != 0))])
    else:  # eager traps on the least value divided by -1
        a, b = all_pairs(values[values != torch.iinfo(dtype).min], values[values != 0])
    check(divide, a, b, dispatched_on_gpu=["floor_divide", "remainder", "fmod", "div"], **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_powers(dtype):
    def powers(a, b):
        constants = [a**exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)]
        return constants, a**b, 2**b, torch.atan2(a, b)

    pairs = all_pairs(special_values(dtype), special_values(dtype))
    check(powers, *pairs, dispatched_on_gpu=without_gpu_form(dtype))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    x = torch.cat([ordinary(source, 37), special_values(source)])
    # Converting a float that does not fit an integer is undefined.
    small = x[x.double().abs() < 100].abs() if source.is_floating_point else x

    def casts(x, small):
        wide = [x.to(dtype, copy=True) for dtype in (*FLOATS, torch.bool)]
        return wide, [small.to(dtype, copy=True) for dtype in INTEGERS]

    check(casts, x, small.clone(), **EXACT)


@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_promotion(first):
    operators = [operator.add, operator.mul, operator.truediv, operator.lt, operator.eq]

    def mix(x, *others):
        return [fn(x, other) for other in others for fn in operators]

    vectors = [ordinary(dtype, 19) for dtype in (torch.float16, torch.int8, torch.float64)]
    scalars = [torch.tensor(0.3, dtype=torch.float64), torch.tensor(3), True, 3, 0.3, 1e5]
    dispatched = [] if first.is_floating_point else ["lt", "eq"]  # with the Python floats
    check(mix, ordinary(first, 19), *vectors, *scalars, dispatched=dispatched, **EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ternary(dtype):
    def blend(a, b, c):
        return (
            torch.addcmul(a, b, c, value=0.3),
            torch.addcdiv(a, b, c, value=-2),
            torch.lerp(a, b, 0.9),
            torch.lerp(a, b, c),
            torch.add(a, b, alpha=2),
            a.clamp(b, c),
            a.clamp(-0.3, 0.7),
            torch.where(a > b, c, 0.1),
            a.masked_fill(b < 0, -torch.inf),
        )

    check(blend, *(ordinary(dtype, 3, 37) for _ in range(3)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("sizes", [(5, 37), (32, 48), (67, 3)], ids=str)
def test_layouts(dtype, sizes):
    def combine(*tensors):
        return [a * b for i, a in enumerate(tensors) for b in tensors[i + 1 :]]

    check(combine, *layouts(ordinary(dtype, *sizes)), ordinary(dtype, sizes[0], 1), **EXACT)


@pytest.mark.parametrize(
    "sizes", [(1,), (16,), (17,), (300_007,), (3, 100_003), (640, 528)], ids=str
)
def test_every_element_is_computed_once(sizes):
    def update(x, y):
        x.add_(y.permute(*reversed(range(y.dim()))))

    check(update, torch.randn(sizes), torch.randn(sizes[::-1]), **EXACT)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("length", [3, 9, 17, 25, 33, 47, 65])
def test_a_tail_spares_its_neighbours(dtype, length):
    def fill(from_float, from_long, x):
        from_float[:length] = x * 2
        from_long[:length] = x.long() + 1

    targets = [torch.full((length + 9,), 77).to(dtype) for _ in range(2)]
    check(fill, *targets, torch.rand(length) * 9, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_double_is_rounded_to_a_half_type_as_often_as_in_eager(dtype):
    info = torch.finfo(dtype)
    ties = [1 + info.eps / 2, 1 + 3 * info.eps / 2, info.tiny * info.eps / 2, 65520.0]
    near = [sign * tie * (1 + k * 2**-40) for tie in ties for sign in (1, -1) for k in (-1, 0, 1)]
    x = torch.cat([torch.tensor(near, dtype=torch.float64), special_values(torch.float64)])
    above_tie = near[2]

    def narrow(x):
        y = x.to(dtype)
        return y, torch.full_like(y, above_tie), y.nan_to_num(above_tie)

    check(narrow, x, **EXACT)


@pytest.mark.parametrize(("dtype", "edge"), [(torch.float32, 89.3), (torch.float64, 710.3)])
def test_sinh_and_cosh_overflow_where_eagers_do(dtype, edge):
    x = torch.tensor([edge, -edge, 1.0] * 11, dtype=dtype)
    check(lambda x: (x.sinh(), (-x).cosh()), x, dispatched_on_gpu=without_gpu_form(dtype))


@pytest.mark.parametrize("exponent", [3 + 2**-40, 1e-50, 2**24 + 1])
def test_an_exponent_is_not_rounded_to_a_whole_number(exponent):
    x = torch.tensor([-1.0, 0.0, 1.0] * 11)
    check(lambda x: (x + 0) ** exponent, x, dispatched=["pow"])


def test_addcmul_rounds_as_eager_does():
    check(lambda a, b, c: a.addcmul(b, c, value=0.3), *torch.randn(3, 64), **EXACT)
