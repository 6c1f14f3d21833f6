"""Sets of rows, such as entities or team-mates, pooled by residual self-attention."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.networks.graph import Graph
from paceline.networks.layers import EPSILON, concat, dense, layer_norm
from paceline.networks.packing import Packing

HEADS = 4
ENTITY_WIDTH = 128
PADDING_BELOW = 0.01  # an entity whose squares sum to less is an unused row
PADDING_PENALTY = 1e6
SMALL_SET = 12  # up to here, starting a head's product costs more than computing it


def attention_dense(inputs: int, outputs: int, width: int) -> nn.Linear:
    return dense(inputs, outputs, "normal", math.sqrt(0.125 / width))


def _attend_by_head(projected: list[Tensor], penalties: Tensor) -> Tensor:
    sets, count = penalties.shape
    query, key, value = (part.reshape(sets, count, HEADS, -1).transpose(1, 2) for part in projected)
    scores = query @ key.transpose(2, 3) + penalties.reshape(sets, 1, 1, count)
    return (scores.softmax(3) @ value).transpose(1, 2)


def _attend_at_once(projected: list[Tensor], penalties: Tensor) -> Tensor:
    """The same, with one product per set. Each head of each row is a row of its own, which ignores the other heads."""
    sets, count = penalties.shape
    query, key, value = (part.reshape(sets, count * HEADS, -1) for part in projected)
    heads = torch.arange(count * HEADS, device=penalties.device) % HEADS
    other_head = ((heads[:, None] == heads).float() - 1) * (2 * PADDING_PENALTY)
    padding = penalties.unsqueeze(2).expand(-1, -1, HEADS).reshape(sets, 1, -1)
    return (query @ key.transpose(1, 2) + (padding + other_head)).softmax(2) @ value


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.scale = 1 / math.sqrt(width)  # ML-Agents scales by the whole width, not a head's
        self.query = attention_dense(width, width, width)
        self.key = attention_dense(width, width, width)
        self.value = attention_dense(width, width, width)
        self.output = attention_dense(width, width, width)

    def forward(self, rows: Tensor, mask: Tensor) -> Tensor:
        """[N, count, width] rows and their [N, count] flags give the [N, width] mean over the real rows."""
        sets, count, width = rows.shape
        packing = Packing(mask.flatten())
        rows = layer_norm(packing.pack(rows.reshape(-1, width)))
        projected = [packing.unpack(functional.linear(rows, *weights)) for weights in self._projections()]
        attend = _attend_at_once if count <= SMALL_SET else _attend_by_head
        attended = packing.pack(attend(projected, (mask - 1) * PADDING_PENALTY).reshape(-1, width))
        rows = packing.unpack(layer_norm(self.output(attended) + rows)).reshape(sets, count, width)
        shares = mask / (mask.sum(1, keepdim=True) + EPSILON)
        return (rows * shares.unsqueeze(2)).sum(1)

    def _projections(self) -> list[tuple[Tensor, Tensor]]:
        query = (self.query.weight * self.scale, self.query.bias * self.scale)
        return [query, (self.key.weight, self.key.bias), (self.value.weight, self.value.bias)]

    def emit(self, graph: Graph, rows: str, mask: str, count: int) -> str:
        rows = graph.layer_norm(rows, 2)
        projected = [graph.dense_sets(rows, *weights) for weights in self._projections()]
        query, key, value = (
            graph.add("Transpose", graph.reshape(part, -1, count, HEADS, self.width // HEADS), perm=[0, 2, 1, 3])
            for part in projected
        )
        # Two transposes for the key: Barracuda takes the single one, (0, 2, 3, 1), for a change of image layout.
        scores = graph.add("MatMul", query, graph.add("Transpose", key, perm=[0, 1, 3, 2]))
        penalty = graph.add("Mul", graph.add("Add", graph.reshape(mask, -1, 1, 1, count), -1.0), PADDING_PENALTY)
        attended = graph.add("MatMul", graph.add("Softmax", graph.add("Add", scores, penalty), axis=3), value)
        attended = graph.reshape(graph.add("Transpose", attended, perm=[0, 2, 1, 3]), -1, count, self.width)
        rows = graph.add("Add", graph.dense_sets(attended, self.output.weight, self.output.bias), rows)
        rows = graph.add("Mul", graph.layer_norm(rows, 2), graph.reshape(mask, -1, count, 1))
        number = graph.add("Add", graph.add("ReduceSum", mask, axes=[1], keepdims=1), EPSILON)
        return graph.add("Div", graph.add("ReduceSum", rows, axes=[1], keepdims=0), number)


class EntityEmbedding(nn.Module):
    """A dense layer on [the agent's encoding, entity], whose first part is computed once per agent, not per entity."""

    def __init__(self, agent_size: int, entity_size: int) -> None:
        super().__init__()
        layer = attention_dense(agent_size + entity_size, ENTITY_WIDTH, ENTITY_WIDTH)
        self.weight = layer.weight
        self.bias = layer.bias
        self.agent_size = agent_size

    def forward(self, agent: Tensor | None, entities: Tensor) -> Tensor:
        if agent is None:
            return functional.silu(functional.linear(entities, self.weight, self.bias))
        for_agent, for_entities = self.weight.split([self.agent_size, entities.shape[2]], 1)
        shared = functional.linear(agent, for_agent, self.bias).unsqueeze(1)
        return functional.silu(functional.linear(entities, for_entities) + shared)

    def emit(self, graph: Graph, agent: str | None, entities: str) -> str:
        if agent is None:
            return graph.swish(graph.dense_sets(entities, self.weight, self.bias))
        shared = graph.reshape(graph.dense(agent, self.weight[:, : self.agent_size], self.bias), -1, 1, ENTITY_WIDTH)
        return graph.swish(graph.dense_sets(entities, self.weight[:, self.agent_size :], shared))


class EntityEncoder(nn.Module):
    """The rows of all entity sensors as one set, each row embedded beside the agent's other observations."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], agent_size: int) -> None:
        super().__init__()
        self.count = sum(count for count, _ in shapes)
        self.embeddings = [EntityEmbedding(ENTITY_WIDTH if agent_size else 0, size) for _, size in shapes]
        for index, embedding in enumerate(self.embeddings):
            self.add_module(str(index), embedding)
        self.attention = Attention(ENTITY_WIDTH)
        self.own = attention_dense(agent_size, ENTITY_WIDTH, ENTITY_WIDTH) if agent_size else None

    def forward(self, others: Tensor | None, sensors: Sequence[Tensor]) -> Tensor:
        agent = functional.silu(self.own(others)) if self.own else None
        squares = concat([(entities * entities).sum(2) for entities in sensors])
        rows = concat([embedding(agent, entities) for embedding, entities in zip(self.embeddings, sensors)])
        return cast(Tensor, self.attention(rows, (squares >= PADDING_BELOW).float()))

    def emit(self, graph: Graph, others: str | None, sensors: Sequence[str]) -> str:
        agent = graph.swish(graph.dense(others, self.own.weight, self.own.bias)) if self.own and others else None
        squares = [graph.add("ReduceSum", graph.add("Pow", rows, 2.0), axes=[2], keepdims=0) for rows in sensors]
        padding = graph.to_float(graph.add("Less", graph.concat(squares), PADDING_BELOW))
        mask = graph.add("Add", graph.add("Mul", padding, -1.0), 1.0)
        rows = graph.concat([embedding.emit(graph, agent, rows) for embedding, rows in zip(self.embeddings, sensors)])
        return self.attention.emit(graph, rows, mask, self.count)
