"""A game whose episodes are written down as it is played."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from paceline.data.playthrough import Close, OpenPlaythrough, Playthrough, step_rows
from paceline.inference.scoring import Entrant
from paceline.studies.playtest.places import MapAxes
from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Actions, Env, Sampler, Statistic, Steps
from paceline_envs.errors import EnvStopped

EPISODE_BYTES = 16 << 20  # of observations
OPEN_BYTES = 256 << 20  # for all of a behaviour's agents together


class Driver(Protocol):
    """Takes the controls from a model."""

    def covers(self, steps: Steps) -> bool: ...

    def steer(self, steps: Steps, actions: Actions) -> Actions: ...

    def forget(self) -> None: ...


def is_played_by(entrant: Entrant, steps: Steps) -> bool:
    return steps.behavior == entrant.behavior and entrant.team in (None, steps.team)


def _endings_first(ids: Sequence[int], done: Sequence[bool]) -> list[int]:
    """So that a group has emptied before its next episode begins. An agent's own rows keep their order."""
    firsts = {agent: row for row, agent in reversed(list(enumerate(ids)))}
    return sorted(range(len(ids)), key=lambda row: not (done[row] and firsts[ids[row]] == row))


class EpisodeWatcher:
    """Takes the first episodes that an entrant's agents begin. A group's count as one, as they do in its score."""

    def __init__(
        self, entrant: Entrant, step_limit: int, axes: MapAxes | None, on_episode: Callable[[Playthrough], None]
    ) -> None:
        self.entrant = entrant
        self.step_limit = step_limit
        self.axes = axes
        self.on_episode = on_episode
        self.begun = 0
        self.finished = 0
        self.open: dict[int, OpenPlaythrough] = {}
        self.groups: dict[int, int] = {}  # of the agents in `open`
        self.passed_over: set[int] = set()  # until their episodes end

    def add(self, steps: Steps, actions: Actions) -> None:
        by_row = Actions(*(np.zeros((len(steps.ids), part.shape[1]), part.dtype) for part in actions))
        by_row.continuous[~steps.done] = actions.continuous
        by_row.discrete[~steps.done] = actions.discrete
        places = self.axes.read(steps.observations) if self.axes else None
        rows = step_rows(steps.rewards, steps.group_rewards, places, by_row, steps.allowed, steps.spec.actions.choices)
        seen = [np.asarray(values, sensor.dtype) for sensor, values in zip(steps.spec.sensors, steps.observations)]
        ids = steps.ids.tolist()
        for index in _endings_first(ids, steps.done.tolist()):
            agent = ids[index]
            done = steps.done[index]
            if not done and agent not in self.open and agent not in self.passed_over:
                self._begin(steps, index, agent)
            if episode := self.open.get(agent):
                episode.add(rows[index], seen, index)
                if done:
                    self._finish(agent, "time limit" if steps.interrupted[index] else "ended")
                elif episode.length > self.step_limit:
                    self._finish(agent, "unfinished")
            if done:
                self.passed_over.discard(agent)

    def forget(self) -> None:
        """After a reset. Episodes that were under way are begun again."""
        self.begun -= len({group or (agent,) for agent, group in self.groups.items()})
        self.open.clear()
        self.groups.clear()
        self.passed_over.clear()

    def finish_open(self) -> None:
        for agent in [agent for agent, episode in self.open.items() if episode.length > 1]:
            self._finish(agent, "unfinished")

    def _begin(self, steps: Steps, index: int, agent: int) -> None:
        group = 0 if steps.group_ids is None else int(steps.group_ids[index])
        if not group or group not in self.groups.values():
            if self.begun >= self.entrant.episodes:
                self.passed_over.add(agent)
                return
            self.begun += 1
        most_bytes = min(EPISODE_BYTES, OPEN_BYTES // max(len(steps.ids), len(self.open)))
        self.open[agent] = OpenPlaythrough(steps.behavior, steps.team, steps.spec, most_bytes)
        self.groups[agent] = group

    def _finish(self, agent: int, close: Close) -> None:
        self.finished += 1
        del self.groups[agent]
        self.passed_over.add(agent)
        self.on_episode(self.open.pop(agent).finish(close))


class WatchedGame:
    """An Env. If the game is stopped, as when Play is in the Editor, it sets `stopping` and keeps what was played."""

    def __init__(
        self, env: Env, watchers: Sequence[EpisodeWatcher], stopping: threading.Event, drivers: Sequence[Driver] = ()
    ) -> None:
        self.env = env
        self.watchers = watchers
        self.stopping = stopping
        self.drivers = drivers
        self.unanswered: Sequence[Steps] = ()
        self.error: EnvStopped | None = None

    def reset(self) -> None:
        self.note_endings()
        for watcher in self.watchers:
            watcher.forget()
        for driver in self.drivers:
            driver.forget()
        self.env.reset()

    def receive(self, timeout: float) -> Sequence[Steps] | None:
        try:
            request = self.env.receive(timeout)
        except EnvStopped as error:
            self.error = error
            self.stopping.set()
            return None
        self.unanswered = request or ()
        return request

    def send(self, actions: Sequence[Actions]) -> None:
        answers = list(actions)
        for driver in self.drivers:
            for index, steps in enumerate(self.unanswered):
                if driver.covers(steps):
                    answers[index] = driver.steer(steps, answers[index])
        self.env.send(answers)
        self._note(answers)

    def note_endings(self) -> None:
        """Of the last request, which is not answered."""
        self._note([idle_actions(steps) for steps in self.unanswered])

    def _note(self, answers: Sequence[Actions]) -> None:
        for steps, answer in zip(self.unanswered, answers):
            for watcher in self.watchers:
                if is_played_by(watcher.entrant, steps):
                    watcher.add(steps, answer)
        self.unanswered = ()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self.env.set_parameters(parameters)

    def take_statistics(self) -> list[Statistic]:
        return self.env.take_statistics()

    def close(self) -> None:
        self.env.close()
