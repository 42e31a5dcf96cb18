"""What the tests of the FX splitters share."""

import torch

import framejit


@torch.library.custom_op("partition::attend", mutates_args=["out"])
def attend(q: torch.Tensor, k: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(q * 2 + k)


attend.register_fake(lambda q, k, out: None)


def ops(piece):
    return [n for n in piece.graph.graph.nodes if n.op.startswith("call_")]


def placeholders(piece):
    return [n for n in piece.graph.graph.nodes if n.op == "placeholder"]


def allocations(piece):
    return sum("empty" in str(n.target) for n in ops(piece))


def kinds(pieces):
    """One letter a piece: S holds splitting operators, c the code between them."""
    return "".join("S" if piece.is_splitting_graph else "c" for piece in pieces)


def capture(compile_, fn, *args):
    seen = []
    framejit.reset()
    torch.compiler.reset()
    compile_(fn, backend=lambda gm, inputs: seen.append((gm, inputs)) or gm)(*args)
    (only,) = seen
    return only


def not_sigmoid(node):
    return "sigmoid" not in str(node.target)
