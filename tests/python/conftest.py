import pytest

import framejit
from framejit import _C

pytest.register_assert_rewrite("differential", "forced_exits")


def pytest_addoption(parser):
    parser.addoption(
        "--every-guard", action="store_true", help="force every guard to fail, not a sample"
    )
    parser.addoption("--guard-seed", type=int, default=0, help="chooses the sample of guards")


@pytest.fixture(autouse=True)
def fresh_strict_compiler(monkeypatch):
    """Without strict mode a fault in the compiler gives eager's result, and the test passes."""
    monkeypatch.delenv("FRAMEJIT_DISABLE", raising=False)
    _C.force_exit(0)
    _C.set_test_mode(strict=True)
    framejit.reset()
