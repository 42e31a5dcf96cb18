import signal

import pytest
import torch

import framejit
from framejit import _C

pytest.register_assert_rewrite(
    "backends", "differential", "forced_exits", "kernel_checks", "simulated_gpu"
)

import backends  # noqa: E402

GPUS = [
    pytest.param(backends.Simulated(), id="simulated", marks=pytest.mark.simulated),
    pytest.param(backends.Cuda(), id="cuda", marks=pytest.mark.gpu),
]


def pytest_addoption(parser):
    parser.addoption(
        "--every-guard", action="store_true", help="force every guard to fail, not a sample"
    )
    parser.addoption(
        "--every-program", action="store_true", help="run all programs under the hook, not a sample"
    )
    parser.addoption("--guard-seed", type=int, default=0, help="chooses the sample of guards")
    parser.addoption(
        "--device",
        choices=["cpu", "cuda"],
        default="cpu",
        help="with cuda, test the CUDA back end on a GPU rather than in the simulator",
    )
    parser.addoption(
        "--full-sizes", action="store_true", help="give workloads the sizes that a GPU's have"
    )


def pytest_configure():
    # A shell starts background commands with SIGINT ignored, and some tests wait for that signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    has_gpu = config.getoption("device") == "cuda"
    if has_gpu and not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda needs a GPU that torch can use")
    absent = "simulated" if has_gpu else "gpu"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(absent)])
    items[:] = [item for item in items if not item.get_closest_marker(absent)]


@pytest.fixture(params=[pytest.param(backends.Cpu(), id="cpu"), *GPUS])
def backend(request):
    with backends.using(request.param):
        yield request.param


@pytest.fixture(params=GPUS)
def gpu(request):
    with backends.using(request.param):
        yield request.param


@pytest.fixture(autouse=True, scope="session")
def cache_of_this_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_strict_compiler(monkeypatch):
    """Without strict mode a fault in the compiler gives eager's result, and the test passes."""
    monkeypatch.delenv("FRAMEJIT_DISABLE", raising=False)
    _C.force_exit(0)
    _C.plant_fault(0)
    _C.set_test_mode(strict=True)
    framejit.reset()
