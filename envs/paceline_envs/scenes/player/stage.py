"""One scene inside the stand-in player: its agents as wire entries, and the actions that come back for them."""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paceline_envs.scenes.player import wire
from paceline_envs.scenes.scene import Scene
from paceline_envs.specs import SensorSpec

DIMENSION_PROPERTIES = {"vector": (1,), "image": (1, 2, 2), "entities": (4, 1)}


class ProtocolError(Exception):
    """The trainer did something that Unity would throw on, or pass to the game unchecked."""


class Entry(NamedTuple):
    key: str
    stage: "Stage"
    agent: int
    encoded: bytes


def version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("-")[0].split(".")))


class Stage:
    """The scene steps on every `period`th tick, from tick `delay`."""

    def __init__(
        self, scene: Scene, options: argparse.Namespace, new_ids: Iterator[int], period: int, delay: int
    ) -> None:
        self.scene = scene
        self.options = options
        self.new_ids = new_ids
        self.period = period
        self.delay = delay
        self.keys = [f"{behavior}?team={team}" for team, behavior in enumerate(scene.behaviors)]
        self.ids = [next(new_ids) for _ in range(scene.count)]
        self.first_group = 1 + self.ids[0]
        self.frames = [self.frame(sensor) for sensor in scene.sensors]
        self.continuous = np.zeros((scene.count, scene.actions.continuous), np.float32)
        self.discrete = np.zeros((scene.count, len(scene.actions.branches)), np.int64)
        self.running = False

    def frame(self, sensor: SensorSpec) -> tuple[bytes, bytes]:
        """The bytes of an ObservationProto before and after its data."""
        shape = sensor.shape
        properties = DIMENSION_PROPERTIES[sensor.kind]
        images = self.options.images if sensor.kind == "image" else None
        if images and version(self.options.package) < (3,):
            shape = (*shape[1:], shape[0])
            properties = (2, 2, 1)
        head = wire.packed(1, shape) + wire.integer(2, sensor.as_bytes and images in ("png", "mapped"))
        tail = wire.packed(5, (0, 0, 0, 1, 1, 1, 2, 2, 2)) if sensor.as_bytes and images == "mapped" else b""
        tail += wire.packed(6, properties) + wire.integer(7, sensor.goal)
        return head, tail + wire.nested(8, sensor.name.encode())

    def data(self, values: np.ndarray) -> bytes:
        if values.dtype == np.uint8:
            if self.options.images == "png":
                return wire.nested(3, wire.png(values.transpose(1, 2, 0)))
            if self.options.images == "mapped":
                return wire.nested(3, b"".join(wire.png(plane[..., None].repeat(3, 2)) for plane in values))
            values = values / 255
        # These packages write channels last, whatever shape they report.
        if values.ndim == 3 and version(self.options.package) <= (4, 0, 0):
            values = values.transpose(1, 2, 0)
        return wire.nested(4, wire.nested(1, values.astype("<f4").tobytes()))

    def brain(self, key: str) -> bytes:
        """The BrainParametersProto that announces a key."""
        continuous = self.scene.actions.continuous
        branches = self.scene.actions.branches
        named = wire.nested(7, key.encode()) + wire.integer(8, 1)
        if version(self.options.protocol) < (1, 3):
            return wire.packed(3, branches or (continuous,)) + wire.integer(6, not branches) + named
        spec = wire.integer(1, continuous) + wire.integer(2, len(branches)) + wire.packed(3, branches)
        return named + wire.nested(9, spec)

    def entries(
        self, who: np.ndarray, rewards: np.ndarray, interrupted: np.ndarray | None = None, spoil: bool = False
    ) -> list[Entry]:
        """Deciding entries, or terminal ones when `interrupted` is given."""
        scene = self.scene
        entries = []
        observations = scene.observe()
        forbidden = scene.forbidden()
        if spoil:
            observations[0][:1] = np.nan
        for agent in who.tolist():
            info = wire.single(7, 0 if scene.grouped else rewards[agent])
            if interrupted is not None:
                info += wire.integer(8, 1) + wire.integer(9, bool(interrupted[agent]))
            info += wire.integer(10, self.ids[agent])
            if forbidden is not None and (not self.options.ragged or forbidden[agent].any()):
                info += wire.nested(11, forbidden[agent].tobytes())
            for (head, tail), values in zip(self.frames, observations):
                info += wire.nested(13, head + self.data(values[agent]) + tail)
            if scene.grouped:
                info += wire.integer(14, self.first_group + agent // scene.area_size) + wire.single(15, rewards[agent])
            entries.append(Entry(self.keys[agent % len(self.keys)], self, agent, wire.nested(1, info)))
        return entries

    def step(self, spoil: bool) -> tuple[list[Entry], list[Entry], int, np.ndarray]:
        """Apply the last actions: terminal entries, deciding entries, decisions used, finished returns."""
        scene = self.scene
        if not self.running:
            self.running = True
            scene.restart(scene.everyone)
            return [], self.entries(np.flatnonzero(scene.asking()), np.zeros(scene.count), spoil=spoil), 0, np.zeros(0)
        check_actions(scene, self.continuous, self.discrete)
        used = int(scene.asking().sum())
        rewards, ended, interrupted, over = scene.step(self.continuous, self.discrete)
        ending = np.flatnonzero(ended)
        finished = scene.returns[over]
        endings = self.entries(ending, rewards, interrupted) if len(ending) else []
        if self.options.ragged:
            for agent in ending[ending % 2 == 0]:
                self.ids[agent] = next(self.new_ids)
        if len(finished):
            scene.restart(np.flatnonzero(over))
        deciding = self.entries(np.flatnonzero(scene.asking()), np.where(over, 0, rewards), spoil=spoil)
        return endings, deciding, used, finished

    def stray_ending(self) -> Entry:
        """The terminal entry of an agent that never decided."""
        kept = self.ids[0]
        self.ids[0] = next(self.new_ids)
        grouped = self.scene.grouped
        self.scene.grouped = False
        (entry,) = self.entries(np.zeros(1, int), np.zeros(1), np.zeros(1, bool))
        self.ids[0] = kept
        self.scene.grouped = grouped
        return entry


def check_actions(scene: Scene, continuous: np.ndarray, discrete: np.ndarray) -> None:
    branches = scene.actions.branches
    if continuous.size and not np.abs(continuous).max() <= 1.0001:
        raise ProtocolError("a continuous action is not within [-1, 1]")
    if discrete.size and ((discrete < 0) | (discrete >= branches)).any():
        raise ProtocolError("a discrete action is outside its branch")
    forbidden = scene.forbidden()
    if forbidden is not None:
        starts = np.cumsum((0, *branches[:-1]))
        if np.take_along_axis(forbidden, discrete + starts, 1)[scene.asking()].any():
            raise ProtocolError("a masked action was chosen")
