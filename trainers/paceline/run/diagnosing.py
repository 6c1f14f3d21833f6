"""Looking for problems in each behaviour's training, and warning of them."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from paceline.data.episodes import Episode
from paceline.data.experience import Experience
from paceline.diagnostics.history import RunHistory
from paceline.diagnostics.measuring import BehaviorDiagnostics
from paceline.diagnostics.monitor import Monitor, WarningLog
from paceline.monitoring import tags
from paceline.monitoring.curves import read_curves
from paceline.monitoring.writers.base import Writer
from paceline.run.curriculum import Curriculum
from paceline.run.episode_keeping import EpisodeKeeper
from paceline.run.learner import Learner
from paceline.run.self_play.turns import SelfPlay
from paceline.storage.episodes import episodes_path
from paceline.storage.folder import RunFolder
from paceline.storage.rewinding import name_of_best
from paceline.workers.messages import TrajectoryBatch
from paceline_envs.env import Aggregation, Statistic

logger = logging.getLogger(__name__)

MOST_NAMES = 1000


class MonitorWriter(Writer):
    """Writes samples into the monitors' curves."""

    def __init__(self, behaviors: Mapping[str, BehaviorDiagnostics]) -> None:
        self.behaviors = behaviors

    def on_samples(self, behavior: str, tag: str, values: np.ndarray, aggregation: Aggregation) -> None:
        checks = self.behaviors.get(behavior)
        if checks and checks.monitor.wants(tag) and not tag.startswith(tags.LESSON_PREFIX):
            checks.monitor.add(tag, float(values.sum()), len(values))


class Diagnosing:
    def __init__(self, folder: RunFolder, curriculum: Curriculum, self_play: SelfPlay) -> None:
        self.folder = folder
        self.curriculum = curriculum
        self.self_play = self_play
        self.log = WarningLog(folder.warnings_path)
        self.behaviors: dict[str, BehaviorDiagnostics] = {}
        self.keepers: dict[str, EpisodeKeeper] = {}
        self.writer = MonitorWriter(self.behaviors)
        self.game_statistics: dict[str, Aggregation] = {}

    def join(self, learner: Learner, resumed: bool, from_scratch: bool) -> None:
        name = learner.name
        step = learner.step
        settings = learner.settings
        earlier = read_curves(self.folder.behavior_folder(name)) if resumed else {}
        curves = {
            tag: kept for tag, points in earlier.items() if (kept := [each for each in points if each.step <= step])
        }
        history = RunHistory(curves, settings.as_dict(), from_scratch, has_curriculum=bool(self.curriculum.criteria))
        history.watched = 0
        history.planned = settings.max_steps - step
        self.log.forget_after(name, step)
        self.keepers[name] = EpisodeKeeper(learner, episodes_path(self.folder.behavior_folder(name)), resumed, self.log)
        checks = self.behaviors[name] = BehaviorDiagnostics(learner.algorithm, Monitor(name, history, step, self.log))
        if (
            resumed
            and not learner.calibration.tasks.check_normalizers
            and not learner.calibration.tasks.steps_to_measure
        ):
            checks.expect_change()

    def note_statistics(self, statistics: Sequence[Statistic]) -> None:
        if len(self.game_statistics) < MOST_NAMES:
            self.game_statistics |= {name: aggregation for name, _, aggregation in statistics}

    def lesson_changed(self) -> None:
        for checks in self.behaviors.values():
            checks.expect_change()

    def observe(
        self, learner: Learner, batch: TrajectoryBatch, experience: Experience, episodes: Sequence[Episode]
    ) -> None:
        """Watching a run never ends it."""
        checks = self.behaviors[learner.name]
        if checks.failed:
            return
        try:
            checks.observe(experience, episodes, learner.step)
            self.keepers[learner.name].observe(batch, experience)
            if checks.monitor.is_due(learner.step) or not learner.training:
                self._judge(checks, learner)
        except Exception as error:
            checks.failed = True
            debug = logger.isEnabledFor(logging.DEBUG)
            logger.warning("The warning signs of %s failed and are now off: %r", learner.name, error, exc_info=debug)

    def save_episodes(self) -> None:
        for keeper in self.keepers.values():
            keeper.save()

    def _judge(self, checks: BehaviorDiagnostics, learner: Learner) -> None:
        monitor = checks.monitor
        open_episodes = learner.episode_tracker.open.values()
        monitor.peak(tags.LONGEST_OPEN, max((float(totals[0]) for totals in open_episodes), default=0.0))
        for tag, lesson in self.curriculum.gauges().items():
            monitor.peak(tag, lesson)
        if learner.settings.self_play:
            monitor.peak(tags.TEAMS, len({team.team_id for team in self.self_play.teams}))
        monitor.summed = {name for name, aggregation in self.game_statistics.items() if aggregation == Aggregation.SUM}
        if not monitor.add_points(learner.step) and learner.training:
            return
        monitor.history.game_statistics = list(self.game_statistics)
        own = self.folder.behavior_folder(learner.name)
        is_alone = len(self.behaviors) == 1 and set(self.folder.behavior_folders()) <= {own}
        monitor.history.best = name_of_best(own.name, is_alone)
        monitor.judge(learner.step)
        if learner.step in monitor.history.warned_at.values():
            self.keepers[learner.name].note_warning()
