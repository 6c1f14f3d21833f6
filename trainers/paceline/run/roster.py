"""The behaviours of a run: meeting them, saying how they are played, and saving them together."""

import itertools
import logging
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from paceline.acceleration.cores import available_cores
from paceline.acceleration.device import choose_tuning
from paceline.export.models import unity_model
from paceline.monitoring.statistics import Statistics
from paceline.monitoring.timers import Timers
from paceline.networks.body import has_images
from paceline.rollout.messages import BehaviorTeam, Pace, PolicyAssignment, RolloutSettings
from paceline.run.curriculum import Curriculum, TrainingProgress
from paceline.run.fleet import DesiredState, Fleet
from paceline.run.learner import Learner, algorithm_class, as_ours
from paceline.run.self_play import OpponentPool, SelfPlay
from paceline.settings import RunSettings
from paceline.storage.archive import read_checkpoint
from paceline.storage.checkpoints import Checkpoints, initial_checkpoint
from paceline.storage.folder import LATEST, RunFolder
from paceline.storage.restoring import initialize, restore, warn_of_dimmed_grids, with_stored_critics
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

HEAVY_ENCODERS = ("resnet", "nature_cnn", "match3")


class Roster:
    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        fleet: Fleet,
        statistics: Statistics,
        timers: Timers,
        stopping: threading.Event,
    ) -> None:
        self.settings, self.folder, self.fleet = settings, folder, fleet
        self.statistics, self.timers, self.stopping = statistics, timers, stopping
        self.checkpoints = Checkpoints(folder)
        self.curriculum, self.self_play = Curriculum(settings.environment_parameters), SelfPlay()
        self.learners: dict[str, Learner] = {}
        self.rollout_settings: dict[str, RolloutSettings] = {}
        self.teams: set[BehaviorTeam] = set()
        self.versions = itertools.count()
        self.resets = 0
        if settings.checkpoint_settings.resume:
            self._resume_lessons_and_turn()

    def finished(self) -> bool:
        inference = self.settings.checkpoint_settings.inference
        return bool(self.learners) and not inference and not any(each.training for each in self.learners.values())

    def meet(self, team: BehaviorTeam, spec: BehaviorSpec) -> None:
        if team in self.teams:
            return
        self.teams.add(team)
        if team.behavior not in self.learners:
            with self.timers("build_networks"):
                self._build(team.behavior, spec)
        if team.behavior in self.self_play.pools:
            self.self_play.join(team)
        self.rollout_settings[team.behavior] = self._rollout_settings(self.learners[team.behavior])

    def desired(self) -> DesiredState:
        def assignment(team: BehaviorTeam) -> PolicyAssignment:
            if team.behavior in self.self_play.pools:
                return self.self_play.assignment(team)
            return PolicyAssignment(self.learners[team.behavior].policy)

        lesson, parameters = self.curriculum.changes, self.curriculum.samplers()
        return DesiredState(
            self.rollout_settings.__getitem__, assignment, parameters, lesson, self.self_play.match, self.resets
        )

    def progress(self) -> dict[str, TrainingProgress]:
        ratings = {name: opponent_pool.rating.value for name, opponent_pool in self.self_play.pools.items()}
        return {
            name: TrainingProgress(learner.step / max(1, learner.settings.max_steps), ratings.get(name))
            for name, learner in self.learners.items()
        }

    def state(self, learner: Learner) -> dict[str, Any]:
        opponent_pool = self.self_play.pools.get(learner.name)
        run = self.curriculum.state_dict() | self.self_play.state_dict()
        return learner.state_dict() | {"self_play": opponent_pool and opponent_pool.state_dict(), "run": run}

    def save(self, learners: Iterable[Learner], final: bool = False) -> None:
        names = {learner.name for learner in learners}
        if names & self.self_play.pools.keys():  # their ratings only make sense together
            names |= self.self_play.pools.keys()
        for name in [] if self.settings.checkpoint_settings.inference else sorted(names):
            learner = self.learners[name]
            with self.timers("save_checkpoints"):
                self.checkpoints.save(
                    name,
                    learner.step,
                    self.state(learner),
                    unity_model(learner.algorithm.actor_on_cpu()),
                    learner.settings.keep_checkpoints,
                    fmean(learner.recent_rewards) if learner.recent_rewards else None,
                    final,
                    learner.algorithm.replay_state(),
                )

    def _build(self, name: str, spec: BehaviorSpec) -> None:
        settings, start = self.settings.for_behavior(name), self.settings.checkpoint_settings
        spec = replace(spec, package=self.settings.env_settings.unity_package or spec.package)
        state = self.checkpoints.load(name) if start.resume else None
        donor = initial_checkpoint(self.settings, name) if state is None else None
        if donor:
            state = read_checkpoint(donor)
        if state is not None:
            settings = with_stored_critics(settings, state, name)
            warn_of_dimmed_grids(spec, state, name)
        local_workers = 0 if self.settings.env_settings.ray else len(self.fleet.worker_settings)
        tuning = choose_tuning(self.settings.torch_settings, spec, settings, local_workers)
        tuning.apply()
        algorithm = algorithm_class(settings.trainer_type)(spec, settings, tuning)
        algorithm.stopping = self.stopping
        learner = Learner(name, algorithm, self.statistics, self.versions, start.inference)
        state = self._load(learner, state, donor)
        if settings.self_play:
            self.self_play.pools[name] = OpponentPool(learner)
            if state and state.get("self_play"):
                self.self_play.pools[name].load_state_dict(state["self_play"])
        if settings.evaluation and self.fleet.by_hand:
            logger.warning("%s is not evaluated: that needs a second copy of the game, so a build (--env).", name)
        self.learners[name] = learner
        self.statistics.describe(name, settings, learner.step)
        learner.show(self.curriculum.gauges())
        self.folder.write_configuration(self.settings)

    def _load(self, learner: Learner, state: dict[str, Any] | None, donor: Path | None) -> dict[str, Any] | None:
        """Give a new learner its starting weights. Returns the checkpoint that it resumes from, in our form."""
        name, algorithm, start = learner.name, learner.algorithm, self.settings.checkpoint_settings
        if state is not None and donor:
            logger.info("Initializing %s from %s.", name, donor)
            initialize(algorithm, as_ours(state, donor, algorithm), donor)
            return None
        if state is not None:
            state = as_ours(state, self.folder.behavior_folder(name) / LATEST, algorithm)
            restore(algorithm, state, name)
            learner.step = state["step"]
            keeps_replay = getattr(algorithm.hyperparameters, "save_replay_buffer", False) and not start.inference
            algorithm.resume(learner.step, self.checkpoints.load_replay(name) if keeps_replay else None)
            torch.manual_seed(self.settings.env_settings.seed + learner.step)
            logger.info("Resuming training from step %d.", learner.step)
        elif start.resume:
            logger.warning("This run has no checkpoint of %s, so it starts at step 0.", name)
        elif start.inference:
            logger.warning("%s plays with random weights. Add --resume or --initialize-from to load some.", name)
        return state

    def _rollout_settings(self, learner: Learner) -> RolloutSettings:
        """The algorithm's pace, shared out among the workers. Opponents' decisions come on top."""
        algorithm, settings, workers = learner.algorithm, learner.settings, len(self.fleet.worker_settings)
        teams = sum(team.behavior == learner.name for team in self.self_play.teams) or 1
        whole = algorithm.pace(self.fleet.repeatable)
        report_every, lag = (max(1, count * teams // workers) for count in (whole.report_every, whole.lag))
        # Many workers would otherwise flood the learner with tiny reports.
        report_every = max(report_every, min(whole.report_every, lag // 4))
        pace = Pace(report_every, lag, whole.covers_bursts) if settings.threaded else Pace(report_every, 0)
        network = settings.network_settings
        heavy = network.vis_encode_type in HEAVY_ENCODERS and has_images(algorithm.spec.sensors)
        threads = (
            max(1, min(4, available_cores() // (2 * workers))) if heavy and not self.settings.env_settings.ray else 1
        )
        return RolloutSettings(pace, settings.time_horizon, algorithm.with_mates, network.deterministic, threads)

    def _resume_lessons_and_turn(self) -> None:
        state = self.checkpoints.load_run_state()
        if state is None:  # a folder that ML-Agents wrote has its lessons in the status file
            from paceline.storage.mlagents.checkpoints import upstream_lessons

            lessons = upstream_lessons(self.folder.path)
            state = {"lessons": {name: {"lesson": lesson} for name, lesson in lessons.items()}}
        self.curriculum.load_state_dict(state)
        self.self_play.load_state_dict(state)
