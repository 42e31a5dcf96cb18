"""The method that each `torch._foreach_*` function applies to every tensor."""

from collections.abc import Iterator
from typing import Any

import torch

# The method, the keyword under which it takes the last argument, and whether it works in place.
type Form = tuple[Any, str | None, bool]

_UNARY = "abs cos exp log log1p neg reciprocal rsqrt sigmoid sign sin sqrt tanh"
_BINARY = dict.fromkeys(["LL", "Ln", "LN"])
_WITH_ALPHA = _BINARY | {"LL alpha=n": "alpha"}
_WITH_VALUE = {"LLL": None, **dict.fromkeys(["LLLn", "LLLN", "LLL value=n"], "value")}
# Signatures are spelt as in tracer/foreach_calls.cpp.
_SIGNATURES: dict[str, dict[str, str | None]] = {
    **{name: {"L": None} for name in _UNARY.split()},
    **dict.fromkeys(["clamp_min", "clamp_max"], _BINARY),
    **dict.fromkeys(["maximum", "minimum"], {"LL": None}),  # noqa: RUF024
    **dict.fromkeys(["mul", "div"], _BINARY | {"Lt": None}),
    **dict.fromkeys(["addcmul", "addcdiv"], _WITH_VALUE),
    "add": _WITH_ALPHA | {"Lt alpha=n": "alpha"},
    "sub": _WITH_ALPHA,
    "lerp": dict.fromkeys(["LLL", "LLn"]),
    "zero": {"L": None},
    "copy": {"LL": None},
}
# These have no in-place method, but the clamps are the same on two tensors.
_IN_PLACE_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def _forms() -> Iterator[tuple[Any, dict[str, Form]]]:
    for name, signatures in _SIGNATURES.items():
        for spelling in (name, f"{name}_"):
            method = getattr(torch._C.TensorBase, _IN_PLACE_METHODS.get(spelling, spelling), None)
            if method is not None:
                in_place = spelling != name
                forms = {each: (method, keyword, in_place) for each, keyword in signatures.items()}
                yield getattr(torch, f"_foreach_{spelling}"), forms


FOREACH_FORMS = dict(_forms())
