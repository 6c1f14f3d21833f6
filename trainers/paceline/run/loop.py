"""The learner's loop: take a worker's report, learn from it, and answer."""

import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from paceline.acceleration.cores import available_cores
from paceline.acceleration.device import choose_tuning, find_device
from paceline.export.models import unity_model
from paceline.rollout.messages import Brief, Ended, Pace, Report, Role, Seat
from paceline.run import tags
from paceline.run.advice import where_time_went
from paceline.run.checkpoints import Checkpoints, initial_checkpoint, read_checkpoint
from paceline.run.curriculum import Curriculum, Standing
from paceline.run.episodes import Episode
from paceline.run.evaluation import Evaluator
from paceline.run.fleet import Directions, Fleet, env_options
from paceline.run.folder import LATEST, RunFolder
from paceline.run.learner import Learner, algorithm_class, as_ours
from paceline.run.restoring import initialize, restore
from paceline.run.self_play import Bench, League
from paceline.run.statistics import Statistics
from paceline.run.timers import Timers
from paceline.run.writers import default_writers
from paceline.settings import RunSettings
from paceline_envs.env import Aggregation
from paceline_envs.errors import EnvStopped
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

GLANCE_SECONDS = 0.2  # on Windows a wait cannot be interrupted, so signals are noticed between waits
HEAVY_ENCODERS = ("resnet", "nature_cnn", "match3")
SETTLED_REQUESTS = 2000  # by now a game has usually shown all its behaviours and statistics


class Run:
    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        fleet: Fleet,
        stopping: threading.Event,
        writers: Iterable[object] = (),
    ) -> None:
        self.settings, self.folder, self.fleet, self.stopping = settings, folder, fleet, stopping
        if settings.torch_settings.device:
            find_device(settings.torch_settings.device)  # an error now, and not after Play is pressed
        torch.manual_seed(settings.env_settings.seed)
        self.timers, writers = Timers(), list(writers)
        for writer in writers:
            if hasattr(writer, "stopping"):
                writer.stopping = stopping
        self.checkpoints = Checkpoints(folder)
        self.curriculum, self.league = Curriculum(settings.environment_parameters), League()
        if settings.checkpoint_settings.resume:
            self._resume_lessons_and_turn()
        self.statistics = Statistics([*default_writers(settings, folder, self.timers), *writers])
        options = env_options(settings, len(fleet.plans), folder.logs)
        self.evaluator = Evaluator(options, folder, self.checkpoints, self.statistics, stopping)
        self.learners: dict[str, Learner] = {}
        self.briefs: dict[str, Brief] = {}
        self.seats: set[Seat] = set()
        self.versions = itertools.count()
        self.resets = self.requests = 0
        self.game_statistics: set[str] = set()
        self.worker_seconds = [0.0, 0.0, 0.0]  # in the game, acting, waiting for the learner

    def train(self) -> dict[str, Path]:
        with ExitStack() as closing:
            closing.callback(self._summarize_time)
            closing.callback(self.statistics.close)
            closing.callback(self.checkpoints.close)
            closing.callback(self.evaluator.close)
            closing.callback(self.fleet.pool.close)
            self.folder.write_configuration(self.settings)
            self.curriculum.announce(self.curriculum.lessons)
            try:
                self._play()
            except Exception:
                self._save(self.learners.values(), final=True)
                raise
            if self.stopping.is_set() and not self.settings.checkpoint_settings.inference:
                logger.info("Stopping: saving the models. Use --resume to carry on.")
            self._save(self.learners.values(), final=True)
            self.fleet.pool.close()
            self._evaluate_last()
        return {name: self.folder.model_path(name) for name in self.learners}

    def _play(self) -> None:
        for index in range(len(self.fleet.plans)):
            self.fleet.direct(index, self._directions())
        while not self.stopping.is_set() and not self._finished():
            with self.timers("wait_for_workers"):
                mail = self.fleet.receive(GLANCE_SECONDS)
            self.evaluator.collect()
            if mail is None:
                continue
            index, message = mail
            if isinstance(message, Ended):
                if self.fleet.by_hand and isinstance(message.error, EnvStopped):
                    self._save(self.learners.values(), final=True)
                if self.stopping.is_set() or not self.fleet.recover(index, message):
                    return
            else:
                self._hear(index, message)
            with self.timers("publish_policies"):
                self.fleet.direct(index, self._directions())

    def _finished(self) -> bool:
        inference = self.settings.checkpoint_settings.inference
        return bool(self.learners) and not inference and not any(each.training for each in self.learners.values())

    def _hear(self, index: int, report: Report) -> None:
        for seat, spec in sorted(report.met.items()):
            self._meet(seat, spec)
        self._record(index, report)
        episodes: dict[str, list[Episode]] = defaultdict(list)
        for chunk in report.chunks:
            learner = self.learners[chunk.seat.behavior]
            if learner.training and learner.passes(learner.settings.checkpoint_interval, chunk.steps):
                self._save([learner])
            evaluation = learner.settings.evaluation if learner.training else None
            evaluation_due = evaluation and learner.passes(evaluation.interval, chunk.steps)
            with self.timers("learn"):
                ended = learner.learn(chunk, index)
            episodes[learner.name] += ended
            self._rate(learner, ended)
            if evaluation_due and learner.training:
                self._evaluate(learner)
        team_changed = self.league.advance(report.opponent_steps)
        self.curriculum.observe(episodes, report.statistics, report.lesson)
        passed = self.curriculum.advance(self._standings(), report.requests) if self.curriculum.criteria else []
        self.resets += team_changed or any(criteria.require_reset for criteria in passed)
        if passed:
            for learner in self.learners.values():
                learner.gauges |= self.curriculum.gauges()
            self._save(self.learners.values())
            self.checkpoints.wait()  # no game may be in a lesson that a resumed run would not know of

    def _meet(self, seat: Seat, spec: BehaviorSpec) -> None:
        if seat in self.seats:
            return
        logger.info("Connected new brain: %s?team=%d", *seat)
        self.seats.add(seat)
        if seat.behavior not in self.learners:
            with self.timers("build_networks"):
                self._build(seat.behavior, spec)
        if seat.behavior in self.league.benches:
            self.league.join(seat)
        self.briefs[seat.behavior] = self._brief(self.learners[seat.behavior])

    def _build(self, name: str, spec: BehaviorSpec) -> None:
        settings, start = self.settings.for_behavior(name), self.settings.checkpoint_settings
        local_workers = 0 if self.settings.env_settings.ray else len(self.fleet.plans)
        tuning = choose_tuning(self.settings.torch_settings, spec, settings, local_workers)
        tuning.apply()
        algorithm = algorithm_class(settings.trainer_type)(spec, settings, tuning)
        algorithm.stopping = self.stopping
        learner = Learner(name, algorithm, self.statistics, self.versions, start.inference)
        state = self.checkpoints.load(name) if start.resume else None
        if state is not None:
            state = as_ours(state, self.folder.behavior_folder(name) / LATEST, algorithm)
            restore(algorithm, state, name)
            learner.step = state["step"]
            keeps_replay = getattr(settings.hyperparameters, "save_replay_buffer", False) and not start.inference
            algorithm.resume(learner.step, self.checkpoints.load_replay(name) if keeps_replay else None)
            torch.manual_seed(self.settings.env_settings.seed + learner.step)
            logger.info("Resuming training from step %d.", learner.step)
        elif path := initial_checkpoint(self.settings, name):
            logger.info("Initializing %s from %s.", name, path)
            initialize(algorithm, as_ours(read_checkpoint(path), path, algorithm), path)
        elif start.resume:
            logger.warning("This run has no checkpoint of %s, so it starts at step 0.", name)
        elif start.inference:
            logger.warning("%s plays with random weights. Add --resume or --initialize-from to load some.", name)
        if settings.self_play:
            self.league.benches[name] = Bench(learner)
            if state and state.get("self_play"):
                self.league.benches[name].load_state_dict(state["self_play"])
        if settings.evaluation and self.fleet.by_hand:
            logger.warning("%s is not evaluated: that needs a second copy of the game, so a build (--env).", name)
        learner.gauges |= self.curriculum.gauges()
        self.learners[name] = learner
        self.statistics.describe(name, settings, learner.step)
        self.folder.write_configuration(self.settings)

    def _brief(self, learner: Learner) -> Brief:
        """The algorithm's pace, shared out among the workers. Opponents' decisions come on top."""
        algorithm, settings, workers = learner.algorithm, learner.settings, len(self.fleet.plans)
        teams = sum(seat.behavior == learner.name for seat in self.league.seats) or 1
        whole = algorithm.pace(self.fleet.repeatable)
        report_every, lag = (max(1, count * teams // workers) for count in (whole.report_every, whole.lag))
        pace = Pace(report_every, lag, whole.covers_bursts) if settings.threaded else Pace(report_every, 0)
        network = settings.network_settings
        heavy = network.vis_encode_type in HEAVY_ENCODERS and any(s.kind == "image" for s in algorithm.spec.sensors)
        threads = max(1, min(4, available_cores() // (2 * workers))) if heavy else 1
        return Brief(pace, settings.time_horizon, algorithm.with_mates, network.deterministic, threads)

    def _directions(self) -> Directions:
        def role(seat: Seat) -> Role:
            if seat.behavior in self.league.benches:
                return self.league.role(seat)
            return Role(self.learners[seat.behavior].policy)

        lesson, parameters = self.curriculum.changes, self.curriculum.samplers()
        return Directions(self.briefs.__getitem__, role, parameters, lesson, self.league.match, self.resets)

    def _record(self, index: int, report: Report) -> None:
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
        if self.requests < SETTLED_REQUESTS:
            self.requests += report.requests
            self.game_statistics.update(statistic.name for statistic in report.statistics)
            if self.requests >= SETTLED_REQUESTS:
                self.curriculum.warn_of_strangers(self.learners, self.game_statistics)

    def _rate(self, learner: Learner, episodes: list[Episode]) -> None:
        if learner.name in self.league.benches:
            decided = [(episode.match, episode.result) for episode in episodes if episode.result is not None]
            self.statistics.add(learner.name, tags.RATING, [self.league.rate(learner.name, *game) for game in decided])

    def _standings(self) -> dict[str, Standing]:
        ratings = {name: bench.rating.value for name, bench in self.league.benches.items()}
        return {
            name: Standing(learner.step / max(1, learner.settings.max_steps), ratings.get(name))
            for name, learner in self.learners.items()
        }

    def _resume_lessons_and_turn(self) -> None:
        state = self.checkpoints.load_run_state()
        if state is None:  # a folder that ML-Agents wrote has its lessons in the status file
            status = self.folder.read_status()
            lessons = {name: entry["lesson_num"] for name, entry in status.items() if "lesson_num" in entry}
            state = {"lessons": {name: {"lesson": lesson} for name, lesson in lessons.items()}}
        self.curriculum.load_state_dict(state)
        self.league.load_state_dict(state)

    def _state(self, learner: Learner) -> dict[str, Any]:
        bench = self.league.benches.get(learner.name)
        run = self.curriculum.state_dict() | self.league.state_dict()
        return learner.state_dict() | {"self_play": bench and bench.state_dict(), "run": run}

    def _save(self, learners: Iterable[Learner], final: bool = False) -> None:
        names = {learner.name for learner in learners}
        if names & self.league.benches.keys():  # their ratings only make sense together
            names |= self.league.benches.keys()
        for name in [] if self.settings.checkpoint_settings.inference else sorted(names):
            learner = self.learners[name]
            with self.timers("save_checkpoints"):
                self.checkpoints.save(
                    name,
                    learner.step,
                    self._state(learner),
                    unity_model(learner.algorithm.actor),
                    learner.settings.keep_checkpoints,
                    fmean(learner.recent_rewards) if learner.recent_rewards else None,
                    final,
                    learner.algorithm.replay_state(),
                )

    def _evaluate(self, learner: Learner) -> None:
        if learner.settings.evaluation and not self.fleet.by_hand:
            self.evaluator.begin(learner.name, self.learners, self.curriculum.samplers(), self._state(learner))

    def _evaluate_last(self) -> None:
        self.evaluator.collect(wait=True)
        if self._finished() and not self.stopping.is_set():
            for learner in self.learners.values():
                self._evaluate(learner)
            self.evaluator.collect(wait=True)

    def _summarize_time(self) -> None:
        if not self.settings.checkpoint_settings.inference:
            self.timers.save(self.folder.logs / "timers.json")
        game, acting, waiting = self.worker_seconds
        for line in where_time_went(game, acting, waiting, self.settings):
            logger.info("%s", line)
