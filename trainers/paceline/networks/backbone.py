"""From observations to the features that actors and critics read."""

from collections.abc import Sequence

from torch import Tensor, nn

from paceline.networks.encoders.attention import ENTITY_WIDTH, EntityEncoder
from paceline.networks.encoders.boards import LineEncoder
from paceline.networks.encoders.images import ImageEncoder
from paceline.networks.encoders.pooled import PooledEncoder
from paceline.networks.goals import GoalLayer
from paceline.networks.graph import Graph
from paceline.networks.layers import Stack, concat
from paceline.networks.memory import memory_for, remember
from paceline.networks.normalizer import Normalizers
from paceline.networks.own.modules import OwnModule, own_backbone, own_encoder
from paceline.settings import NetworkSettings
from paceline_envs.errors import PacelineError
from paceline_envs.specs import SensorSpec, find_sensor


def has_images(sensors: Sequence[SensorSpec]) -> bool:
    return any(sensor.kind == "image" for sensor in sensors)


def named_encoders(sensors: Sequence[SensorSpec], settings: NetworkSettings) -> dict[int, str]:
    """The index of each sensor that has an encoder of the user's, with its key in `encoders`."""
    found: dict[int, str] = {}
    for name in settings.encoders:
        index = find_sensor(sensors, name, "network_settings.encoders")
        if index in found:
            raise PacelineError(f"network_settings.encoders names one sensor twice, as '{found[index]}' and '{name}'.")
        found[index] = name
    return found


def check_replaced_keys(sensors: Sequence[SensorSpec], settings: NetworkSettings, has_group_critic: bool) -> None:
    """Refuses a key that would shape only the layers that the user's backbone replaces."""
    if not settings.backbone:
        return
    named = named_encoders(sensors, settings)
    has_images = any(sensor.kind == "image" and index not in named for index, sensor in enumerate(sensors))
    has_goal_layer = settings.goal_conditioning_type == "hyper" and any(sensor.goal for sensor in sensors)
    acts = {
        "hidden_units": has_images or has_goal_layer or has_group_critic,
        "num_layers": isinstance(settings.hidden_units, list),
        "activation": has_goal_layer,
    }
    defaults = NetworkSettings()
    if idle := [key for key in acts if not acts[key] and getattr(settings, key) != getattr(defaults, key)]:
        raise PacelineError(
            f"The backbone {settings.backbone} takes the place of the hidden layers, so {' and '.join(idle)} cannot "
            "act. Delete that from network_settings."
        )


def build_trunk(
    inputs: int, widths: Sequence[int], settings: NetworkSettings, gain: float = 1.0, normed: bool = False
) -> Stack | OwnModule:
    """The dense layers, or the user's module in their place."""
    if settings.backbone:
        return own_backbone(inputs, settings)
    bias_deviation = 0.1 if settings.layer_norm else 1.0  # a large bias would drown a sparse grid's small features
    return Stack(inputs, widths, gain, normed, settings.inherited.shortcuts, settings.activation, bias_deviation)


class SensorEncoder(nn.Module):
    """Each sensor's encoding in sensor order, then the pooled entities. A vector is its own encoding by default."""

    def __init__(self, sensors: Sequence[SensorSpec], settings: NetworkSettings, privileged: bool = False) -> None:
        """Only a `privileged` one reads training sensors."""
        super().__init__()
        _check_sensors(sensors)
        self.encoders: dict[int, ImageEncoder | LineEncoder | PooledEncoder | OwnModule] = {}
        self.sizes: dict[int, int] = {}  # of each encoding, by sensor index
        self.entity_indices: list[int] = []  # of the sensors that are pooled together
        named = named_encoders(sensors, settings)
        for index, sensor in enumerate(sensors):
            if sensor.role == "training" and not privileged:
                continue
            if index in named:
                self.encoders[index] = encoder = own_encoder(named[index], sensor.shape, settings)
                self.sizes[index] = encoder.output_size
            elif sensor.kind == "image" and settings.vis_encode_type == "lines":
                self.encoders[index] = board = LineEncoder(sensor, settings.widths[0])
                self.sizes[index] = board.output_size
            elif sensor.kind == "image" and settings.vis_encode_type == "pooled":
                self.encoders[index] = PooledEncoder(sensor, settings.widths[0])
                self.sizes[index] = settings.widths[0]
            elif sensor.kind == "image":
                self.encoders[index] = ImageEncoder(sensor, settings.vis_encode_type, settings.widths[0])
                self.sizes[index] = settings.widths[0]
            elif sensor.kind == "vector":
                self.sizes[index] = sensor.shape[0]
            else:
                self.entity_indices.append(index)
        for index, module in self.encoders.items():
            self.add_module(str(index), module)
        shapes = [sensors[index].shape for index in self.entity_indices]
        self.entities = EntityEncoder(shapes, sum(self.sizes.values())) if shapes else None
        self.output_size = sum(self.sizes.values()) + (ENTITY_WIDTH if shapes else 0)

    def reads(self, index: int) -> bool:
        return index in self.sizes or index in self.entity_indices

    def forward(self, observations: Sequence[Tensor]) -> tuple[list[Tensor], dict[int, Tensor]]:
        """The parts of the encoding, and those that belong to one sensor by its index."""
        by_sensor = {index: observations[index] for index in self.sizes}
        for index, encoder in self.encoders.items():
            by_sensor[index] = encoder(observations[index])
        parts = list(by_sensor.values())
        if self.entities:
            sets = [observations[index] for index in self.entity_indices]
            parts.append(self.entities(concat(parts) if parts else None, sets))
        return parts, by_sensor

    def emit(self, graph: Graph, observations: Sequence[str]) -> tuple[list[str], dict[int, str]]:
        # Barracuda cannot Concat an input of width 0.
        by_sensor = {index: observations[index] for index, size in self.sizes.items() if size}
        for index, encoder in self.encoders.items():
            by_sensor[index] = encoder.emit(graph, observations[index])
        parts = list(by_sensor.values())
        if self.entities:
            sets = [observations[index] for index in self.entity_indices]
            parts.append(self.entities.emit(graph, graph.concat(parts) if parts else None, sets))
        return parts, by_sensor


class Backbone(nn.Module):
    """With memory, the N rows are K sequences end to end, `memory` is [K, M], and each row's next memory returns."""

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        settings: NetworkSettings,
        extra_size: int = 0,
        normalizers: Normalizers | None = None,
        layer_norm: bool = False,
        privileged: bool = False,
    ) -> None:
        super().__init__()
        self.normalizers = Normalizers(sensors, settings.normalize) if normalizers is None else normalizers
        self.encoder = SensorEncoder(sensors, settings, privileged)
        has_hypernetwork = settings.goal_conditioning_type == "hyper"
        self.goal_indices = [index for index, sensor in enumerate(sensors) if has_hypernetwork and sensor.goal]
        goal_size = sum(self.encoder.sizes[index] for index in self.goal_indices)

        widths = settings.widths
        layer_norm = layer_norm or (settings.layer_norm and not settings.backbone)
        inputs = self.encoder.output_size + extra_size
        self.trunk = build_trunk(inputs, widths[:-1] if goal_size else widths, settings, normed=layer_norm)
        self.goal = None
        if goal_size:
            units = settings.inherited.goal_units or widths[-1]
            self.goal = GoalLayer(self.trunk.output_size, widths[-1], goal_size, units, settings.activation, layer_norm)
        features = widths[-1] if self.goal else self.trunk.output_size

        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.memory = memory_for(features, settings)
        # The scores of a board's cells skip the layers, and end the features.
        self.boards = {index: each for index, each in self.encoder.encoders.items() if isinstance(each, LineEncoder)}
        self.cells = sum(board.cells for board in self.boards.values())
        self.output_size = (self.memory.output_size if self.memory else features) + self.cells

    def forward(
        self, observations: Sequence[Tensor], extra: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        parts, by_sensor = self.encoder(self.normalizers(observations))
        if extra is not None and extra.shape[1]:
            parts.append(extra)
        features = self.trunk(concat(parts))
        if self.goal:
            features = self.goal(features, concat([by_sensor[index] for index in self.goal_indices]))
        features, memories = remember(self.memory, features, memory)
        scores = [by_sensor[index][:, -board.cells :] for index, board in self.boards.items()]
        return concat([features, *scores]), memories

    def emit(self, graph: Graph, observations: Sequence[str], memory: str) -> tuple[str, str]:
        """Memories are [1, batch, M]; without a memory layer the given name comes back unused."""
        read = [name if self.encoder.reads(index) else "" for index, name in enumerate(observations)]
        parts, by_sensor = self.encoder.emit(graph, self.normalizers.emit(graph, read))
        features = self.trunk.emit(graph, graph.concat(parts))
        if self.goal:
            goals = graph.concat([by_sensor[index] for index in self.goal_indices if index in by_sensor])
            features = self.goal.emit(graph, features, goals)
        if self.memory:
            features, memory = self.memory.emit(graph, features, memory)
        scores = [graph.last(by_sensor[index], board.cells, board.output_size) for index, board in self.boards.items()]
        return graph.concat([features, *scores]), memory


def _check_sensors(sensors: Sequence[SensorSpec]) -> None:
    if not any(sensor.shape[0] for sensor in sensors):
        raise PacelineError("The behaviour observes nothing. Add a sensor or a vector observation to its agents.")
    for sensor in sensors:
        if sensor.goal and sensor.kind == "entities":
            raise PacelineError(
                f"The buffer sensor '{sensor.name}' is marked as a goal signal, which only vectors and images can be. "
                "Set its observation type to Default."
            )
