"""How many steps training needs, with and without `recipe: efficient`.

A run's figure is the step of its first exported model that gets 90% of the way from random play to the best known
score. Runs are appended to a JSON-lines file, and those already there are not repeated.

    pip install "gymnasium[box2d,mujoco]" matplotlib
    python -m benchmarks.efficiency results.jsonl --plot curves.png
"""

import argparse
import json
import logging
import multiprocessing
import statistics
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

import paceline
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.settings import BehaviorSettings
from paceline.settings.recipes import RECIPES
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions

CONFIGS = Path(__file__).resolve().parent.parent / "config"
ARMS: dict[str, dict[str, Any]] = {"baseline": {}, "recipe": {"recipe": "efficient"}}
CHECKPOINTS = 120
SPACING = 1.1  # models are scored at steps at least this factor apart
FINAL_FACTOR = 3  # the last model plays this many times the task's episodes


class Task(NamedTuple):
    source: str  # a shipped config, or a Gymnasium id, which gets ML-Agents' defaults
    algorithm: str
    steps: int  # the run is stopped here; schedules still follow the config's max_steps
    random: float
    best: float  # for Hopper and HalfCheetah, what CleanRL reports for its PPO
    episodes: int
    held_out: bool = False  # the recipe was not tuned on it

    @property
    def mark(self) -> float:
        return self.random + 0.9 * (self.best - self.random)


TASKS = {
    "ball": Task("ball.yaml", "ppo", 140_000, 0, 100, 24),
    "rays": Task("rays.yaml", "ppo", 90_000, 0, 4.9, 96),
    "hallway": Task("hallway.yaml", "ppo", 15_000, 0, 1, 320),
    "camera": Task("camera.yaml", "ppo", 60_000, 0, 0.97, 160),
    "CartPole": Task("CartPole-v1", "ppo", 300_000, 22, 500, 16),
    "Pendulum": Task("Pendulum-v1", "ppo", 300_000, -1200, -150, 32),
    "HalfCheetah": Task("HalfCheetah-v5", "ppo", 500_000, -280, 1440, 4),
    "squad": Task("squad.yaml", "poca", 60_000, 0.125, 1, 480, held_out=True),
    "Acrobot": Task("Acrobot-v1", "ppo", 300_000, -500, -80, 16, held_out=True),
    "LunarLander": Task("LunarLander-v3", "ppo", 500_000, -180, 280, 12, held_out=True),
    "Hopper": Task("Hopper-v5", "ppo", 500_000, 18, 2380, 8, held_out=True),
    "ball-sac": Task("ball-sac.yaml", "sac", 60_000, 0, 100, 24),
    "rays-sac": Task("rays-sac.yaml", "sac", 30_000, 0, 4.9, 96),
    "Pendulum-sac": Task("Pendulum-v1", "sac", 10_000, -1200, -150, 32),
    "CartPole-sac": Task("CartPole-v1", "sac", 20_000, 22, 500, 16),
    "Acrobot-sac": Task("Acrobot-v1", "sac", 30_000, -500, -80, 16, held_out=True),
    "InvertedPendulum-sac": Task("InvertedPendulum-v5", "sac", 30_000, 5, 1000, 8, held_out=True),
    "LunarLander-sac": Task("LunarLanderContinuous-v3", "sac", 60_000, -200, 280, 12, held_out=True),
}


def baseline(task: Task) -> tuple[dict[str, Any], dict[str, Any]]:
    """The behaviour's block and the environment's."""
    if task.source.endswith(".yaml"):
        config = yaml.safe_load((CONFIGS / task.source).read_text(encoding="utf-8"))
        return next(iter(config["behaviors"].values())), config["env_settings"]
    block = BehaviorSettings(trainer_type=task.algorithm).as_dict()
    for key in RECIPES["efficient"][task.algorithm]["hyperparameters"]:  # ML-Agents has none of these
        del block["hyperparameters"][key]
    return block, {"env_path": f"gym:{task.source}", "num_areas": 8 if task.algorithm == "ppo" else 1}


def configured(task: Task, arm: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The baseline under one arm, set to keep many models."""
    block, env = baseline(task)
    interval = task.steps // CHECKPOINTS
    often = {"summary_freq": 4 * interval, "checkpoint_interval": interval, "keep_checkpoints": 0}
    return block | ARMS[arm] | often, env


def exported_models(results: Path) -> dict[int, Path]:
    """By step, in order."""
    return dict(sorted((int(path.stem.rpartition("-")[2]), path) for path in results.glob("*/*/*.onnx")))


def score(model: Path, episodes: int, env_path: str) -> float:
    areas = episodes if env_path.startswith("gym:") else 2
    with closing(open_env(EnvOptions(env_path, seed=12345, num_areas=areas))) as env:
        env.reset()
        request = env.receive(60)
        assert request
        (result,) = play(env, {request[0].behavior: Policy(model, seed=0)}, episodes).values()
    return float(np.mean(result.group_returns or result.returns))


def run(job: tuple[str, str, int, bool]) -> dict[str, Any]:
    """A whole run goes on to the task's budget, and any other stops once it has reached the mark."""
    name, arm, seed, whole = job
    task = TASKS[name]
    block, env = configured(task, arm)
    curve: list[tuple[int, float]] = []
    logging.disable(logging.WARNING)

    def score_new_models(last_too: bool) -> None:
        models = exported_models(Path(folder))
        for step in models:
            spacing = 2 if first_reached(curve, task) else SPACING
            if not curve or step >= curve[-1][0] * spacing or (last_too and step == max(models) > curve[-1][0]):
                episodes = task.episodes * (FINAL_FACTOR if last_too and whole and step == max(models) else 1)
                curve.append((step, score(models[step], episodes, env["env_path"])))

    def should_stop(progress: paceline.Progress) -> bool:
        score_new_models(last_too=False)
        spent = progress.step >= CHECKPOINTS * block["checkpoint_interval"]
        return spent or (not whole and first_reached(curve, task) is not None)

    with tempfile.TemporaryDirectory() as folder:
        config = {"default_settings": block, "env_settings": env | {"seed": seed}}
        paceline.train(config, overrides={"checkpoint_settings": {"results_dir": folder}}, callback=should_stop)
        score_new_models(last_too=True)
    return {"task": name, "arm": arm, "seed": seed, "whole": whole, "curve": curve}


def first_reached(curve: list[tuple[int, float]], task: Task) -> int | None:
    return next((step for step, value in curve if value >= task.mark), None)


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis; of five values, the middle three."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def with_interval(values: list[float]) -> tuple[float, float, float]:
    """The interquartile mean and its 95% bootstrap interval."""
    resampled = interquartile_mean(np.random.default_rng(0).choice(values, (2000, len(values))))
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(interquartile_mean(np.array(values))), low, high


def table(runs: dict[str, dict[str, list[Any]]]) -> str:
    """A run that never reaches the mark counts as its whole budget, and the figure is then a lower bound."""
    head = ["Task", "Seeds (whole)", "Baseline steps", "Recipe steps", "Ratio", "Baseline's end", "Recipe's end"]
    lines = [head, ["---"] * len(head)]
    ratios = defaultdict(list)
    for name, task in TASKS.items():
        if not all(runs[name][arm] for arm in ARMS):
            continue
        cells, means, finals = [], [], []
        for arm in ARMS:
            reached = [first_reached(each["curve"], task) for each in runs[name][arm]]
            mean, low, high = with_interval([step or task.steps for step in reached])
            missed = f", {reached.count(None)} never" * (None in reached)
            cells.append(f"{mean / 1000:.1f}k ({low / 1000:.1f}-{high / 1000:.1f}{missed})")
            means.append(mean)
            ends = [each["curve"][-1][1] for each in runs[name][arm] if each["whole"]]
            finals.append(f"{interquartile_mean(np.array(ends)):.4g}" if ends else "")
        family, ratio = "SAC" if task.algorithm == "sac" else "PPO and POCA", means[0] / means[1]
        for group in ("all", "held out" if task.held_out else "tuning tasks"):
            ratios[f"{family}, {group}"].append(ratio)
        seeds = f"{len(reached)} ({len(ends)})"
        lines.append([name + ", held out" * task.held_out, seeds, *cells, f"{ratio:.1f}×", *finals])
    for label, values in ratios.items():
        lines.append([f"**{label}**", "", "", "", f"**{statistics.geometric_mean(values):.1f}×**", "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(runs: dict[str, dict[str, list[Any]]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = [name for name in TASKS if runs[name]["recipe"]]
    figure = Figure((12, 2.2 * -(-len(names) // 4)), layout="constrained")
    for place, name in enumerate(names, 1):
        task, axes = TASKS[name], figure.add_subplot(-(-len(names) // 4), 4, place)
        steps = np.geomspace(task.steps / 100, task.steps, 40)
        for arm in ARMS:
            # A run that stopped at the mark keeps its last score.
            scores = np.array([np.interp(steps, *zip(*each["curve"])) for each in runs[name][arm]]).T
            axes.semilogx(steps, interquartile_mean(scores), label=arm)
            axes.fill_between(steps, scores.min(1), scores.max(1), alpha=0.2, linewidth=0)
        axes.axhline(task.mark, color="grey", linestyle=":")
        axes.set_title(name + ", held out" * task.held_out, fontsize=10)
    figure.axes[0].legend()
    figure.supxlabel("steps")
    figure.supylabel("score of the exported model")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tasks", nargs="*", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--arms", nargs="+", default=list(ARMS), choices=list(ARMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--whole", type=int, default=5, help="how many of the seeds run on, for a final score")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    options = parser.parse_args()
    options.results.touch()
    found = [json.loads(line) for line in options.results.read_text(encoding="utf-8").splitlines()]
    done = {(each["task"], each["arm"], each["seed"]) for each in found}
    wanted = [
        (task, arm, seed) for seed in range(1, options.seeds + 1) for task in options.tasks for arm in options.arms
    ]
    jobs = [(task, arm, seed, seed <= options.whole) for task, arm, seed in wanted if (task, arm, seed) not in done]
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for result in pool.imap_unordered(run, jobs):
            found.append(result)
            with options.results.open("a", encoding="utf-8") as file:
                print(json.dumps(result), file=file)
    runs: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for each in found:
        runs[each["task"]][each["arm"]].append(each)
    print(table(runs))
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
