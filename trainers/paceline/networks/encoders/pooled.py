"""The `pooled` encoder, for small grids in which things move about.

A dense layer must learn each event anew at each place, such as a ball that is about to miss the paddle. Here a second
layer of filters looks for it everywhere, and passes on only its strongest match (Lin et al. 2014). A dense layer over
the cells still tells where things are.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.networks.encoders.images import BYTE, LEAK, Convolution, LeakyStage, check_size
from paceline.networks.graph import Graph
from paceline.networks.layers import dense
from paceline_envs.specs import SensorSpec

CELL_FEATURES = 16
PATTERNS = 32
PATTERN_SIDE = 5
# Adam moves every weight equally fast, so the many cells would otherwise drown the few matches.
CELL_SCALE = 0.5
MATCH_SCALE = 3.0


class PooledEncoder(nn.Module):
    def __init__(self, sensor: SensorSpec, outputs: int) -> None:
        super().__init__()
        check_size(sensor, "pooled")
        channels, height, width = sensor.shape
        self.sides = height, width
        self.cells = LeakyStage(channels, CELL_FEATURES, 3, padding=1)
        self.patterns = Convolution(CELL_FEATURES, PATTERNS, PATTERN_SIDE, padding=PATTERN_SIDE // 2)
        # Barracuda pools only over squares, so an oblong grid has several along its length.
        self.window, length = sorted(self.sides)
        self.stride = next(step for step in range(self.window, 0, -1) if (length - self.window) % step == 0)
        windows = (length - self.window) // self.stride + 1
        self.of_cells = dense(CELL_FEATURES * height * width, outputs, gain=1.41)
        self.of_matches = dense(PATTERNS * windows, outputs, gain=1.41)

    def forward(self, grids: Tensor) -> Tensor:
        cells = self.cells(grids.float(), BYTE if grids.dtype == torch.uint8 else 1.0)
        # GAIL differentiates this twice, which MPS can do only in the form that returns indices.
        matches, _ = functional.max_pool2d(self.patterns(cells), self.window, self.stride, return_indices=True)
        matches = functional.leaky_relu(matches.flatten(1), LEAK)
        features = CELL_SCALE * self.of_cells(cells.flatten(1)) + MATCH_SCALE * self.of_matches(matches)
        return functional.leaky_relu(features, LEAK)

    def emit(self, graph: Graph, grids: str) -> str:
        is_bytes = grids in graph.byte_inputs
        cells = self.cells.emit(graph, graph.to_float(grids) if is_bytes else grids, BYTE if is_bytes else 1.0)
        window = {"kernel_shape": [self.window] * 2, "strides": [self.stride] * 2, "pads": [0, 0, 0, 0]}
        matches = graph.add("LeakyRelu", graph.add("MaxPool", self.patterns.emit(graph, cells), **window), alpha=LEAK)
        parts = (cells, self.of_cells, CELL_SCALE), (matches, self.of_matches, MATCH_SCALE)
        sums = [
            graph.dense(graph.reshape(images, -1, layer.in_features), scale * layer.weight, scale * layer.bias)
            for images, layer, scale in parts
        ]
        return graph.add("LeakyRelu", graph.add("Add", *sums), alpha=LEAK)
