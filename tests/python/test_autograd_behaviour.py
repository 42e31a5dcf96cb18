"""What users can do around a compiled autograd node, with eager as the oracle."""

import gc
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import framejit
from autograd_checks import FUSED, node_names, ran_fused_backward, saved_counts
from differential import assert_same, observe

grad = torch.autograd.grad


def leaves(count, *sizes):
    return [torch.randn(sizes or (3, 4), requires_grad=True) for _ in range(count)]


def outcome(action):
    """The result, or the start of the error's message."""
    try:
        return action()
    except RuntimeError as error:
        return str(error)[:40]


def compare(fn, use, *, raises_inside=False):
    """`use(fn)` calls the function and returns what it saw."""
    fast = framejit.compile(fn)
    for turn in range(3):
        want = observe(use, fn, random_seed=turn)
        assert_same(observe(use, fast, random_seed=turn), want)
    assert framejit.stats()["replays"] > 0
    assert ("an operator failed" in str(framejit.explain(fast))) == raises_inside
    return fast, want["returned"]


def check(fn, use, *, is_fused=True):
    fast, seen = compare(fn, use)
    assert ran_fused_backward(fast) == is_fused, framejit.explain(fast)
    return seen


def chain(x, w):
    return ((x * w).sin() + 1).square().tanh()


def test_a_small_model_is_one_node():
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    fast = framejit.compile(model)
    fast(torch.randn(3, 4))
    assert node_names(fast(torch.randn(3, 4))) == [FUSED]


def test_cheap_values_are_computed_again():
    def fn(x):
        y = x.exp()
        return ((y * y + 1).sin() * 2 + y).relu().sum()

    fast, _ = compare(fn, lambda f: grad(f(x := leaves(1)[0]), x))
    assert saved_counts(fast) == [2]  # The exponential and the ReLU, but not the sine's argument.


def test_each_output_gets_its_own_backward():
    def fn(x, a, b):
        shared = x + 1
        return (shared * a).sin().sum(), (shared * b).cos().sum()

    def use(f):
        x, a, b = leaves(3)
        first, second = f(x, a, b)
        first.backward()
        untouched = b.grad
        second.backward()
        return untouched, x.grad, a.grad, b.grad, outcome(first.backward)

    assert check(fn, use)[0] is None


@pytest.mark.parametrize(
    "fn", [torch.sin, lambda x: x * 2, lambda x: x + 2, lambda x: x.sum(0), lambda x: x.relu() + 1]
)
def test_a_second_backward_fails_where_eager_does(fn):
    def use(f):
        (x,) = leaves(1)
        y = f(x).sum()
        y.backward(retain_graph=True)
        y.backward()
        return outcome(y.backward), x.grad

    check(lambda x: fn(x), use)


def test_only_the_gradients_that_are_asked_for():
    def use(f):
        x, w = leaves(2)
        y = f(x, w).sum()
        y.backward(inputs=[w], retain_graph=True)
        return x.grad, w.grad, grad(y, x, retain_graph=True), grad(y, [w, x])

    check(chain, use)


def test_an_undefined_gradient_gives_none():
    class Block(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return None

    def use(f):
        x, w = leaves(2)
        Block.apply(f(x, w)).sum().backward()
        return x.grad, w.grad

    assert check(chain, use, is_fused=False) == (None, None)


def test_values_that_escape_get_hooks_and_gradients():
    def fn(x, w):
        hidden = (x * w).sin()
        view = hidden.view(-1)
        return hidden, view, (hidden.exp().sum() + view.square().sum())

    def use(f):
        x, w = leaves(2)
        hidden, view, loss = f(x, w)
        seen = []
        hidden.register_hook(lambda g: seen.append(g.clone()) or g * 2)
        view.retain_grad()
        at_hidden = grad(loss, hidden, retain_graph=True)
        loss.backward()
        return at_hidden, seen, view.grad, view._base is hidden, x.grad, w.grad

    check(fn, use)


def test_module_backward_hooks():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    seen = []
    model[1].register_full_backward_hook(lambda _, into, out_of: seen.append((into, out_of)))

    def use(f):
        seen.clear()
        return grad(f(leaves(1)[0]).sum(), list(model.parameters())), list(seen)

    check(model, use)


@pytest.mark.parametrize("changed", ["x", "w", "result", "detached"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: (x + w).sin() + 1,
        lambda x, w: (x * w).exp(),
        lambda x, w: (x.t() * 2).t().relu() + w.sin(),
        lambda x, w: F.linear(x, w) + 1,
        lambda x, w: F.linear(x.expand(2, 3, 4).transpose(0, 1), w),
        lambda x, w: x.view(3, 1, 2, 2) @ w.view(1, 3, 2, 2),
        lambda x, w: F.layer_norm(x, (4,), w[0], w[1]),
    ],
)
def test_a_later_write_fails_only_where_eager_does(fn, changed):
    def with_detached(x, w):
        inner = x + 1
        return fn(inner, w), inner.detach()

    def use(f):
        x, w = leaves(2)
        result, detached = f(x, w)
        with torch.no_grad():
            {"x": x, "w": w, "result": result, "detached": detached}[changed].mul_(3)
        return outcome(lambda: grad(result.sum(), [x, w]))

    fast, _ = compare(with_detached, use)
    assert FUSED in node_names(fast(*leaves(2))[0])


def overwrites_a_saved_result(x, w):
    return (x * w).exp().add_(1)


def overwrites_a_saved_operand(x, w):
    y = x + w
    z = y.sin()
    return y.add_(1) * z


def overwrites_saved_positions(x, w):
    best, positions = (x * w).max(1)
    return best * positions.add_(1).remainder_(4)


def overwrites_a_saved_statistic(x, w):
    y, _, scale = torch.native_layer_norm(x * w, (4,), None, None, 1e-5)
    return y * scale.detach().mul_(2)


def writes_through_a_view(x, w):
    y = x * w
    y[0].mul_(w[1])
    y[:, 1] = x[:, 2].sin()
    return y.tanh() * 2


def writes_under_a_view(x, w):
    y = x * w
    row = y[1]
    y += x
    return row.sin() * 2


def accumulates_into_zeros(x, w):
    total = torch.zeros(3, 4)
    rows = total[1:]
    total += x * w
    return rows.sin() * w[1:]


def fills_a_buffer(x, w):
    buffer = torch.zeros(3, 4)
    buffer[0] = x[1].exp()
    return (buffer * w).tanh()


def writes_a_mask_after_its_use(x, w):
    mask = torch.ones(3, 4)
    y = (x + w) * mask
    mask.zero_()
    return y


def writes_without_grad(x, w):
    y = x + w
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y.sin() * x.detach()


def squares_in_place(x, w):
    y = x + w
    return y.mul_(y)


def has_operators_without_rules(x, w):
    return (x * w).sin().cumsum(0).mul_(w).clamp(-1, 1).sort(1).values.exp()


@pytest.mark.parametrize(
    "fn",
    [
        overwrites_a_saved_result,
        overwrites_a_saved_operand,
        overwrites_saved_positions,
        overwrites_a_saved_statistic,
        writes_through_a_view,
        writes_under_a_view,
        accumulates_into_zeros,
        fills_a_buffer,
        writes_a_mask_after_its_use,
        writes_without_grad,
        squares_in_place,
        has_operators_without_rules,
    ],
)
def test_writes_inside_the_function(fn):
    def use(f):
        x, w = leaves(2)
        y = f(x, w)
        return y, outcome(lambda: grad(y.sum(), [x, w]))

    fast, _ = compare(fn, use)
    assert FUSED in node_names(fast(*leaves(2)))


def test_a_write_to_an_alias_of_a_saved_input():
    def fn(x, scale, counter):
        y = (x * scale).sin()
        counter += 1
        return y

    def use(f):
        results = []
        for is_alias in (False, True):
            x, scale = leaves(1)[0], torch.randn(3, 4)
            y = f(x, scale, scale.view(3, 4) if is_alias else torch.zeros(3, 4))
            results.append(outcome(lambda: grad(y.sum(), x)))  # noqa: B023
        return results

    assert check(fn, use)[1].startswith("one of the variables")


def test_higher_derivatives_need_no_input_that_eager_dropped():
    def use(f):
        x, w = (torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
        shifted = x + 1
        y = f(shifted, w).sum()
        shifted.detach().zero_()
        (first,) = grad(y, x, create_graph=True)
        (second,) = grad(first.square().sum(), w, create_graph=True)
        return first, second, grad(second.sum() + y, [x, w])

    check(lambda x, w: F.dropout((x + w).sin(), 0.5).tanh() * w, use)


def test_gradients_of_any_layout_and_kind():
    def use(f):
        x, w = leaves(2)
        y = f(x, w)
        given = [torch.randn(4, 3).t(), torch.randn(4).expand(3, 4), torch.randn(3, 8)[:, ::2]]
        plain = [grad(y, [x, w], each, retain_graph=True) for each in given]
        batched = grad(y, x, torch.randn(2, 3, 4), retain_graph=True, is_grads_batched=True)
        return (
            plain,
            batched,
            grad(F.embedding(torch.tensor([1]), y, sparse=True).sum(), x)[0].to_dense(),
        )

    check(lambda x, w: (x + w) * 2 + x, use)


def test_gradients_have_the_layout_of_their_leaves_and_share_no_memory():
    def use(f):
        x, y = (torch.randn(12, requires_grad=True) for _ in range(2))
        w = torch.randn(4, 3).t().requires_grad_()
        f(x, y, w).sum().backward()
        return x.grad, y.grad, w.grad, w.grad.stride()

    def fn(x, y, w):
        return (x.view(3, 4) + y.view(3, 4) + w).sin()

    check(fn, use)
    fast = framejit.compile(fn)
    use(fast)
    assert len({each.data_ptr() for each in use(fast)[:3]}) == 3


def test_weights_replaced_before_the_backward_pass():
    def use(f):
        x, w = leaves(2)
        y = f(x, w).sum()
        w.data = torch.randn(4, 3).t()
        return grad(y, x)

    check(chain, use)


def test_numbers_that_vary_are_kept_with_each_node():
    def use(f):
        (x,) = leaves(1)
        results = [f(x, float(scale)) for scale in torch.rand(4)]
        return [grad(y.sum(), x) for y in results]

    check(lambda x, scale: (x * scale).sin() / scale, use)


def test_sizes_are_kept_with_each_node():
    def use(f):
        inputs = [leaves(1, rows, 4)[0] for rows in (5, 9, 3, 70)]
        results = [f(x) for x in inputs]
        return grad([y.sum() for y in results], inputs)

    check(lambda x: (x - x.mean(0)).square()[1:].softmax(0).sin(), use)


def test_statistics_and_random_stream_follow_eager():
    def run(jit):
        block = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.Dropout(0.4)]
        model = nn.Sequential(*block, nn.Conv2d(3, 3, 1), block[1])
        forward = jit(model)
        losses = [forward(torch.randn(4, 2, 6, 6)).sin().mean() for _ in range(4)]
        sum(losses).backward()
        return forward, (
            dict(model.state_dict()),
            [p.grad for p in model.parameters()],
            torch.rand(3),
        )

    fast, got = observe(run, framejit.compile)["returned"]
    assert_same(got, observe(run, lambda model: model)["returned"][1])
    assert ran_fused_backward(fast)


def test_saved_tensor_hooks_see_what_eager_saves():
    def use(f):
        x, w = leaves(2)
        packed = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: packed.append(t.detach()) or t, lambda t: t
        ):
            y = f(x, w)
        again = checkpoint(f, x, w, use_reentrant=False)
        return packed, grad((y + again).sum(), [x, w])

    fast, _ = compare(chain, use, raises_inside=True)  # Checkpointing stops early by raising.
    assert not ran_fused_backward(fast)


def test_reentrant_checkpoint():
    def use(f):
        x, w = leaves(2)
        checkpoint(f, x, w, use_reentrant=True).sum().backward()
        return x.grad, w.grad

    check(chain, use)


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected in")
def test_anomaly_mode_names_the_operator():
    fast = framejit.compile(lambda x: x.sqrt().sum())
    x = torch.tensor([-1.0], requires_grad=True)
    fast(x)
    assert node_names(fast(x)) == [FUSED]
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="SqrtBackward0"):
        fast(x).backward()


def wider_sum(x, w):
    h = x.bfloat16() * 2
    h += w
    return h


def filled_transpose(x, w):
    h = x.t() * 2
    return h.masked_fill_(w > 0, 0)


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("fn", [wider_sum, filled_transpose])
def test_a_write_keeps_its_targets_type_in_anomaly_mode(fn):
    fast = framejit.compile(fn)
    x, w = torch.randn(2, 4, 4).unbind()
    x.requires_grad_()
    fast(x, w)
    with torch.autograd.detect_anomaly():
        got, want = fast(x, w), fn(x, w)
    assert (got.dtype, got.stride()) == (want.dtype, want.stride())
    assert torch.equal(got, want)
    assert framejit.stats()["replays"] == 1


def test_attention_keeps_the_backend_that_was_chosen():
    def fn(x):
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(x, x, x).sin()

    def use(f):
        (x,) = leaves(1, 1, 2, 3, 4)
        return grad(grad(f(x).sum(), x, create_graph=True)[0].square().sum(), x)

    compare(fn, use)


def test_dispatch_modes_see_the_backward_pass():
    def use(f):
        x, w = leaves(2)
        y = f(x, w).sum()
        with FlopCounterMode(display=False) as counter:
            y.backward()
        return counter.get_total_flops(), x.grad

    assert check(lambda x, w: F.linear(x, w).tanh(), use, is_fused=False)[0] > 0


def test_the_eager_backend_keeps_eager_nodes():
    fast = framejit.compile(chain, backend="eager")
    fast(*leaves(2))
    assert node_names(fast(*leaves(2))) == node_names(chain(*leaves(2)))


def test_backward_on_several_threads_after_a_reset():
    fast = framejit.compile(chain)
    x, w = leaves(2)
    fast(x, w)
    shared = fast(x, w).sum()
    assert FUSED in node_names(shared)
    framejit.reset()
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(grad(shared, x, retain_graph=True)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, [grad(chain(x, w).sum(), x)] * 4)


@pytest.mark.parametrize("create_graph", [False, True])
def test_nothing_outlives_its_results(create_graph):
    fast = framejit.compile(chain)
    fast(*leaves(2))
    gc.disable()
    try:
        x, w = leaves(2)
        y = fast(x, w)
        slopes = grad(y.sum(), x, retain_graph=True, create_graph=create_graph)
        storages = [weakref.ref(each.untyped_storage()) for each in (x, w, y)]
        assert FUSED in node_names(y)
        del x, w, y, slopes
        assert [storage() for storage in storages] == [None] * 3
    finally:
        gc.enable()


def test_a_long_chain_of_nodes_is_freed_without_recursion():
    fast = framejit.compile(lambda x: x + 1)
    (y,) = leaves(1)
    for _ in range(50_000):
        y = fast(y)
    assert y.grad_fn.name() == FUSED
    del y


def test_gradients_of_late_layers_arrive_before_early_layers_run():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(4)))
    fast = framejit.compile(model)
    fast(torch.randn(2, 256))
    assert node_names(fast(torch.randn(2, 256))) == [FUSED] * 4


@pytest.mark.parametrize("rows", [(2,), (2, 3)], ids=str)
def test_data_assigned_between_the_passes_leaves_what_eager_saved_as_a_view(rows):
    def use(fn):
        (x,), (w,) = leaves(1, *rows, 4), leaves(1, 5, 4)
        y = fn(x, w)
        w.data = w.data * 5
        return grad(y, (x, w))

    check(lambda x, w: F.linear(x, w).sin().sum(), use)


@pytest.mark.parametrize("create_graph", [False, True])
def test_data_assigned_to_an_input_that_is_read_directly_and_through_a_view(create_graph):
    def use(fn):
        (x,) = leaves(1, 4, 4)
        y = fn(x)
        x.data = x.data * 5
        (first,) = grad(y, x, create_graph=create_graph)
        return first, grad(first.square().sum(), x) if create_graph else None

    check(lambda x: (x.sin() + x.t().cos()).sum(), use, is_fused=not create_graph)


def test_separate_passes_for_separate_inputs():
    def use(fn):
        a, b = leaves(2)
        loss = fn(a, b)
        return grad(loss, a), grad(loss, b)

    check(lambda a, b: a.sin().sum() + b.exp().sum(), use)


def test_a_bias_with_more_dimensions_than_the_result():
    def use(fn):
        x, w, b = (torch.randn(sizes, requires_grad=True) for sizes in ((3,), (2, 3), (1, 2)))
        return grad(fn(x, w, b).sum(), (x, w, b))

    compare(lambda x, w, b: F.linear(x, w, b).sin(), use)
