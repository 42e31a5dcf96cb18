"""Every derivative, against finite differences and against eager."""

import contextlib
import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import backends
import framejit
from autograd_checks import FUSED, differentiated_operators, node_names, ran_fused_backward
from framejit import _C

N = "n"  # a size that varies between calls
ROWS = (N, 4)
CUBE = (N, 3, 4)
IMAGES = (N, 2, 4, 6)
HEADS = (2, 2, N, 4)
INDEX = torch.tensor([2, 0, 2, 1])
MEAN, VARIANCE = torch.tensor([0.3, -0.2, 0.1]).double(), torch.tensor([0.5, 2.0, 1.1]).double()


def positive(x):
    return x * x + 0.5


def columns(x):
    return INDEX.expand_as(x)


def labels(x):
    return torch.arange(x.size(0)) % 4


def causal(q):
    return torch.ones(q.size(2), q.size(2), dtype=torch.bool).tril()


def dropout(x):
    return F.dropout(x, 0.3)


def in_place(x, y):
    z = x + 1
    z *= y
    z -= x
    z /= positive(y)
    z += y
    return F.silu(F.hardtanh_(z), inplace=True).masked_fill_(x > 1, 2.0).relu_()


def through_float32(x):
    """Finite differences cannot see through the rounding, so it is scaled away."""
    return x + (x.float().to(x.device, x.dtype) + x.type(torch.float32).type_as(x)) * 1e-7


# A function of float64 tensors, and their sizes. It must not return a view, which eager would make.
CASES = {
    "add": (lambda x, y: torch.add(x, y, alpha=3) + 2, ROWS, (4,)),
    "sub": (lambda x, y: 1 - torch.sub(x, y, alpha=0.5) - y, ROWS, (N, 1)),
    "mul": (lambda x, y: -(x * y * x) * 2, ROWS, ()),
    "div": (lambda x, y: x / positive(y) / 3 + positive(x).reciprocal(), (1, 4), ROWS),
    "powers": (lambda x: x**3 + positive(x) ** -0.7 + x.square() + x**1 + x.abs(), ROWS),
    "extremes": (lambda x, y: torch.maximum(x, y) * torch.minimum(y, x * 2), ROWS, (4,)),
    "where": (
        lambda x, y: torch.where(x > y, x, y) * torch.where(x > 0, x, 2) + torch.where(y > 0, 1, x),
        ROWS,
        (4,),
    ),
    "masked_fill": (lambda x: x.masked_fill(INDEX > 1, 3.0) * x, ROWS),
    "clamp": (lambda x: x.clamp(-0.5, 0.8) * x.clip(max=1) + x.clamp_min(0) * x.clamp_max(1), ROWS),
    "steps": (lambda x: x * (x.floor() + x.ceil() + x.trunc() + x.round() + x.sign()), ROWS),
    "scaled_terms": (
        lambda x, y: x.addcmul(x, y, value=0.3) * y.addcdiv(x, positive(y), value=-2),
        *(ROWS, (4,)),
    ),
    "lerp": (lambda x, y: x.lerp(y, 0.3) * y.lerp(x, y * x), ROWS, (4,)),
    "other_bases": (lambda x: x.exp2() + positive(x).log2() * positive(x).log10(), ROWS),
    "angles": (lambda x: x.tanh().asin() * x.tanh().acos() + x.atan() * x.tanh().tan(), ROWS),
    "hyperbolic": (lambda x: x.sinh() * (x / 2).cosh(), ROWS),
    "other_gates": (lambda x: F.glu(F.mish(x) * F.logsigmoid(x)), ROWS),
    "exponentials": (lambda x: x.exp() + x.expm1() * positive(x).log() + positive(x).log1p(), ROWS),
    "roots": (lambda x: positive(x).sqrt() + positive(x).rsqrt() * x, ROWS),
    "waves": (lambda x: x.sin() * x.cos() + x.erf(), ROWS),
    "gates": (lambda x: x.tanh() * x.sigmoid() + F.silu(x), ROWS),
    "ramps": (lambda x: x.relu() * F.leaky_relu(x, 0.2) + F.hardtanh(x, -0.5, 0.8), ROWS),
    "relu6": (lambda x: torch.ops.aten.relu6(x * 5) * x, ROWS),
    "hardswish": (lambda x: F.hardswish(x * 3), ROWS),
    "hardsigmoid": (lambda x: F.hardsigmoid(x * 3), ROWS),
    "gelu": (lambda x: F.gelu(x) * F.gelu(x, approximate="tanh"), ROWS),
    "softplus": (lambda x: F.softplus(x, 2, 1.5) * F.elu(x, 0.7), ROWS),
    "sum": (lambda x: x.sum() * x.sum(0) * x.sum((0, -1), keepdim=True), CUBE),
    "mean": (lambda x: x.mean() * x.mean(0) * x.mean((0, -1), keepdim=True), CUBE),
    "amax": (lambda x: x.amax(0) * x.amin((0, 2), keepdim=True), CUBE),
    "max": (lambda x: x.max() * x.min() * x.max(0).values * x.min(-1, True).values, CUBE),
    "var": (lambda x: x.var() * x.var(0) * x.var(1, False, True) * x.var(0, correction=0), CUBE),
    "std": (lambda x: x.std() * x.std(0) * x.std(1, False, True) * x.std(0, correction=1), CUBE),
    "biased": (lambda x: x.var(False) * x.std(False) * x, ROWS),
    "norm": (lambda x: F.normalize(x, dim=-1) * x.norm(), CUBE),
    "logsumexp": (lambda x: x.logsumexp(0), CUBE),
    "softmax": (lambda x: x.softmax(0) * x.log_softmax(-1), CUBE),
    "copies": (lambda x: x.clone() * x.t().contiguous().t() * x[...], ROWS),
    "casts": (through_float32, ROWS),
    "expand": (lambda x, y: x.expand(2, -1, 4) * y.expand_as(x), (N, 1), (1,)),
    "reshape": (lambda x: x.transpose(1, 2).reshape(-1, 6) * x.view(-1, 6), CUBE),
    "flatten": (lambda x: x.flatten(1).unflatten(1, (2, 6)).view_as(x).sin(), CUBE),
    "squeeze": (lambda x: x.squeeze().unsqueeze(1).sin() * x.squeeze(1).unsqueeze(1), (N, 1, 4)),
    "transposes": (lambda x: x.t().sin() * x.T * x.mT, ROWS),
    "permute": (lambda x: x.permute(2, 0, -2).sin(), CUBE),
    "slice": (lambda x: x[1:, -2:] * x[:-1, :2] * x.narrow(0, 1, 1)[:, 1:], CUBE),
    "select": (lambda x: x[-1] * x[0] + x[:, 1].sum(0), CUBE),
    "split": (lambda x: x.split(3, 1)[1] * x.split([1, 1, 2], -1)[2] * x.chunk(2, 1)[0], ROWS),
    "unbind": (lambda x: x.unbind(1)[2] * x.unbind(1)[0], CUBE),
    "cat": (lambda x, y: torch.cat([x, y, x]).sin(), ROWS, (2, 4)),
    "stack": (lambda x, y: torch.stack([x, y, x * y], -1).sin(), ROWS, ROWS),
    "triangles": (lambda x: x.flip(0, 2).tril(1) * x.triu(-1), CUBE),
    "pad": (
        lambda x: F.pad(x, (1, 2, 0, 1)).sin() * torch.constant_pad_nd(x, (0, 3, 1, 0), 2),
        CUBE,
    ),
    "repeat": (lambda x: x.repeat(2, 1, 3).sin(), ROWS),
    "roll": (lambda x: x.roll((1, -2), (0, 2)).sin() * x.roll(5), CUBE),
    "index_select": (lambda x: x.index_select(0, INDEX).sin(), ROWS),
    "gather": (lambda x: x.gather(1, columns(x)).sin(), ROWS),
    "index": (lambda x: x[INDEX, :, INDEX - 3].sin(), CUBE),
    "index_add": (lambda x, y: x.index_add(0, INDEX, y).sin(), ROWS, (4, 4)),
    "scatter_add": (lambda x, y: x.scatter_add(1, columns(y), y).sin(), ROWS, ROWS),
    "scatter_into_zeros": (lambda x: torch.zeros_like(x).scatter_add_(1, columns(x), x), ROWS),
    "embedding": (lambda x: F.embedding(INDEX, x).sin(), ROWS),
    "mm": (lambda x, y: x.mm(y) + x.mm(y.t()), ROWS, (4, 4)),
    "bmm": (lambda x, y: x.bmm(y), CUBE, (N, 4, 2)),
    "matmul_folded": (lambda x, y: x.transpose(0, 1) @ y, CUBE, (4, 2)),
    "matmul_broadcast": (lambda x, y: x @ y.mT, CUBE, (2, 1, 5, 4)),
    "matmul_vectors": (lambda x, y: (x @ y) * (y @ y) + y @ x.t(), ROWS, (4,)),
    "addmm": (lambda b, x, y: torch.addmm(b, x, y), (2,), ROWS, (4, 2)),
    "baddbmm": (lambda b, x, y: torch.baddbmm(b, x, y), (3, 2), CUBE, (N, 4, 2)),
    "linear": (lambda x, w, b: F.linear(x, w, b) * F.linear(x[0, 0], w), CUBE, (2, 4), (2,)),
    "linear_transposed": (lambda x, w: F.linear(x.transpose(0, 1), w), CUBE, (2, 4)),
    "conv1d": (lambda x, w: F.conv1d(x, w, padding=2, dilation=2), CUBE, (2, 3, 2)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, 2, 1, groups=2), IMAGES, (4, 1, 3, 3), (4,)),
    "conv3d": (lambda x, w: F.conv3d(x, w), (N, 2, 2, 3, 3), (1, 2, 2, 2, 2)),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.4),
        *[HEADS] * 3,
    ),
    "masked_attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, causal(q)),
        *[HEADS] * 3,
    ),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, (4,), w, b) * F.layer_norm(x, (3, 4)),
        *(CUBE, (4,), (4,)),
    ),
    "group_norm": (
        lambda x, w, b: F.group_norm(x, 2, w, b) * F.group_norm(x, 1, eps=0.1),
        *((N, 4, 3, 2), (4,), (4,)),
    ),
    "rms_norm": (lambda x, w: F.rms_norm(x, (4,), w) * F.rms_norm(x, (3, 4), eps=0.1), CUBE, (4,)),
    "batch_norm": (
        lambda x, w, b: (
            F.batch_norm(x, None, None, w, b, True) * F.batch_norm(x, None, None, training=True)
        ),
        *(CUBE, (3,), (3,)),
    ),
    "batch_norm_frozen": (lambda x, w, b: F.batch_norm(x, MEAN, VARIANCE, w, b), CUBE, (3,), (3,)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1).sin(), IMAGES),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2, padding=1) * F.adaptive_avg_pool2d(x, 1), IMAGES),
    "cross_entropy": (
        lambda x: (
            F.cross_entropy(x, labels(x), ignore_index=1)
            * F.cross_entropy(x, labels(x), reduction="none")
            + F.nll_loss(x, labels(x), reduction="sum")
        ),
        ROWS,
    ),
    "mse_loss": (lambda x, y: F.mse_loss(x, y) * F.mse_loss(y, x, reduction="none"), ROWS, ROWS),
    "l1_loss": (lambda x, y: F.l1_loss(x, y) * F.l1_loss(y, x, reduction="none"), ROWS, ROWS),
    "dropout": (dropout, ROWS),
    "in_place": (in_place, ROWS, ROWS),
}
# Eager has no second derivative for these.
ONCE_DIFFERENTIABLE = {"attention", "masked_attention", "hardsigmoid"}


def make_inputs(shapes, n, dtype=torch.float64):
    sizes = [[n if size == N else size for size in shape] for shape in shapes]
    return [torch.randn(size, dtype=dtype, requires_grad=True) for size in sizes]


def seeded(fn):
    def call(*args):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(1)
            return fn(*args)

    return call


def result_and_gradients(fn, inputs, gradient=None):
    result = seeded(fn)(*inputs)
    if gradient is None:
        gradient = torch.linspace(-1, 2, result.numel(), dtype=result.dtype).view(result.shape)
    return result, torch.autograd.grad(result, inputs, gradient)


@functools.cache
def check_rule(name, dynamic):
    """Returns the operators that it saw differentiated."""
    fn, *shapes = CASES[name]
    torch.manual_seed(0)
    fast = framejit.compile(fn, dynamic=dynamic)
    fast(*make_inputs(shapes, 7 if dynamic else 5))
    inputs = make_inputs(shapes, 5)
    assert set(node_names(fast(*inputs))) == {FUSED}, framejit.explain(fast)
    got, want = result_and_gradients(fast, inputs), result_and_gradients(fn, inputs)
    torch.testing.assert_close(got, want)
    assert got[0].stride() == want[0].stride()
    assert ran_fused_backward(fast)
    assert gradcheck(seeded(fast), inputs, fast_mode=True, check_batched_grad=True)
    if name not in ONCE_DIFFERENTIABLE:
        assert gradgradcheck(seeded(fast), inputs, fast_mode=True)
    return differentiated_operators(fast)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name, dynamic):
    assert check_rule(name, dynamic)


# Eager has other methods for these on CUDA.
NOT_ON_CUDA = {"attention", "masked_attention", "rms_norm", "dropout"}
ONLY_CALLS = {"conv1d", "conv2d", "conv3d"}


@pytest.mark.simulated
@pytest.mark.parametrize("name", sorted(CASES.keys() - NOT_ON_CUDA))
def test_derivatives_in_the_cuda_simulator(name, monkeypatch):
    fn, *shapes = CASES[name]
    dynamic = len(name) % 2 == 0
    with backends.using(backends.Simulated()) as gpu:
        torch.manual_seed(0)
        for constant in ("INDEX", "MEAN", "VARIANCE"):  # Kernels may touch only new tensors.
            value = globals()[constant]
            copy = value.float() if value.is_floating_point() else value.clone()
            monkeypatch.setitem(globals(), constant, copy)
        fast = framejit.compile(fn, dynamic=dynamic)
        fast(*make_inputs(shapes, 7 if dynamic else 5, torch.float32))
        inputs = make_inputs(shapes, 5, torch.float32)
        assert set(node_names(fast(*inputs))) == {FUSED}, framejit.explain(fast)
        with gpu.expecting_kernels() if name not in ONLY_CALLS else contextlib.nullcontext():
            got = result_and_gradients(fast, inputs)
        torch.testing.assert_close(got, result_and_gradients(fn, inputs))
        assert ran_fused_backward(fast)


def test_no_rule_is_left_out():
    seen = set().union(*(check_rule(name, False) for name in CASES))
    assert _C.differentiable_operators() - seen == set()


def check_gradients_at(values, fn):
    x = torch.tensor(values, requires_grad=True)
    fast = framejit.compile(lambda x: fn(x))
    fast(x)
    got, want = result_and_gradients(fast, [x]), result_and_gradients(fn, [x])
    torch.testing.assert_close(got, want, equal_nan=True)
    assert ran_fused_backward(fast)


SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 6.0, 0.5, 30.0, -30.0]
UNARY = "abs neg square exp expm1 log log1p sqrt rsqrt reciprocal sin cos erf tanh sigmoid relu"
UNARY += " exp2 log2 log10 tan asin acos atan sinh cosh floor sign max min"


@pytest.mark.parametrize(
    "fn",
    [
        *(getattr(torch, name) for name in UNARY.split()),
        *(F.silu, F.leaky_relu, F.softplus, F.mish, F.logsigmoid),
        lambda x: x.clamp(0, 6) + x.clamp(min=1) + x.clamp_min(-1) + x.clamp_max(0.5),
        lambda x: torch.stack([x, x.flip(0), x]).max(0).values,
        lambda x: torch.stack([x, x * 1]).std(0),
        lambda x: torch.stack([x, x]).norm(dim=0),
        lambda x: torch.stack([x[3:], x[3:]]).max(),
        lambda x: x**0.5,
        lambda x: x[:, None] * x,
        lambda x: x[3:, None] / x[3:],
        lambda x: torch.maximum(x[:, None], x) + torch.minimum(x[:, None], x * 1),
        lambda x: torch.where(x > 0, x, 0).sqrt(),
        lambda x: F.hardtanh(x[1:]),
        lambda x: torch.stack([x, x.flip(0), x]).amax(0),
        lambda x: torch.stack([x, x.flip(0)]).softmax(0),
    ],
)
def test_special_values_and_ties_follow_eager(fn):
    check_gradients_at(SPECIAL, fn)


@pytest.mark.parametrize("fn", [F.elu, F.hardtanh, F.relu6, F.hardswish, F.hardsigmoid])
@pytest.mark.parametrize("values", [math.nan, [math.nan, 0.5] * 32], ids=["scalar", "vectors"])
def test_the_gradient_at_a_nan_is_eagers_for_a_contiguous_tensor(fn, values):
    check_gradients_at(values, fn)


@pytest.mark.parametrize("sizes", [(3, 4), (4,), ()], ids=str)
@pytest.mark.parametrize("combine", [torch.add, torch.sub, torch.mul])
def test_mixed_dtypes_follow_eager(combine, sizes):
    x = torch.randn(3, 4, dtype=torch.bfloat16, requires_grad=True)
    y = torch.randn(sizes, requires_grad=True)
    fast = framejit.compile(lambda x, y: combine(x, y))
    fast(x, y)
    got, want = result_and_gradients(fast, [x, y]), result_and_gradients(combine, [x, y])
    torch.testing.assert_close(got, want)
    assert ran_fused_backward(fast)


def weighted_by_statistics(x):
    y, centre, scale = torch.native_group_norm(x, None, None, 6, 4, 1, 2, 1e-5)
    return y * (centre * scale).sum()


UNUSUAL_CALLS = {
    "integer_factor": lambda x: x.addcmul(x, INDEX, value=0.3),
    "bool_factor": lambda x: x.addcmul(INDEX > 0, x, value=0.3),
    "integer_dividend": lambda x: x.addcdiv(INDEX, positive(x), value=0.3),
    "variance_over_no_dims": lambda x: x.var((), correction=0) * x.std([], False),
    "used_statistics": weighted_by_statistics,
    "other_channels": lambda x: torch.native_group_norm(x, None, None, 2, 3, 4, 3, 1e-5)[0],
}


@pytest.mark.parametrize("name", UNUSUAL_CALLS)
def test_calls_that_a_rule_does_not_cover_follow_eager(name):
    def fn(x):
        return UNUSUAL_CALLS[name](x * 2).sin()

    torch.manual_seed(0)
    inputs = make_inputs([ROWS], 6)
    fast = framejit.compile(fn)
    for _ in range(2):
        torch.testing.assert_close(*(result_and_gradients(f, inputs) for f in (fast, fn)))
        with torch.no_grad():
            torch.testing.assert_close(fast(*inputs), fn(*inputs))
    assert ran_fused_backward(fast)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["mul", "gates", "mean", "softmax", "linear", "attention"])
def test_narrower_dtypes_follow_eager(name, dtype):
    fn, *shapes = CASES[name]
    torch.manual_seed(0)
    inputs = make_inputs(shapes, 5, dtype)
    fast = framejit.compile(fn)
    fast(*inputs)
    _, got = result_and_gradients(fast, inputs)
    _, want = result_and_gradients(fn, inputs)
    for ours, theirs in zip(got, want):
        # Terms are added in another order, and each sum is rounded.
        error = 4 * torch.finfo(dtype).eps * float(theirs.abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=error)
    assert ran_fused_backward(fast)
