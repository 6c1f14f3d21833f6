"""One LSTM layer. Its memory vector is [hidden, cell]."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from paceline.acceleration import device
from paceline.networks.graph import Graph
from paceline.settings import NetworkSettings

LEAST_FUSED_STEPS = 48  # on fewer, the fused kernel's set-up costs what it saves


def _gains_from_fusing(sequences: Tensor) -> bool:
    """Only when learning, where shapes repeat. Without oneDNN, torch's LSTM works in place and cannot be recorded."""
    has_kernel = sequences.device.type == "cpu" and sequences.dtype == torch.float32 and device.onednn_is_fastest()
    return has_kernel and torch.is_grad_enabled() and sequences.shape[1] >= LEAST_FUSED_STEPS


def _gate_weights(inputs: int, units: int) -> nn.Parameter:
    return nn.Parameter(torch.cat([nn.init.xavier_uniform_(torch.empty(units, inputs)) for _ in range(4)]))


def _onnx_order(gates: Tensor) -> Tensor:
    entry, forget, candidate, output = gates.chunk(4)
    return torch.cat([entry, output, forget, candidate]).unsqueeze(0)


def _activated(gates: Tensor) -> tuple[Tensor, ...]:
    entry, forget, candidate, output = gates.chunk(4, 1)
    return entry.sigmoid(), forget.sigmoid(), candidate.tanh(), output.sigmoid()


class _Recurrence(torch.autograd.Function):
    """The hidden state and cell after each row, from the inputs' share of the gates. Rows come step by step.

    Autograd's way back takes thirty small operations for each step. This one takes seven, and does the rest for all
    steps at once.
    """

    @staticmethod
    def forward(context: Any, driven: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        recurrent = weight.T
        gates, hiddens, cells = [], [hidden], [cell]
        for step in driven.split(len(cell)):
            gates.append(torch.addmm(step, hiddens[-1], recurrent))
            entry, forget, candidate, output = _activated(gates[-1])
            cells.append(forget * cells[-1] + entry * candidate)
            hiddens.append(output * cells[-1].tanh())
        cells_after = torch.cat(cells[1:])
        context.save_for_backward(weight, *map(torch.cat, (gates, hiddens[:-1], cells[:-1])), cells_after)
        context.sequences = len(cell)
        context.set_materialize_grads(False)
        return torch.cat(hiddens[1:]), cells_after

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor, ...]:
        weight, gates, hiddens_before, cells_before, cells = context.saved_tensors
        entry, forget, candidate, output = _activated(gates)
        squashed = cells.tanh()
        slopes = [  # of the cell by the first three gates, and of the hidden state by the last
            candidate * entry * (1 - entry),
            cells_before * forget * (1 - forget),
            entry * (1 - candidate * candidate),
            squashed * output * (1 - output),
        ]
        columns = torch.cat(slopes, 1), output * (1 - squashed * squashed), forget
        gate_slopes, cell_slopes, kept = (each.split(context.sequences) for each in columns)
        to_hiddens, to_cells = (None if each is None else each.split(context.sequences) for each in gradients)
        to_hidden = to_cell = torch.zeros_like(kept[0])
        to_gates = []
        for step in reversed(range(len(kept))):
            to_hidden = to_hidden + to_hiddens[step] if to_hiddens else to_hidden
            to_cell = to_cell + to_cells[step] if to_cells else to_cell
            to_cell = to_cell + to_hidden * cell_slopes[step]
            to_gates.append(torch.cat([to_cell, to_cell, to_cell, to_hidden], 1) * gate_slopes[step])
            to_hidden = to_gates[-1] @ weight
            to_cell = to_cell * kept[step]
        to_driven = torch.cat(to_gates[::-1])
        return to_driven, to_driven.T @ hiddens_before, to_hidden, to_cell


class Memory(nn.Module):
    def __init__(self, inputs: int, memory_size: int, beside: bool = False, forget_bias: float = 2.0) -> None:
        """With `beside`, the features are the inputs followed by the hidden state."""
        super().__init__()
        self.inputs = inputs
        self.units = memory_size // 2
        self.beside = beside
        self.output_size = inputs + self.units if beside else self.units
        forget_only = torch.tensor([0.0, forget_bias / 2, 0.0, 0.0]).repeat_interleave(self.units)
        self.weight_ih = _gate_weights(inputs, self.units)
        self.weight_hh = _gate_weights(self.units, self.units)
        self.bias_ih = nn.Parameter(forget_only)
        self.bias_hh = nn.Parameter(forget_only.clone())

    def forward(self, rows: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The rows are one sequence per row of `memory`, end to end. Gives features, and the memory after each row."""
        sequences = rows.reshape(len(memory), -1, self.inputs)
        run = self._fused if _gains_from_fusing(sequences) else self._unrolled
        features, cells = (part.flatten(0, 1) for part in run(sequences, *memory.chunk(2, 1)))
        return torch.cat([rows, features], 1) if self.beside else features, torch.cat([features, cells], 1)

    def _driven(self, sequences: Tensor) -> Tensor:
        """The inputs' share of the gates, for all steps in one product."""
        return functional.linear(sequences, self.weight_ih, self.bias_ih + self.bias_hh)

    def _unrolled(self, sequences: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        driven = self._driven(sequences.transpose(0, 1).flatten(0, 1))
        states = _Recurrence.apply(driven, self.weight_hh, hidden, cell)  # type: ignore[no-untyped-call]
        hiddens, cells = (each.view(-1, len(cell), self.units).transpose(0, 1) for each in states)
        return hiddens, cells

    def _fused(self, sequences: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The same in one oneDNN kernel each way, in place of some twenty small operations for each step."""
        weights: list[Tensor] = [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        options: dict[str, Any] = {
            "num_layers": 1,
            "dropout": 0.0,
            "train": True,
            "bidirectional": False,
            "batch_first": True,
        }
        hiddens = torch.lstm(sequences, [hidden[None], cell[None]], weights, has_biases=True, **options)[0]
        # The kernel gives only the last cell. A recorded step drops what follows, since no loss reads the cells.
        before = torch.cat([hidden[:, None], hiddens[:, :-1]], 1)
        entry, forget, candidate, _ = (self._driven(sequences) + functional.linear(before, self.weight_hh)).chunk(4, 2)
        cells = []
        for kept, added in zip(forget.sigmoid().unbind(1), (entry.sigmoid() * candidate.tanh()).unbind(1)):
            cell = kept * cell + added
            cells.append(cell)
        return hiddens, torch.stack(cells, 1)

    def emit(self, graph: Graph, rows: str, memory: str) -> tuple[str, str]:
        """One step, with memories as [1, batch, size]. The shuffling of axes is the form that Barracuda expects."""
        sequence = graph.add("Transpose", graph.reshape(rows, -1, 1, self.inputs), perm=[1, 0, 2])
        start = graph.split(memory, [self.units, self.units], axis=2)
        bias = torch.cat([_onnx_order(self.bias_ih), _onnx_order(self.bias_hh)], 1)
        weights = _onnx_order(self.weight_ih), _onnx_order(self.weight_hh), bias
        outputs, *end = graph.add_many("LSTM", 3, sequence, *weights, "", *start, hidden_size=self.units)
        features = graph.add("Transpose", graph.add("Squeeze", outputs, axes=[1]), perm=[1, 0, 2])
        features = graph.reshape(features, -1, self.units)
        return graph.concat([rows, features]) if self.beside else features, graph.concat(end, axis=2)


def memory_for(inputs: int, settings: NetworkSettings) -> Memory | None:
    if settings.memory is None:
        return None
    return Memory(inputs, settings.memory.memory_size, settings.inherited.memory_beside, settings.forget_bias)


def remember(layer: Memory | None, rows: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
    """The rows after the memory layer, if the network has one, and the memory after each."""
    if layer is None:
        return rows, rows.new_zeros(len(rows), 0)
    assert memory is not None, "a recurrent network needs each sequence's starting memory"
    return cast(tuple[Tensor, Tensor], layer(rows, memory))
