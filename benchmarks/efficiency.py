"""How many steps training needs, with and without the recipes.

A run's figure is the step of its first exported model that gets 90% of the way from random play to the best known
score. Runs are appended to a JSON-lines file, and those already there are not repeated.

With ML-Agents' defaults, PPO never reaches the mark on a Gymnasium task. There the baseline is Stable-Baselines3, with
the settings that its RL Zoo tuned for that task. For walking bodies, see `benchmarks.bodies`.

    pip install "gymnasium[box2d,mujoco]" stable-baselines3 matplotlib
    python -m benchmarks.efficiency results.jsonl --plot curves.png
"""

import argparse
import json
import logging
import math
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

import paceline
from benchmarks.race import with_range
from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline.settings import BehaviorSettings
from paceline.settings.assignments import read_assignments
from paceline.settings.recipes import RECIPES
from paceline.settings.suggestions import suggested_recipes, suggested_target_kl
from paceline.studies.survey import survey
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions

CONFIGS = Path(__file__).resolve().parent.parent / "config"
ARMS = ("baseline", "recipe")
CHECKPOINTS = 120
SPACING = 1.1  # models are scored at steps at least this factor apart
IN_ZOO = ("CartPole", "Pendulum", "Acrobot", "LunarLander")
FINAL_FACTOR = 3  # the last model plays this many times the task's episodes


class Task(NamedTuple):
    source: str  # a shipped config, or a Gymnasium id, which gets ML-Agents' defaults
    algorithm: str
    steps: int  # the run is stopped here; schedules still follow the config's max_steps
    random: float
    best: float  # for Hopper and HalfCheetah, what CleanRL reports for its PPO
    episodes: int
    held_out: bool = False  # the recipe was not tuned on it
    share: float = 0.9  # of the way from random to best

    @property
    def mark(self) -> float:
        return self.random + self.share * (self.best - self.random)


TASKS = {
    "ball": Task("ball.yaml", "ppo", 140_000, 0, 100, 24),
    "rays": Task("rays.yaml", "ppo", 90_000, 0, 4.9, 96),
    "hallway": Task("hallway.yaml", "ppo", 15_000, 0, 1, 320),
    "camera": Task("camera.yaml", "ppo", 60_000, 0, 0.97, 160),
    "CartPole": Task("CartPole-v1", "ppo", 300_000, 22, 500, 16),
    "Pendulum": Task("Pendulum-v1", "ppo", 300_000, -1200, -150, 32),
    "HalfCheetah": Task("HalfCheetah-v5", "ppo", 500_000, -280, 1440, 4),
    "Hopper": Task("Hopper-v5", "ppo", 500_000, 18, 2380, 8),
    # Neither arm gets 90% of the way within its budget.
    "catch": Task("catch.yaml", "ppo", 150_000, 0.3, 1, 160, held_out=True, share=0.43),
    "squad": Task("squad.yaml", "poca", 60_000, 0.125, 1, 480, held_out=True),
    "picker": Task("picker.yaml", "ppo", 100_000, 2.9, 10, 320, held_out=True),
    "walker": Task("walker.yaml", "ppo", 200_000, 37, 199, 20),
    "Acrobot": Task("Acrobot-v1", "ppo", 300_000, -500, -80, 16, held_out=True),
    "LunarLander": Task("LunarLander-v3", "ppo", 500_000, -180, 280, 12, held_out=True),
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
    for recipe in RECIPES.values():
        for key in recipe.get(task.algorithm, {}).get("hyperparameters", ()):
            block["hyperparameters"].pop(key, None)
    return block, {"env_path": f"gym:{task.source}", "num_areas": 8 if task.algorithm == "ppo" else 1}


def configured(task: Task, arm: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The baseline under one arm, set to keep many models."""
    block, env = baseline(task)
    interval = task.steps // CHECKPOINTS
    often = {"summary_freq": 4 * interval, "checkpoint_interval": interval, "keep_checkpoints": 0}
    return (with_recipes(block, env["env_path"]) if arm == "recipe" else block) | often, env


def with_recipes(block: dict[str, Any], env_path: str) -> dict[str, Any]:
    """The block, with the recipes that `paceline init` picks. ML-Agents' defaults also get its `normalize`."""
    with closing(open_env(EnvOptions(env_path))) as env:
        seen = next(iter(survey(env, steps=1000, seconds=5, seed=0).values()))
    spec = seen.spec
    recipes = list(suggested_recipes(spec, block["trainer_type"], block["hyperparameters"]))
    block = block | {"recipe": recipes}
    if env_path.startswith("gym:") and seen.needs_normalizing:
        block["network_settings"] = block["network_settings"] | {"normalize": True}
    if block["trainer_type"] != "sac" and (target_kl := suggested_target_kl(spec, recipes)):
        block["hyperparameters"] = block["hyperparameters"] | {"target_kl": target_kl}
    return block


def exported_models(results: Path) -> dict[int, Path]:
    """By step, in order."""
    return dict(sorted((int(path.stem.rpartition("-")[2]), path) for path in results.glob("*/*/*.onnx")))


def score(model: Path, episodes: int, env_path: str, deterministic: bool = False) -> float:
    areas = episodes if env_path.startswith("gym:") else 2
    with closing(open_env(EnvOptions(env_path, seed=12345, num_areas=areas))) as env:
        env.reset()
        request = env.receive(60)
        assert request
        (result,) = play(env, {request[0].behavior: Policy(model, deterministic, seed=0)}, episodes).values()
    return float(np.mean(result.group_returns or result.returns))


def train_on_one_core(
    config: dict[str, Any], job: dict[str, Any], folder: str, callback: Callable[..., bool] | None = None
) -> None:
    """The game runs in this process, so that one clock counts all the work."""
    logging.disable(logging.WARNING)
    config = config | {"torch_settings": {"threads": 1}, "checkpoint_settings": {"results_dir": folder}}
    config["env_settings"] = config["env_settings"] | {"seed": job["seed"], "in_process": True}
    changes = read_assignments(f"default_settings.{change}" for change in job["changes"])
    paceline.train(config, overrides=changes, callback=callback)


def run(job: dict[str, Any]) -> dict[str, Any]:
    """A whole run goes on to the task's budget, and any other stops once it has reached the mark."""
    task, whole = TASKS[job["task"]], job["whole"]
    if job["arm"] == "baseline" and job["task"] in IN_ZOO:
        return job | zoo_run(task, job["seed"])
    block, env = configured(task, job["arm"])
    curve: list[tuple[int, float]] = []
    spent_by: dict[int, float] = {}  # CPU seconds, by the step of a model
    scoring = 0.0

    def score_new_models(last_too: bool) -> None:
        nonlocal scoring
        models, before = exported_models(Path(folder)), time.thread_time()
        seconds = time.process_time() - started - scoring
        for step in models:
            spacing = 2 if first_reached(curve, task) else SPACING
            if not curve or step >= curve[-1][0] * spacing or (last_too and step == max(models) > curve[-1][0]):
                episodes = task.episodes * (FINAL_FACTOR if last_too and whole and step == max(models) else 1)
                curve.append((step, score(models[step], episodes, env["env_path"])))
                spent_by[step] = seconds * step / max(1, *models)
        scoring += time.thread_time() - before

    def should_stop(progress: paceline.Progress) -> bool:
        score_new_models(last_too=False)
        spent = progress.step >= CHECKPOINTS * block["checkpoint_interval"]
        return spent or (not whole and first_reached(curve, task) is not None)

    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        train_on_one_core({"default_settings": block, "env_settings": env}, job, folder, should_stop)
        score_new_models(last_too=True)
    return job | {"curve": curve, "cpu_seconds": spent_by[first_reached(curve, task) or curve[-1][0]]}


def zoo_run(task: Task, seed: int) -> dict[str, Any]:
    """It stops at the mark, and is scored by its best actions, as its users do."""
    from benchmarks.against_sb3 import PPO_ZOO, race_sb3

    arrival = race_sb3(task.source, PPO_ZOO[task.source]._replace(target=task.mark), seed, time.process_time)
    return {"curve": [(arrival[0], task.mark)] if arrival else [], "cpu_seconds": arrival[1] if arrival else None}


def resumed(results: Path, run: Callable[..., Any], wanted: list[dict[str, Any]], jobs: int) -> list[dict[str, Any]]:
    """All that the file holds, once it has each wanted run. A result repeats the keys of its job."""
    results.touch()
    lines = results.read_text(encoding="utf-8").splitlines()
    found = [{"changes": [], "cpu_seconds": math.nan} | json.loads(line) for line in lines]  # an older file has neither
    missing = [job for job in wanted if not any(job.items() <= each.items() for each in found)]
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        for result in pool.imap_unordered(run, missing):
            found.append(result)
            with results.open("a", encoding="utf-8") as file:
                print(json.dumps(result), file=file)
    return found


def first_reached(curve: list[tuple[int, float]], task: Task) -> int | None:
    return next((step for step, value in curve if value >= task.mark), None)


def table(runs: dict[str, dict[str, list[Any]]]) -> str:
    """A task has a ratio only if every run reached the mark. Any other figure would just reflect the budget."""
    pairs = ["Baseline steps", "Recipe steps", "Ratio", "CPU seconds", "Recipe's end"]
    lines = [["Task", "Seeds", *pairs], ["---", *["--:"] * 6]]
    ratios = []
    for name, task in TASKS.items():
        if not any(runs[name].values()):
            continue
        cells, means, seconds = [], [], []
        for seeds in (runs[name][arm] for arm in ARMS):
            reached = [step / 1000 for each in seeds if (step := first_reached(each["curve"], task))]
            if seeds and len(reached) == len(seeds):
                means.append(statistics.median(reached))
                cells.append(with_range(reached, ".1f"))
                seconds.append(f"{statistics.median(each['cpu_seconds'] for each in seeds):.0f}")
            else:
                cells.append(f"{len(seeds) - len(reached)} of {len(seeds)} never" if seeds else "")
                seconds.append("-")
        last = [each["curve"][-1][1] for each in runs[name]["recipe"] if each["whole"]]
        end = f"{statistics.median(last):.4g}" if last else ""
        ratio = ""
        if len(means) == len(ARMS):
            ratios.append(means[0] / means[1])
            ratio = f"{ratios[-1]:.1f}×"
        count = str(max(map(len, runs[name].values())))
        lines.append([name + ", held out" * task.held_out, count, *cells, ratio, ", ".join(seconds), end])
    if ratios:
        lines.append(["**Geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios):.1f}×**", "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(runs: dict[str, dict[str, list[Any]]], path: Path) -> None:
    """The median over seeds, and their range. A run that stopped at the mark keeps its last score."""
    from matplotlib.figure import Figure

    names = [name for name in TASKS if runs[name]["recipe"]]
    rows = math.ceil(len(names) / 4)
    figure = Figure((12, 2.2 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        task, axes = TASKS[name], figure.add_subplot(rows, 4, place)
        steps = np.geomspace(task.steps / 100, task.steps, 40)
        for index, arm in enumerate(ARMS):
            curves = [each["curve"] for each in runs[name][arm] if len(each["curve"]) > 1]  # a peer's is one point
            if curves:
                scores = np.array([np.interp(steps, *zip(*curve)) for curve in curves])
                axes.semilogx(steps, np.median(scores, 0), label=arm, color=f"C{index}")
                axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.2, linewidth=0, color=f"C{index}")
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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--whole", type=int, default=1, help="how many of the recipe's seeds run on, for a final score")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="keys of the behaviour")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    options = parser.parse_args()
    wanted = [
        {"task": task, "arm": arm, "changes": options.set, "seed": seed}
        | {"whole": arm == "recipe" and seed <= options.whole}
        for seed in range(1, options.seeds + 1)
        for task in options.tasks
        for arm in options.arms
    ]
    runs: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for each in resumed(options.results, run, wanted, options.jobs):
        if each["changes"] == options.set:
            runs[each["task"]][each["arm"]].append(each)
    print(table(runs))
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
