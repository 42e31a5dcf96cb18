"""Images that pass between convolutions change their layout, and nobody can tell."""

import pytest
import torch
import torch.nn.functional as F

import framejit
from kernel_checks import check, check_dynamic

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def chain(x, full, depthwise):
    y = F.conv2d(F.conv2d(x, full, padding=1).relu_(), depthwise, padding="same", groups=12)
    return F.max_pool2d(y, 2)


def residual_with_a_gate(x, full, depthwise):
    y = F.silu(F.conv2d(x, full, padding=1))
    z = F.conv2d(y, depthwise, padding=1, groups=12)
    z += x
    return z * F.adaptive_avg_pool2d(y, 1).sigmoid(), torch.cat([y, z], 1)


def viewed_and_written(x, full, depthwise):
    y = F.conv2d(x, full, padding=1).tanh()
    y.view(y.size(0), -1)[:, :5] = 3
    x += F.conv2d(y, depthwise, padding=1, groups=12)
    return y.flatten(1)


def used_as_a_weight(x, full, depthwise):
    y = F.conv2d(x, full, padding=1) / 100
    return F.conv2d(y, y)


def with_noise(x, full, depthwise):
    torch.default_generator.manual_seed(0)
    y = F.dropout(F.conv2d(x, full, padding=1).relu(), 0.5)
    return F.conv2d(y + torch.rand_like(y), depthwise, groups=12).relu()


def arguments():
    torch.manual_seed(0)
    return torch.randn(2, 12, 41, 39), torch.randn(12, 12, 3, 3) / 8, torch.randn(12, 1, 3, 3)


@pytest.mark.parametrize(
    "network", [chain, residual_with_a_gate, viewed_and_written, used_as_a_weight, with_noise]
)
def test_values_and_strides_are_eagers(network):
    check(network, *arguments(), dispatched=None, **TOLERANCE)


def test_sizes_may_vary():
    x, full, depthwise = arguments()
    check_dynamic(
        lambda x: chain(x.expand(-1, 12, -1, -1) * 2, full, depthwise),
        [x[:, :1]],
        [],
        TOLERANCE,
    )


def test_convolutions_that_aten_runs_get_their_channels_innermost():
    def grouped(x, filters):
        return F.conv2d(F.conv2d(x, filters, groups=4).relu(), filters, groups=4).relu()

    given = torch.randn(2, 8, 41, 39), torch.randn(8, 2, 3, 3)
    fast = framejit.compile(grouped)
    fast(*given)
    with torch.profiler.profile(record_shapes=True) as profile:
        fast(*given)
    images = [e.structured_input_strides[0] for e in profile.events() if e.name == "aten::conv2d"]
    assert [strides[1] for strides in images] == [1, 1]
