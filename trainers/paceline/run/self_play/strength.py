"""How a policy does against opponents that never change, since a rating against its own past can rise for ever.

The games are played in a second copy of the game, so that training is just as it would be without them. A game that
the user starts has no second copy: there training pauses for them. They are never learned from.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from paceline.data.episodes import Episode
from paceline.export.models import unity_model
from paceline.inference.evaluation_job import EvaluationJob, EvaluationResult
from paceline.inference.random_play import random_model
from paceline.monitoring import tags
from paceline.run.learner import Learner
from paceline.run.self_play.turns import SelfPlay
from paceline.workers.messages import TrajectoryBatch
from paceline_envs.env import Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

logger = logging.getLogger(__name__)

LEAST_GAP = 5000  # steps between checks
GROWTH = 0.25  # or this share of the steps so far, so that a long run has few checks
COST = 0.1  # the most decisions that checks take, as a share of training's; without a seed, also the most time
FEWEST_GAMES, MOST_GAMES = 20, 200  # against each opponent
LONGEST_GAME = 20  # times the usual length; then it is a draw


@dataclass
class StrengthRecord:
    """One behaviour's."""

    checked_at: int = 0
    early_step: int = 0
    early_models: dict[str, bytes] = field(default_factory=dict)  # by behaviour, as they were at the first check
    early_specs: list[str] = field(default_factory=list)
    lengths: deque[int] = field(default_factory=lambda: deque(maxlen=200))  # of its latest episodes
    agents: int = 1  # of one team in one game
    playing: Future[EvaluationResult | None] | None = None
    rating: float = 0.0  # when the check that is being played began
    began_at: float = 0.0
    rests_until: float = 0.0


class StrengthChecks:
    def __init__(
        self,
        self_play: SelfPlay,
        learners: Mapping[str, Learner],
        options: EnvOptions,
        submit: Callable[[EvaluationJob], Future[EvaluationResult | None]],
        repeatable: bool,
    ) -> None:
        self.repeatable = repeatable
        self.self_play = self_play
        self.learners = learners
        self.options = options
        self.submit = submit
        self.records: dict[str, StrengthRecord] = {}
        self.enabled = True

    def join(self, learner: Learner, saved: Mapping[str, Any] | None) -> None:
        """`saved` is its state, if it resumes in an unchanged game."""
        if learner.inference or not learner.settings.self_play or not learner.settings.self_play.strength_checks:
            return
        record = self.records[learner.name] = StrengthRecord(checked_at=learner.step)
        if saved:
            record.checked_at = saved["checked_at"]
            record.early_step = saved["early_step"]
            record.early_specs = list(saved["early_specs"])
            record.early_models = {name: model.numpy().tobytes() for name, model in saved["early_models"].items()}

    def state_of(self, behavior: str) -> dict[str, Any] | None:
        if (record := self.records.get(behavior)) is None:
            return None
        return {
            "checked_at": record.checked_at,
            "early_step": record.early_step,
            "early_specs": record.early_specs,
            "early_models": {name: np.frombuffer(model, np.uint8) for name, model in record.early_models.items()},
        }

    def observe(self, batch: TrajectoryBatch, episodes: Sequence[Episode]) -> None:
        if record := self.records.get(batch.team.behavior):
            record.lengths += [episode.decisions for episode in episodes]
            record.agents = max(record.agents, int(batch.info.agents.max()) + 1)

    def advance(self, parameters: Callable[[], dict[str, Sampler]], wait: bool) -> None:
        """Report the checks that have ended, and begin those that are due. `wait` keeps each on its own step."""
        for name, record in self.records.items():
            is_due = self._is_due(name, record)
            if record.playing and (record.playing.done() or (is_due and wait)):
                self._report(name, record)
            has_rested = self.repeatable or time.monotonic() >= record.rests_until
            if is_due and has_rested and self.enabled and not record.playing:
                self._begin(name, record, parameters())

    def finish(self, parameters: dict[str, Sampler]) -> None:
        """Check the last policy too, if the run was long enough for any."""
        for name, record in self.records.items():
            self._report(name, record)
            if self.enabled and record.early_models and self._can_play(name, record):
                self._begin(name, record, parameters)
                self._report(name, record)

    def _can_play(self, name: str, record: StrengthRecord) -> bool:
        has_rival = len({team.team_id for team in self.self_play.teams}) > 1
        return has_rival and bool(record.lengths) and self.learners[name].step > record.checked_at

    def _is_due(self, name: str, record: StrengthRecord) -> bool:
        learner = self.learners[name]
        steps = learner.step - record.checked_at
        usual_gap = min(learner.settings.summary_freq, learner.settings.max_steps // 10)
        if steps < max(LEAST_GAP, usual_gap, GROWTH * record.checked_at) or not learner.training:
            return False
        # However few games are scored, every agent plays one from each seat against each opponent.
        games = max(FEWEST_GAMES, len(self._seats(name)) * record.agents)
        return self._can_play(name, record) and 2 * games * fmean(record.lengths) <= COST * steps

    def _seats(self, name: str) -> tuple[int, ...]:
        return tuple(sorted(team.team_id for team in self.self_play.teams if team.behavior == name))

    def _begin(self, name: str, record: StrengthRecord, parameters: dict[str, Sampler]) -> None:
        step = self.learners[name].step
        models = {each: unity_model(learner.algorithm.exported_actor()) for each, learner in self.learners.items()}
        specs = {each: self.learners[each].algorithm.spec for each in sorted(self.self_play.pools)}
        described = [f"{each}: {spec.describe()}" for each, spec in specs.items()]
        if record.early_specs != described:
            record.early_step = step
            record.early_specs = described
            record.early_models = {each: models[each] for each in specs}
        length = fmean(record.lengths)
        affordable = COST * max(step - record.checked_at, GROWTH * step) / (2 * length)
        sensors = [sensor for learner in self.learners.values() for sensor in learner.algorithm.spec.sensors]
        needs_graphics = any(sensor.kind == "image" for sensor in sensors)
        job = EvaluationJob(
            replace(self.options, no_graphics=self.options.no_graphics or not needs_graphics, seed=step % 2**31),
            name,
            models,
            parameters,
            episodes=int(np.clip(affordable, FEWEST_GAMES, MOST_GAMES)),
            deterministic=False,
            teams=self._seats(name),
            opponents={each: random_model(spec) for each, spec in specs.items()},
            second_opponents=record.early_models,
            step_limit=round(LONGEST_GAME * max(length, 10)),
        )
        record.checked_at = step
        record.rating = self.self_play.pools[name].rating.value
        record.began_at = time.monotonic()
        record.playing = self.submit(job)

    def _report(self, name: str, record: StrengthRecord) -> None:
        """Waits for the check that is being played, if there is one."""
        playing = record.playing
        record.playing = None
        try:
            result = playing.result() if playing else None
        except Exception as error:  # whatever its game does, training goes on
            reason = error if isinstance(error, PacelineError) else repr(error)
            logger.warning("The check of %s against random play failed, so this run makes no more: %s", name, reason)
            self.enabled = False
            return
        if result is None or not result.second_results:
            return
        # Starting a second copy of the game can cost more than the games do.
        record.rests_until = record.began_at + (time.monotonic() - record.began_at) / COST
        statistics = self.learners[name].statistics
        statistics.add(name, tags.AGAINST_RANDOM, fmean(result.results))
        statistics.add(name, tags.AGAINST_EARLY_SELF, fmean(result.second_results))
        logger.info(
            "%s at step %d is rated %.0f. Against random play it %s. Against its early self (step %d) it %s.",
            name,
            record.checked_at,
            record.rating,
            _tally(result.results),
            record.early_step,
            _tally(result.second_results),
        )


def _tally(results: Sequence[float]) -> str:
    return f"won {results.count(1) / len(results):.0%} and lost {results.count(0) / len(results):.0%} of {len(results)}"
