"""Nodes that switch grad mode, inference mode or autocast, as Dynamo's graphs have them."""

from __future__ import annotations

import torch
from torch.amp import autocast_mode
from torch.autograd import grad_mode
from torch.fx import Graph, Node

_EXITS = {
    autocast_mode._enter_autocast: autocast_mode._exit_autocast,
    grad_mode._enter_inference_mode: grad_mode._exit_inference_mode,
}
_SWITCHES = (torch._C._set_grad_enabled, *_EXITS, *_EXITS.values())


def switches_mode(node: Node) -> bool:
    return node.target in _SWITCHES


class Modes:
    """The switches in force. Each piece repeats them, so that it can be compiled alone."""

    def __init__(self) -> None:
        self._switches: list[Node] = []  # of the original graph, in order

    def note(self, node: Node) -> None:
        if node.target in _EXITS.values():
            self._switches = [each for each in self._switches if each is not node.args[0]]
        elif not node.all_input_nodes:
            if node.target not in _EXITS:
                self._switches = [each for each in self._switches if each.target in _EXITS]
            self._switches.append(node)

    def enter(self, graph: Graph) -> dict[Node, Node]:
        """Gives the copy of each switch."""
        return {switch: graph.node_copy(switch) for switch in self._switches}

    def leave(self, graph: Graph, copies: dict[Node, Node]) -> None:
        for switch in reversed(self._switches):
            if switch.target in _EXITS:
                graph.call_function(_EXITS[switch.target], (copies[switch],))
