"""What an FX node may do besides giving its result. What is not known is assumed."""

from __future__ import annotations

import enum
import inspect
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._ops import OpOverload
from torch.fx import GraphModule, Node, map_arg

from framejit.partition._operators import operator_name, signature_for_name, signature_of
from framejit.partition._values import holds_no_memory, may_be_sequence

_ARITHMETIC = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor".split()  # noqa: SIM905
_WRITING_OPERATORS = frozenset(["setitem", "delitem", "iconcat", *(f"i{n}" for n in _ARITHMETIC)])
_HIDDEN_EFFECTS = frozenset(
    ["backward", "_backward", "record_stream", "register_hook", "retain_grad", "set_data"]
)
_NUMBER_FUNCTIONS = (
    *(abs, bool, float, int, len, max, min, round),
    *(torch.sym_float, torch.sym_int, torch.sym_max, torch.sym_min, torch.sym_not),
)


class Order(enum.IntEnum):
    """As in partition/dependencies.h."""

    FREE = 0
    SEQUENCED = 1
    BARRIER = 2


class Effects(NamedTuple):
    aliases: Sequence[Node] = ()  # operands whose memory the result may share
    writes: Sequence[Node] = ()
    order: Order = Order.FREE
    reads_state: bool = False  # tensors that are no operands, such as a module's
    writes_state: bool = False
    aliases_state: bool = False


def effects_of(node: Node, gm: GraphModule) -> Effects:
    if node.op == "call_module":
        effects = _module_effects(node, gm.get_submodule(str(node.target)))
    elif (name := operator_name(node)) is not None:
        effects = _operator_effects(node, name.partition("::")[2])
    else:
        effects = _python_effects(node)
    if effects.aliases and effects.order != Order.BARRIER and holds_no_memory(node):
        return effects._replace(aliases=())
    return effects


def _unknown_effects(node: Node) -> Effects:
    """A barrier needs no list of writes."""
    return Effects(node.all_input_nodes, order=Order.BARRIER, aliases_state=True)


def _nodes_in(*arguments: Any) -> list[Node]:
    found: list[Node] = []
    map_arg(arguments, found.append)
    return found


def _first_operand(node: Node) -> list[Node]:
    return _nodes_in(node.args[0]) if node.args else node.all_input_nodes


def _python_effects(node: Node) -> Effects:
    target = node.target
    name = getattr(target, "__name__", "")
    if getattr(operator, name, None) is target and target is not operator.call:
        if name in _WRITING_OPERATORS:
            first = _first_operand(node)
            # A list keeps what is put in it.
            return Effects(node.all_input_nodes if _takes_sequence(node) else first, first)
        if name in ("getitem", "pos"):
            return Effects(_first_operand(node))
        return Effects(node.all_input_nodes if _takes_sequence(node) else ())
    if target is getattr or target in _NUMBER_FUNCTIONS or getattr(math, name, None) is target:
        return Effects(node.all_input_nodes)
    return _unknown_effects(node)


def _takes_sequence(node: Node) -> bool:
    return any(
        isinstance(each, (tuple, list)) or (isinstance(each, Node) and may_be_sequence(each))
        for each in node.args
    )


def _operator_effects(node: Node, name: str) -> Effects:
    signature = signature_of(node)
    if name in _HIDDEN_EFFECTS or (signature is not None and signature.changes_geometry):
        return _unknown_effects(node)
    parameters: Sequence[str] = signature.parameters if signature else ()
    if inspect.isfunction(node.target):
        code = inspect.unwrap(node.target).__code__
        parameters = code.co_varnames[: code.co_argcount]
    arguments = {**dict(zip(parameters, node.args)), **node.kwargs}

    writes = _undeclared_writes(node, name, arguments)
    if signature is None:
        # Functions such as `dropout2d` draw random numbers. Methods such as `float` do not.
        order = Order.FREE if node.op == "call_method" else Order.SEQUENCED
        return Effects(node.all_input_nodes, writes, order)
    if isinstance(node.target, OpOverload):
        writes += _nodes_in(*map(arguments.get, signature.written))
        views = _nodes_in(*map(arguments.get, signature.viewed or ()))
    else:  # Which overload runs, and so which argument is which, is not known.
        if not signature.written <= {"self"}:
            writes += node.all_input_nodes
        elif signature.written:
            writes += _first_operand(node)
        views = _first_operand(node) if signature.viewed else []
    aliases = node.all_input_nodes if signature.viewed is None else views + writes
    never_drops = arguments.get("train", arguments.get("training")) is False
    is_sequenced = name.startswith("fractional_") or (
        signature.is_sequenced and not (never_drops and name == "dropout")
    )
    return Effects(aliases, writes, Order.SEQUENCED if is_sequenced else Order.FREE)


def _undeclared_writes(node: Node, name: str, arguments: dict[str, Any]) -> list[Node]:
    writes = _nodes_in(node.kwargs["out"]) if "out" in node.kwargs else []
    is_dunder = name.startswith("__")
    if name.strip("_") in _WRITING_OPERATORS if is_dunder else name.endswith("_"):
        writes += _first_operand(node)
    if arguments.get("inplace"):
        writes += _first_operand(node)
    if arguments.get("max_norm") is not None:
        writes += _nodes_in(arguments.get("weight"))
    if "running_mean" in arguments and "_no_" not in name:
        is_training = arguments.get("training", arguments.get("use_input_stats"))
        if is_training is not False:
            writes += _nodes_in(arguments["running_mean"], arguments.get("running_var"))
    return writes


def _is_stock_layer(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.modules.") and not (
        module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    )


def _module_effects(node: Node, module: nn.Module) -> Effects:
    layers = list(module.modules())
    if not all(map(_is_stock_layer, layers)):
        return _unknown_effects(node)
    writes = node.all_input_nodes if any(getattr(m, "inplace", False) for m in layers) else []
    namesake = signature_for_name(f"aten::{type(module).__name__.lower()}")
    makes_new_tensor = bool(module._parameters) or (
        namesake is not None and namesake.viewed == frozenset()
    )
    return Effects(
        aliases=writes if makes_new_tensor else node.all_input_nodes,
        writes=writes,
        order=Order.SEQUENCED if any(map(_may_draw_random_numbers, layers)) else Order.FREE,
        reads_state=any(layer._parameters or layer._buffers for layer in layers),
        writes_state=any(map(_may_write_own_state, layers)),
    )


# `train()` and `eval()` may be called after the split, so these do not ask which holds.
def _may_draw_random_numbers(layer: nn.Module) -> bool:
    name = type(layer).__name__
    return hasattr(layer, "dropout") or any(w in name for w in ("Dropout", "Fractional", "RReLU"))


def _may_write_own_state(layer: nn.Module) -> bool:
    has_buffers = any(buffer is not None for buffer in layer._buffers.values())
    return has_buffers or getattr(layer, "max_norm", None) is not None
