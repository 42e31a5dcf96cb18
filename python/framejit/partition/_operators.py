"""Which operator an FX node calls, and what the dispatcher's schemas say about it."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Node

_OPERATOR_MODULES = frozenset(
    ["torch.functional", "torch.nn.functional", "torch._tensor"]
    + [f"torch._C._{name}" for name in ("fft", "linalg", "nn", "special")]
)
# A composite operator may return its operand without saying so, as `dropout` and `einsum` do.
# These are known not to.
_FRESH_COMPOSITES = re.compile(
    r"linear|matmul|conv(_transpose)?\dd|.*_norm|.*softmax|.*pool\dd.*|.*attention|upsample_.*"
    r"|.*_loss|concat|relu6|square|outer|(sym_)?(size|numel|stride)|dim"
)
_UNDECLARED_VIEWS = re.compile(r".*unsafe_(view|split).*|.*sparse.*|.*nested.*|lift|dequantize")


class Signature(NamedTuple):
    """What holds for an overload, or may hold for some overload of a name."""

    parameters: tuple[str, ...]
    written: frozenset[str]
    viewed: frozenset[str] | None  # None if a result may share memory with any operand
    is_sequenced: bool  # it draws random numbers, or may have effects that no schema shows
    changes_geometry: bool
    returns_sequence: bool


def operator_name(node: Node) -> str | None:
    """The name without an overload. Torch's functions and methods are taken for ATen's."""
    target = node.target
    if node.op == "call_method":
        return f"aten::{target}" if hasattr(torch.Tensor, str(target)) else None
    if node.op != "call_function":
        return None
    if isinstance(target, OpOverload):
        return str(target._schema.name)
    if isinstance(target, OpOverloadPacket):
        return str(target._qualified_op_name)
    name = getattr(target, "__name__", "")
    is_torchs = (
        getattr(target, "__module__", None) in _OPERATOR_MODULES
        or getattr(torch._C._VariableFunctions, name, None) is target
        or getattr(torch.Tensor, name, None) is target
    )
    return f"aten::{name}" if is_torchs else None


def is_named(node: Node, names: Collection[str]) -> bool:
    """Whether it calls one of the operators, which are named with or without an overload."""
    name = operator_name(node)
    if name is None:
        return False
    if name in names:
        return True
    if isinstance(node.target, OpOverload):
        return f"{name}.{node.target._overloadname}" in names
    if isinstance(node.target, OpOverloadPacket):
        return all(f"{name}.{overload}" in names for overload in _plain_overloads(node.target))
    return False


def signature_of(node: Node) -> Signature | None:
    if isinstance(node.target, OpOverload):
        return _overload_signature(node.target)
    name = operator_name(node)
    return None if name is None else signature_for_name(name)


def signature_for_name(name: str) -> Signature | None:
    """Covers all overloads but those with `out`. None if the dispatcher lacks the name."""
    namespace, _, short_name = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), short_name, None)
    return _packet_signature(packet) if isinstance(packet, OpOverloadPacket) else None


@functools.cache
def _plain_overloads(packet: OpOverloadPacket) -> list[str]:
    """Without those that write to `out`, and TorchScript's for lists and numbers, if any remain."""

    def is_plain(overload: OpOverload) -> bool:
        has_out = any(argument.is_out for argument in overload._schema.arguments)
        return not has_out and torch._C._dispatch_has_kernel(overload.name())

    names: list[str] = packet.overloads()
    return [name for name in names if is_plain(getattr(packet, name))] or names


@functools.cache
def _packet_signature(packet: OpOverloadPacket) -> Signature:
    each = [_overload_signature(getattr(packet, name)) for name in _plain_overloads(packet)]
    known_views = [signature.viewed for signature in each if signature.viewed is not None]
    return Signature(
        parameters=each[0].parameters,
        written=frozenset().union(*(signature.written for signature in each)),
        # A composite overload beside others only passes its arguments on to them.
        viewed=frozenset().union(*known_views) if known_views else None,
        is_sequenced=any(signature.is_sequenced for signature in each),
        changes_geometry=any(signature.changes_geometry for signature in each),
        returns_sequence=any(signature.returns_sequence for signature in each),
    )


@functools.cache
def _overload_signature(overload: OpOverload) -> Signature:
    schema = overload._schema
    annotated = {each.name: each.alias_info for each in schema.arguments if each.alias_info}
    written = frozenset(name for name, info in annotated.items() if info.is_write)
    return Signature(
        parameters=tuple(argument.name for argument in schema.arguments),
        written=written,
        viewed=frozenset(annotated) if _declares_views(overload, bool(annotated)) else None,
        is_sequenced=overload.namespace != "aten"
        or torch.Tag.nondeterministic_seeded in overload.tags
        or not (schema.returns or written),
        changes_geometry=torch.Tag.inplace_view in overload.tags,
        returns_sequence=len(schema.returns) > 1
        or any(isinstance(result.type, torch.ListType) for result in schema.returns),
    )


def _declares_views(overload: OpOverload, has_annotations: bool) -> bool:
    name = overload._opname
    if overload.namespace != "aten" or _UNDECLARED_VIEWS.fullmatch(name):
        return False
    if has_annotations or _FRESH_COMPOSITES.fullmatch(name):
        return True
    return torch._C._dispatch_has_kernel(overload.name()) and not (
        overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )
