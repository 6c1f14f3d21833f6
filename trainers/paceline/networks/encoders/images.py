"""The encoders of cameras and grids."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from paceline.networks.graph import Graph
from paceline.networks.layers import dense
from paceline.settings.behavior import LEAST_IMAGE_SIDES, fitting_encoder
from paceline_envs.errors import PacelineError
from paceline_envs.specs import SensorSpec

CONVOLUTIONS = {  # filters, kernel, stride
    "simple": ((16, 8, 4), (32, 4, 2)),
    "match3": ((35, 3, 1), (144, 3, 1)),
    "grid": ((16, 3, 1),),  # as in MinAtar (Young and Tian 2019)
    "board": ((128, 4, 1),),  # each filter sees a line of four, in any direction
    "fully_connected": (),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "resnet": ((16, 3, 1), (32, 3, 1), (32, 3, 1)),
}
LEAK = 0.01
BYTE = 1 / 255
MOST_PATCH_NUMBERS = 8192  # in all of one grid's patches. Beyond this, copying them costs what it saves


class Convolution(nn.Module):
    def __init__(self, channels: int, filters: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        super().__init__()
        bound = 1 / math.sqrt(channels * kernel * kernel)
        self.weight = nn.Parameter(torch.empty(filters, channels, kernel, kernel).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(filters).uniform_(-bound, bound))
        self.kernel = kernel
        self.stride = stride
        self.padding = padding

    def forward(self, images: Tensor, scale: float = 1.0) -> Tensor:
        return functional.conv2d(images, _scaled(self.weight, scale), self.bias, self.stride, self.padding)

    def emit(self, graph: Graph, images: str, scale: float = 1.0) -> str:
        window = {"kernel_shape": [self.kernel] * 2, "strides": [self.stride] * 2, "pads": [self.padding] * 4}
        return graph.add("Conv", images, _scaled(self.weight, scale), self.bias, dilations=[1, 1], group=1, **window)


class LeakyStage(Convolution):
    def side_after(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1

    def forward(self, images: Tensor, scale: float = 1.0) -> Tensor:
        return functional.leaky_relu(super().forward(images, scale), LEAK)

    def emit(self, graph: Graph, images: str, scale: float = 1.0) -> str:
        return graph.add("LeakyRelu", super().emit(graph, images, scale), alpha=LEAK)


class ResidualBlock(nn.Module):
    def __init__(self, filters: int) -> None:
        super().__init__()
        self.first = Convolution(filters, filters, 3, padding=1)
        self.second = Convolution(filters, filters, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, images + self.second(functional.silu(self.first(functional.silu(images)))))

    def emit(self, graph: Graph, images: str) -> str:
        inner = self.first.emit(graph, graph.swish(images))
        return graph.add("Add", images, self.second.emit(graph, graph.swish(inner)))


class ResidualStage(Convolution):
    def __init__(self, channels: int, filters: int, kernel: int, stride: int) -> None:
        super().__init__(channels, filters, kernel, stride, padding=1)
        self.first = ResidualBlock(filters)
        self.second = ResidualBlock(filters)

    def side_after(self, side: int) -> int:
        return (side - 3) // 2 + 1

    def forward(self, images: Tensor, scale: float = 1.0) -> Tensor:
        # GAIL differentiates this twice, which MPS can do only in the form that returns indices.
        pooled, _ = functional.max_pool2d(super().forward(images, scale), 3, 2, return_indices=True)
        return cast(Tensor, self.second(self.first(pooled)))

    def emit(self, graph: Graph, images: str, scale: float = 1.0) -> str:
        images = super().emit(graph, images, scale)
        pooled = graph.add("MaxPool", images, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 0, 0])
        return self.second.emit(graph, self.first.emit(graph, pooled))


class ImageEncoder(nn.Module):
    """Byte images are only cast: the first layer's weights, which are far fewer, take the factor of 1/255."""

    def __init__(self, sensor: SensorSpec, kind: str, outputs: int) -> None:
        super().__init__()
        check_size(sensor, kind)
        self.residual = kind == "resnet"
        channels, height, width = sensor.shape
        self.stages: list[LeakyStage | ResidualStage] = []
        for filters, kernel, stride in CONVOLUTIONS[kind]:
            stage = (ResidualStage if self.residual else LeakyStage)(channels, filters, kernel, stride)
            self.add_module(str(len(self.stages)), stage)
            self.stages.append(stage)
            channels = filters
            height = stage.side_after(height)
            width = stage.side_after(width)
        self.dense = dense(channels * height * width, outputs, gain=1.41)
        is_grid = kind in ("grid", "board")
        self.is_small_grid = is_grid and self.stages[0].weight[0].numel() * height * width <= MOST_PATCH_NUMBERS

    def forward(self, images: Tensor) -> Tensor:
        scale = BYTE if images.dtype == torch.uint8 else 1.0
        if self.is_small_grid and images.device.type == "cpu" and torch.is_grad_enabled():
            return self._by_patches(images.float(), scale)
        # Channels-last measures faster for the residual stages, and slower for the strided ones.
        layout = torch.channels_last if self.residual else torch.preserve_format
        if images.device.type == "mps":  # whose convolutions crash on the way back through it, in some versions
            layout = torch.contiguous_format
        images = images.to(torch.float32, memory_format=layout)
        for stage in self.stages:
            images = stage(images, scale)
            scale = 1.0
        flat = (functional.silu(images) if self.residual else images).flatten(1)
        features = functional.linear(flat, _scaled(self.dense.weight, scale), self.dense.bias)
        return functional.relu(features) if self.residual else functional.leaky_relu(features, LEAK)

    def _by_patches(self, grids: Tensor, scale: float) -> Tensor:
        """The same in two plain products, which learn faster. With the batch as the last axis, no layout changes."""
        (stage,) = self.stages
        cells = torch.arange(math.prod(grids.shape[1:])).view(grids.shape[1:])
        windows = cells.unfold(1, stage.kernel, 1).unfold(2, stage.kernel, 1).permute(0, 3, 4, 1, 2)
        filters = _scaled(stage.weight, scale).flatten(1)
        patches = grids.flatten(1).T.contiguous().index_select(0, windows.flatten()).view(filters.shape[1], -1)
        maps = functional.leaky_relu(torch.addmm(stage.bias[:, None], filters, patches), LEAK)
        return functional.leaky_relu(self.dense(maps.view(-1, len(grids)).T), LEAK)

    def emit(self, graph: Graph, images: str) -> str:
        scale = 1.0
        if images in graph.byte_inputs:
            images = graph.to_float(images)
            scale = BYTE
        for stage in self.stages:
            images = stage.emit(graph, images, scale)
            scale = 1.0
        flat = graph.reshape(graph.swish(images) if self.residual else images, -1, self.dense.in_features)
        features = graph.dense(flat, _scaled(self.dense.weight, scale), self.dense.bias)
        return graph.add("Relu", features) if self.residual else graph.add("LeakyRelu", features, alpha=LEAK)


def _scaled(weight: Tensor, scale: float) -> Tensor:
    return weight if scale == 1.0 else weight * scale


class ImageTooSmall(PacelineError):
    def of_signal(self, name: str) -> PacelineError:
        """A reward signal's network has settings of its own."""
        own = f"reward_signals.{name}.network_settings, since {name} has a network of its own"
        return PacelineError(str(self).replace(" in network_settings", f" in {own}"))


def check_size(sensor: SensorSpec, kind: str) -> None:
    _, height, width = sensor.shape
    least = LEAST_IMAGE_SIDES[kind]
    if min(height, width) < least:
        fitting = fitting_encoder(min(height, width))
        raise ImageTooSmall(
            f"The image of sensor '{sensor.name}' is {width}x{height}, but vis_encode_type '{kind}' needs at least "
            f"{least}x{least}. Set vis_encode_type to '{fitting}' in network_settings, or enlarge the image."
        )
