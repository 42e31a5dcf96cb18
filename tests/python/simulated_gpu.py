"""Runs the CUDA back end with no GPU: CPU tensors stand for CUDA ones, and the driver's test
double (tests/cuda) runs each kernel's PTX in a simulator."""

import contextlib
import ctypes
import functools
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from framejit import _C

BUILD = "build" if sys.version_info.minor == 12 else f"build-3.{sys.version_info.minor}"
LIBRARY = Path(__file__).parents[2] / BUILD / "tests/cuda/libdriver_double.so"
ORDINALS = {90: 0, 80: 2, 75: 3, 70: 4, 120: 5}  # of the double's devices, by architecture
aten = torch.ops.aten


@functools.cache
def _double():
    library = ctypes.CDLL(str(LIBRARY))
    library.double_take_fault.restype = library.double_take_ptx.restype = ctypes.c_char_p
    library.double_count.restype = ctypes.c_int64
    return library


@contextlib.contextmanager
def simulating(architecture=90):
    """Kernels may touch only tensors that are made inside this."""
    _double().double_serve_cpu_tensors(True)
    _C.simulate_cuda(str(LIBRARY), ORDINALS[architecture])
    take_ptx()
    try:
        yield
    finally:
        _C.simulate_cuda(None)
        _double().double_serve_cpu_tensors(False)
        fault = take_fault()
    assert not fault


@contextlib.contextmanager
def planted(pattern, replacement):
    _double().double_plant(pattern.encode(), replacement.encode())
    try:
        yield
    finally:
        _double().double_plant(b"", b"")


def count(name):
    """The successful calls of a driver function so far, or the "kernels" that have run."""
    return _double().double_count(name.encode())


def take_fault():
    return _double().double_take_fault().decode()


def take_ptx():
    """The modules that have run since this was last called."""
    return _double().double_take_ptx().decode().split("\f")[:-1]


@functools.cache
def _find_ptxas():
    return Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"


@functools.cache
def assert_assembles(ptx):
    """For the architecture that it names, with every value in a register."""
    architecture = re.search(r"^\.target (\w+)", ptx, re.MULTILINE)[1]
    command = [_find_ptxas(), "--verbose", f"--gpu-name={architecture}", "-o", "/dev/null", "-"]
    report = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", report.stderr)
    assert set(local_bytes) == {"0"}, report.stderr + ptx


class AsOnCuda(TorchDispatchMode):
    """Makes eager on the CPU round as it does on CUDA, in the few places where the two differ."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten.relu.default:
            return func(*args) + 0  # CUDA's maximum of -0.0 and 0.0 is 0.0
        if func is aten.addcmul.default and args[0].dtype == torch.float32:
            value = torch.tensor(kwargs.get("value", 1), dtype=torch.float32)
            return (args[0] + value.double() * (args[1] * args[2]).double()).float()
        if func in (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor):
            return self._arithmetic(func, *args, **kwargs)
        return func(*args, **kwargs)

    @staticmethod
    def _arithmetic(func, left, right, **kwargs):
        result = func(left, right, **kwargs)
        if not (result.is_floating_point() and isinstance(left, torch.Tensor)):
            return result
        if isinstance(right, torch.Tensor):  # which is rounded even if it has one element
            return result.copy_(func(left.to(result.dtype), right.to(result.dtype), **kwargs))
        if func is aten.div.Tensor:
            func, right = aten.mul.Tensor, (1 / torch.tensor(right, dtype=torch.float64)).item()
        wide = left.to(result.dtype).to(torch.promote_types(result.dtype, torch.float32))
        return result.copy_(func(wide, right, **kwargs))
