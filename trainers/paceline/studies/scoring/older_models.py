"""A model from before the game grew. It is shown the observations that it had, and leaves the new actions at 0."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal

import numpy as np

from paceline.growth.actions import match_actions
from paceline.growth.sensors import NEW, match_sensors
from paceline.inference.playback import Decision, Policy
from paceline.settings import MovedSettings
from paceline.studies.models import ModelSet
from paceline_envs.errors import PacelineError, naming
from paceline_envs.specs import BehaviorSpec, SensorSpec, plain_name

KINDS: dict[int, Literal["vector", "entities", "image"]] = {1: "vector", 2: "entities", 3: "image"}  # by axes


def fitted(policy: Policy, models: ModelSet, behavior: str, spec: BehaviorSpec, moved: MovedSettings) -> Policy:
    """`moved` is what a later run's config says of the values that are not where they were."""
    if policy.fits(spec):
        return policy
    # A model alone does not name its sensors.
    old = BehaviorSpec(tuple(SensorSpec("", shape, KINDS[len(shape)]) for shape in policy.shapes), policy.actions)
    for saved in models.checkpoints:
        if saved.behavior == behavior and policy.fits(saved.actor.spec):
            old = saved.actor.spec
            moved = moved.since(saved.state.get("settings", {}))
    with naming(policy.name):
        return OlderPolicy(policy, old, spec, moved)


class OlderPolicy(Policy):
    """Has today's observations and actions. It refuses a game that has lost anything that the model uses."""

    def __init__(self, policy: Policy, old: BehaviorSpec, new: BehaviorSpec, moved: MovedSettings) -> None:
        self.policy = policy
        self.name = policy.name
        self.memory_size = policy.memory_size
        self.shapes = [sensor.shape for sensor in new.sensors]
        self.actions = new.actions
        unread = {plain_name(sensor.name) for sensor in old.sensors if sensor.role == "training"}
        sensors = [replace(each, role="training") if plain_name(each.name) in unread else each for each in new.sensors]
        self.sensor_matches, changes = match_sensors(old.sensors, sensors, moved.observations, moved.ray_tags)
        self.action_match, action_changes = match_actions(old.actions, new.actions, moved)
        lost = [change.what for change in (*changes, *action_changes) if change.costs_skill]
        lost += [
            f"the resolution of '{sensors[index].name}'"
            for index, match in self.sensor_matches.items()
            if sensors[index].kind == "image" and sensors[index].shape[1:] != old.sensors[match.old].shape[1:]
        ]
        if lost:
            raise PacelineError(
                f"It does not fit the game, which has lost or changed: {'; '.join(lost)}. The game has "
                f"{new.describe()}. The model has {old.describe()}. To play each model in its own build, give --env "
                "once for each."
            )
        self.changes = [change.what for change in changes]
        if old.actions != new.actions:
            self.changes.append("the new actions stay at 0, and new choices are never taken")

    def act(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray | None = None, memory: np.ndarray | None = None
    ) -> Decision:
        count = len(observations[0])
        if allowed is None:
            allowed = np.ones((count, self.actions.choices), bool)
        old_allowed = np.ones((count, self.policy.actions.choices), bool)
        places, origins = _pairs(self.action_match.choices)
        old_allowed[:, origins] = allowed[:, places]
        decision = self.policy.act(self._old_observations(observations), old_allowed, memory)
        continuous = np.zeros((count, self.actions.continuous), np.float32)
        places, origins = _pairs(self.action_match.continuous)
        continuous[:, places] = decision.continuous[:, origins]
        discrete = np.zeros((count, len(self.actions.branches)), np.int64)
        places, origins = _pairs(self.action_match.branches)
        discrete[:, places] = decision.discrete[:, origins]
        for branch, end in enumerate(accumulate(self.actions.branches)):  # the game may allow only what is new
            legal = allowed[:, end - self.actions.branches[branch] : end]
            is_legal = legal[np.arange(count), discrete[:, branch]]
            discrete[:, branch] = np.where(is_legal, discrete[:, branch], legal.argmax(1))
        return Decision(continuous, discrete, decision.memory)

    def _old_observations(self, observations: Sequence[np.ndarray]) -> list[np.ndarray]:
        count = len(observations[0])
        arrays = [np.zeros((count, *shape), np.float32) for shape in self.policy.shapes]
        for index, match in self.sensor_matches.items():
            values = observations[index]
            old = arrays[match.old] = np.zeros_like(arrays[match.old], values.dtype)
            places, origins = _pairs(match.values)
            if values.ndim == 3:  # Unity too drops the entities that a sensor has no room for
                room = min(values.shape[1], old.shape[1])
                old[:, :room, origins] = values[:, :room, places]
            elif places:
                old[:, origins] = values[:, places]
        return arrays


def _pairs(sources: Sequence[int]) -> tuple[list[int], list[int]]:
    """Where each thing that the model had is today, and where it was."""
    places = [place for place, source in enumerate(sources) if source != NEW]
    return places, [sources[place] for place in places]
