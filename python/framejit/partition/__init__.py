"""Cuts an FX graph into pieces that each compile alone. See docs/splitting.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch.fx import GraphModule, Node

from framejit._options import splitting_names
from framejit.partition._dependencies import Dependencies
from framejit.partition._operators import is_named
from framejit.partition._pieces import PieceBuilder

__all__ = ["SplitPiece", "SupportPiece", "split_by_support", "split_graph"]


@dataclass
class SplitPiece:
    """A piece from `split_graph`. The whole calls its attribute `submod_name`, which is `graph`."""

    submod_name: str
    graph_id: int
    is_splitting_graph: bool
    graph: GraphModule


@dataclass
class SupportPiece:
    """A piece from `split_by_support`."""

    submod_name: str
    graph_id: int
    is_supported: bool
    graph: GraphModule


def split_graph(
    gm: GraphModule, splitting_ops: Iterable[object]
) -> tuple[GraphModule, list[SplitPiece]]:
    """Cut around operators, named as in "aten::add" or "aten::add.Tensor", and keep their order.

    Returns a module that is called as `gm` is, and its pieces in the order in which they run.
    """
    _check_module(gm)
    names = frozenset(splitting_names(splitting_ops))
    graph = Dependencies(gm)
    splitting = {node for node in graph.operators if is_named(node, names)}
    graph.read_shapes_early(splitting)
    piece_of = graph.assign_pieces(splitting, "marks")
    labels = {piece: f"submod_{piece}" for piece in sorted(set(piece_of.values()))}
    whole = PieceBuilder(graph, holds_weights=False, returns_tuples=True).build(piece_of, labels)
    return whole, [
        SplitPiece(name, piece, piece % 2 == 1, getattr(whole, name))
        for piece, name in labels.items()
    ]


def split_by_support(
    gm: GraphModule,
    is_supported: Callable[[Node], bool],
    *,
    strategy: str = "fast",
    min_block_size: int = 1,
    require_full_compilation: bool = False,
) -> tuple[GraphModule, list[SupportPiece]]:
    """Separate the operators that a backend supports from the rest.

    "fast" takes runs of neighbours, and "global" reorders to get as few supported pieces as can be.
    Supported pieces with fewer than `min_block_size` operators are left with the unsupported.
    With `require_full_compilation` that size is ignored, and any unsupported operator is an error.

    Returns a module that is called as `gm` is, and its pieces in the order in which they run.
    """
    _check_module(gm)
    if not callable(is_supported):
        raise TypeError(f"is_supported must be callable, not {type(is_supported).__name__}")
    if strategy not in ("fast", "global"):
        raise ValueError(f"strategy must be 'fast' or 'global', not {strategy!r}")
    if not isinstance(min_block_size, int):
        raise TypeError(f"min_block_size must be an int, not {type(min_block_size).__name__}")
    if min_block_size < 1:
        raise ValueError(f"min_block_size must be at least 1, not {min_block_size}")
    graph = Dependencies(gm)
    operators = graph.operators
    supported = {node for node in operators if is_supported(node)}
    refused = [node for node in operators if node not in supported]
    if require_full_compilation:
        _require_none(refused)
        min_block_size = 1
    piece_of = graph.assign_pieces(supported, strategy, min_block_size)
    labels = {piece: f"submod_{i}" for i, piece in enumerate(sorted(set(piece_of.values())))}
    builder = PieceBuilder(graph, holds_weights=True, returns_tuples=False, refused=refused)
    whole = builder.build(piece_of, labels)
    return whole, [
        SupportPiece(name, index, piece % 2 == 1, getattr(whole, name))
        for index, (piece, name) in enumerate(labels.items())
    ]


def _check_module(gm: GraphModule) -> None:
    if not isinstance(gm, GraphModule):
        raise TypeError(f"gm must be a torch.fx.GraphModule, not {type(gm).__name__}")


def _require_none(unsupported: list[Node]) -> None:
    if unsupported:
        counts = Counter(node._pretty_print_target(node.target) for node in unsupported)
        listed = ", ".join(name if n == 1 else f"{name} ({n} times)" for name, n in counts.items())
        raise RuntimeError(
            f"require_full_compilation is set, but these operators are unsupported: {listed}"
        )
