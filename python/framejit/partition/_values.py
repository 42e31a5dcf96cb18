"""What kind of value an FX node gives: a tensor, a tuple, a shape or a number."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node

from framejit.partition._operators import operator_name, signature_of

# Dynamo and framejit use the first, make_fx and torch.export the second.
EXAMPLE_KEYS = ("example_value", "val")

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZE_QUERIES = frozenset(["aten::size", "aten::sym_size"])
_COUNT_QUERIES = frozenset(["aten::numel", "aten::sym_numel", "aten::dim"])
_TUPLE_LAYERS = (nn.RNNBase, nn.LSTMCell, nn.MultiheadAttention, nn.AdaptiveLogSoftmaxWithLoss)


def example_of(node: Node) -> Any:
    """None if there is no metadata."""
    example = node.meta.get("example_value")
    return node.meta.get("val") if example is None else example


def is_shape_query(node: Node) -> bool:
    """`x.shape` or `x.size()`."""
    if node.target is getattr:
        return bool(node.args[1] == "shape")
    return len(node.args) == 1 and not node.kwargs and operator_name(node) in _SIZE_QUERIES


def is_shape(node: Node) -> bool:
    """Also `x.shape[:-1] + (heads, width)`, and the like."""
    while node.target is operator.getitem and isinstance(node.args[1], slice):
        if not isinstance(node.args[0], Node):
            return False
        node = node.args[0]
    if node.target is not operator.add:
        return is_shape_query(node)
    # Only a literal tuple is reason to look further along a chain of sums, which may be long.
    has_tuple = any(isinstance(each, tuple) for each in node.args)
    return any(
        is_shape(part) if has_tuple else _is_slice_of_shape(part) for part in node.all_input_nodes
    )


def _is_slice_of_shape(node: Node) -> bool:
    if node.target is operator.getitem and isinstance(node.args[1], slice):
        return isinstance(node.args[0], Node) and is_shape_query(node.args[0])
    return is_shape_query(node)


def known_shape(node: Node) -> tuple[int | torch.SymInt, ...] | None:
    """What a shape query gives, if metadata tells. Static sizes are ints."""
    if not is_shape_query(node):
        return None
    shape = example_of(node)
    if shape is None and isinstance(node.args[0], Node):
        shape = getattr(example_of(node.args[0]), "shape", None)
    return None if shape is None else tuple(map(_simplified, shape))


def _simplified(size: Any) -> Any:
    is_static = isinstance(size, torch.SymInt) and size.node.expr.is_number
    return int(size) if is_static else size


def find_static_sizes(gm: GraphModule) -> dict[Node, Any]:
    """The nodes that give a size, or a shape, which never varies."""
    static: dict[Node, Any] = {}
    for node in gm.graph.nodes:
        if (shape := known_shape(node)) is not None:
            if all(type(size) is int for size in shape):
                static[node] = torch.Size(map(int, shape))
        elif (size := _known_size(node, static)) is not None:
            static[node] = size
    return static


def _known_size(node: Node, static: dict[Node, Any]) -> int | torch.Size | None:
    source = node.args[0] if node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem and source in static and node.all_input_nodes == [source]:
        return static[source][node.args[1]]  # type: ignore[no-any-return]
    name, size = operator_name(node), example_of(node)
    if name in _SIZE_QUERIES and size is None and isinstance(example_of(source), torch.Tensor):
        dim = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
        size = example_of(source).shape[dim] if isinstance(dim, int) else None
    is_size = name in _SIZE_QUERIES or name in _COUNT_QUERIES
    if is_size or (size is not None and all(each in static for each in node.all_input_nodes)):
        size = _simplified(size)
        is_arithmetic = getattr(node.target, "__module__", None) == "_operator"
        return size if type(size) is int and (is_size or is_arithmetic) else None
    return None


def holds_no_memory(node: Node) -> bool:
    return isinstance(example_of(node), (*_NUMBERS, torch.Size)) or is_shape_query(node)


def may_be_sequence(node: Node) -> bool:
    """Whether an operator or a module may give a tuple or a list. Inputs count as tensors."""
    while (example := example_of(node)) is None and node.target is operator.getitem:
        source, index = node.args
        if not isinstance(source, Node) or not isinstance(index, (int, slice)):
            return False
        if isinstance(index, int) and (signature_of(source) or is_shape_query(source)):
            return False  # An operator's tuples do not nest.
        node = source
    if example is not None:
        return isinstance(example, (tuple, list))
    if is_shape(node):
        return True
    if node.op == "call_module":
        assert node.graph.owning_module is not None
        layer = node.graph.owning_module.get_submodule(str(node.target))
        is_stock = type(layer).__module__.startswith("torch.nn.modules.")
        gives_indices = getattr(layer, "return_indices", False)
        return not is_stock or gives_indices or isinstance(layer, _TUPLE_LAYERS)
    if (signature := signature_of(node)) is not None:
        return signature.returns_sequence
    is_arithmetic = node.target is getattr or getattr(node.target, "__module__", 0) == "_operator"
    return node.op == "call_function" and not is_arithmetic and operator_name(node) is None


def takes_item(node: Node) -> bool:
    """Whether it takes a fixed item of a tuple that the graph makes, as in `x.max(0).values`."""
    if node.target is not operator.getitem and node.target is not getattr:
        return False
    source, key = node.args[:2]
    if not isinstance(source, Node) or node.all_input_nodes != [source]:
        return False
    if node.target is getattr:
        is_field = not hasattr(torch.Tensor, str(key)) or key in ("values", "indices")
        return is_field and signature_of(source) is not None and may_be_sequence(source)
    return (
        isinstance(key, (int, slice)) and source.op.startswith("call_") and may_be_sequence(source)
    )
