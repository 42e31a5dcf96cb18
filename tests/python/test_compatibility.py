"""An interpreter or a torch that the extension was not built for gets an error, not a crash."""

import importlib.machinery
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from framejit import _compatibility

ROOT = Path(__file__).parents[2]


def check():
    runpy.run_path(_compatibility.__file__)


@pytest.mark.parametrize("minor", [11, 15])
def test_another_version_is_refused(monkeypatch, minor):
    with monkeypatch.context() as patch, pytest.raises(ImportError) as error:
        patch.setattr(sys, "version_info", (3, minor, 0, "final", 0))
        check()
    assert f"needs CPython 3.12, 3.13 or 3.14 with the GIL, but this is CPython 3.{minor}" in str(
        error.value
    )


def test_a_free_threaded_build_is_refused(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    with pytest.raises(ImportError, match="this is free-threaded CPython"):
        check()


def test_an_extension_for_another_interpreter_is_not_taken(monkeypatch):
    monkeypatch.setattr(importlib.machinery, "EXTENSION_SUFFIXES", [".cpython-312d-riscv.so"])
    with pytest.raises(ImportError, match=r"has not been built for CPython 3\.1.*pip install"):
        check()


def test_a_release_of_torch_may_be_another_build(monkeypatch):
    release = torch.__version__.partition("+")[0]
    monkeypatch.setattr(torch, "__version__", f"{release}+other")
    check()
    monkeypatch.setattr(torch, "__version__", f"{release}.dev1+other")
    with pytest.raises(ImportError, match=f"built against torch {release}"):
        check()


def test_another_torch_is_refused_before_the_extension_loads(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1+cpu'")
    program = """
import sys
try:
    import framejit
finally:
    print("framejit._C" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "False\n")
    message = result.stderr.splitlines()[-1]
    assert message.startswith("ImportError: framejit was built against torch")
    assert "torch 2.9.1+cpu is installed" in message
    assert "pip install --no-build-isolation" in message


@pytest.mark.parametrize("abi", ["311", "313t", "315"])
def test_cmake_refuses_the_interpreter(tmp_path, abi):
    (tmp_path / "FindPython.cmake").write_text(f"set(Python_SOABI cpython-{abi}-x86_64-linux-gnu)")
    result = subprocess.run(
        ["cmake", f"-DCMAKE_MODULE_PATH={tmp_path}", "-P", ROOT / "cmake/python.cmake"],
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "framejit needs CPython 3.12, 3.13 or 3.14" in result.stderr
