"""Loading a checkpoint into an algorithm: whole if nothing has changed, and otherwise grown to fit."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import attrs
from torch import Tensor

from paceline.algorithms.base import Algorithm
from paceline.algorithms.parts.saving import CRITIC, Growth, Needs, Part
from paceline.algorithms.registry import ALGORITHMS, algorithm_class
from paceline.growth.actors import grow_actor
from paceline.growth.backbones import grow_normalizers
from paceline.growth.changes import Change
from paceline.growth.networks import grow_networks, inherit_normalizers
from paceline.growth.own_modules import have_same_modules
from paceline.growth.plan import Blueprint, GrowthPlan, plan_growth
from paceline.growth.sensors import NEW
from paceline.networks.actor import Actor
from paceline.networks.own.modules import own_modules
from paceline.run.calibration import MEASURING_STEPS, SAMPLE_STEPS, CalibrationTasks
from paceline.settings import BehaviorSettings, MovedSettings
from paceline.settings.limits import signal_names, trained_limits
from paceline.storage.saved import SavedBehavior
from paceline_envs.specs import BehaviorSpec

# A normaliser from another run weighs no more than the new run's steps. Any less, and the narrow range that a skilled
# policy keeps to would stretch its inputs faster than it can follow.
LEAST_COUNT = 1000
GREATEST_COUNT = 500_000
EXPLORING_STEPS = 50_000
LAYER_KEYS = ("num_layers", "vis_encode_type")


class Transfer:
    """Build the algorithm with `settings`, then call `load`. `changes` then says what became of each part."""

    def __init__(self, saved: SavedBehavior, spec: BehaviorSpec, settings: BehaviorSettings, resumed: bool) -> None:
        self.saved = saved
        self.resumed = resumed
        moves = (settings.moved or MovedSettings()).since(saved.settings)
        layers = self._saved_layers(settings)
        network = attrs.evolve(settings.network_settings, **layers)
        self.plan: GrowthPlan = plan_growth(saved.blueprint, Blueprint(spec, network), moves)
        self.changes = [
            Change("kept", f"{key}: {value}. The run was trained with that") for key, value in layers.items()
        ]
        self.changes += self.plan.changes
        # The checkpoint's order of signals is kept, so that reordering them in the config changes nothing.
        names = [name for name in (*saved.signals, *settings.reward_signals) if name in settings.reward_signals]
        signals = {name: settings.reward_signals[name] for name in names}
        heads = [*signals, *signal_names(settings.limits)]
        self.signals = [saved.heads.index(name) if name in saved.heads else NEW for name in heads]
        subjects = [
            [limit.subject for limit in trained_limits(each).values()] for each in (saved.limits, settings.limits)
        ]
        self.same_costs = subjects[0] == subjects[1]
        self.same_algorithm = saved.trainer_type == settings.trainer_type
        pinned = self._pinned(settings)
        self.settings = attrs.evolve(
            settings,
            network_settings=self.plan.new.network,
            reward_signals=signals,
            hyperparameters=self._with_saved_values(settings, pinned),
            pinned=pinned,
        )
        shared = getattr(self.settings.hyperparameters, "shared_critic", False)
        same_critics = heads == saved.heads and shared == saved.hyperparameter("shared_critic")
        self.same_actor = self.plan.is_identity
        self.whole = self.same_actor and self.same_algorithm and same_critics

    def _saved_layers(self, settings: BehaviorSettings) -> dict[str, Any]:
        """What the same recipes built in an earlier release, unless the config asks for something else itself."""
        if self.saved.settings.get("recipe") != settings.recipe:
            return {}
        before = {
            key: getattr(self.saved.blueprint.network, key) for key in LAYER_KEYS if key in settings.recipe_layers
        }
        return {key: value for key, value in before.items() if value != getattr(settings.network_settings, key)}

    def _pinned(self, settings: BehaviorSettings) -> list[str]:
        """A run from an earlier release resumes with what its recipe gave it then, until the config says otherwise."""
        if not (self.resumed and self.same_algorithm and self.saved.settings.get("recipe") == settings.recipe):
            return []
        return [key for key in self.saved.pinned if key not in settings.written]

    def _keeps_kind_of_critic(self, settings: BehaviorSettings) -> bool:
        """A recipe's `shared_critic` does not cost a run the critic that it has trained."""
        is_from_recipe = (
            getattr(settings.hyperparameters, "shared_critic", False) and "shared_critic" not in settings.written
        )
        is_same_run = self.resumed or self.saved.settings.get("recipe") == settings.recipe
        return is_from_recipe and is_same_run and self.same_algorithm and not self.saved.is_actor_alone

    def _with_saved_values(self, settings: BehaviorSettings, pinned: Sequence[str]) -> Any:
        saved = self.saved
        hyperparameters = settings.hyperparameters
        kept = {key: (saved.hyperparameter(key), "The run was trained with that") for key in pinned}
        before = algorithm_class(settings) if self.same_algorithm else ALGORITHMS.get(saved.trainer_type, Algorithm)
        shared = getattr(hyperparameters, "shared_critic", False)
        if self._keeps_kind_of_critic(settings):
            shared = bool(saved.hyperparameter("shared_critic"))
            kept["shared_critic"] = shared, "The run was trained with that"
        if not saved.is_actor_alone and not shared:
            for key in algorithm_class(settings).fixed_keys:
                if key in before.fixed_keys:
                    value = saved.hyperparameter(key) and not saved.hyperparameter("shared_critic")
                    kept[key] = value, "Only training from scratch changes that"
        for key, (value, reason) in kept.items():
            if value != getattr(hyperparameters, key):
                self.changes.append(Change("kept", f"{key}: {json.dumps(value)}. {reason}"))
        return attrs.evolve(hyperparameters, **{key: value for key, (value, _) in kept.items()})

    def load(self, algorithm: Algorithm) -> None:
        if self.same_actor and own_modules(algorithm.actor):
            self.same_actor = have_same_modules(algorithm.actor, self.saved.actor())
            self.whole &= self.same_actor
        state = algorithm.state_dict()
        described = algorithm.described_parts()
        parts = {name: described.get(name, Part(None, name)) for name in state}  # a plug-in may save more
        carried = {} if self.whole else self._grow(algorithm, parts)
        for name, fresh in state.items():
            if name in self.saved.parts and name not in carried and self._is_unchanged(parts[name].needs):
                stored = self.saved.parts[name]
                if fresh is None or _fits(fresh, stored):
                    are_dicts = isinstance(fresh, dict) and isinstance(stored, dict)
                    carried[name] = {**fresh, **stored} if are_dicts else stored
        if not self.resumed:
            carried = {name: each for name, each in carried.items() if parts[name].in_new_run}
        algorithm.load_state_dict((self.saved.parts if self.whole else {}) | state | carried)
        algorithm.actor.load_state_dict(carried["actor"])  # a fresh critic has a copy of its normalisers
        if not self.resumed:
            for normalizer in (each for group in algorithm.normalizers for each in group.by_sensor.values()):
                normalizer.limit_count(min(max(self.settings.max_steps, LEAST_COUNT), GREATEST_COUNT))
        self.changes[:0] = self._describe(algorithm, parts, carried)

    def _is_unchanged(self, needs: Needs) -> bool:
        return {
            Needs.NOTHING: True,
            Needs.SAME_GAME: self.plan.game_is_unchanged,
            Needs.SAME_GAME_AND_ALGORITHM: self.plan.game_is_unchanged and self.same_algorithm,
            Needs.SAME_ACTOR: self.same_actor,
            Needs.SAME_NETWORKS: self.whole,
        }[needs]

    def _grow(self, algorithm: Algorithm, parts: Mapping[str, Part]) -> dict[str, Any]:
        """The state of each part that had an ancestor."""
        networks = algorithm.networks_on_cpu()
        old = self.saved.networks(type(algorithm) if self.same_algorithm else None)
        inherit_normalizers(networks, old, self.plan)
        grown = {name: networks[name].state_dict() for name in grow_networks(networks, old, self.plan, self.signals)}
        self.changes += [change for change in self.plan.changes if change not in self.changes]
        growth = Growth(self.plan, self.signals, kept_critic=len(grown) > 1)
        for name, part in parts.items():
            if part.grow and name in self.saved.parts and (state := part.grow(self.saved.parts[name], growth)):
                grown[name] = state
        return grown

    def _describe(self, algorithm: Algorithm, parts: Mapping[str, Part], carried: Container[str]) -> Iterator[Change]:
        kept = dict.fromkeys(part.title for name, part in parts.items() if part.title and name in carried)
        fresh = dict.fromkeys(part.title for name, part in parts.items() if part.title and name not in carried)
        before = self.saved.trainer_type
        now = self.settings.trainer_type
        yield Change("kept", ", ".join(kept))
        if fresh:
            yield Change("afresh", ", ".join(fresh), CRITIC in fresh)
        if gone := [name for name in self.saved.signals if name not in self.settings.reward_signals]:
            yield Change("dropped", f"the reward signal {', '.join(gone)}")
        if gone := [name for name in trained_limits(self.saved.limits) if name not in self.settings.limits]:
            yield Change("dropped", f"the limit {', '.join(gone)}")
        if not self.same_algorithm:
            yield Change("dropped", f"what only {before} needs, now that trainer_type is {now}", True)
        if self.plan.old.spec.actions.continuous and self.saved.squashed != algorithm.squashed:
            yield Change("kept", f"continuous actions only roughly, since {before} and {now} bound them differently")

    def calibration_tasks(self, unfinished: CalibrationTasks, steps_left: int) -> CalibrationTasks:
        """`unfinished` are the checkpoint's own."""
        choices = self.plan.actions.choices
        tasks = CalibrationTasks()
        tasks.new_choices = [at for at, old in enumerate(choices) if old == NEW or old in unfinished.new_choices]
        tasks.uncalibrated = NEW in choices or unfinished.uncalibrated
        if NEW in choices:
            tasks.steps_to_explore = max(SAMPLE_STEPS, min(EXPLORING_STEPS, steps_left // 3))
        elif tasks.new_choices:
            tasks.steps_to_explore = unfinished.steps_to_explore
        if self.plan.new.network.normalize:
            was_normalized = self.plan.old.network.normalize
            tasks.steps_to_measure = unfinished.steps_to_measure if was_normalized else MEASURING_STEPS
            tasks.check_normalizers = (unfinished.check_normalizers or not self.resumed) and not tasks.steps_to_measure
        return tasks

    def opponent(self, weights: dict[str, Tensor], actor: Actor) -> dict[str, Tensor]:
        """A self-play snapshot's weights, for a network like `actor`."""
        if self.same_actor and self.same_algorithm:
            return weights
        grown = Actor(*self.plan.new, actor.squashed)
        old = self.saved.actor(weights)
        grow_normalizers(grown.body.normalizers, old.body.normalizers, self.plan)
        grow_actor(grown, old, self.plan)
        return grown.state_dict()


def _fits(own: Any, stored: Any) -> bool:
    """Whether each tensor has its like in the other tree. Plain data may differ, and may be missing."""
    if isinstance(own, Tensor) or isinstance(stored, Tensor):
        return isinstance(own, Tensor) and isinstance(stored, Tensor) and own.shape == stored.shape
    if isinstance(own, list) and any(isinstance(each, Tensor) for each in own):
        return isinstance(stored, list) and len(own) == len(stored) and all(map(_fits, own, stored))
    if isinstance(own, Mapping) and isinstance(stored, Mapping):
        unset = {key for key, value in own.items() if value is None}  # a plug-in may make a tensor on first use
        return all(_fits(own.get(key), stored.get(key)) for key in {*own, *stored} - unset)
    return True
