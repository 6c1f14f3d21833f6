"""What the critic expected and what the limits measured, along one episode."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import torch

from paceline.data.playthrough import Playthrough
from paceline.limits.sources import LimitSource
from paceline.storage.actors import saved_actors
from paceline.storage.folder import BEST, file_name
from paceline.studies.exporting import value_output
from paceline.studies.models import ModelSet
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec

BLOCK_ROWS = 64


class SavedCritic:
    """From the checkpoint behind a model. Raises if there is none, or if it judges only whole groups."""

    def __init__(self, models: ModelSet, behavior: str, best: bool) -> None:
        run = models.named.run
        is_best = best and not models.is_lone_file
        found = saved_actors(run / file_name(behavior) / BEST) if is_best and run else models.checkpoints
        saved = next((each for each in found if each.behavior == behavior or models.is_lone_file), None)
        if saved is None:
            raise PacelineError(f"{models.label} has no checkpoint of {behavior}.")
        self.output = value_output(saved)
        self.body = self.output.body or saved.actor.body
        self.spec = saved.actor.spec

    @classmethod
    def find(cls, models: ModelSet, behavior: str, best: bool) -> "SavedCritic | None":
        with suppress(PacelineError, OSError):
            return cls(models, behavior, best)
        return None

    @torch.no_grad()
    def values(self, episode: Playthrough) -> np.ndarray | None:
        """For each frame. None if the game's sensors have changed, or if a memory would miss some steps."""
        misses_steps = self.body.memory_size and len(episode.frames) < len(episode.rows)
        if misses_steps or _forms(self.spec) != _forms(episode.spec):
            return None
        memory = torch.zeros(1, self.body.memory_size)
        values = []
        for block in zip(*(torch.from_numpy(each).split(BLOCK_ROWS) for each in episode.observations)):
            features, memories = self.body(block, None, memory)
            memory = memories[-1:]
            values.append(features @ self.output.weight[0] + self.output.bias)
        estimates = torch.cat(values).numpy()
        if episode.close == "ended":
            estimates[-1] = 0  # nothing follows, so the critic was never trained on this row
        return estimates


def _forms(spec: BehaviorSpec) -> list[tuple[tuple[int, ...], bool]]:
    return [(sensor.shape, sensor.as_bytes) for sensor in spec.sensors]


def limit_series(episode: Playthrough, sources: Mapping[str, LimitSource]) -> dict[str, np.ndarray]:
    """For each frame, by a title that gives the rule."""
    series = {}
    for name, source in sources.items():
        values = source.read(episode.observations, *episode.actions)
        if source.reads_actions:
            values = np.pad(source.change(values[:-1], values[1:]), 1)[episode.frames]
        series[f"Limit {name}, {source.limit.rule}"] = values
    return series
