"""How a checkpoint's networks map onto those that the game and the config now ask for. Reads no weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from paceline.growth.actions import ActionMatch, match_actions
from paceline.growth.changes import Change
from paceline.growth.sensors import SensorMatch, match_sensors
from paceline.networks.backbone import named_encoders
from paceline.settings import InheritedShape, MovedSettings, NetworkSettings
from paceline_envs.specs import BehaviorSpec


class Blueprint(NamedTuple):
    """All that decides the shape of an actor and its critics."""

    spec: BehaviorSpec
    network: NetworkSettings

    @property
    def encoders(self) -> dict[int, str]:
        """The class of each sensor's own encoder, by the sensor's index."""
        named = named_encoders(self.spec.sensors, self.network)
        return {index: self.network.encoders[name] for index, name in named.items()}

    @property
    def has_goals(self) -> bool:
        return any(sensor.goal and sensor.shape[0] for sensor in self.spec.sensors)

    @property
    def has_hypernetwork(self) -> bool:
        return self.has_goals and self.network.goal_conditioning_type == "hyper"


class GrowthPlan(NamedTuple):
    old: Blueprint
    new: Blueprint  # with the shape that it inherits
    sensors: dict[int, SensorMatch]
    actions: ActionMatch
    layers: list[int]  # the new place of each old layer that is left
    changes: list[Change]  # growing the actor adds those of own modules, which only their weights can tell

    @property
    def game_is_unchanged(self) -> bool:
        """Every observation and action is where it was, so recorded steps still mean what they did."""
        old = self.old.spec
        new = self.new.spec
        lists = [[match.old for match in self.sensors.values()], *(each.values for each in self.sensors.values())]
        in_place = all(each == list(range(len(each))) for each in (*lists, *self.actions))
        return in_place and len(self.sensors) == len(new.sensors) and old.describe() == new.describe()

    @property
    def is_identity(self) -> bool:
        """The old weights can be loaded as they are."""
        return self.game_is_unchanged and _shape(self.old) == _shape(self.new)


def _shape(blueprint: Blueprint) -> tuple[object, ...]:
    sensors = blueprint.spec.sensors
    network = blueprint.network
    kinds = {sensor.kind for sensor in sensors}
    memory = network.memory and network.memory.memory_size
    goals = blueprint.has_hypernetwork and [sensor.goal for sensor in sensors]
    return (
        network.widths,
        network.activation,
        bool(network.backbone),
        sorted(blueprint.encoders),
        memory,
        goals,
        "vector" in kinds and network.normalize,
        "image" in kinds and network.vis_encode_type,
    )


def plan_growth(old: Blueprint, new: Blueprint, moved: MovedSettings | None = None) -> GrowthPlan:
    moved = moved or MovedSettings()
    sensors, sensor_changes = match_sensors(old.spec.sensors, new.spec.sensors, moved.observations, moved.ray_tags)
    actions, action_changes = match_actions(old.spec.actions, new.spec.actions, moved)
    asked = new.network
    layers = _place_layers(old.network.widths, asked.widths, keep_last=old.has_hypernetwork)
    new = Blueprint(new.spec, _inheriting(old, new, layers))
    changes = [*sensor_changes, *action_changes, *_input_changes(old, new, sensors), *_layer_changes(old, new, layers)]
    if new.network.goal_conditioning_type != asked.goal_conditioning_type:
        kind = new.network.goal_conditioning_type
        changes.append(Change("kept", f"goal_conditioning_type: {kind}. Only training from scratch changes that"))
    if new.network.layer_norm != asked.layer_norm:
        state = "true" if new.network.layer_norm else "false"
        changes.append(Change("kept", f"layer_norm: {state}. Only training from scratch changes that"))
    return GrowthPlan(old, new, sensors, actions, layers, changes)


def _place_layers(old: Sequence[int], new: Sequence[int], keep_last: bool) -> list[int]:
    """Added layers go in together, as late as they can while everything before them fits through."""
    added = len(new) - len(old)
    if added <= 0:
        return list(range(len(new)))

    def places(at: int) -> list[int]:
        return [*range(at), *range(at + added, len(new))]

    def fits(at: int) -> bool:
        return min(new[at : at + added]) >= old[at - 1] and all(new[p] >= width for p, width in zip(places(at), old))

    latest = len(old) - 1 if keep_last else len(old)
    return places(next(filter(fits, range(latest, 0, -1)), latest))


def _inheriting(old: Blueprint, new: Blueprint, layers: list[int]) -> NetworkSettings:
    before = old.network
    inherited = old.network.inherited
    count = len(new.network.widths)
    shortcuts = [at for at in range(count) if at not in layers or layers.index(at) in inherited.shortcuts]
    hyper = old.has_hypernetwork and new.has_goals
    if before.backbone or new.network.backbone:
        shortcuts = []
    shape = InheritedShape(
        shortcuts=[at for at in shortcuts if not (hyper and at == count - 1)],
        memory_beside=bool(new.network.memory) and (inherited.memory_beside or not before.memory),
        goal_units=(inherited.goal_units or before.widths[-1]) if hyper else None,
        attention_units=inherited.attention_units,
    )
    kind = ("hyper" if hyper else "none") if new.has_goals else new.network.goal_conditioning_type
    return attrs.evolve(new.network, inherited=shape, goal_conditioning_type=kind, layer_norm=before.layer_norm)


def _input_changes(old: Blueprint, new: Blueprint, sensors: dict[int, SensorMatch]) -> Iterator[Change]:
    kinds = old.network.vis_encode_type, new.network.vis_encode_type
    for index, match in sensors.items():
        before = old.spec.sensors[match.old]
        now = new.spec.sensors[index]
        was = old.encoders.get(match.old)
        wanted = new.encoders.get(index)
        if was or wanted:
            if not (was and wanted):
                yield _swapped(f"the encoder of '{now.name}'", was, wanted, "encoders")
        elif now.kind == "image" and kinds[0] != kinds[1]:
            yield Change("afresh", f"the encoder of '{now.name}': vis_encode_type {kinds[0]} to {kinds[1]}", True)
        elif now.kind == "image" and before.shape[1:] != now.shape[1:]:
            sizes = " to ".join(f"{width}x{height}" for _, height, width in (before.shape, now.shape))
            yield Change("afresh", f"the last layer of the encoder of '{now.name}': {sizes} pixels", True)
        if before.goal and not now.goal and old.has_hypernetwork:
            yield Change("dropped", f"sensor '{now.name}' as a goal signal", True)
        elif now.goal and not before.goal and new.has_hypernetwork:
            yield Change("grown", f"sensor '{now.name}' is now a goal signal")
    if old.network.normalize != new.network.normalize and any(each.kind == "vector" for each in new.spec.sensors):
        # A hypernetwork that reads the observations itself has no fixed weights to take up their mean.
        inexact = old.has_hypernetwork and len(old.network.widths) == 1
        how = (
            "on; the first layer makes up for it" if new.network.normalize else "off; it is now part of the first layer"
        )
        yield Change("grown" if new.network.normalize else "kept", f"normalize is {how}", inexact)


def _swapped(title: str, was: str | None, wanted: str | None, key: str) -> Change:
    if wanted:
        return Change("afresh", f"{title}: built-in to {wanted}", True)
    return Change("afresh", f"{title}: {was} to built-in. If you trust it, name it in network_settings.{key}", True)


def _layer_changes(old: Blueprint, new: Blueprint, layers: list[int]) -> Iterator[Change]:
    before = old.network.widths
    now = new.network.widths
    widths = " to ".join("-".join(map(str, each)) for each in (before, now))
    inputs = sum(sensor.shape[0] if sensor.kind == "vector" else 128 for sensor in old.spec.sensors)
    needed = [inputs, *before]  # by the number of old layers so far
    backbones = old.network.backbone, new.network.backbone
    if old.network.activation != new.network.activation and (not any(backbones) or old.has_hypernetwork):
        activations = f"{old.network.activation} to {new.network.activation}"
        yield Change("kept", f"the layers' weights, but not what they compute: activation {activations}", True)
    if any(backbones):
        if not all(backbones):
            yield _swapped("the hidden layers and the action heads", *backbones, "backbone")
        elif old.has_hypernetwork and (now[-1] < before[-1] or not new.has_hypernetwork):
            yield Change("dropped", "units of the layer that the goal sets", True)
    elif len(now) < len(before):
        yield Change("dropped", f"layers {widths}, so the action heads start afresh", True)
    elif any(width < needed[len([place for place in layers if place <= at])] for at, width in enumerate(now)):
        yield Change("dropped", f"some units: layers {widths}", True)
    elif now != before:
        yield Change("grown", f"layers {widths}")
    was, size = (each.network.memory.memory_size if each.network.memory else 0 for each in (old, new))
    if size < was:
        yield Change("dropped", f"memory_size {was} to {size}" if size else "the memory", True)
    elif size > was:
        yield Change("grown", f"memory_size {was} to {size}" if was else f"a memory of size {size} is new")
