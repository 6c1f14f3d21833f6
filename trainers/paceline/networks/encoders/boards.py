"""The `lines` encoder, for board games.

A dense layer must learn a threat anew for each place and direction, and a run has too few games for that. Here one set
of filters reads the row, the column and both diagonals through every cell. Each cell also gets a score, which goes
straight to the choice that names the cell, as in AlphaZero's policy head (Silver et al. 2018).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.networks.encoders.images import BYTE, LEAK, check_size
from paceline.networks.graph import Graph
from paceline.networks.layers import dense
from paceline_envs.specs import SensorSpec

SPAN = 7  # cells of a line, with the one that it is about in the middle
DIRECTIONS = 4
LINE_FILTERS = 8
NEIGHBOR_FILTERS = 8
CELL_FEATURES = 16
# Every cell of every step trains the shared weights, so they can move this many times as fast as the others.
PACE = 6.0


class SharedLayer(nn.Module):
    """A dense layer over columns, which is the fast way round for so few features."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5 / PACE
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, columns: Tensor) -> Tensor:
        return torch.addmm(PACE * self.bias[:, None], PACE * self.weight, columns)


class LineEncoder(nn.Module):
    """Gives `outputs` features of the whole board, and then each cell's score, row by row."""

    line_pixels: Tensor
    neighbor_pixels: Tensor

    def __init__(self, sensor: SensorSpec, outputs: int) -> None:
        super().__init__()
        check_size(sensor, "lines")
        self.channels, height, width = sensor.shape
        self.sides = height, width
        self.cells = height * width
        self.output_size = outputs + self.cells
        self.lines = SharedLayer(self.channels * SPAN, LINE_FILTERS)
        self.neighbors = SharedLayer(self.channels * 9, NEIGHBOR_FILTERS)
        self.mix = SharedLayer(LINE_FILTERS + NEIGHBOR_FILTERS, CELL_FEATURES)
        self.score = SharedLayer(CELL_FEATURES, 1, gain=0.1)
        self.dense = dense(CELL_FEATURES * self.cells, outputs, gain=1.41)

        # Which pixel each filter reads for each cell. They count from 1, since 0 stands for those off the board.
        numbers = torch.arange(1.0, self.channels * self.cells + 1).view(1, *sensor.shape)
        windows = functional.unfold(numbers, SPAN, padding=SPAN // 2).long().view(self.channels, SPAN**2, self.cells)
        self.register_buffer("line_pixels", windows[:, line_places()].ravel(), persistent=False)
        self.register_buffer("neighbor_pixels", windows[:, neighbor_places()].ravel(), persistent=False)

    def forward(self, boards: Tensor) -> Tensor:
        count = len(boards)
        boards = boards * BYTE if boards.dtype == torch.uint8 else boards
        pixels = torch.cat([boards.new_zeros(1, count), boards.flatten(1).T])
        lines = self.lines(pixels.index_select(0, self.line_pixels).view(self.channels * SPAN, -1))
        lines = functional.leaky_relu(lines, LEAK).view(LINE_FILTERS, DIRECTIONS, -1).sum(1)
        neighbors = self.neighbors(pixels.index_select(0, self.neighbor_pixels).view(self.channels * 9, -1))
        cells = functional.leaky_relu(self.mix(torch.cat([lines, functional.leaky_relu(neighbors, LEAK)])), LEAK)
        whole = functional.leaky_relu(self.dense(cells.view(-1, count).T), LEAK)
        return torch.cat([whole, self.score(cells).view(self.cells, count).T], 1)

    def emit(self, graph: Graph, boards: str) -> str:
        """The same as two plain convolutions, the first of which is mostly zeros."""
        kernels = self.mix.weight.new_zeros(DIRECTIONS * LINE_FILTERS + NEIGHBOR_FILTERS, self.channels, SPAN**2)
        *by_direction, neighbors = kernels.split([LINE_FILTERS] * DIRECTIONS + [NEIGHBOR_FILTERS])
        for kernel, places in zip(by_direction, line_places().T):
            kernel[:, :, places] = self.lines.weight.view(LINE_FILTERS, self.channels, SPAN)
        neighbors[:, :, neighbor_places()] = self.neighbors.weight.view(NEIGHBOR_FILTERS, self.channels, 9)
        if boards in graph.byte_inputs:
            boards = graph.to_float(boards)
            kernels = kernels * BYTE
        biases = torch.cat([self.lines.bias.repeat(DIRECTIONS), self.neighbors.bias])
        found = _convolution(graph, boards, kernels, biases, SPAN)
        of_lines, of_neighbors = self.mix.weight.split([LINE_FILTERS, NEIGHBOR_FILTERS], 1)
        cells = _convolution(
            graph, found, torch.cat([of_lines.repeat(1, DIRECTIONS), of_neighbors], 1), self.mix.bias, 1
        )
        flat = graph.reshape(cells, -1, self.dense.in_features)
        whole = graph.add("LeakyRelu", graph.dense(flat, self.dense.weight, self.dense.bias), alpha=LEAK)
        per_cell = torch.kron(PACE * self.score.weight, torch.eye(self.cells, device=kernels.device))
        return graph.concat([whole, graph.dense(flat, per_cell, PACE * self.score.bias.repeat(self.cells))])

    def named_cells(self, choices: int) -> Tensor | None:
        """[choices, cells]: 1 for the cells that each choice presumably means. None if the size fits nothing."""
        height, width = self.sides
        if choices in (self.cells, self.cells + 1):  # one more is for passing
            return torch.eye(choices, self.cells)
        if choices == width:
            return torch.eye(choices).repeat(1, height)
        if choices == height:
            return torch.eye(choices).repeat_interleave(width, 1)
        return None


def line_places() -> Tensor:
    """[SPAN, DIRECTIONS]: where the lines through its middle lie in a flattened square."""
    steps = torch.tensor([1, SPAN, SPAN + 1, SPAN - 1])
    return SPAN**2 // 2 + (torch.arange(SPAN) - SPAN // 2)[:, None] * steps


def neighbor_places() -> Tensor:
    offsets = torch.arange(-1, 2)
    return SPAN**2 // 2 + (SPAN * offsets[:, None] + offsets).ravel()


def _convolution(graph: Graph, images: str, weight: Tensor, bias: Tensor, side: int) -> str:
    window = {"kernel_shape": [side] * 2, "strides": [1, 1], "pads": [side // 2] * 4, "dilations": [1, 1]}
    sums = graph.add("Conv", images, PACE * weight.view(len(bias), -1, side, side), PACE * bias, group=1, **window)
    return graph.add("LeakyRelu", sums, alpha=LEAK)
