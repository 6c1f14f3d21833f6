"""Tasks that each agent plays alone, with the observation and action shapes of Unity's examples."""

from typing import cast

import numpy as np

from paceline_envs.scenes.scene import F, Scene, vector
from paceline_envs.specs import ActionSpec, SensorSpec


class Ball(Scene):
    """Keep a ball on a tilting plate. Best return 100."""

    behaviors = ("Ball",)
    agents = 12
    max_steps = 1000
    sensors = (vector(8),)
    actions = ActionSpec(2)

    def build(self) -> None:
        self.tilt, self.at, self.speed = np.zeros((3, self.count, 2), F)
        self.pull = np.zeros((self.count, 1), F)

    def begin(self, who: np.ndarray) -> None:
        self.tilt[who] = self.rng.uniform(-0.17, 0.17, (len(who), 2))
        self.at[who] = self.rng.uniform(-1.5, 1.5, (len(who), 2))
        self.speed[who] = 0
        self.pull[who, 0] = 0.1 * self.parameter("gravity", 7.0, len(who))

    def observe(self) -> list[np.ndarray]:
        height = (self.at * self.tilt).sum(1, keepdims=True)
        climb = (self.speed * self.tilt).sum(1, keepdims=True)
        return [np.concatenate([self.tilt, self.at, height, self.speed, climb], 1)]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.tilt = np.clip(self.tilt + F(0.17) * continuous, -0.5, 0.5)
        self.speed += self.pull * np.sin(self.tilt)
        self.at += F(0.1) * self.speed
        fell = np.abs(self.at).max(1) > 3
        return np.where(fell, -1, 0.1), fell


class Walker(Scene):
    """Drive 39 joints to a pose seen through 243 mixed readings. Best return near 199."""

    behaviors = ("Walker",)
    agents = 10
    max_steps = 200
    sensors = (vector(243),)
    actions = ActionSpec(39)

    def build(self) -> None:
        fixed = np.random.default_rng(0)  # the body is the same whatever the seed
        self.mix = (fixed.normal(size=(43, 243)) / 4).astype(F)
        self.poses = (fixed.normal(size=(4, 39)) / 2).astype(F)
        self.joints, self.command = np.zeros((self.count, 39), F), np.zeros((self.count, 4), F)

    def begin(self, who: np.ndarray) -> None:
        self.joints[who], self.command[who] = 0, self.rng.uniform(-1, 1, (len(who), 4))

    def observe(self) -> list[np.ndarray]:
        return [np.tanh(np.hstack([self.joints, 3 * self.command]) @ self.mix)]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.joints += F(0.3) * (continuous - self.joints)
        error = np.square(self.joints - np.tanh(self.command @ self.poses)).mean(1)
        return np.exp(-8 * error), np.zeros(self.count, bool)


class Rays(Scene):
    """Turn and drive to a goal seen by two fans of rays. Best return near 4.9."""

    behaviors = ("Rays",)
    agents = 32
    max_steps = 100
    sensors = (SensorSpec("OffsetRayPerceptionSensor", (105,)), SensorSpec("RayPerceptionSensor", (105,)))
    actions = ActionSpec(0, (7,))
    moves = np.array([0, 1, -1, 0, 0, 1j, -1j]) * 0.5
    turns = np.exp(1j * np.array([0, 0, 0, 0.3, -0.3, 0, 0]))

    def build(self) -> None:
        self.goal = np.zeros(self.count, complex)  # in the agent's frame

    def begin(self, who: np.ndarray) -> None:
        self.goal[who] = self.rng.uniform(3, 8, len(who)) * np.exp(2j * np.pi * self.rng.random(len(who)))

    def observe(self) -> list[np.ndarray]:
        fans = []
        rows = self.everyone
        for offset in 0.5, 0.0:
            fan = np.zeros((self.count, 21, 5), F)
            fan[:, :, 3:] = 1
            ray = (np.angle(self.goal) / (2 * np.pi) * 21 + offset).astype(np.int64) % 21
            fan[rows, ray, 0], fan[rows, ray, 3], fan[rows, ray, 4] = 1, 0, np.abs(self.goal) / 20
            fans.append(fan.reshape(self.count, -1))
        return list(fans)

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.goal = (self.goal - self.moves[discrete[:, 0]]) * self.turns[discrete[:, 0]]
        arrived = np.abs(self.goal) < 0.8
        return np.where(arrived, 5, -0.01), arrived


class Camera(Scene):
    """Reach the green cell and avoid the red one, from pixels, with masks. Best return near 0.97."""

    behaviors = ("Camera",)
    agents = 9
    max_steps = 50
    sensors = (SensorSpec("CameraSensor", (3, 64, 84), "image", as_bytes=True),)
    actions = ActionSpec(0, (5,))
    moves = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])

    def build(self) -> None:
        self.cells = np.zeros((self.count, 3, 2), np.int64)  # pit, goal, agent

    def begin(self, who: np.ndarray) -> None:
        for agent in who:
            self.cells[agent] = np.transpose(np.divmod(self.rng.choice(16, 3, replace=False), 4))

    def observe(self) -> list[np.ndarray]:
        frames = np.zeros((self.count, 3, 64, 84), np.uint8)
        for agent, things in enumerate(self.cells.tolist()):
            for channel, (row, column) in enumerate(things):
                frames[agent, channel, row * 16 : row * 16 + 16, column * 21 : column * 21 + 21] = 255
        return [frames]

    def forbidden(self) -> np.ndarray:
        after = self.cells[:, 2, None] + self.moves
        return cast(np.ndarray, ((after < 0) | (after > 3)).any(2))

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.cells[:, 2] += self.moves[discrete[:, 0]]
        pit, goal = (self.cells[:, :2] == self.cells[:, 2:]).all(2).T
        return np.select([goal, pit], [1, -1], -0.01), pit | goal


class Catch(Scene):
    """Slide a paddle under a falling ball, from pixels, with a continuous action. Best return 1."""

    behaviors = ("Catch",)
    agents = 8
    max_steps = 20
    sensors = (SensorSpec("CameraSensor", (1, 48, 48), "image", as_bytes=True),)
    actions = ActionSpec(1)

    def build(self) -> None:
        self.ball, self.paddle = np.zeros((2, self.count))  # the columns of their middles

    def begin(self, who: np.ndarray) -> None:
        self.ball[who], self.paddle[who] = self.rng.uniform(4, 44, (2, len(who)))

    def observe(self) -> list[np.ndarray]:
        frames = self.rng.integers(40, 80, (self.count, 1, 48, 48), np.uint8)  # a grainy grey
        for frame, age, ball, paddle in zip(frames[:, 0], self.age, self.ball.astype(int), self.paddle.astype(int)):
            frame[4 * age : 4 * age + 4, ball - 2 : ball + 2] = 255
            frame[44:, paddle - 4 : paddle + 4] = 180
        return [frames]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.paddle = np.clip(self.paddle + 6 * continuous[:, 0], 4, 44)
        landed = self.age == 9
        return landed * (np.abs(self.ball - self.paddle) < 5), landed


class Hallway(Scene):
    """Remember a cue shown at the start and name it six steps later. Best return 1; without memory 0."""

    behaviors = ("Hallway",)
    agents = 16
    max_steps = 20
    sensors = (vector(4),)
    actions = ActionSpec(0, (2,))

    def build(self) -> None:
        self.cue = np.zeros(self.count, np.int64)

    def begin(self, who: np.ndarray) -> None:
        self.cue[who] = self.rng.integers(2, size=len(who))

    def observe(self) -> list[np.ndarray]:
        shown = self.age < 2
        return [np.stack([shown & (self.cue == 0), shown & (self.cue == 1), self.age / 7, self.age == 7], 1).astype(F)]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        asked = self.age == 7
        return asked * np.where(discrete[:, 0] == self.cue, 1, -1), asked


class Picker(Scene):
    """Point at the flagged one of up to 8 entities and echo the goal, with hybrid actions. Best return near 10."""

    behaviors = ("Picker",)
    agents = 16
    max_steps = 5
    sensors = (SensorSpec("BufferSensor", (8, 4), "entities"), SensorSpec("GoalSensor", (3,), goal=True), vector(2))
    actions = ActionSpec(2, (3, 2))

    def build(self) -> None:
        self.entities, self.target = np.zeros((self.count, 8, 4), F), np.zeros((self.count, 2), F)
        self.wish = np.zeros(self.count, np.int64)

    def begin(self, who: np.ndarray) -> None:
        present = self.rng.integers(1, 9, len(who))
        entities = np.zeros((len(who), 8, 4), F)
        entities[:, :, :2], entities[:, :, 2] = self.rng.uniform(-0.8, 0.8, (len(who), 8, 2)), 1
        rows = np.arange(len(who))
        flagged = self.rng.integers(present)
        entities[rows, flagged, 3] = 1
        self.entities[who] = entities * (np.arange(8) < present[:, None])[:, :, None]
        self.target[who], self.wish[who] = entities[rows, flagged, :2], self.rng.integers(3, size=len(who))

    def observe(self) -> list[np.ndarray]:
        clock = np.stack([self.age / 5, np.ones(self.count)], 1).astype(F)
        return [self.entities.copy(), np.eye(3, dtype=F)[self.wish], clock]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards = np.exp(-4 * np.square(continuous - self.target).sum(1)) + (discrete[:, 0] == self.wish)
        self.begin(self.everyone)
        return rewards, self.age == 4


class Vault(Scene):
    """Pass ten rooms of four doors, where a wrong door leads back to the first room. Only the end pays: 1.

    A random walk gets through about once in a million tries. The parameter `rooms` moves the prize nearer.
    """

    behaviors = ("Vault",)
    agents = 16
    max_steps = 30
    sensors = (vector(11),)
    actions = ActionSpec(0, (4,))
    doors = np.array([2, 0, 3, 1, 1, 3, 0, 2, 3, 0])

    def build(self) -> None:
        self.room, self.prize = np.zeros((2, self.count), np.int64)

    def begin(self, who: np.ndarray) -> None:
        self.room[who] = 0
        self.prize[who] = self.parameter("rooms", len(self.doors), len(who)).round().clip(1, len(self.doors))

    def observe(self) -> list[np.ndarray]:
        return [np.eye(len(self.doors) + 1, dtype=F)[self.room]]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.room = np.where(discrete[:, 0] == self.doors[self.room], self.room + 1, 0)
        found = self.room == self.prize
        return found.astype(F), found


class Yard(Scene):
    """Walk to a coin in a walled yard. Best return near 0.91.

    The east wall has a hole, beyond which there is no floor. The parameter `hole` is its width.
    """

    behaviors = ("Yard",)
    agents = 32
    max_steps = 100
    sensors = (SensorSpec("Position", (3,)), vector(2))  # x, y and z, and then the way to the coin
    actions = ActionSpec(2)
    wall = 10.0
    hole_z = 4.0

    def build(self) -> None:
        self.at, self.coin = np.zeros((2, self.count, 2))
        self.height, self.hole = np.zeros((2, self.count))

    def begin(self, who: np.ndarray) -> None:
        self.at[who], self.coin[who] = self.rng.uniform(-6, 6, (2, len(who), 2))
        self.height[who] = 0
        self.hole[who] = self.parameter("hole", 1.0, len(who))

    def observe(self) -> list[np.ndarray]:
        position = np.column_stack([self.at[:, 0], self.height, self.at[:, 1]])
        return [position.astype(F), ((self.coin - self.at) / self.wall).astype(F)]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ahead = self.at + 0.5 * continuous
        is_at_hole = (ahead[:, 0] > self.wall) & (np.abs(ahead[:, 1] - self.hole_z) < self.hole / 2)
        is_falling = is_at_hole | (self.height < 0)
        self.at = np.where(is_falling[:, None], ahead, ahead.clip(-self.wall, self.wall))
        self.height -= 0.5 * is_falling
        arrived = ~is_falling & (np.linalg.norm(self.coin - self.at, axis=1) < 1)
        return np.where(arrived, 1, -0.01), arrived
