"""How much a changed game keeps. Prints the table of docs/benchmarks.md.

    python -m benchmarks.growth [--seeds 5] [--tasks ball,rays]

A shipped config trains on its scene. The scene then gains an input that earns a bonus, and is trained both from that
run and from scratch. Each checkpoint is scored on the old reward alone, and on the bonus.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

import paceline
from paceline.storage.folder import numbered_files, step_in_name
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.embedded import EmbeddedEnv
from paceline_envs.scenes.scene import F, Scene, vector
from paceline_envs.scenes.solo import Ball, Rays
from paceline_envs.specs import ActionSpec, SensorSpec

CONFIGS = Path(__file__).parents[1] / "config"
EPISODES = 64


class BallWithTarget(Ball):
    """Two more values show a target. Being near it pays up to 0.1 a step."""

    sensors = (vector(10),)
    bonus: np.ndarray

    def build(self) -> None:
        super().build()
        self.target = np.zeros((self.count, 2), F)

    def begin(self, who: np.ndarray) -> None:
        super().begin(who)
        self.target[who] = self.rng.uniform(-1.5, 1.5, (len(who), 2))

    def observe(self, misled: bool = False) -> list[np.ndarray]:
        return [np.hstack([*super().observe(), np.roll(self.target, int(misled), 0)])]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, fell = super().advance(continuous, discrete)
        self.bonus = 0.1 * np.exp(-np.square(self.at - self.target).sum(1))
        return rewards + self.bonus, fell


class RaysWithCoin(Rays):
    """A new sensor, which sorts first, shows a coin at one step of each episode. A new choice takes it, for 1."""

    sensors = (SensorSpec("CoinSensor", (1,)), *Rays.sensors)  # type: ignore[assignment]
    actions = ActionSpec(0, (8,))
    bonus: np.ndarray

    def build(self) -> None:
        super().build()
        self.coin_at = np.zeros(self.count, np.int64)

    def begin(self, who: np.ndarray) -> None:
        super().begin(who)
        self.coin_at[who] = self.rng.integers(5, size=len(who))

    def observe(self, misled: bool = False) -> list[np.ndarray]:
        return [(self.age == np.roll(self.coin_at, int(misled))).astype(F)[:, None], *super().observe()]

    def advance(self, continuous: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.bonus = 1.0 * ((discrete[:, 0] == 7) & (self.age == self.coin_at))
        rewards, arrived = super().advance(continuous, discrete % 7)
        return rewards + self.bonus, arrived


SCENES: dict[str, tuple[type[Scene], type[Scene]]] = {"ball": (Ball, BallWithTarget), "rays": (Rays, RaysWithCoin)}


def changed_game(options: EnvOptions, scene: str) -> EmbeddedEnv:
    return EmbeddedEnv([SCENES[scene][1](options.seed)])


def score(model: Path, kind: type[Scene], misled: bool = False) -> tuple[float, float]:
    """The mean return without the bonus, and the mean bonus. `misled` shows each agent another's new input."""
    scene: Any = kind(999, EPISODES)
    policy, playing, totals = paceline.load_policy(model, seed=0), np.ones(EPISODES, bool), np.zeros((2, EPISODES))
    scene.restart(scene.everyone)
    while playing.any():
        decision = policy.act(scene.observe(misled) if misled else scene.observe())
        outcome = scene.step(decision.continuous, decision.discrete)
        bonus = getattr(scene, "bonus", np.zeros(EPISODES))
        totals += np.where(playing, [outcome.rewards - bonus, bonus], 0)
        playing &= ~outcome.over
    return float(totals[0].mean()), float(totals[1].mean())


class GrowthResult(NamedTuple):
    old: float
    first: float
    lowest: float
    grown_steps: int  # from which on it stays at the mark
    fresh_steps: int  # at which it first gets there
    bonus: float
    misled_bonus: float


def measure(task: str, seed: int) -> GrowthResult:
    config = yaml.safe_load((CONFIGS / f"{task}.yaml").read_text(encoding="utf-8"))
    (name,), scene = config["behaviors"], task.partition("-")[0]
    before, after = SCENES[scene]
    with tempfile.TemporaryDirectory() as results:

        def train(run_id: str, **start: str) -> list[Path]:
            changed = {"env_path": "python:benchmarks.growth:changed_game", "env_args": [f"scene={scene}"]}
            overrides = {
                "env_settings": {"seed": seed, **({} if run_id == "old" else changed)},
                "checkpoint_settings": {"results_dir": results, "run_id": run_id, **start},
                "behaviors": {name: {"checkpoint_interval": 4000, "keep_checkpoints": 0}},
                "torch_settings": {"threads": 1},
            }
            paceline.train(config, overrides=overrides)
            return numbered_files(Path(results, run_id, name), "onnx")[::-1]

        old, _ = score(train("old")[-1], before)
        grown = train("grown", initialize_from="old")
        fresh, curve = train("fresh"), [score(model, after)[0] for model in grown]
        untrained, _ = score(fresh[0], after)
        mark = untrained + 0.9 * (old - untrained)
        below = [at for at, value in enumerate(curve) if value < mark]
        stays = step_in_name(grown[min(below[-1] + 1, len(grown) - 1) if below else 0])
        arrives = step_in_name(next((model for model in fresh if score(model, after)[0] >= mark), fresh[-1]))
        bonuses = (score(grown[-1], after, misled)[1] for misled in (False, True))
        return GrowthResult(old, curve[0], min(curve), stays, arrives, *bonuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", default="ball,rays")
    arguments = parser.parse_args()
    print("| Task | Old score | First checkpoint | Lowest | Steps, grown | Steps, fresh | Bonus | Bonus if misled |")
    print("|---|" + "--:|" * 7)
    for task in arguments.tasks.split(","):
        with ProcessPoolExecutor(2) as pool:
            results = list(pool.map(measure, [task] * arguments.seeds, range(1, arguments.seeds + 1)))
        cells = [
            "{:{form}} ({:{form}} to {:{form}})".format(
                statistics.median(column),
                min(column),
                max(column),
                form=",.0f" if isinstance(column[0], int) else ".2f",
            )
            for column in zip(*results)
        ]
        print(f"| `{task}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
