"""Where a test's kernels run. The `backend` and `gpu` fixtures choose among these."""

import contextlib

import torch

import simulated_gpu


class Cpu:
    device = torch.device("cpu")
    is_gpu = False

    def running(self):
        return contextlib.nullcontext()

    def oracle(self):
        """Inside this, eager gives what compiled code must."""
        return contextlib.nullcontext()

    def simulated_kernels(self):
        return 0

    def expecting_kernels(self):
        """Fails if this back end can tell that it ran no kernel inside, or that one had a fault."""
        return contextlib.nullcontext()


class Cuda(Cpu):
    device = torch.device("cuda")
    is_gpu = True

    @contextlib.contextmanager
    def expecting_kernels(self):
        yield
        torch.cuda.synchronize()


class Simulated(Cpu):
    is_gpu = True

    def __init__(self, architecture=90):
        self.architecture = architecture

    def running(self):
        return simulated_gpu.simulating(self.architecture)

    def oracle(self):
        return simulated_gpu.AsOnCuda()

    def simulated_kernels(self):
        return simulated_gpu.count("kernels")

    @contextlib.contextmanager
    def expecting_kernels(self):
        before = simulated_gpu.count("kernels")
        try:
            yield
        finally:  # A fault says more than the wrong result that it leaves.
            assert not simulated_gpu.take_fault()
        assert simulated_gpu.count("kernels") > before


current = Cpu()


@contextlib.contextmanager
def using(backend):
    global current
    previous, current = current, backend
    try:
        with backend.running():
            yield backend
    finally:
        current = previous
