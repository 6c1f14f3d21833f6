"""How a model uses its actions, over many episodes."""

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.report.playtest import BranchUse, ContinuousUse
from paceline_envs.specs import ActionSpec

BINS = 21
AT_BOUND = 0.99


class ActionTally:
    def __init__(self, spec: ActionSpec) -> None:
        self.spec = spec
        self.decisions = 0
        self.changes = 0  # pairs of decisions that follow one another
        self.offsets = np.cumsum((0, *spec.branches))
        self.taken = np.zeros(spec.choices)
        self.allowed = np.zeros(spec.choices)
        self.histograms = np.zeros(spec.continuous * BINS)
        self.sums = np.zeros((4, spec.continuous))  # of values, of squares, of changes and of steps at a bound

    def add(self, episode: Playthrough) -> None:
        continuous, discrete = episode.actions
        self.decisions += episode.decisions
        self.changes += episode.decisions - 1
        self.taken += np.bincount((discrete + self.offsets[:-1]).ravel(), minlength=len(self.taken))
        self.allowed += episode.allowed[:-1].sum(0)
        bins = ((continuous + 1) / 2 * BINS).astype(np.int64).clip(0, BINS - 1) + BINS * np.arange(self.spec.continuous)
        self.histograms += np.bincount(bins.ravel(), minlength=len(self.histograms))
        parts = continuous, np.square(continuous), np.abs(np.diff(continuous, axis=0)), np.abs(continuous) > AT_BOUND
        self.sums += np.stack([part.sum(0) for part in parts])

    def branches(self) -> list[BranchUse]:
        return [
            BranchUse(self.taken[start:end] / self.decisions, 1 - self.allowed[start:end] / self.decisions)
            for start, end in zip(self.offsets, self.offsets[1:])
        ]

    def continuous(self) -> list[ContinuousUse]:
        means, squares, _, at_bounds = self.sums / self.decisions
        spreads = np.sqrt((squares - np.square(means)).clip(min=0))
        jitters = self.sums[2] / max(1, self.changes)
        return list(map(ContinuousUse, self.histograms.reshape(-1, BINS), means, spreads, jitters, at_bounds))
