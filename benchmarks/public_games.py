"""Games that others wrote, as scenes. Their rules come from their own packages, and they are seen as Unity's are.

pip install minatar minigrid popgym lbforaging
"""

from abc import abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import yaml

from benchmarks.efficiency import SPACING
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.studies.starting_config import starting_config
from paceline.studies.survey import survey
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.embedded import EmbeddedEnv
from paceline_envs.scenes.scene import F, Scene, vector
from paceline_envs.specs import ActionSpec, SensorSpec

BEHAVIOR = "Player"
MEMORY = {"sequence_length": 64, "memory_size": 128}
GLANCE_EPISODES = 16
GLANCE_MARGIN = 0.3  # of the mark


def grid(*shape: int) -> tuple[SensorSpec]:
    return (SensorSpec("Grid", shape, "image"),)


class PublicGame(Scene):
    """One Gymnasium environment for each area."""

    behaviors = (BEHAVIOR,)
    agents = 16
    training_steps = 500_000
    scored_episodes = 96
    needs_memory = False

    @abstractmethod
    def make(self) -> Any: ...

    @abstractmethod
    def see(self, observation: Any) -> np.ndarray: ...

    def act(self, game: Any, choices: list[int]) -> tuple[Any, float, bool]:
        observation, reward, ended, *_ = game.step(choices[0])
        return observation, reward, ended

    def build(self) -> None:
        self.games = [self.make() for _ in range(self.count // self.area_size)]
        self.seen = np.zeros((len(self.games), self.area_size, *self.sensors[0].shape), F)
        for game in self.games:
            game.reset(seed=int(self.rng.integers(2**31)))

    def begin(self, who: np.ndarray) -> None:
        for area in np.unique(who // self.area_size):
            self.seen[area] = self.see(self.games[area].reset()[0])

    def observe(self) -> list[np.ndarray]:
        return [self.seen.reshape(self.count, *self.sensors[0].shape).copy()]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards = np.zeros(len(self.games))
        ended = np.zeros(len(self.games), bool)
        for area, choices in enumerate(discrete.reshape(-1, self.area_size).tolist()):
            observation, rewards[area], ended[area] = self.act(self.games[area], choices)
            self.seen[area] = self.see(observation)
        return rewards.repeat(self.area_size), ended.repeat(self.area_size)


class MinAtar(PublicGame):
    """Young and Tian 2019, with each game's minimal actions."""

    max_steps = 2500
    title: str

    def make(self) -> Any:
        from minatar.gym import BaseEnv

        return BaseEnv(self.title, use_minimal_action_set=True)

    def see(self, observation: Any) -> np.ndarray:
        return observation.transpose(2, 0, 1)


class Breakout(MinAtar):
    title = "breakout"
    sensors = grid(4, 10, 10)
    actions = ActionSpec(0, (3,))


class Invaders(MinAtar):
    title = "space_invaders"
    sensors = grid(6, 10, 10)
    actions = ActionSpec(0, (4,))


class Freeway(MinAtar):
    title = "freeway"
    sensors = grid(7, 10, 10)
    actions = ActionSpec(0, (3,))
    scored_episodes = 16


class Asterix(MinAtar):
    """Held out: nothing was tuned on it."""

    title = "asterix"
    sensors = grid(4, 10, 10)
    actions = ActionSpec(0, (5,))


class MiniGrid(PublicGame):
    """Chevalier-Boisvert et al. 2023: a 7 by 7 view of a new level each time, and one reward at the end."""

    sensors = grid(20, 7, 7)
    actions = ActionSpec(0, (7,))
    one_hots = np.eye(20, dtype=F)  # 11 objects, 6 colours and 3 states
    title: str

    def make(self) -> Any:
        return gymnasium.make(f"minigrid:MiniGrid-{self.title}-v0").unwrapped

    def see(self, observation: Any) -> np.ndarray:
        return self.one_hots[observation["image"] + (0, 11, 17)].sum(2).transpose(2, 0, 1)


class DoorKey(MiniGrid):
    title = "DoorKey-8x8"
    max_steps = 640
    training_steps = 300_000


class Corridor(MiniGrid):
    title = "KeyCorridorS3R3"
    max_steps = 270


class MultiRoom(MiniGrid):
    """Held out: nothing was tuned on it."""

    title = "MultiRoom-N4-S5"
    max_steps = 120
    training_steps = 150_000


class Recall(PublicGame):
    """POPGym's RepeatPreviousEasy (Morad et al. 2023): name the suit that was seen four cards ago."""

    sensors = (vector(4),)
    actions = ActionSpec(0, (4,))
    max_steps = 60
    training_steps = 100_000
    needs_memory = True

    def make(self) -> Any:
        from popgym.envs import RepeatPreviousEasy

        return RepeatPreviousEasy()

    def see(self, observation: Any) -> np.ndarray:
        return np.eye(4, dtype=F)[observation]


class Forage(PublicGame):
    """Level-Based Foraging 8x8-2p-2f-coop (Papoudakis et al. 2021): lifting food takes both agents at once."""

    sensors = (vector(12),)
    actions = ActionSpec(0, (6,))
    agents = 32
    area_size = 2
    grouped = True
    max_steps = 50
    training_steps = 300_000

    def make(self) -> Any:
        return gymnasium.make("lbforaging:Foraging-8x8-2p-2f-coop-v3").unwrapped

    def see(self, observation: Any) -> np.ndarray:
        return np.array(observation) / 8

    def act(self, game: Any, choices: list[int]) -> tuple[Any, float, bool]:
        observation, rewards, *_ = game.step(choices)
        return observation, sum(rewards), not game.field.any()


GAMES: dict[str, type[PublicGame]] = {
    game.__name__.lower(): game
    for game in (Breakout, Invaders, Freeway, Asterix, DoorKey, Corridor, MultiRoom, Recall, Forage)
}


def open_game(name: str, options: EnvOptions) -> EmbeddedEnv:
    return EmbeddedEnv([GAMES[name](options.seed)])


def game_options(name: str) -> EnvOptions:
    return EnvOptions("python:benchmarks.public_games:open_game", args=(f"name={name}",))


def init_block(name: str) -> dict[str, Any]:
    """What `paceline init` writes, with the game's steps, and a memory where it needs one."""
    with closing(open_game(name, game_options(name))) as env:
        config = starting_config(survey(env, steps=1000, seconds=600, seed=0), game_options(name))
    block: dict[str, Any] = yaml.safe_load(config)["behaviors"][BEHAVIOR]
    if GAMES[name].needs_memory:
        block["network_settings"] = {"memory": MEMORY}
    return block | {"max_steps": GAMES[name].training_steps}


def plain_block(name: str) -> dict[str, Any]:
    """A config for ML-Agents, written as Unity's examples are."""
    game = GAMES[name]
    return {
        "trainer_type": "poca" if game.grouped else "ppo",
        "hyperparameters": {"batch_size": 256 if game.grouped else 128, "buffer_size": 2048, "beta": 0.01},
        "network_settings": {"memory": MEMORY} if game.needs_memory else {"vis_encode_type": "fully_connected"},
        "max_steps": game.training_steps,
    }


def score(name: str, model: Path, episodes: int | None = None) -> float:
    """The mean return, with sampled actions."""
    with closing(open_game(name, EnvOptions(seed=12345))) as env:
        played = play(env, {BEHAVIOR: Policy(model, seed=0)}, episodes or GAMES[name].scored_episodes)[BEHAVIOR]
    return float(np.mean(played.group_returns or played.returns))


class Arrival:
    """Finds a run's first model that reaches a mark. One that is far below it is scored on few episodes."""

    def __init__(self, name: str, mark: float) -> None:
        self.name = name
        self.mark = mark
        self.scored = 0
        self.step: int | None = None

    def is_among(self, models: dict[int, Path]) -> bool:
        """`models` are by step, in order. It can be asked again once there are more."""
        for step, model in models.items():
            if self.step is None and step >= self.scored * SPACING:
                self.scored = step
                is_near = score(self.name, model, GLANCE_EPISODES) >= self.mark - GLANCE_MARGIN * abs(self.mark)
                if is_near and score(self.name, model) >= self.mark:
                    self.step = step
        return self.step is not None
