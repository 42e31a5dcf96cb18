"""Real models are captured whole."""

import functools

import pytest
import torch

import framejit
from differential import Twins, stats_since
from models import MODELS

# Each tensor value that a model itself branches on ends a graph.
BRANCHES_ON_TENSORS = {"bert": 1}  # whether the attention mask hides anything


@pytest.mark.parametrize("grad", [False, True], ids=["no_grad", "grad"])
@pytest.mark.parametrize("name", MODELS)
def test_model_is_one_trace_of_one_graph(name, grad):
    twins = Twins(MODELS[name], functools.partial(framejit.compile, fullgraph=True))
    with torch.set_grad_enabled(grad):
        for _ in range(2):
            twins.step(0)
        warm = framejit.stats()
        for _ in range(3):
            twins.step(0)

    assert warm["recorded_ops"] > 0
    assert warm["missed_ops"] == 0
    assert warm["fallbacks"] == 0
    assert 1 <= warm["graphs"] <= 1 + BRANCHES_ON_TENSORS.get(name, 0)
    steady = stats_since(warm)
    assert steady["calls"] == steady["replays"] == 3
    assert steady["side_exits"] == steady["recordings"] == steady["fallbacks"] == 0


@pytest.mark.parametrize("name", ["resnet18", "gpt2", "bert"])
def test_inference_runs_generated_kernels(name):
    with torch.no_grad():
        Twins(MODELS[name]).step(0)
    assert framejit.stats()["kernels"] > 0
