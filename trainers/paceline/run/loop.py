"""The learner's loop: take a worker's report, learn from it, and answer."""

import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import torch

from paceline.acceleration.device import find_device
from paceline.monitoring import tags
from paceline.monitoring.advice import where_time_went
from paceline.monitoring.statistics import Statistics
from paceline.monitoring.timers import Timers
from paceline.monitoring.writers import default_writers
from paceline.rollout.messages import WorkerExit, WorkerReport
from paceline.run.episodes import Episode
from paceline.run.evaluation import PeriodicEvaluator
from paceline.run.fleet import Fleet, env_options
from paceline.run.learner import Learner
from paceline.run.roster import Roster
from paceline.settings import RunSettings
from paceline.storage.folder import RunFolder
from paceline_envs.env import Aggregation
from paceline_envs.errors import EnvStopped

logger = logging.getLogger(__name__)

GLANCE_SECONDS = 0.2  # on Windows a wait cannot be interrupted, so signals are noticed between waits
SETTLED_REQUESTS = 2000  # by now a game has usually shown all its behaviours and statistics


class TrainingRun:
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
        self.statistics = Statistics([*default_writers(settings, folder, self.timers), *writers])
        self.roster = roster = Roster(settings, folder, fleet, self.statistics, self.timers, stopping)
        self.learners, self.curriculum, self.self_play = roster.learners, roster.curriculum, roster.self_play
        options = env_options(settings, len(fleet.worker_settings), folder.logs)
        self.evaluator = PeriodicEvaluator(
            options, folder, self.roster.checkpoints, self.statistics, stopping, fleet.pool
        )
        self.requests = 0
        self.game_statistics: set[str] = set()
        self.worker_seconds = [0.0, 0.0, 0.0]  # in the game, acting, waiting for the learner

    def train(self) -> dict[str, Path]:
        with ExitStack() as closing:
            closing.callback(self._summarize_time)
            closing.callback(self.statistics.close)
            closing.callback(self.roster.checkpoints.close)
            closing.callback(self.evaluator.close)
            closing.callback(self.fleet.pool.close)
            if not self.settings.checkpoint_settings.resume:  # a refused resume keeps the settings to go back to
                self.folder.write_configuration(self.settings)
            self.curriculum.announce(self.curriculum.lessons)
            try:
                self._play()
            except Exception:
                self.roster.save(self.learners.values(), final=True)
                raise
            if self.stopping.is_set() and not self.settings.checkpoint_settings.inference:
                logger.info("Learning was interrupted. Saving the models; use --resume to carry on.")
            self.roster.save(self.learners.values(), final=True)
            self.fleet.pool.close()
            self._evaluate_last()
        self.roster.checkpoints.confirm()
        return {name: self.folder.model_path(name) for name in self.learners}

    def _play(self) -> None:
        for index in range(len(self.fleet.worker_settings)):
            self.fleet.command(index, self.roster.desired())
        while not self.stopping.is_set() and not self.roster.finished():
            with self.timers("wait_for_workers"):
                inbox = self.fleet.receive(GLANCE_SECONDS)
            self.evaluator.collect()
            if inbox is None:
                continue
            index, message = inbox
            if isinstance(message, WorkerExit):
                if self.fleet.by_hand and isinstance(message.error, EnvStopped):
                    self.roster.save(self.learners.values(), final=True)
                if self.stopping.is_set() or not self.fleet.recover(index, message):
                    return
            else:
                self._on_message(index, message)
            with self.timers("publish_policies"):
                self.fleet.command(index, self.roster.desired())

    def _on_message(self, index: int, report: WorkerReport) -> None:
        for team, spec in sorted(report.new_teams.items()):
            self.roster.meet(team, spec)
        self._record(index, report)
        episodes: dict[str, list[Episode]] = defaultdict(list)
        for batch in report.batches:
            learner = self.learners[batch.team.behavior]
            if learner.training and learner.passes(learner.settings.checkpoint_interval, batch.steps):
                self.roster.save([learner])
            evaluation = learner.settings.evaluation if learner.training else None
            evaluation_due = evaluation and learner.passes(evaluation.interval, batch.steps)
            with self.timers("learn"):
                ended = learner.learn(batch, index)
            episodes[learner.name] += ended
            self._rate(learner, ended)
            if evaluation_due and learner.training:
                self._evaluate(learner)
        team_changed = self.self_play.advance(report.opponent_steps)
        self.curriculum.observe(episodes, report.statistics, report.lesson)
        passed = self.curriculum.advance(self.roster.progress(), report.requests) if self.curriculum.criteria else []
        self.roster.resets += team_changed or any(criteria.require_reset for criteria in passed)
        if passed:
            for learner in self.learners.values():
                learner.show(self.curriculum.gauges())
            self.roster.save(self.learners.values())
            self.roster.checkpoints.wait()  # no game may be in a lesson that a resumed run would not know of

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
        if self.requests < SETTLED_REQUESTS:
            self.requests += report.requests
            self.game_statistics.update(statistic.name for statistic in report.statistics)
            if self.requests >= SETTLED_REQUESTS:
                self.curriculum.warn_of_unknown_names(self.learners, self.game_statistics)

    def _rate(self, learner: Learner, episodes: list[Episode]) -> None:
        if learner.name in self.self_play.pools:
            decided = [(episode.match, episode.result) for episode in episodes if episode.result is not None]
            self.statistics.add(
                learner.name, tags.RATING, [self.self_play.rate(learner.name, *game) for game in decided]
            )

    def _evaluate(self, learner: Learner) -> None:
        if learner.settings.evaluation and not self.fleet.by_hand:
            self.evaluator.begin(learner.name, self.learners, self.curriculum.samplers(), self.roster.state(learner))

    def _evaluate_last(self) -> None:
        self.evaluator.collect(wait=True)
        if self.roster.finished() and not self.stopping.is_set():
            for learner in self.learners.values():
                self._evaluate(learner)
            self.evaluator.collect(wait=True)

    def _summarize_time(self) -> None:
        if not self.settings.checkpoint_settings.inference:
            self.timers.save(self.folder.logs / "timers.json")
        game, acting, waiting = self.worker_seconds
        for line in where_time_went(game, acting, waiting, self.settings):
            logger.info("%s", line)
