"""What `tune`, `clone`, `shrink` and `levels` achieve. Every score is from a seed that the command never saw.

python -m benchmarks.shipping FOLDER tune --tasks ball rays
python -m benchmarks.shipping FOLDER clone shrink levels --tasks ball hallway
"""

import argparse
import logging
import statistics
import tempfile
from pathlib import Path
from typing import Any

import yaml

import paceline
from benchmarks.efficiency import CONFIGS, TASKS, baseline, exported_models, score, with_recipes
from paceline.settings.document import as_text
from paceline.studies.demonstrations import record
from paceline.studies.scoring.evaluation import evaluate
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.options import EnvOptions

# The steps for which each teacher trains with the recipe, and the episodes that are recorded of it.
TEACHERS = {"ball": (50_000, 10), "rays": (50_000, 400), "hallway": (10_000, 400), "picker": (30_000, 400)}
TEACHERS |= {"camera": (40_000, 800), "squad": (10_000, 400), "ball-sac": (20_000, 10), "duel": (60_000, 400)}
TRIAL_STEPS = {"ball": 40_000, "rays": 50_000}
SLOW_TASKS = ("picker", "camera")  # their clones are not trained on
FRESH_SEEDS, PLAY_SEED, LOOKS = range(500, 505), 12345, 10


def shipped(task: str) -> tuple[dict[str, Any], str]:
    config = yaml.safe_load((CONFIGS / f"{task}.yaml").read_text(encoding="utf-8"))
    return config, next(iter(config["behaviors"]))


def place(folder: Path | str, **flags: Any) -> dict[str, Any]:
    return {"checkpoint_settings": {"results_dir": str(folder), **flags}}


def teacher(task: str, folder: Path) -> Path:
    config, name = shipped(task)
    config["behaviors"][name] = with_recipes(config["behaviors"][name], config["env_settings"]["env_path"])
    config["behaviors"][name] |= {"max_steps": TEACHERS[task][0], "even_checkpoints": True}
    if not (folder / task).exists():
        paceline.train(config, overrides=place(folder, run_id=task) | {"env_settings.seed": 1})
    return folder / task


def played(model: Path, task: str, opponent: Path | None = None) -> float:
    options = EnvOptions(shipped(task)[0]["env_settings"]["env_path"], seed=PLAY_SEED)
    episodes = 96 if task.startswith("ball") else 2000 if task != "camera" else 500
    (found,) = evaluate(model, PlaySettings(options, episodes=episodes, opponent=opponent)).values()
    if opponent:
        wins, draws, _ = found["wins_draws_losses"]
        return (wins + draws / 2) / found["episodes"]
    return found["return"]["mean"] + (found["group_return"] or {"mean": 0})["mean"]


def clone(task: str, folder: Path) -> list[Any]:
    """Then it trains on, for as long as its teacher trained."""
    run, demo, (config, name) = teacher(task, folder), folder / f"{task}.demo", shipped(task)
    record(run, PlaySettings(EnvOptions(), episodes=TEACHERS[task][1]), demo, force=True)
    keys = place(folder) | {"env_settings.seed": 0}
    found = paceline.clone(demo, f"{task}-clone", config=config, force=True, overrides=keys)[name]
    row = [found["steps"], played(run, task), played(found["model"], task)]
    recipes = with_recipes(config["behaviors"][name], config["env_settings"]["env_path"])["recipe"]
    for recipe in () if task in SLOW_TASKS else (None, recipes):
        steps, (_, episodes) = TEACHERS[task][0], TEACHERS[task]
        config["behaviors"][name] |= {"recipe": recipe, "checkpoint_interval": steps // LOOKS, "keep_checkpoints": 0}
        config["behaviors"][name]["summary_freq"] = steps
        curves = []
        for seed in FRESH_SEEDS[:2]:
            with tempfile.TemporaryDirectory() as scratch:
                keys = place(scratch, initialize_from=str(found["model"].parent)) | {"env_settings.seed": seed}
                paceline.train(config, overrides=keys, callback=lambda _: True)
                env = config["env_settings"]["env_path"]
                curves.append([score(each, max(24, episodes), env) for each in exported_models(Path(scratch)).values()])
        row += [min(map(min, curves)), statistics.fmean(curve[-1] for curve in curves)]
    return row


def shrink(task: str, folder: Path) -> list[Any]:
    run = teacher(task, folder)
    (found,) = paceline.shrink(run, f"{task}-small", results_dir=folder, force=True).values()
    if not found["chosen"]:
        return [found["teacher"]["size"], "none"]
    opponent = run if found["measure"] == "win rate" else None
    sizes = [found[key]["size"] / 1000 for key in ("teacher", "chosen")]
    scores = [played(each, task, opponent) for each in (run, found["model"])]
    return [*sizes, found["chosen"]["layers"], found["chosen"]["share"], found["random_play"], *scores]


def levels(task: str, folder: Path) -> list[Any]:
    run = teacher(task, folder)
    (found,) = paceline.make_levels(run, folder / f"{task}-levels", force=True).values()
    opponent, span = run if found["measure"] == "win rate" else None, found["best"] - found["random_play"]
    shares = [(played(each["model"], task, opponent) - found["random_play"]) / span for each in found["levels"]]
    return [found["in_order"], *shares, [(each["handicap"] or {}).get("kind") for each in found["levels"]]]


def steps_to_mark(config: Any, task: str, seed: int) -> int:
    """Of the first model to reach it. A run that never does counts as the whole of ML-Agents' default max_steps."""
    mark, episodes, scored = TASKS[task].mark, TASKS[task].episodes, {0: float("-inf")}

    def has_arrived(_: paceline.Progress) -> bool:
        for step, model in exported_models(Path(scratch)).items():
            if step > 1.1 * max(scored) and max(scored.values()) < mark:
                scored[step] = score(model, episodes, baseline(TASKS[task])[1]["env_path"])
        return max(scored.values()) >= mark

    with tempfile.TemporaryDirectory() as scratch:
        interval = TRIAL_STEPS[task] // 40
        often = {"checkpoint_interval": interval, "summary_freq": 2 * interval, "keep_checkpoints": 0}
        keys = place(scratch) | {"env_settings.seed": seed} | {f"default_settings.{k}": v for k, v in often.items()}
        paceline.train(config, overrides=keys, callback=has_arrived)
    return max(scored) if max(scored.values()) >= mark else 500_000


def tune(task: str, folder: Path) -> list[Any]:
    config = {"default_settings": {"trainer_type": TASKS[task].algorithm}, "env_settings": baseline(TASKS[task])[1]}
    name, keys = f"{task}-study", place(folder) | {"env_settings.seed": 0}
    is_begun = (folder / name / "study.json").exists()
    found = paceline.tune(config, name, trials=20, steps=TRIAL_STEPS[task], jobs=1, resume=is_begun, overrides=keys)
    own, best = ([steps_to_mark(each, task, seed) for seed in FRESH_SEEDS] for each in (config, found["config"]))
    stopped = sum(each["state"] == "pruned" for each in found["trials"])
    ratio = statistics.median(own) / statistics.median(best)
    return [sorted(own), sorted(best), ratio, stopped, found["winner"], as_text(found["changes"], one_line=True)]


def main() -> None:
    jobs = {"tune": tune, "clone": clone, "shrink": shrink, "levels": levels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the teachers and studies, which are not repeated")
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--tasks", nargs="+", required=True, help="from TEACHERS, or for tune from TRIAL_STEPS")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for job in arguments.jobs:
        for task in arguments.tasks:
            row = jobs[job](task, arguments.folder)
            cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
            print(f"| {job} | {task} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
