"""What is remembered of one behaviour's play: a few numbers for each episode, and a few episodes whole."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.report.playtest import DIES, EARNS, GOES, STUCK
from paceline.studies.playtest.actions import ActionTally
from paceline.studies.playtest.places import PointSample
from paceline.studies.playtest.repetition import Repetition, RepetitionFinder
from paceline_envs.specs import BehaviorSpec

SAMPLED = 12  # whole episodes
MOST_PATHS = 40
PATH_POINTS = 150
LEAST_PAYMENTS = 3
KEPT_SHARE = 0.4
SWING = 0.7  # a continuous action's mean change, which is 0.67 in random play

REWARDED = "End with a reward"
PUNISHED = "End with a penalty"
UNPAID = "End with a reward of 0"
TIME_LIMIT = "Run out of time"
UNFINISHED = "Cut short"
ENDINGS = (REWARDED, PUNISHED, UNPAID, TIME_LIMIT, UNFINISHED)


class EpisodeFigures(NamedTuple):
    team: int
    total: float
    decisions: int
    ending: str
    last_reward: float
    paid: float  # the share of steps that earn something
    repetition: Repetition | None
    tail_gain: float = 0.0  # for each step of the repetition; 0 if penalties take nearly all of it back
    swung: int | None = None  # the continuous action that swings in those steps


def ending_of(episode: Playthrough) -> str:
    if episode.close != "ended":
        return TIME_LIMIT if episode.close == "time limit" else UNFINISHED
    last = episode.rewards[-1]
    return REWARDED if last > 0 else PUNISHED if last < 0 else UNPAID


def figures_of(episode: Playthrough, repetition: Repetition | None = None) -> EpisodeFigures:
    rewards = episode.rewards
    paid = float((rewards[1:] > 0).mean())
    ending = ending_of(episode)
    figures = EpisodeFigures(episode.team, episode.total, episode.decisions, ending, rewards[-1], paid, repetition)
    if not repetition:
        return figures
    tail = rewards[-repetition.tail : -1]  # the last is the ending's
    is_paid = np.count_nonzero(tail > 0) >= LEAST_PAYMENTS and tail.sum() > KEPT_SHARE * tail.clip(min=0).sum()
    swings = np.abs(np.diff(episode.actions.continuous[-repetition.tail :], axis=0)).mean(0)
    swung = int(swings.argmax()) if swings.max(initial=0) > SWING else None
    return figures._replace(tail_gain=float(tail.mean()) if is_paid else 0.0, swung=swung)


class PlaySummary:
    def __init__(self, spec: BehaviorSpec, has_map: bool) -> None:
        self.spec = spec
        self.has_map = has_map
        self.episodes: list[EpisodeFigures] = []
        self.random_episodes: list[EpisodeFigures] = []
        self.spoiled = 0  # episodes with NaN or infinity, which count in nothing else
        self.finder = RepetitionFinder(has_map)
        self.actions = ActionTally(spec.actions)
        self.ranges: dict[int, np.ndarray] = {}  # by vector sensor, the lowest and the highest of each value
        self.layers: dict[str, PointSample] = defaultdict(PointSample)
        self.paths: list[np.ndarray] = []
        self.picks: dict[str, Playthrough] = {}
        self.sample: list[Playthrough] = []
        self.random = np.random.default_rng(0)

    def add_random(self, episode: Playthrough) -> None:
        """Random play shows how much the game varies, which a model that stands still does not."""
        if episode.is_finite:
            self.finder.measure(episode)
            self.random_episodes.append(figures_of(episode))

    def add(self, episode: Playthrough) -> None:
        if not episode.is_finite:
            self.spoiled += 1
            self.picks.setdefault("nan", episode.with_zeros_for_nan())
            return
        figures = figures_of(episode, self.finder.find(episode))
        self.episodes.append(figures)
        self.actions.add(episode)
        self._pick(episode, figures)
        for index, (sensor, values) in enumerate(zip(self.spec.sensors, episode.observations)):
            if sensor.kind == "vector":
                seen = np.concatenate([values, self.ranges.get(index, values[:0])])
                self.ranges[index] = np.stack([seen.min(0), seen.max(0)])
        if self.has_map:
            self._map(episode, figures)

    def _pick(self, episode: Playthrough, figures: EpisodeFigures) -> None:
        picks = self.picks
        if "best" not in picks or figures.total > picks["best"].total:
            picks["best"] = episode
        if "worst" not in picks or figures.total < picks["worst"].total:
            picks["worst"] = episode
        if figures.repetition:
            picks.setdefault(figures.repetition.kind, episode)
        if len(self.sample) < SAMPLED:
            self.sample.append(episode)
        elif (slot := int(self.random.integers(len(self.episodes)))) < SAMPLED:
            self.sample[slot] = episode

    def _map(self, episode: Playthrough, figures: EpisodeFigures) -> None:
        places = episode.places
        rewards = episode.rewards
        self.layers[GOES].add(places)
        self.layers[EARNS].add(places[rewards > 0], rewards[rewards > 0])
        if figures.ending in (PUNISHED, UNPAID):
            self.layers[DIES].add(places[-1:])
        if figures.repetition and not (figures.tail_gain and self.pays_most_steps):
            self.layers[STUCK].add(places[-figures.repetition.tail :], 1 / figures.repetition.tail)
        if len(self.paths) < MOST_PATHS:
            self.paths.append(thinned_path(places))

    @property
    def returns(self) -> np.ndarray:
        return np.array([each.total for each in self.episodes])

    def typical(self) -> Playthrough:
        median = np.median(self.returns)
        return min(self.sample, key=lambda episode: abs(episode.total - median))

    @property
    def pays_most_steps(self) -> bool:
        """Even in random play, as for staying upright."""
        return bool(self.random_episodes) and bool(np.mean([each.paid for each in self.random_episodes]) > 0.4)

    def share(self, *endings: str) -> float:
        return sum(each.ending in endings for each in self.episodes) / len(self.episodes)


def thinned_path(places: np.ndarray) -> np.ndarray:
    kept: np.ndarray = places[np.linspace(0, len(places) - 1, min(len(places), PATH_POINTS)).astype(np.int64)]
    return kept
