"""A custom backend for tests."""

import torch


class Recorder:
    """A backend that keeps what it is handed and counts how often its result is run."""

    def __init__(self):
        self.graphs, self.inputs, self.runs = [], [], 0

    def __call__(self, gm, example_inputs):
        assert isinstance(gm, torch.fx.GraphModule)
        self.graphs.append(gm)
        self.inputs.append(example_inputs)

        def run(*args):
            self.runs += 1
            return gm(*args)

        return run

    def calls(self):
        return [n for gm in self.graphs for n in gm.graph.nodes if n.op.startswith("call_")]

    def node(self, word):
        (node,) = [n for n in self.calls() if word in str(n.target)]
        return node
