"""Keeping a few episodes of a run for its report: the first, the latest, and the one before each warning."""

import time
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from paceline.data.experience import Experience
from paceline.data.playthrough import Close, OpenPlaythrough, step_rows
from paceline.diagnostics.monitor import WarningLog
from paceline.export.models import ACTION_RANGE
from paceline.run.learner import Learner
from paceline.storage.episodes import KeptEpisode, read_episodes, write_episodes
from paceline.workers.messages import TrajectoryBatch
from paceline_envs.env import Actions

EARLY = 2
LATE = 3
EPISODE_BYTES = 1 << 20
LONGEST = 1000  # decisions
PER_RUN = 50  # about how many episodes are followed
LONGEST_PAUSE = 50_000  # steps; max_steps is often far beyond where a run is stopped
STEPS_PER_FOLLOWED = 30  # a pause is at least this many times the last episode, which keeps the cost low
SAVING_SECONDS = 120


class EpisodeKeeper:
    """Follows one agent at a time through the trajectories that arrive for learning."""

    def __init__(self, learner: Learner, path: Path, resumed: bool, log: WarningLog) -> None:
        self.learner = learner
        self.path = path
        earlier = read_episodes(path) if resumed else []
        self.kept = [each for each in earlier if each.step <= learner.step]
        self.warned_at = [step for step, _ in log.read().get(learner.name, {}).values()]
        self.unsaved = len(self.kept) < len(earlier)
        self.saved_at = time.monotonic()
        self.due = learner.step  # when to follow the next, or when the one that is followed was last heard of
        self.followed: OpenPlaythrough | None = None
        self.agent: Hashable = None

    def observe(self, batch: TrajectoryBatch, experience: Experience) -> None:
        if self.learner.step >= self.due:
            self._follow(batch, experience)
        if time.monotonic() - self.saved_at > SAVING_SECONDS:
            self.save()

    def note_warning(self) -> None:
        self.warned_at.append(self.learner.step)
        self.save()

    def save(self) -> None:
        if self.unsaved:
            write_episodes(self.path, self.kept)
            self.unsaved = False
            self.saved_at = time.monotonic()

    def _follow(self, batch: TrajectoryBatch, experience: Experience) -> None:
        learner = self.learner
        info = batch.info
        # In this many steps every agent sends several trajectories, unless it is gone or its episodes never end.
        patience = batch.steps + 4 * learner.settings.time_horizon * len(learner.episode_tracker.open)
        is_overdue = learner.step - self.due > patience
        if is_overdue and self.agent not in experience.agents:
            self.followed = None
        for index, agent in enumerate(experience.agents):
            if self.followed and agent == self.agent and info.first[index]:  # a reset cut it short
                self.followed = None
            if not self.followed and (info.first[index] or (is_overdue and not info.first.any())):
                self.followed = OpenPlaythrough(learner.name, batch.team.team_id, learner.algorithm.spec, EPISODE_BYTES)
                self.agent = agent
            if self.followed and agent == self.agent:
                self.due = learner.step
                if close := self._extend(self.followed, batch, index, int(experience.starts[index])):
                    self._keep(KeptEpisode(learner.step, self.followed.finish(close)))
                    return

    def _extend(self, episode: OpenPlaythrough, batch: TrajectoryBatch, index: int, start: int) -> Close | None:
        """Adds one trajectory. Returns how the episode closes, if it does."""
        info = batch.info
        is_whole = info.last[index] and episode.length + info.lengths[index] <= LONGEST
        # Until the episode ends, a closing row comes again as the next trajectory's first.
        count = info.lengths[index] + 1 if is_whole else min(info.lengths[index], LONGEST + 1 - episode.length)
        columns = {name: column[start : start + count] for name, column in batch.columns.items()}
        actions = self._as_sent(columns["actions"])
        choices = episode.spec.actions.choices
        rows = step_rows(columns["rewards"], columns["group_rewards"], None, actions, columns.get("allowed"), choices)
        observations = [columns[f"obs_{sensor}"] for sensor in range(len(episode.spec.sensors))]
        for number, row in enumerate(rows):
            episode.add(row, observations, number)
        if is_whole:
            return "ended" if info.terminal[index] else "time limit"
        return "unfinished" if episode.length > LONGEST else None

    def _as_sent(self, actions: np.ndarray) -> Actions:
        algorithm = self.learner.algorithm
        spec = algorithm.spec.actions
        learned, *one_hots = np.split(actions, np.cumsum([spec.continuous, *spec.branches])[:-1], 1)
        discrete = np.array([branch.argmax(1) for branch in one_hots]).reshape(len(one_hots), len(actions)).T
        return Actions(learned if algorithm.squashed else (learned / ACTION_RANGE).clip(-1, 1), discrete)

    def _keep(self, newest: KeptEpisode) -> None:
        kept = [*self.kept, newest]
        steps = [each.step for each in kept]
        before_warnings = np.searchsorted(steps, self.warned_at, side="right") - 1
        self.kept = [
            each for index, each in enumerate(kept) if not EARLY <= index < len(kept) - LATE or index in before_warnings
        ]
        self.unsaved = True
        self.followed = None
        if len(kept) >= EARLY:
            pause = min(self.learner.settings.max_steps // PER_RUN, LONGEST_PAUSE)
            self.due = newest.step + max(pause, STEPS_PER_FOLLOWED * newest.episode.decisions)
