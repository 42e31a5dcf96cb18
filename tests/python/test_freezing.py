"""`options={"freeze": True}`: what follows from weights alone is computed once, yet never stale."""

import copy
import gc
import pickle
import re
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framejit
from kernel_inputs import assert_same_tensors

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
PACKED = "mkldnn::_convolution_pointwise"
PACKING = "mkldnn::_reorder_convolution_weight"


class Layer(nn.Module):
    """Its `forward` is given to it."""

    def __init__(self, forward):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))
        self.register_buffer("table", torch.randn(4, 4))
        self.function = forward

    def forward(self, x):
        return self.function(self, x)


def with_statistics(*layers):
    model = nn.Sequential(*layers)
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5 if name.endswith("var") else -1, 1.5)
    return model.eval()


def network():
    return with_statistics(
        *(nn.Conv2d(3, 256, 3, bias=False), nn.BatchNorm2d(256), nn.ReLU(inplace=True)),
        *(nn.Conv2d(256, 256, 3, 2, 1), nn.BatchNorm2d(256, affine=False), nn.SiLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(256, 4, 1)),
    )


def frozen(model, **arguments):
    return framejit.compile(model, options={"freeze": True}, **arguments)


def assert_replays_as_eager(fast, eager, *args):
    before = framejit.stats()
    assert_same_tensors(fast(*args), eager(*args), **TOLERANCE)
    after = framejit.stats()
    assert (after["replays"], after["side_exits"]) == (before["replays"] + 1, before["side_exits"])


def checked(model, *args, **arguments):
    fast = frozen(model, **arguments)
    fast(*args)
    for _ in range(2):
        assert_replays_as_eager(fast, model, *args)
    return fast


def operators_run(fn, *args):
    with torch.profiler.profile() as profile:
        fn(*args)
    return [event.name for event in profile.events()]


def is_frozen(fast):
    return "frozen:" in str(framejit.explain(fast))


def runners_of_norms(fast):
    return set(
        re.findall(r"(no work|kernel|dispatcher)[ \d]*: .*batch_norm", str(framejit.explain(fast)))
    )


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("backend", [None, "eager"])
def test_a_computation_on_weights_runs_once(backend):
    model = Layer(lambda self, x: x @ torch.linalg.inv(self.weight + self.table.T).T)
    x = torch.randn(2, 4)
    fast = frozen(model, backend=backend)
    fast(x)
    assert "aten::linalg_inv" in operators_run(fast, x)
    assert "aten::linalg_inv" not in operators_run(fast, x)
    assert_replays_as_eager(fast, model, torch.randn(2, 4))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_norms_are_folded_and_large_convolutions_packed(layout):
    model = network().to(memory_format=layout)
    fast = checked(model, torch.randn(2, 3, 17, 15).contiguous(memory_format=layout))
    assert runners_of_norms(fast) == {"no work"}
    assert len(re.findall(f"call {PACKED}", str(framejit.explain(fast)))) == 1


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "dtype"),
    [
        (lambda: nn.Linear(5, 4), nn.BatchNorm1d, (3, 5), torch.float32),
        (lambda: nn.Conv1d(2, 4, 3), nn.BatchNorm1d, (3, 2, 9), torch.float32),
        (lambda: nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d, (3, 2, 6, 6), torch.float32),
        (lambda: nn.Conv2d(2, 4, 3, dilation=2), nn.BatchNorm2d, (3, 2, 6, 6), torch.float64),
        (lambda: nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d, (3, 4, 6, 6), torch.float32),
        (lambda: nn.Conv3d(2, 4, 2), nn.BatchNorm3d, (1, 2, 4, 4, 4), torch.float32),
    ],
)
def test_other_layers_take_in_their_norm(layer, norm, shape, dtype):
    fast = checked(with_statistics(layer(), norm(4)).to(dtype), torch.randn(shape, dtype=dtype))
    assert runners_of_norms(fast) == {"no work"}


@pytest.mark.parametrize(
    ("layer", "shape"), [(lambda: nn.Linear(5, 4), (3, 4, 5)), (lambda: nn.Conv1d(2, 3, 2), (2, 5))]
)
def test_a_norm_over_another_dimension_stays(layer, shape):
    checked(with_statistics(layer(), nn.BatchNorm1d(4)), torch.randn(shape))


def test_a_convolution_whose_result_has_another_use_keeps_its_norm():
    convolution, norm = with_statistics(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))

    def both(x):
        y = convolution(x)
        return y, norm(y).view(2, -1)

    assert runners_of_norms(checked(both, torch.randn(2, 3, 9, 9))) == {"kernel"}


def test_sizes_may_vary():
    model = network()
    fast = checked(model, torch.randn(2, 3, 17, 15), dynamic=True)
    assert_replays_as_eager(fast, model, torch.randn(5, 3, 23, 19))
    assert PACKED in operators_run(fast, torch.randn(5, 3, 23, 19))


def load_other_weights(model):
    model.load_state_dict(network().state_dict())


def assign_other_weights(model):
    model.load_state_dict(network().state_dict(), assign=True)


def assign_data(model):
    model[0].weight.data = torch.randn_like(model[0].weight)


def swap_a_weight(model):
    torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.randn_like(model[0].weight)))


def update_statistics(model):
    model.train()(torch.randn(4, 3, 9, 9))
    model.eval()


def step_of(**settings):
    def step(model):
        weight = model[0].weight
        weight.grad = torch.randn_like(weight)
        torch.optim.Adam([weight], lr=0.1, **settings).step()

    return step


@pytest.mark.parametrize(
    "change",
    [
        *(load_other_weights, assign_other_weights, assign_data, swap_a_weight, update_statistics),
        *(step_of(), step_of(foreach=True), step_of(fused=True)),
    ],
)
def test_changed_weights_are_seen(change):
    model, x = network(), torch.randn(2, 3, 9, 9)
    fast = checked(model, x)
    before = fast(x)
    change(model)
    assert not torch.allclose(model(x), before, **TOLERANCE)
    assert_replays_as_eager(fast, model, x)


@pytest.mark.parametrize("stride", [0, 2])
def test_a_bias_need_not_be_contiguous(stride):
    layer = nn.Conv2d(256, 256, 3)
    layer.bias = nn.Parameter(torch.randn(512).as_strided([256], [stride]))
    checked(layer, torch.randn(1, 256, 4, 4))


def test_models_that_share_a_trace_keep_their_own_values():
    def apply(model, x):
        return model(x)

    first, second, x = network(), network(), torch.randn(2, 3, 9, 9)
    fast = checked(apply, first, x)
    assert_replays_as_eager(fast, apply, second, x)
    assert PACKING not in operators_run(lambda: (fast(first, x), fast(second, x)))


def test_deleting_the_model_frees_its_values():
    fast = frozen(lambda model, x: model(x))
    model, x = Layer(lambda self, x: x * self.weight.exp()), torch.randn(4)
    fast(model, x)
    with torch.profiler.profile(profile_memory=True) as profile:
        fast(model, x)
        weight = weakref.ref(model.weight)
        del model
        gc.collect()
    assert weight() is None
    changes = [event.nbytes() for event in profile.profiler.kineto_results.events()]
    assert [change for change in changes if change > 0] == [64, 64]  # the value, and the result
    assert changes.count(-64) >= 2


def test_results_are_new_in_each_call():
    model = Layer(lambda self, x: (self.weight.exp() * 2, (self.table + 1)[0], x))
    fast = checked(model, torch.randn(4))
    for result in fast(torch.randn(4)):
        result.zero_()
    assert_replays_as_eager(fast, model, torch.randn(4))


def test_what_the_graph_writes_is_not_frozen():
    def count(self, x):
        self.table += 1
        return (self.weight * 2).add_(x) + self.table.sin() + self.weight.cos()

    model, x = Layer(count), torch.randn(4)
    twin, fast = copy.deepcopy(model), frozen(model)
    for _ in range(4):
        assert_same_tensors(fast(x), twin(x), **TOLERANCE)
    assert is_frozen(fast)
    assert framejit.stats()["replays"] == 3


def test_a_write_through_an_alias_of_a_weight_is_seen():
    model = Layer(lambda self, x: x.add_(1) * self.table.exp())
    twin, fast = copy.deepcopy(model), frozen(model)
    for _ in range(2):
        fast(torch.randn(4))
    assert is_frozen(fast)
    assert_same_tensors(fast(model.table[0]), twin(twin.table[0]), **TOLERANCE)


def test_random_numbers_are_drawn_in_each_call():
    fast = frozen(Layer(lambda self, x: x * F.dropout(self.weight.exp(), 0.5)))
    assert len({fast(torch.ones(4)).sum().item() for _ in range(4)}) == 4


def test_an_error_among_the_weights_is_eagers():
    model = Layer(lambda self, x: x + self.weight[self.index])
    model.register_buffer("index", torch.tensor([1, 2]))
    fast = checked(model, torch.randn(4))
    assert is_frozen(fast)
    model.index[0] = 9
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        fast(torch.randn(4))


def test_gradients_are_eagers():
    model, x = network(), torch.randn(2, 3, 9, 9)
    model[:3].requires_grad_(False)
    trained = list(model[3:].parameters())
    with torch.enable_grad():
        fast = checked(model, x)
        ours, theirs = (torch.autograd.grad(f(x).square().sum(), trained) for f in (fast, model))
    assert is_frozen(fast)
    torch.testing.assert_close(ours, theirs, **TOLERANCE)


def test_inference_tensors_have_no_version_and_are_not_frozen():
    with torch.inference_mode():
        model, x = Layer(lambda self, x: x * self.table.exp()), torch.randn(4)
        fast = checked(model, x)
        model.table.neg_()
        assert_replays_as_eager(fast, model, x)


def test_ordinary_weights_are_frozen_under_inference_mode():
    model = network()
    with torch.inference_mode():
        assert is_frozen(checked(model, torch.randn(2, 3, 9, 9)))


def test_nothing_is_frozen_by_default():
    fast = framejit.compile(network())
    fast(torch.randn(2, 3, 9, 9))
    assert not is_frozen(fast)


def test_a_copy_keeps_the_option():
    fast = pickle.loads(pickle.dumps(frozen(network())))
    fast(torch.randn(2, 3, 9, 9))
    assert is_frozen(fast)


def test_the_option_must_be_a_bool():
    with pytest.raises(ValueError, match="invalid freeze 'yes'; valid values: False, True"):
        framejit.compile(network(), options={"freeze": "yes"})
