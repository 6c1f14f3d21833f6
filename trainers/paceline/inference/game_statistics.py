"""What the game sends through StatsRecorder, narrowed to the episodes that are scored.

Unity does not say which episode a value belongs to, and agents play on after their scored episode. So each value gets a
weight: the chance that it came from a scored episode, going by who was playing or had just ended when it arrived.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paceline.inference.estimates import BATCHES, Estimate
from paceline_envs.env import Aggregation, Statistic

MOSTLY = 0.9
RESULTS = (0, 0.5, 1)


class Ending(NamedTuple):
    scored: bool
    result: float  # one of RESULTS


class Reported(NamedTuple):
    value: Estimate  # its mean, or for one that the game sums, its total per episode
    share: Estimate  # of the scored episodes, those that reported it
    is_summed: bool = False


@dataclass
class _Series:
    is_summed: bool = False
    values: "array[float]" = field(default_factory=lambda: array("d"))
    requests: "array[int]" = field(default_factory=lambda: array("q"))  # with which each value came
    weights: "array[float]" = field(default_factory=lambda: array("d"))  # if it was sent during an episode


class GameStatistics:
    """For the agents that one policy plays."""

    def __init__(self) -> None:
        self.series: dict[str, _Series] = defaultdict(_Series)
        self.endings: dict[int, Sequence[Ending]] = {}  # by request
        self.agents_done = array("q")  # by request, in the whole game
        self.scored_agents = array("q")  # by request

    def add(
        self, sent: Sequence[Statistic], playing: Sequence[bool], endings: Sequence[Ending], agents_done: int
    ) -> None:
        """One request's. `playing` says for each agent whether the episode that it was in is scored."""
        request = len(self.agents_done)
        self.agents_done.append(agents_done)
        self.scored_agents.append(sum(playing))
        if endings:
            self.endings[request] = endings
        by_name: dict[str, list[float]] = defaultdict(list)
        for name, value, aggregation in sent:
            if math.isfinite(value):
                by_name[name].append(value)
                self.series[name].is_summed = aggregation == Aggregation.SUM
        for name, values in by_name.items():
            series = self.series[name]
            series.values.extend(values)
            series.requests.extend([request] * len(values))
            series.weights.extend(_weights(len(values), playing, [1.0] * len(playing)))

    def reported(self, lengths: Sequence[int]) -> dict[str, Reported]:
        """`lengths` are the scored episodes'. What none of them reported is left out."""
        found = {}
        for name, series in sorted(self.series.items()) if lengths else ():
            counts = np.bincount(series.requests, minlength=len(self.agents_done))
            if self._comes_with_endings(counts):
                reported = self._at_endings(series, counts, len(lengths))
            else:
                reported = self._during_episodes(series, counts, lengths)
            if reported and min(series.values) >= 0:  # such as a count, whose mean is 0 only if it never happens
                reported = reported._replace(value=reported.value._replace(limits=(0.0, reported.value.limits[1])))
            if reported:
                found[name] = reported
        return found

    def _comes_with_endings(self, counts: np.ndarray) -> bool:
        is_steady = len(counts) > 2 and np.ptp(counts[1:]) == 0  # nothing is taken from the first request
        matched = sum(min(counts[request], self.agents_done[request]) for request in self.endings)
        return not is_steady and bool(matched >= MOSTLY * counts.sum())

    def _at_endings(self, series: _Series, counts: np.ndarray, episodes: int) -> Reported | None:
        # A value such as a lap time comes only with some results, which tells its episode from others that ended too.
        by_result = np.array(
            [[sum(each.result == result for each in ended) for result in RESULTS] for ended in self.endings.values()]
        )
        sent = counts[list(self.endings)]
        chances = dict(zip(RESULTS, np.linalg.lstsq(by_result, sent, rcond=None)[0].clip(1e-3, 1).tolist()))
        weights: list[float] = []
        for request in np.flatnonzero(counts).tolist():
            ended = self.endings.get(request, ())
            scored = [each.scored for each in ended]
            weights += _weights(int(counts[request]), scored, [chances[each.result] for each in ended])
        reports = sum(weights)
        if not reports:
            return None
        per_episode = max(1.0, reports / episodes)  # as when each member of a group reports
        values = np.asarray(series.values)
        independent = np.asarray(weights) / per_episode
        if series.is_summed:
            silent = max(0.0, episodes - reports)
            total = Estimate.of([*values * per_episode, 0.0], [*independent, silent])
            return Reported(total, Estimate.of_rate(episodes, episodes), is_summed=True)
        # Where several agents share an area, one value can stand for all of them.
        per_value = by_result.sum(1) / np.maximum(sent, 1)
        is_by_area = len(sent) > 2 and sent.all() and np.ptp(per_value) == 0
        share = Estimate.of_rate(episodes if is_by_area else min(reports, episodes), episodes)
        return Reported(Estimate.of(values, independent), share)

    def _during_episodes(self, series: _Series, counts: np.ndarray, lengths: Sequence[int]) -> Reported | None:
        values = np.asarray(series.values)
        weights = np.asarray(series.weights)
        episodes = len(lengths)
        if not weights.any():
            return None
        if series.is_summed:
            return Reported(self._total(series, lengths), Estimate.of_rate(episodes, episodes), is_summed=True)
        is_constant_stream = np.mean(counts[1:] > 0) >= MOSTLY
        share = Estimate.of_rate(episodes if is_constant_stream else min(float(weights.sum()), episodes), episodes)
        return Reported(Estimate.of_series(values, weights, episodes), share)

    def _total(self, series: _Series, lengths: Sequence[int]) -> Estimate:
        """Per episode. It varies with what a step brings, and with how many steps an episode has."""
        steps = np.cumsum(self.scored_agents)
        batches = min(BATCHES, int(np.count_nonzero(self.scored_agents)))
        batch_of_value = np.maximum(steps[np.asarray(series.requests)] - 1, 0) * batches // steps[-1]
        totals = np.bincount(batch_of_value, np.multiply(series.values, series.weights), batches)
        total = Estimate.of(totals * batches / len(lengths))
        length = Estimate.of(lengths)
        variance = total.variance + length.variance * (total.mean / max(length.mean, 1)) ** 2
        return Estimate(total.mean, variance, min(total.freedom, length.freedom))


def _weights(count: int, scored: Sequence[bool], chances: Sequence[float]) -> list[float]:
    """For `count` values from these episodes, each of which has some chance of sending one.

    A game goes through its agents in one order, so as many values as there are senders are paired with them.
    """
    likely = [is_scored for is_scored, chance in zip(scored, chances) if chance > 0.5]
    for senders in (scored, likely):
        if len(senders) == count:
            return [float(is_scored) for is_scored in senders]
    if not scored:
        return [0.0] * count
    return [sum(chance for is_scored, chance in zip(scored, chances) if is_scored) / sum(chances)] * count
