"""A list of ONNX opset-9 nodes, which each module extends in its `emit` method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

OPSET = 9
IR_VERSION = 4
Operand = str | Tensor | np.ndarray | float  # a name from an earlier call, or a constant to store


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Graph:
    """Names count up in the order of the calls, so equal weights give equal files."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}
        self.byte_inputs: set[str] = set()  # images that arrive as 0..255

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(self, operator: str, outputs: int, *inputs: Operand, **attributes: Any) -> list[str]:
        names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(Node(operator, [self._name(value) for value in inputs], names, attributes))
        return names

    def _name(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        if isinstance(value, Tensor):
            value = value.detach().cpu().numpy()
        self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return name

    def dense(self, rows: str, weight: Tensor, bias: Tensor) -> str:
        return self.add("Gemm", rows, weight, bias, alpha=1.0, beta=1.0, transB=1)

    def dense_sets(self, sets: str, weight: Tensor, bias: Operand) -> str:
        """A dense layer on the last of three axes, where Unity does not allow Gemm."""
        return self.add("Add", self.add("MatMul", sets, weight.T), bias)

    def to_float(self, values: str) -> str:
        return self.add("Cast", values, to=1)  # ONNX's number for float32

    def swish(self, values: str) -> str:
        return self.add("Mul", values, self.add("Sigmoid", values))

    def layer_norm(self, values: str, last_axis: int) -> str:
        centered = self.add("Sub", values, self.add("ReduceMean", values, axes=[last_axis], keepdims=1))
        variance = self.add("ReduceMean", self.add("Pow", centered, 2.0), axes=[last_axis], keepdims=1)
        return self.add("Div", centered, self.add("Sqrt", self.add("Add", variance, 1e-5)))

    def reshape(self, values: str, *shape: int) -> str:
        return self.add("Reshape", values, np.array(shape, np.int64))

    def concat(self, parts: Sequence[str], axis: int = 1) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=axis)

    def split(self, values: str, sizes: Sequence[int], axis: int = 1) -> list[str]:
        if len(sizes) == 1:
            return [values]
        ends = np.cumsum(sizes).tolist()
        return [self.add("Slice", values, axes=[axis], starts=[end - n], ends=[end]) for n, end in zip(sizes, ends)]

    def last(self, values: str, count: int, size: int) -> str:
        """The last `count` of its `size` columns."""
        return self.add("Slice", values, axes=[1], starts=[size - count], ends=[size])
