"""The learner's loop: take a worker's report, learn from it, and answer."""

import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from paceline.acceleration.device import find_device
from paceline.data.episodes import Episode
from paceline.monitoring import tags
from paceline.monitoring.advice import where_time_went
from paceline.monitoring.logs import LogFile
from paceline.monitoring.statistics import Statistics
from paceline.monitoring.timers import Timers
from paceline.monitoring.writers.choosing import default_writers
from paceline.run.building import Built, build, check_memory
from paceline.run.callbacks.base import Callback
from paceline.run.callbacks.choosing import configured_callbacks
from paceline.run.callbacks.group import CallbackGroup
from paceline.run.callbacks.targets import Targets
from paceline.run.completion import Completion
from paceline.run.curriculum import Curriculum, TrainingProgress
from paceline.run.diagnosing import Diagnosing
from paceline.run.evaluation import PeriodicEvaluator
from paceline.run.fleet import DesiredState, Fleet, env_options
from paceline.run.learner import Learner
from paceline.run.saving import RunSaver
from paceline.run.self_play.fixed import FixedOpponents
from paceline.run.self_play.pool import OpponentPool
from paceline.run.self_play.strength import StrengthChecks
from paceline.run.self_play.turns import Role, SelfPlay
from paceline.settings import RunSettings
from paceline.settings.plugins import load_class
from paceline.settings.starting import chosen_lessons
from paceline.storage.folder import RunFolder, listed_steps, read_status
from paceline.storage.start import Start, check_source_run
from paceline.workers.messages import BehaviorTeam, PolicyAssignment, RolloutSettings, WorkerExit, WorkerReport
from paceline_envs.env import Aggregation, Sampler
from paceline_envs.errors import EnvStopped
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2  # on Windows a wait cannot be interrupted, so signals are noticed between waits
SETTLED_REQUESTS = 2000  # by now a game has usually shown all its behaviours and statistics


class TrainingRun:
    def __init__(
        self,
        settings: RunSettings,
        start: Start,
        folder: RunFolder,
        fleet: Fleet,
        stopping: threading.Event,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.settings = settings
        self.start = start
        self.folder = folder
        self.fleet = fleet
        self.stopping = stopping
        if settings.torch_settings.device:
            find_device(settings.torch_settings.device)  # an error now, and not after Play is pressed
        for name in settings.plugged_classes():
            load_class(name)  # likewise
        torch.manual_seed(settings.env_settings.seed)
        self.timers = Timers()
        self.curriculum = Curriculum(settings.environment_parameters)
        self.self_play = SelfPlay()
        self.learners: dict[str, Learner] = {}
        targets = Targets(self.learners, self.curriculum, lambda name: self.saver.best[name].excesses())
        self.callbacks = CallbackGroup(self, [targets, *configured_callbacks(settings), *callbacks], stopping)
        self.checks = Diagnosing(folder, self.curriculum, self.self_play)
        self.statistics = Statistics([*default_writers(settings, folder, self.timers), self.checks.writer])
        self.saver = RunSaver(folder, start, self.curriculum, self.self_play, self.callbacks, self.timers)
        self.checkpoints = self.saver.checkpoints
        if start.resume:
            self.saver.resume_lessons_and_turn()
        self.curriculum.start_in(chosen_lessons(settings.checkpoint_settings.lesson, settings.environment_parameters))
        self.completion = Completion(settings, listed_steps(read_status(folder.path)) if start.resume else {})
        options = env_options(settings, fleet.size, folder)
        self.evaluator = PeriodicEvaluator(options, folder, self.checkpoints, self.statistics, stopping, fleet.pool)
        self.evaluator.on_judged = lambda name: self.saver.best[name].leave_to_evaluation()
        self.log_file = LogFile()
        self.rollout_settings: dict[str, RolloutSettings] = {}
        self.policy_versions = itertools.count()
        self.fixed_opponents = FixedOpponents(self.self_play, self.policy_versions)
        submit = fleet.evaluate if fleet.by_hand else self.evaluator.submit
        self.strength = StrengthChecks(self.self_play, self.learners, self.evaluator.options, submit, fleet.repeatable)
        self.saver.strength_of = self.strength.state_of
        self.resets = 0
        self.requests = 0
        self.worker_seconds = [0.0, 0.0, 0.0]  # in the game, acting, waiting for the learner

    def train(self) -> dict[str, Path]:
        with ExitStack() as closing:
            closing.enter_context(self.log_file)
            closing.callback(self._name_best_models)
            closing.callback(self._summarize_time)
            closing.callback(self.checks.save_episodes)
            closing.callback(self.statistics.close)
            closing.callback(self.checkpoints.close)
            closing.callback(self.evaluator.close)
            closing.callback(self.fleet.pool.close)
            self.curriculum.announce(self.curriculum.lessons)
            self.callbacks.start()
            try:
                self._play()
            except Exception:
                self.saver.save(self.learners.values(), final=True)
                raise
            if self.stopping.is_set() and not self.start.inference:
                logger.info("Learning was interrupted. Saving the models; use --resume to carry on.")
            elif self._finished():
                self.completion.explain(self.learners)
            self.saver.save(self.learners.values(), final=True)
            self.fleet.pool.close()
            self._evaluate_last()
        self.checkpoints.confirm()
        self.callbacks.end()
        return {name: self.folder.model_path(name) for name in self.learners}

    def stop(self) -> None:
        self.stopping.set()

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        for name, value in parameters.items():
            if self.curriculum.set_parameter(name, value):
                self._show_lessons()

    def _show_lessons(self) -> None:
        for learner in self.learners.values():
            learner.show(self.curriculum.gauges())

    def _finished(self) -> bool:
        return not self.start.inference and self.completion.is_complete(self.learners)

    def _play(self) -> None:
        for index in range(self.fleet.size):
            self.fleet.command(index, self._desired())
        while not self.stopping.is_set() and not self._finished():
            with self.timers("wait_for_workers"):
                received = self.fleet.receive(POLL_SECONDS)
            self.evaluator.collect()
            if received is None:
                continue
            index, message = received
            if isinstance(message, WorkerExit):
                if self.fleet.by_hand and isinstance(message.error, EnvStopped):
                    self.saver.save(self.learners.values(), final=True)
                if self.stopping.is_set() or not self.fleet.recover(index, message):
                    return
            else:
                self._meet(message.new_teams)
                self._learn(index, message)
            with self.timers("publish_policies"):
                self.fleet.command(index, self._desired())

    def _desired(self) -> DesiredState:
        def assignment(team: BehaviorTeam) -> PolicyAssignment:
            if team.behavior in self.self_play.pools:
                return self.fixed_opponents.assignment(team) or self.self_play.assignment(team)
            return PolicyAssignment(self.learners[team.behavior].policy)

        lesson = self.curriculum.changes
        parameters = self.curriculum.samplers() | self.fixed_opponents.parameters()
        return DesiredState(self.rollout_settings, assignment, parameters, lesson, self.self_play.match, self.resets)

    def _meet(self, teams: Mapping[BehaviorTeam, BehaviorSpec]) -> None:
        """The disk changes only once all of them have been built, so a refusal leaves it as it was."""
        built = {}
        if teams:
            check_source_run(self.start, self.settings, {team.behavior for team in teams})
        for (name, _), spec in sorted(teams.items()):
            if name not in self.learners and name not in built:
                with self.timers("build_networks"):
                    built[name] = build(name, spec, self.settings, self.start, self.folder, self.fleet.size)
        if built:
            if not self.start.inference:
                known = {name: learner.algorithm for name, learner in self.learners.items()}
                check_memory(known | {name: each.algorithm for name, each in built.items()})
            self.folder.begin(self.start.paths_to_delete, self.start.imported)
            self.folder.write_configuration(self.settings)
            self.log_file.path = None if self.start.inference else self.folder.log_path
        for team in sorted(teams):
            if team.behavior not in self.learners:
                self._add_learner(team.behavior, built[team.behavior])
            if team.behavior in self.self_play.pools:
                self.self_play.join(team)
            self.rollout_settings[team.behavior] = self._rollout_settings(self.learners[team.behavior])

    def _add_learner(self, name: str, built: Built) -> None:
        algorithm = built.algorithm
        settings = built.algorithm.settings
        inference = self.start.inference
        algorithm.stopping = self.stopping
        algorithm.backend.helpers.playing = self.fleet.playing
        learner = self.learners[name] = Learner(name, algorithm, self.statistics, self.policy_versions, inference)
        learner.step = built.step
        learner.calibration.tasks = built.calibration
        learner.initialized = built.initialized
        if built.origin and built.origin.state.get("leash"):
            learner.clone_limit.attach(built.step)
        resumed = built.origin is not None and built.origin.resumed
        best = self.saver.join(learner)
        if resumed:
            self.saver.resume(learner, built)
        if settings.self_play:
            pool = self.self_play.pools[name] = OpponentPool(learner)
            if built.self_play:
                (pool.load_state_dict if resumed else pool.inherit)(built.self_play)
        is_same_game = resumed and built.keeps_replay
        self.strength.join(learner, built.origin.state.get("strength") if built.origin and is_same_game else None)
        if settings.evaluation and self.fleet.by_hand:
            logger.warning("%s is not evaluated: that needs a second copy of the game, so a build (--env).", name)
        if resumed and built.origin and not inference:
            will_evaluate = settings.evaluation is not None and not self.fleet.by_hand
            best.resume(built.origin.state, not built.keeps_replay, will_evaluate)
        if not inference:
            self.checks.join(learner, resumed, from_scratch=not built.initialized)
        self.statistics.describe(name, settings, learner.step)
        if learner.training:
            learner.limit_watch.announce(algorithm.earlier_steps + learner.step)
        learner.show(self.curriculum.gauges())
        learner.on_summary = self.callbacks.summarize
        self.callbacks.meet(name, learner.step)

    def _rollout_settings(self, learner: Learner) -> RolloutSettings:
        algorithm = learner.algorithm
        settings = learner.settings
        teams = sum(team.behavior == learner.name for team in self.self_play.teams) or 1
        if self.self_play.learns_from_both_sides(learner.name):
            teams = 1  # the algorithm's pace counts the opponents' decisions already
        pace = self.fleet.share_out(algorithm.pace(self.fleet.repeatable), settings, teams)
        deterministic = settings.network_settings.deterministic
        threads = self.fleet.acting_threads(settings, algorithm.spec)
        return RolloutSettings(pace, settings.time_horizon, algorithm.with_mates, deterministic, threads)

    def _learn(self, index: int, report: WorkerReport) -> None:
        self._record(index, report)
        self.completion.hear(
            [*report.entropies, *(team.behavior for team in (*report.opponent_steps, *report.new_teams))]
        )
        episodes: dict[str, list[Episode]] = defaultdict(list)
        ratings: dict[str, list[float]] = defaultdict(list)
        for batch in report.batches:
            learner = self.learners[batch.team.behavior]
            role = self.self_play.role(batch)
            if role is not Role.LEARNING:
                with self.timers("learn"):
                    learner.learn_from_opponent(batch, index, role is Role.LATEST_OPPONENT)
                continue
            if learner.training and learner.passes(learner.settings.checkpoint_interval, batch.steps):
                self.saver.save([learner])
            evaluation = learner.settings.evaluation if learner.training else None
            evaluation_due = evaluation and learner.passes(evaluation.interval, batch.steps)
            was_training = learner.training
            with self.timers("learn"):
                experience, ended = learner.learn(batch, index)
            if was_training and not learner.training:
                self._retire(learner)
            episodes[learner.name] += ended
            self.saver.best[learner.name].add_limit_values(experience.limit_values)
            ratings[learner.name] += self._rate(learner, self.fixed_opponents.take_own(learner, ended))
            self.strength.observe(batch, ended)
            if was_training:
                with self.timers("check_game"):
                    self.checks.observe(learner, batch, experience, ended)
            if evaluation_due and learner.training:
                self._evaluate(learner)
        for name, best in self.saver.best.items():
            if self.learners[name].training and self._is_judged_by_play(name):
                best.observe(episodes[name], report.statistics, ratings[name])
        must_reset = self.self_play.follow(report)
        self.fixed_opponents.advance(report)
        self.strength.advance(self._unscripted_parameters, wait=self.fleet.repeatable and not self.fleet.by_hand)
        self.curriculum.observe(episodes, report.statistics, report.lesson)
        passed = self.curriculum.advance(self._progress(), report.requests) if self.curriculum.criteria else []
        if must_reset or any(criteria.require_reset for criteria in passed):
            self.resets += 1
        if passed:
            self.checks.lesson_changed()
            self._show_lessons()
            self.saver.save(self.learners.values())
            self.checkpoints.wait()  # no game may be in a lesson that a resumed run would not know of

    def _unscripted_parameters(self) -> dict[str, Sampler]:
        return self.curriculum.samplers() | self.fixed_opponents.parameters(scripted=False)

    def _is_judged_by_play(self, name: str) -> bool:
        """A rating also falls when another behaviour improves, and drifts when the opponent is the policy itself."""
        pools = self.self_play.pools
        return name not in pools or (len(pools) == 1 and not self.self_play.learns_from_both_sides(name))

    def _retire(self, learner: Learner) -> None:
        """It has just reached `max_steps` or its target."""
        if not learner.updated and not learner.met_target and learner.settings.max_steps:
            logger.warning(
                "%s reached max_steps before an update was due, so it has learned nothing in this run. Raise "
                "max_steps, or lower buffer_size (for SAC, buffer_init_steps).",
                learner.name,
            )
        if not self._finished():
            logger.info("%s has finished. It plays on without learning until the others have.", learner.name)
            self.saver.save([learner])

    def _progress(self) -> dict[str, TrainingProgress]:
        ratings = {name: pool.rating.value for name, pool in self.self_play.pools.items()}
        return {
            name: TrainingProgress(learner.step / max(1, learner.settings.max_steps), ratings.get(name))
            for name, learner in self.learners.items()
        }

    def _record(self, index: int, report: WorkerReport) -> None:
        spent = report.game_seconds, report.acting_seconds, report.waiting_seconds
        for place, (name, seconds) in enumerate(zip(("game", "acting", "waiting_for_learner"), spent)):
            self.timers.add(("workers", name), seconds, report.requests, parallel=True)
            self.worker_seconds[place] += seconds
        for name, entropies in report.entropies.items():
            self.statistics.add(name, tags.ENTROPY, entropies)
        grouped: dict[tuple[str, Aggregation], list[float]] = defaultdict(list)
        for tag, value, aggregation in report.statistics:
            if index == 0 or aggregation != Aggregation.MOST_RECENT:
                grouped[tag, aggregation].append(value)
        for ((tag, aggregation), values), name in itertools.product(grouped.items(), self.learners):
            self.statistics.add(name, tag, values, aggregation)
        self.checks.note_statistics(report.statistics)
        if self.requests < SETTLED_REQUESTS:
            self.requests += report.requests
            if self.requests >= SETTLED_REQUESTS:
                self.curriculum.warn_of_unknown_names(self.learners, self.checks.game_statistics)

    def _rate(self, learner: Learner, episodes: list[Episode]) -> list[float]:
        """The rating after each game that was decided."""
        if learner.name not in self.self_play.pools:
            return []
        decided = [episode for episode in episodes if episode.result is not None]
        ratings = [self.self_play.rate(learner.name, each.match, each.result or 0.0) for each in decided]
        self.statistics.add(learner.name, tags.RATING, ratings)
        return ratings

    def _evaluate(self, learner: Learner) -> None:
        if learner.settings.evaluation and not self.fleet.by_hand:
            self.evaluator.begin(
                learner.name, self.learners, self.curriculum, self.self_play.teams, self.saver.state(learner)
            )

    def _evaluate_last(self) -> None:
        self.evaluator.collect(wait=True)
        if self._finished() and not self.stopping.is_set():
            for learner in self.learners.values():
                self._evaluate(learner)
            self.evaluator.collect(wait=True)
            if not self.fleet.by_hand:
                self.strength.finish(self._unscripted_parameters())

    def _name_best_models(self) -> None:
        for learner in self.learners.values() if not self.start.inference else ():
            learner.limit_watch.conclude(learner.recent_rewards)
        for line in self.saver.closing_lines():
            logger.warning("%s", line)

    def _summarize_time(self) -> None:
        if self.folder.begun and not self.start.inference:
            self.timers.save(self.folder.logs / "timers.json")
        game, acting, waiting = self.worker_seconds
        for line in where_time_went(game, acting, waiting, self.settings):
            logger.info("%s", line)
