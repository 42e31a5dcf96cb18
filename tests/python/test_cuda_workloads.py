"""The benchmarks' kernels and models, planned for CUDA, in the dtypes that they have there."""

import pytest
import torch

import backends
import framejit
import simulated_gpu
from benchmarks import steps
from benchmarks.catalog import WORKLOADS
from benchmarks.results import save_result, verdict_on_results
from benchmarks.workloads import kernels, models

NAMES = [name for name in WORKLOADS if name.startswith(("kernels.", "models."))]
NAMES.remove("models.rnn")  # which is one call of cuDNN


@pytest.fixture(autouse=True)
def as_for_a_gpu(request, monkeypatch):
    has_full_sizes = request.config.getoption("full_sizes")

    def pick(_device, cpu, cuda):
        return cuda if has_full_sizes or isinstance(cuda, torch.dtype) else cpu

    for module in (steps, kernels, models):
        monkeypatch.setattr(module, "pick", pick)
    if "generate" in request.node.name:  # With set tokens, a near tie cannot part two runs.
        monkeypatch.setattr(torch, "argmax", lambda scores, dim: scores.new_full((1,), 7).long())


class Switch:
    """A `jit` whose results can go back to eager, so that one set of weights serves both."""

    def __init__(self):
        self.is_eager = False

    def __call__(self, fn):
        fast = framejit.compile(fn)
        return lambda *args, **kwargs: (fn if self.is_eager else fast)(*args, **kwargs)


def run_period(step, folder):
    """Keeps every result but the first, which may come from the call that records."""
    folder.mkdir()
    step.run()
    for index in range(1, step.period):
        save_result(step.run(), step.tolerance, folder / f"{index}.pt")
    return folder


def check_workload(name, backend_list, folder):
    torch.manual_seed(0)
    jit = Switch()
    with backends.using(backend_list[0]):
        step = WORKLOADS[name](jit, backend_list[0].device)
        jit.is_eager = True
        reference = run_period(step, folder / "eager")
        jit.is_eager = False
    for number, backend in enumerate(backend_list):
        with backends.using(backend):
            framejit.reset()
            for _ in range(step.period if step.period > 2 else 0):  # sizes that vary record twice
                step.run()
            with backend.expecting_kernels():
                ours = run_period(step, folder / str(number))
            assert framejit.stats()["kernels"] > 0
            assert framejit.stats()["replays"] >= step.period - 1
            assert any(reference.iterdir())
            assert verdict_on_results(ours, reference) == "ok"
            yield backend


@pytest.mark.simulated
@pytest.mark.parametrize("name", NAMES)
def test_kernels_match_eager_and_assemble(name, tmp_path):
    for _ in check_workload(name, [backends.Simulated(90), backends.Simulated(80)], tmp_path):
        modules = simulated_gpu.take_ptx()
        assert modules
        for ptx in modules:
            simulated_gpu.assert_assembles(ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_kernels_match_eager_on_a_gpu(name, tmp_path):
    assert list(check_workload(name, [backends.Cuda()], tmp_path))
