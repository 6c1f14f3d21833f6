"""Race Stable-Baselines3 to its own published scores on three Gymnasium tasks.

    pip install stable-baselines3
    python -m benchmarks.against_sb3

Both trainers' policies are scored at the same intervals, deterministically and on the same episodes, off the
clock. A clock starts when its libraries have loaded, just before training is set up.
Stable-Baselines3 uses the tuned settings of its RL Zoo.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import paceline
import paceline.run.loop  # noqa: F401 (loads torch and the rest before the clock starts)

CONFIGS = Path(__file__).resolve().parent.parent / "config"
EPISODES = 50

Act = Callable[[np.ndarray], np.ndarray]
Arrival = tuple[int, float] | None  # steps and seconds to the target


class Task(NamedTuple):
    config: str
    target: float
    steps: int
    every: int
    algorithm: str
    envs: int
    normalize: bool
    zoo: dict[str, Any]


TASKS = {
    "CartPole-v1": Task(
        *("cartpole.yaml", 500, 100_000, 1024, "PPO", 8, False),
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: left * 1e-3, "clip_range": lambda left: left * 0.2},
    ),
    "Pendulum-v1": Task("pendulum-sac.yaml", -160, 20_000, 250, "SAC", 1, False, {"learning_rate": 1e-3}),
    "Acrobot-v1": Task(
        *("acrobot.yaml", -80, 1_000_000, 8192, "PPO", 16, True),
        {"n_steps": 256, "gae_lambda": 0.94, "gamma": 0.99, "n_epochs": 4},
    ),
}
PPO_ZOO = {  # for benchmarks.efficiency, which brings its own configs and targets
    "CartPole-v1": TASKS["CartPole-v1"],
    "Acrobot-v1": TASKS["Acrobot-v1"]._replace(every=4096),
    "Pendulum-v1": Task(
        *("", 0, 100_000, 4096, "PPO", 4, False),
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    ),
    "LunarLander-v3": Task(
        *("", 0, 1_000_000, 16384, "PPO", 16, False),
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
}


def score(name: str, act: Act) -> float:
    envs = gymnasium.make_vec(name, EPISODES, vectorization_mode="sync")
    observations, _ = envs.reset(seed=12345)
    returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def race_sb3(name: str, task: Task, seed: int, clock: Callable[[], float] = time.perf_counter) -> Arrival:
    torch.set_num_threads(1)
    started, arrival = clock(), None
    env = make_vec_env(name, task.envs, seed)
    env = VecNormalize(env) if task.normalize else env
    model = getattr(sb3, task.algorithm)("MlpPolicy", env, seed=seed, device="cpu", **task.zoo)

    def act(seen: np.ndarray) -> np.ndarray:
        return model.predict(env.normalize_obs(seen) if task.normalize else seen, deterministic=True)[0]

    def carry_on(_locals: Any, _globals: Any) -> bool:
        nonlocal started, arrival
        if model.num_timesteps % task.every < task.envs:
            paused = clock()
            if score(name, act) >= task.target:
                arrival = model.num_timesteps, paused - started
            started += clock() - paused
        return arrival is None

    model.learn(task.steps, carry_on)
    return arrival


def race_paceline(name: str, task: Task, seed: int) -> Arrival:
    """Trains to the config's end, and then scores its checkpoints in order, by the time each was written."""
    config = yaml.safe_load((CONFIGS / task.config).read_text(encoding="utf-8"))
    config["behaviors"][name] |= {"checkpoint_interval": task.every, "keep_checkpoints": 0}
    space = gymnasium.make(name).action_space
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"checkpoint_settings": {"results_dir": folder}, "env_settings": {"seed": seed}}
        started = time.time()
        paceline.train(config, overrides=overrides)
        models = {int(path.stem.rpartition("-")[2]): path for path in Path(folder).glob("*/*/*.onnx")}

        def score_at(steps: int) -> float:
            policy = paceline.load_policy(models[steps], deterministic=True)
            if isinstance(space, gymnasium.spaces.Box):
                return score(name, lambda seen: policy.act([seen]).continuous * space.high)
            return score(name, lambda seen: policy.act([seen]).discrete[:, 0])

        print(f"{name}, seed {seed}: Paceline ends at {score_at(max(models)):.1f} after {max(models)} steps")
        steps = next((steps for steps in sorted(models) if score_at(steps) >= task.target), None)
        return None if steps is None else (steps, models[steps].stat().st_mtime - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    lines = ["| Task | Target | Stable-Baselines3 | Paceline | Sooner |", "|---|--:|--:|--:|--:|"]
    for name in options.tasks:
        task, cells, medians = TASKS[name], [], []
        for race in race_sb3, race_paceline:
            arrivals = [race(name, task, seed) for seed in range(1, options.seeds + 1)]
            print(name, race.__name__, arrivals, flush=True)
            steps, seconds = map(statistics.median, zip(*(each or (np.inf, np.inf) for each in arrivals)))
            cells.append(
                f"{seconds:.1f} s, {steps:,.0f} steps" + f" ({arrivals.count(None)} never)" * (None in arrivals)
            )
            medians.append(seconds)
        lines.append(f"| {name} | {task.target} | {' | '.join(cells)} | {medians[0] / medians[1]:.1f}× |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
