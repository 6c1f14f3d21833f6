"""Which inputs a model relies on: how much its actions change when one is swapped for another moment's."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.data.rays import ray_layout
from paceline.inference.playback import Policy
from paceline.report.playtest import InputUse
from paceline_envs.specs import SensorSpec, plain_name, stacked_frames

# With images, a pass through the network costs far more.
ROWS = 512
ROWS_WITH_IMAGES = 64
MOST_VALUES = 256  # a longer vector is only swapped whole
MOST_VALUES_WITH_IMAGES = 32
REMEMBERED_FRAMES = 128


def input_reliance(policy: Policy, episodes: Sequence[Playthrough], training: Collection[str]) -> list[InputUse]:
    """Each sensor and then its parts, as shares of the change from swapping every input. The policy must not sample."""
    sensors = episodes[0].spec.sensors
    has_images = any(sensor.kind == "image" for sensor in sensors)
    random = np.random.default_rng(0)
    rows = (ROWS_WITH_IMAGES if has_images else ROWS) // len(episodes)
    moments = [_moments(policy, episode, rows, random) for episode in episodes]
    allowed, memory, *observations = (np.concatenate(parts) for parts in zip(*moments))
    order = random.permutation(len(allowed))
    usual = policy.act(observations, allowed, memory)

    def change(swapped: Sequence[np.ndarray]) -> float:
        decision = policy.act(swapped, allowed, memory)
        moved = np.abs(decision.continuous - usual.continuous).sum()
        return float(moved + (decision.discrete != usual.discrete).sum())

    whole = change([values[order] for values in observations]) or 1.0
    uses = []
    for index, (sensor, values) in enumerate(zip(sensors, observations)):
        name = plain_name(sensor.name) or f"Sensor {index}"
        if name in map(plain_name, training):
            uses.append(InputUse(name, "", 0.0, "for training only"))
            continue
        parts = _parts(sensor, values, MOST_VALUES_WITH_IMAGES if has_images else MOST_VALUES)
        for part, columns in [("", slice(None)), *parts]:
            mixed = values.copy()
            mixed[..., columns] = values[order][..., columns]
            if np.array_equal(mixed, values):
                uses.append(InputUse(name, part, 0.0, "did not change"))
            else:
                uses.append(
                    InputUse(name, part, change([*observations[:index], mixed, *observations[index + 1 :]]) / whole)
                )
    return uses


def _moments(policy: Policy, episode: Playthrough, count: int, random: np.random.Generator) -> list[np.ndarray]:
    """The masks, the memories and each sensor's values at some of an episode's decisions."""
    decisions = len(episode.frames) - 1
    memories = np.zeros((decisions, policy.memory_size), np.float32)
    if policy.memory_size:
        decisions = min(decisions, REMEMBERED_FRAMES)
        for frame in range(decisions - 1):
            seen = [values[frame : frame + 1] for values in episode.observations]
            memories[frame + 1] = policy.act(seen, None, memories[frame : frame + 1]).memory[0]
    chosen = random.permutation(decisions)[:count]
    observations = [values[chosen] for values in episode.observations]
    return [episode.allowed[episode.frames[chosen]], memories[chosen], *observations]


def _parts(sensor: SensorSpec, values: np.ndarray, most: int) -> Iterator[tuple[str, slice]]:
    """Each covers every stacked frame, ray or entity."""
    size = sensor.shape[-1] if sensor.kind == "entities" else sensor.shape[0] // max(1, stacked_frames(sensor.name))
    if layout := ray_layout(sensor, values):
        names = [*(f"tag {tag}" for tag in range(layout.width - 2)), "miss", "distance"]
        yield from ((name, slice(column, None, layout.width)) for column, name in enumerate(names))
    elif sensor.kind != "image" and 1 < size <= most:
        yield from ((f"value {column}", slice(column, None, size)) for column in range(size))
