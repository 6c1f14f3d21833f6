"""Keeping a behaviour's best model, judged by the episodes that it plays in training.

Episodes are gathered in windows. The model between two windows gets the score of both, so one that had only just
collapsed does not pass for the play before it. An evaluation block, where it can run, picks the best model instead.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from paceline.data.episodes import Episode
from paceline.export.models import unity_model
from paceline.inference.entity_order import scrambles_entities
from paceline.limits.judging import breach
from paceline.run.curriculum import Curriculum
from paceline.run.learner import Learner
from paceline.run.scores import Moments, WindowScore
from paceline.settings import ObjectiveSettings
from paceline.settings.fields import as_plain
from paceline.storage.archive import snapshot
from paceline.storage.checkpoints import Checkpoints
from paceline.storage.folder import RunFolder
from paceline_envs.env import Aggregation, Statistic
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

LEAST_EPISODES = 25  # in a window


def window_steps(max_steps: int) -> int:
    """A hundredth of the run. A short run has fewer windows, since each one copies and exports the model."""
    return min(max(max_steps // 100, min(max_steps // 25, 4_000)), 20_000)


class BestCandidate(NamedTuple):
    state: dict[str, Any]
    model: bytes


class BestModel:
    def __init__(
        self,
        learner: Learner,
        state: Callable[[], dict[str, Any]],
        curriculum: Curriculum,
        folder: RunFolder,
        checkpoints: Checkpoints,
    ) -> None:
        """`state` gives what a checkpoint would hold now."""
        self.learner = learner
        self.state = state
        self.curriculum = curriculum
        self.folder = folder
        self.checkpoints = checkpoints
        self.objective = learner.settings.objective or ObjectiveSettings()
        self.limits = learner.settings.limits
        self.summed_limits: set[str] = set()  # on statistics that the game reports in parts
        self.window_steps = window_steps(learner.settings.max_steps)
        self.window = WindowScore(curriculum.lessons_passed)
        self.window_began = learner.step
        self.previous: WindowScore | None = None
        self.candidate: BestCandidate | None = None
        self.peak: WindowScore | None = None
        self.peak_step = 0
        self.lowest_return = math.inf
        self.expected: WindowScore | None = None  # how a resumed model played when it was saved
        self.is_judged = False  # the best checkpoint on disk has a score
        self.is_evaluated = False  # an evaluation gave it that score, and will go on doing so
        self.is_summed = False  # the game reports the objective in parts
        self.unsummed = 0.0  # those parts since the last episode's end

    def terms(self) -> dict[str, Any]:
        """Scores on other terms cannot be compared."""
        lessons = {
            name: [[lesson.name, list(lesson.value.to_sampler().values)] for lesson in each]
            for name, each in self.curriculum.lessons.items()
        }
        lessons |= {name: [] for name in self.curriculum.set_parameters}
        objective = self.objective
        is_rated = self.learner.settings.self_play is not None
        terms = {"measure": [objective.statistic, objective.lower_is_better, is_rated], "lessons": lessons}
        return terms | ({"limits": {name: as_plain(each) for name, each in self.limits.items()}} if self.limits else {})

    def resume(self, checkpoint: dict[str, Any], game_changed: bool, will_evaluate: bool) -> None:
        learner = self.learner
        best = self.checkpoints.adopt_best(self.learner.name)
        if best is None:
            return
        if game_changed or not _plays_same_game(best, learner.state_dict()):
            self.checkpoints.save_best(learner.name, learner.step, *self._candidate())
            return
        judged = best.get("judged") or {}
        self.is_judged = bool(judged) or "score" in best
        self.is_evaluated = will_evaluate and self.is_judged and "training" not in judged
        if "training" in judged and judged["terms"] == self.terms():
            self.peak = WindowScore.from_dict(judged["training"])
            self.peak_step = best["step"]
            if recent := checkpoint.get("recent_play"):
                self.expected = WindowScore.from_dict(recent["score"])
                self.lowest_return = recent["lowest_return"]

    def leave_to_evaluation(self) -> None:
        self.is_evaluated = True

    def observe(self, episodes: Sequence[Episode], statistics: Sequence[Statistic], ratings: Sequence[float]) -> None:
        """Take in one report."""
        if self.window.lessons != self.curriculum.lessons_passed:
            self.window = WindowScore(self.curriculum.lessons_passed)
            self.window_began = self.learner.step
            self.previous = self.candidate = self.expected = None
        fresh = [episode for episode in episodes if episode.lesson == self.curriculum.changes]
        if self.learner.settings.self_play:
            self.window.returns.add(ratings)
        else:
            self.window.returns.add(episode.reward + episode.group_reward for episode in fresh)
        if len(fresh) == len(episodes):  # a statistic does not say which episode it belongs to
            self._add_objective(statistics, len(fresh))
            self._add_limited_statistics(statistics, len(fresh))
        # The first episodes to end are the short ones, so every agent must have had its turn.
        agents = len(self.learner.episode_tracker.open)
        least = max(LEAST_EPISODES, agents if self.previous else 2 * agents)
        has_lasted = self.expected is not None or self.learner.step - self.window_began >= self.window_steps
        if self.window.returns.count >= least and has_lasted:
            self._close_window()

    def _add_objective(self, statistics: Sequence[Statistic], episodes: int) -> None:
        for name, value, aggregation in statistics:
            if name == self.objective.statistic and aggregation == Aggregation.SUM:
                self.unsummed += value
                self.is_summed = True
            elif name == self.objective.statistic:
                self.window.objective.add([self.objective.sign * value])
        if self.is_summed and episodes:
            self.window.objective.add([self.objective.sign * self.unsummed / episodes] * episodes)
            self.unsummed = 0.0

    def add_limit_values(self, values: Mapping[str, np.ndarray]) -> None:
        """Those of the limits that are trained."""
        for name, samples in values.items():
            self.window.limits.setdefault(name, Moments()).add(samples.tolist())

    def _add_limited_statistics(self, statistics: Sequence[Statistic], episodes: int) -> None:
        for name, limit in self.limits.items():
            sent = [each for each in statistics if each.name == limit.statistic]
            if any(each.aggregation == Aggregation.SUM for each in sent):
                self.summed_limits.add(name)
            values = self.window.limits.setdefault(name, Moments())
            if name in self.summed_limits:
                values.total += sum(each.value for each in sent if math.isfinite(each.value))
                values.count += episodes
            else:
                values.add(each.value for each in sent)

    def excesses(self) -> dict[str, float]:
        """How far its recent play was from each limit. At most 0 where that holds."""
        return (self.recent() or self.window).excesses(self.limits)

    def _breach(self, score: WindowScore) -> float:
        return breach(score.excesses(self.limits).values())

    def _is_at_least(self, score: WindowScore, other: WindowScore) -> bool:
        """Within a lesson, no score makes up for a broken limit."""
        if score.lessons == other.lessons and self._breach(score) != self._breach(other):
            return self._breach(score) < self._breach(other)
        return score.is_at_least(other)

    def _close_window(self) -> None:
        window = self.window
        learner = self.learner
        if self.expected and (part := window.fall_from(self.expected, self.lowest_return)):
            logger.warning(
                "%s: %s since it was saved. If the game has changed, earlier scores no longer count, so the best model "
                "is judged afresh. The earlier one will be kept in %s.",
                learner.name,
                self._describe_fall(part, self.expected, window),
                self.folder.set_aside_folder(learner.name),
            )
            self.peak = None
        self.expected = None
        self.lowest_return = min(self.lowest_return, window.returns.mean)
        if self.previous and self.candidate:
            self._offer(self.candidate, self.previous + window)
        self.previous = window
        self.window = WindowScore(window.lessons)
        self.window_began = learner.step
        self.candidate = None
        with suppress(FloatingPointError):  # saving reports it
            state, model = self._candidate()
            self.candidate = BestCandidate(snapshot(state), model)

    def _offer(self, candidate: BestCandidate, score: WindowScore) -> None:
        if self.peak and not self._is_at_least(score, self.peak):
            return
        self.peak = score
        self.peak_step = candidate.state["step"]
        if not self.is_evaluated:
            judged = {"terms": self.terms(), "training": score.as_dict()}
            state = candidate.state | {"judged": judged, "score": score.returns.mean}
            self.checkpoints.save_best(self.learner.name, self.peak_step, state, candidate.model)
            self.is_judged = True

    def _candidate(self) -> BestCandidate:
        return BestCandidate(self.state(), unity_model(self.learner.algorithm.exported_actor()))

    def recent(self) -> WindowScore | None:
        if self.window.returns.count >= LEAST_EPISODES and self.previous:
            return self.window
        return self.previous + self.window if self.previous else self.expected

    def state_dict(self) -> dict[str, Any] | None:
        recent = self.recent()
        return {"score": recent.as_dict(), "lowest_return": self.lowest_return} if recent else None

    def save_if_unjudged(self) -> None:
        """A run that ends before any model has a score still has a best: its last."""
        if not self.is_judged and not self.is_evaluated:
            self.checkpoints.save_best(self.learner.name, self.learner.step, *self._candidate())

    def closing_line(self, resume_from: str) -> str | None:
        recent = self.recent()
        name = self.learner.name
        if recent and self.peak and self._breach(recent) != self._breach(self.peak):
            watch = self.learner.limit_watch  # it looks further back than a window does
            failed = [key for key, excess in self.excesses().items() if excess > 0]
            is_clear = any(self.limits[key].statistic or watch.is_broken(key) for key in failed)
            if self._breach(self.peak) or self.is_evaluated or not is_clear:
                return None
            return (
                f"{name} broke a limit in its last episodes, and kept them all around step {self.peak_step:,}. "
                f"That model is {self.folder.best_model_path(name)}."
            )
        if not recent or not self.peak or not (part := recent.fall_from(self.peak, self.lowest_return)):
            return None
        return (
            f"{name} ended clearly worse than it played around step {self.peak_step:,}: "
            f"{self._describe_fall(part, self.peak, recent)}. Its best model is {self.folder.best_model_path(name)}. "
            f"To train on from that, use --resume-from {resume_from}."
        )

    def _describe_fall(self, part: str, before: WindowScore, after: WindowScore) -> str:
        if part == "objective":
            values = [self.objective.sign * score.objective.mean for score in (before, after)]
            return f"{self.objective.statistic} went from {values[0]:.4g} to {values[1]:.4g}"
        what = "its rating" if self.learner.settings.self_play else "its mean reward"
        return f"{what} fell from {before.returns.mean:.4g} to {after.returns.mean:.4g}"


def _moves(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in (state["settings"].get("moved") or {}).items() if value}


def _plays_same_game(best: dict[str, Any], now: dict[str, Any]) -> bool:
    """A run that has gone back may be in an earlier game than its best checkpoint is."""
    moved_since = best["step"] >= now["step"] and _moves(best) != _moves(now)
    specs = [BehaviorSpec.from_dict(state["spec"]) for state in (best, now)]
    same_package = scrambles_entities(specs[0].package) == scrambles_entities(specs[1].package)
    has_entities = any(sensor.kind == "entities" for sensor in specs[1].sensors)
    return specs[0].describe() == specs[1].describe() and not moved_since and (same_package or not has_entities)
