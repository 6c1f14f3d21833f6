"""One agent's episode, step by step, for a person to look at."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import numpy as np

from paceline_envs.env import Actions, Steps
from paceline_envs.specs import BehaviorSpec
from paceline_envs.unity.recordings import Recorder

Close = Literal["ended", "time limit", "unfinished"]

LEAST_FRAMES = 16
# The first columns of a step's row. Its continuous actions, its choices and its mask follow.
OWN_REWARD = 0
GROUP_REWARD = 1
PLACE = slice(2, 4)
ACTIONS = 4


def step_rows(
    rewards: np.ndarray,
    group_rewards: np.ndarray | None,
    places: np.ndarray | None,
    actions: Actions,
    allowed: np.ndarray | None,
    choices: int,
) -> np.ndarray:
    """Everything but the observations, as one float32 row for each step."""
    count = len(rewards)
    columns = [
        rewards,
        np.zeros(count) if group_rewards is None else group_rewards,
        np.zeros((count, 2)) if places is None else places,
        *actions,
        np.ones((count, choices)) if allowed is None else allowed,
    ]
    return np.column_stack(columns).astype(np.float32)


class Playthrough(NamedTuple):
    """A row for each decision, and then one for what came of the last. A row's rewards pay for the row before."""

    behavior: str
    team: int
    spec: BehaviorSpec
    close: Close
    rows: np.ndarray
    frames: np.ndarray  # the rows whose observations were kept, which include the first and the last
    observations: Sequence[np.ndarray]  # per sensor, [frames, *shape]

    @property
    def decisions(self) -> int:
        return len(self.rows) - 1

    @property
    def rewards(self) -> np.ndarray:
        """The agent's own and its group's, for each row."""
        return cast(np.ndarray, self.rows[:, OWN_REWARD].astype(np.float64) + self.rows[:, GROUP_REWARD])

    @property
    def total(self) -> float:
        return float(self.rewards.sum())

    @property
    def places(self) -> np.ndarray:
        return self.rows[:, PLACE]

    @property
    def actions(self) -> Actions:
        """For each decision."""
        start = ACTIONS + self.spec.actions.continuous
        discrete = self.rows[:-1, start : start + len(self.spec.actions.branches)]
        return Actions(self.rows[:-1, ACTIONS:start], discrete.astype(np.int64))

    @property
    def allowed(self) -> np.ndarray:
        """For each row."""
        return self.rows[:, self.rows.shape[1] - self.spec.actions.choices :] > 0

    @property
    def unbroken(self) -> int:
        """How many frames at the end follow one another with no gap."""
        return int(np.count_nonzero(self.frames + np.arange(len(self.frames))[::-1] == self.decisions))

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in (self.rows, *self.observations))

    def with_zeros_for_nan(self) -> "Playthrough":
        rows, *observations = (np.nan_to_num(values, posinf=0, neginf=0) for values in (self.rows, *self.observations))
        return self._replace(rows=rows, observations=observations)

    def to_demo(self, name: str) -> bytes:
        """A `.demo` file of the unbroken frames."""
        recorder = Recorder(episodes=1)
        continuous, discrete = self.actions
        allowed = self.allowed
        for frame in range(len(self.frames) - self.unbroken, len(self.frames)):
            row = slice(self.frames[frame], self.frames[frame] + 1)
            done = np.array([row.start == self.decisions])
            steps = Steps(
                self.behavior,
                self.team,
                self.spec,
                ids=np.zeros(1, np.int64),
                observations=[values[frame : frame + 1] for values in self.observations],
                rewards=self.rows[row, OWN_REWARD],
                done=done,
                interrupted=done & (self.close != "ended"),
                allowed=None if allowed.all() else allowed[row],
                group_rewards=self.rows[row, GROUP_REWARD],
            )
            recorder.add(steps, Actions(continuous[row], discrete[row]))
        return recorder.to_bytes(name)


class OpenPlaythrough:
    """Grows by a row at a time. Past `most_bytes` of observations, it thins out the older ones."""

    def __init__(self, behavior: str, team: int, spec: BehaviorSpec, most_bytes: int) -> None:
        self.behavior = behavior
        self.team = team
        self.spec = spec
        frame_bytes = sum(int(np.prod(sensor.shape)) * sensor.dtype.itemsize for sensor in spec.sensors)
        self.most_frames = max(LEAST_FRAMES, most_bytes // max(1, frame_bytes))
        self.length = 0
        self.rows = bytearray()
        self.frames: list[tuple[int, list[bytes]]] = []

    def add(self, row: np.ndarray, observations: Sequence[np.ndarray], index: int) -> None:
        """A row from `step_rows`, with its index in each sensor's batch."""
        self.rows += row.tobytes()
        self.frames.append((self.length, [values[index].tobytes() for values in observations]))
        self.length += 1
        if len(self.frames) > self.most_frames:
            self._thin()

    def _thin(self) -> None:
        """The newer half stays whole. Of the older, one frame remains in each of some equal spans."""
        half = len(self.frames) // 2
        older = self.frames[:half]
        span = older[-1][0] // (half // 2) + 1
        firsts = {frame[0] // span: frame for frame in reversed(older)}
        self.frames[:half] = reversed(firsts.values())

    def finish(self, close: Close) -> Playthrough:
        rows = np.frombuffer(bytes(self.rows), np.float32).reshape(self.length, -1)
        numbers, parts = zip(*self.frames)
        observations = [
            np.frombuffer(bytearray().join(each), sensor.dtype).reshape(len(numbers), *sensor.shape)
            for sensor, each in zip(self.spec.sensors, zip(*parts))
        ]
        return Playthrough(self.behavior, self.team, self.spec, close, rows, np.array(numbers), observations)
