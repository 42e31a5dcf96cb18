"""Shows that it was a compiled backward pass that ran."""

import re

import framejit

FUSED = "FusedBackward"


def node_names(*results):
    """The autograd nodes behind these tensors, but for those of leaves."""
    seen, pending = set(), [result.grad_fn for result in results]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
    return sorted(node.name() for node in seen if "AccumulateGrad" not in node.name())


def ran_fused_backward(fast):
    """A backward graph is compiled, and then listed, when it is first run."""
    return re.search(r"^\s*fused backward$", str(framejit.explain(fast)), re.MULTILINE) is not None


def differentiated_operators(fast):
    nodes = re.findall(r"autograd node that saves \d+ for (.*)", str(framejit.explain(fast)))
    return {name for node in nodes for name in node.split()}


def saved_counts(fast):
    return [int(n) for n in re.findall(r"node that saves (\d+)", str(framejit.explain(fast)))]
