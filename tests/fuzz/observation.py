"""Turns all that a caller could see into plain values, which must equal eager's exactly."""

import collections
import re
import traceback
import types

import torch

FILENAME = "<random program>"
SIGN_OF_ZERO = re.compile(r"-(?=0\.0\b)")  # Eager's own loops disagree about it.
PLAIN = (int, float, bool, str, type(None))


class Describer:
    """Objects and storages are numbered as they are met, which shows what aliases what."""

    def __init__(self):
        self.objects = {}
        self.storages = {}

    def describe(self, value):
        kind = type(value)
        if kind in PLAIN:
            return value if kind is int else SIGN_OF_ZERO.sub("", repr(value))
        if kind is tuple:
            return tuple(map(self.describe, value))
        if id(value) in self.objects:
            return f"object {self.objects[id(value)][0]} again"
        self.objects[id(value)] = len(self.objects), value
        return {"type": kind.__name__} | self.contents(value)

    def contents(self, value):
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if isinstance(value, BaseException):
            return self.error(value)
        if isinstance(value, (list, collections.deque, set)):
            items = sorted(value) if isinstance(value, set) else value
            return {"items": self.describe(tuple(items))}
        if isinstance(value, dict):
            return {"items": self.describe(tuple(value.items()))}
        if isinstance(value, torch.nn.Module):
            return {"weight": self.describe(value.weight), "bias": self.describe(value.bias)}
        if callable(value):
            return {}
        if isinstance(value, types.GeneratorType):
            return {"suspended": value.gi_suspended, "ended": value.gi_frame is None}
        names = getattr(value, "__slots__", None) or vars(value)
        return {name: self.describe(getattr(value, name)) for name in names}

    def tensor(self, tensor):
        try:
            is_leaf = tensor.is_leaf
        except RuntimeError as error:  # as for a view from no_grad whose base has been written
            return {"refusal": str(error)[:60]}
        storage = tensor.untyped_storage()._cdata
        return {
            "dtype": tensor.dtype,
            "sizes": tuple(tensor.shape),
            "values": SIGN_OF_ZERO.sub("", str(tensor.tolist())),
            "strides": tensor.stride(),
            "offset": tensor.storage_offset(),
            "storage": self.storages.setdefault(storage, len(self.storages)),
            "requires_grad": tensor.requires_grad,
            "grad": self.gradient(tensor.grad) if is_leaf else "no leaf",
        }

    def gradient(self, grad):
        """Autograd keeps whatever stride it is given for a dimension of size 1."""
        described = self.describe(grad)
        if isinstance(described, dict):
            described["strides"] = [
                step for step, size in zip(grad.stride(), grad.shape) if size > 1
            ]
        return described

    def error(self, error):
        is_overlap = "refer to a single memory location" in str(error)  # Its line may be early.
        places = [] if is_overlap else traceback.walk_tb(error.__traceback__)
        return {
            "message": str(error),
            "lines": [line for frame, line in places if frame.f_code.co_filename == FILENAME],
            "context": self.describe((error.__context__, error.__cause__)),
        }


def first_difference(got, want, where):
    if got == want:
        return None
    if type(got) is type(want) is dict and got.keys() == want.keys():
        pairs = ((got[key], want[key], f"{where}.{key}") for key in want)
    elif type(got) is type(want) is tuple and len(got) == len(want) and "strides" not in where:
        pairs = ((*pair, f"{where}[{index}]") for index, pair in enumerate(zip(got, want)))
    else:
        return f"{where}: {got!r:.400}, eager gives {want!r:.400}"
    return next(filter(None, (first_difference(*pair) for pair in pairs)))
