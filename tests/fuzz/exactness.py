"""Tells whether a program outgrew the values for which there is only one right answer.

Pointwise arithmetic must match eager's bit for bit on any values. Sums may be taken in any order,
so they must match only while no order would round.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SUMS = {"sum", "index_add", "scatter_add", "index_put"}
PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm"}


def grain(values):
    """The largest power of two, up to 1, of which all the values are multiples."""
    return 1 / max((value.as_integer_ratio()[1] for value in values), default=1)


def adds_up_exactly(terms, dtype):
    return sum(map(abs, terms)) / grain(terms) <= 2 / torch.finfo(dtype).eps


class ExactnessAudit(TorchDispatchMode):
    def __init__(self, is_gpu):
        super().__init__()
        self.is_gpu = is_gpu
        self.is_exact = True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__.strip("_")
        before = [each.clone() if torch.is_tensor(each) else each for each in tree_leaves(args)]
        result = func(*args, **(kwargs or {}))
        if torch.is_tensor(result) and "empty" not in name and self.is_exact:
            self.is_exact = self.has_one_answer(name, before, result)
        return result

    def has_one_answer(self, name, operands, result):
        tensors = [each for each in operands if torch.is_tensor(each)]
        floats = [each.double() for each in tensors if each.is_floating_point()]
        if name == "to_copy" and floats and result.dtype in (torch.int32, torch.int64):
            return not self.is_gpu or bool((floats[0].abs() < 2**31).all())  # CUDA saturates.
        if not result.is_floating_point():
            return True
        is_backward = torch._C._current_graph_task_id() != -1
        if name in SUMS | PRODUCTS or (is_backward and name == "add"):
            lists = [each.flatten().tolist() for each in floats or [tensors[0].double()]]
            if not all(each.isfinite().all() for each in floats):
                return False
            if name in PRODUCTS:
                largest = max(map(abs, lists.pop()), default=0) / grain(
                    floats[-1].flatten().tolist()
                )
                lists[-1] = [value * largest for value in lists[-1]]
            return adds_up_exactly([value for each in lists for value in each], result.dtype)
        if self.is_gpu and name in ("add", "sub", "rsub", "mul", "div"):
            # CUDA and the CPU round an operand to the result's dtype at different times.
            numbers = (torch.as_tensor(each, dtype=torch.float64) for each in operands)
            return all(each.equal(each.to(result.dtype).double()) for each in numbers)
        return name == "copy" or not result.isnan().any()
