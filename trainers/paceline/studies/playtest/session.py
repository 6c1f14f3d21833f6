"""Playing one model in one game: at random for a baseline, as trained, and then to explore."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from paceline.data.playthrough import Playthrough
from paceline.inference.playback import Policy
from paceline.inference.random_play import random_model
from paceline.inference.scorer import Score
from paceline.inference.scoring import Entrant, play_entrants
from paceline.limits.judging import Limits, limit_sources
from paceline.report.playtest import InputUse
from paceline.studies.models import ModelSet
from paceline.studies.playtest.discoveries import Discoveries
from paceline.studies.playtest.explorer import Explorer
from paceline.studies.playtest.places import MapAxes, MapChoice
from paceline.studies.playtest.reliance import input_reliance
from paceline.studies.playtest.summary import PlaySummary
from paceline.studies.playtest.watching import EpisodeWatcher, WatchedGame
from paceline.studies.scoring.playing import Cast, PlaySettings
from paceline_envs.env import Env
from paceline_envs.errors import EnvStopped, PacelineError, naming

logger = logging.getLogger(__name__)

RANDOM_EPISODES = 30
RANDOM_STEP_LIMIT = 300
EXPLORING_STEP_LIMIT = 1000  # an explorer that falls for ever must start again


@dataclass
class BehaviorPlay:
    """All that is found of one behaviour under one model."""

    entrant: Entrant
    limits: Limits
    axes: MapAxes | None
    summary: PlaySummary
    is_mirror_match: bool  # it meets itself, or the run's other behaviours, so its return says little
    score: Score = field(default_factory=Score)
    inputs: Sequence[InputUse] = ()
    discoveries: Discoveries | None = None

    @property
    def returns(self) -> list[float]:
        """As `paceline eval` counts them, unless play was stopped before any episode had ended."""
        return self.score.totals or self.summary.returns.tolist()

    @property
    def lengths(self) -> list[int]:
        return self.score.lengths or [each.decisions for each in self.summary.episodes]


class Session:
    def __init__(
        self,
        label: str,
        models: ModelSet,
        settings: PlaySettings,
        cast: Cast,
        choice: MapChoice | None,
        stopping: threading.Event,
    ) -> None:
        """Raises if the model or the map does not fit the game."""
        self.label = label
        self.models = models
        self.settings = settings
        self.cast = cast
        self.stopping = stopping
        self.error: EnvStopped | None = None
        specs = {name: spec for (name, _), spec in cast.items()}
        entrants = settings.entrants(models, cast)
        tested = [each for each in entrants if each.episodes and each.behavior in specs]
        self.others = [each._replace(episodes=0) for each in entrants if each not in tested]
        absent = ", ".join(each.behavior for each in entrants if each.episodes and each not in tested)
        if not tested:
            raise PacelineError(
                f"The game has the behaviours {', '.join(specs)}, and not {absent}. "
                "Check --env, or which scene is open."
            )
        if absent:
            logger.warning("Leaving out %s, which the game did not show at its start.", absent)
        axes = choice.axes_by_behavior({each.behavior: specs[each.behavior] for each in tested}) if choice else {}
        self.plays: dict[str, BehaviorPlay] = {}
        for entrant in tested:
            name = entrant.behavior
            entrant.policy.check(name, specs[name])
            limits = settings.limits([models], name)
            with naming(name):
                measuring = entrant._replace(sources=limit_sources(limits, specs[name]))
            teams = {team for each, team in cast if each == name or settings.opponent is None}
            is_mirror_match = len(teams) > 1 and (settings.opponent is None or entrant.team is None)
            summary = PlaySummary(specs[name], has_map=name in axes)
            self.plays[name] = BehaviorPlay(measuring, limits, axes.get(name), summary, is_mirror_match)

    def play(self, env: Env, on_progress: Callable[[float], None]) -> None:
        """Behaviours that ended no episode before a stop are dropped."""
        plays = self.plays.values()
        episodes = min(RANDOM_EPISODES, self.settings.episodes)
        seed = self.settings.options.seed
        at_random = [
            Entrant(name, play.entrant.team, Policy(random_model(play.summary.spec), seed=seed), episodes)
            for name, play in self.plays.items()
        ]
        step_limit = self.settings.step_limit
        self._play(env, at_random, [play.summary.add_random for play in plays], min(RANDOM_STEP_LIMIT, step_limit))
        entrants = [play.entrant for play in plays]
        scores = self._play(env, entrants, [play.summary.add for play in plays], step_limit, on_progress)
        for play, score in zip(plays, scores):
            play.score = score
        self.plays = {name: play for name, play in self.plays.items() if play.summary.episodes}

    def explore(self, env: Env, steps: int, on_progress: Callable[[float], None]) -> None:
        """Until the busiest behaviour has made this many decisions."""
        entrants = []
        explorers = []
        takers = []
        for play in self.plays.values():
            play.discoveries = Discoveries(play.summary)
            takers.append(play.discoveries.add)
            entrants.append(play.entrant._replace(episodes=sys.maxsize, sources={}))
            lead = min(play.summary.typical().decisions, EXPLORING_STEP_LIMIT // 2)
            explorers.append(Explorer(play.entrant, play.summary.spec, play.axes, lead, self.settings.options.seed))

        def is_done() -> bool:
            share = max(explorer.decisions for explorer in explorers) / steps
            on_progress(min(share, 1.0))
            return share >= 1

        step_limit = min(EXPLORING_STEP_LIMIT, self.settings.step_limit)
        self._play(env, entrants, takers, step_limit, explorers=explorers, is_done=is_done)

    def _play(
        self,
        env: Env,
        entrants: Sequence[Entrant],
        takers: Sequence[Callable[[Playthrough], None]],
        step_limit: int,
        on_progress: Callable[[float], None] = lambda share: None,
        explorers: Sequence[Explorer] = (),
        is_done: Callable[[], bool] = lambda: False,
    ) -> list[Score]:
        if self.stopping.is_set():
            return []
        watchers = [
            EpisodeWatcher(entrant, step_limit, self.plays[entrant.behavior].axes, take)
            for entrant, take in zip(entrants, takers)
        ]
        game = WatchedGame(env, watchers, self.stopping, explorers)
        scores, _ = play_entrants(
            game,
            [*entrants, *self.others],
            step_limit,
            should_stop=lambda: self.stopping.is_set() or is_done(),
            on_progress=on_progress,
        )
        game.note_endings()
        for watcher in watchers:
            if explorers or not watcher.finished:  # a part of an episode would bias a score, and is better than none
                watcher.finish_open()
        self.error = game.error
        return scores

    def measure_reliance(self) -> None:
        try:
            entrants = replace(self.settings, deterministic=True).entrants(self.models, self.cast)
        except PacelineError:
            logger.info("%s has no deterministic actions, so its reliance on its inputs is left out.", self.label)
            return
        policies: Mapping[str, Policy] = {each.behavior: each.policy for each in entrants if each.episodes}
        saved = self.models.saved_settings
        for name, play in self.plays.items():
            block = saved and (saved.behaviors.get(name) or saved.default_settings)
            play.inputs = input_reliance(policies[name], play.summary.sample, block.training_sensors if block else ())
