"""A backend that runs what it can in ONNX Runtime, and leaves the rest to torch.

Run it with `python -m examples.onnx_backend`. See docs/backends.md.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import fx, nn

import framejit
from framejit.partition import split_by_support

aten = torch.ops.aten

# These take the same positional arguments in ONNX as in ATen.
RENAMED = {
    aten.add.Tensor: "Add",
    aten.sub.Tensor: "Sub",
    aten.mul.Tensor: "Mul",
    aten.div.Tensor: "Div",
    aten.matmul.default: "MatMul",
    aten.relu.default: "Relu",
    aten.sigmoid.default: "Sigmoid",
    aten.tanh.default: "Tanh",
}


def is_float_tensor(node: fx.Node) -> bool:
    value = node.meta["example_value"]
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32 and value.is_cpu


def is_supported(node: fx.Node) -> bool:
    return (
        (node.target in RENAMED or node.target is aten.linear.default)
        and not node.kwargs
        and all(map(is_float_tensor, [node, *node.all_input_nodes]))
        # ONNX Runtime has no autograd, and its results are contiguous.
        and not node.meta["example_value"].requires_grad
        and node.meta["example_value"].is_contiguous()
    )


def to_onnx(gm: fx.GraphModule) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def name_of(argument: Any) -> str:
        if isinstance(argument, fx.Node):
            return argument.name
        name = f"constant/{len(constants)}"
        constants.append(numpy_helper.from_array(numpy.array(argument, numpy.float32), name))
        return name

    def emit(operator: str, inputs: list[str], output: str) -> str:
        nodes.append(helper.make_node(operator, inputs, [output]))
        return output

    def declare(node: fx.Node) -> onnx.ValueInfoProto:
        # A size that varies is a SymInt, which ONNX takes by name.
        sizes = [n if isinstance(n, int) else str(n) for n in node.meta["example_value"].shape]
        return helper.make_tensor_value_info(node.name, onnx.TensorProto.FLOAT, sizes)

    for node in gm.graph.nodes:
        if node.target is aten.linear.default:
            x, weight, *bias = map(name_of, node.args)
            transposed = emit("Transpose", [weight], f"{node.name}/transposed")
            product = emit("MatMul", [x, transposed], f"{node.name}/product")
            emit("Add" if bias else "Identity", [product, *bias], node.name)
        elif node.op == "call_function":
            emit(RENAMED[node.target], [*map(name_of, node.args)], node.name)
    inputs = [declare(n) for n in gm.graph.find_nodes(op="placeholder") if is_float_tensor(n)]
    outputs = [declare(n) for n in gm.graph.output_node().all_input_nodes]
    graph = helper.make_graph(nodes, "piece", inputs, outputs, constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


class OnnxPiece(nn.Module):
    """Takes the place of a supported piece, and is called as it was."""

    def __init__(self, gm: fx.GraphModule) -> None:
        super().__init__()
        self.names = [node.name for node in gm.graph.find_nodes(op="placeholder")]
        self.session = onnxruntime.InferenceSession(
            to_onnx(gm).SerializeToString(), providers=["CPUExecutionProvider"]
        )

    def forward(self, *args: Any) -> Any:
        feed = {
            name: value.numpy(force=True)
            for name, value in zip(self.names, args)
            if isinstance(value, torch.Tensor)
        }
        results = tuple(map(torch.from_numpy, self.session.run(None, feed)))
        return results[0] if len(results) == 1 else results


def onnx_backend(gm: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    whole, pieces = split_by_support(gm, is_supported, strategy="global", min_block_size=2)
    for piece in pieces:
        if piece.is_supported:
            setattr(whole, piece.submod_name, OnnxPiece(piece.graph))
    return whole


def main() -> None:
    model = nn.Sequential(
        nn.Linear(16, 32), nn.ReLU(), nn.LayerNorm(32), nn.Linear(32, 4), nn.Sigmoid()
    )
    fast = framejit.compile(model, backend=onnx_backend, dynamic=True)
    with torch.no_grad():
        for batch in (8, 3, 20):
            x = torch.randn(batch, 16)
            torch.testing.assert_close(fast(x), model(x))
    print(framejit.explain(fast))


if __name__ == "__main__":
    main()
