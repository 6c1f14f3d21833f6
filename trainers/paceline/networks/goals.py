"""A dense layer whose weights are generated from the goal."""

import math

import torch
from torch import Tensor, nn

from paceline.networks.activations import activate, emit_activation
from paceline.networks.graph import Graph
from paceline.networks.layers import Stack, dense, layer_norm
from paceline.networks.packing import distinct_rows


class GoalLayer(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, goal_size: int, units: int, activation: str = "swish", normed: bool = False
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.outputs = outputs
        self.activation = activation
        self.normed = normed
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.stack = Stack(goal_size, (units, units))
        self.generator = dense(units, inputs * outputs)
        bound = 1 / math.sqrt(inputs * outputs)
        nn.init.uniform_(self.generator.weight, -bound, bound)

    def forward(self, values: Tensor, goal: Tensor) -> Tensor:
        # Most games have a few goals, such as one-hots, so each one's weights are generated once.
        if few := distinct_rows(goal, most=min(len(goal), self.generator.in_features) // 4):
            goals, one_hots = few
            products = (one_hots.unsqueeze(2) * values.unsqueeze(1)).flatten(1) @ self._weights(goals).flatten(0, 1)
        else:
            products = (values.unsqueeze(1) @ self._weights(goal)).squeeze(1)
        outputs = products + self.bias
        return activate(self.activation, layer_norm(outputs) if self.normed else outputs)

    def _weights(self, goal: Tensor) -> Tensor:
        weights: Tensor = self.generator(layer_norm(self.stack(goal)))
        return weights.reshape(-1, self.inputs, self.outputs)

    def emit(self, graph: Graph, values: str, goal: str) -> str:
        code = graph.layer_norm(self.stack.emit(graph, goal), 1)
        weights = graph.dense(code, self.generator.weight, self.generator.bias)
        weights = graph.reshape(weights, -1, self.inputs, self.outputs)
        product = graph.add("MatMul", graph.add("Unsqueeze", values, axes=[1]), weights)
        outputs = graph.add("Add", graph.add("Squeeze", product, axes=[1]), self.bias)
        return emit_activation(self.activation, graph, graph.layer_norm(outputs, 1) if self.normed else outputs)
