"""Race `mlagents-learn` programs on built-in scenes, over Unity's gRPC protocol, and print a Markdown table.

    python benchmarks/race.py ball,rays upstream=/path/to/mlagents-learn paceline=mlagents-learn idle

Ratios are to the first trainer. `idle` answers with zeros and learns nothing, so it marks the ceiling.
A rate counts the steps that were learned from, until the learner has caught up with the game.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
import yaml

from paceline.inference.playback import Policy
from paceline.inference.scoring import play
from paceline_envs.errors import PacelineError
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions
from paceline_envs.scenes.catalog import find_scenes
from paceline_envs.scenes.player import write_build

ROOT = Path(__file__).resolve().parent.parent
EPISODES_PER_AGENT = 20
FULL_PRECISION = "--full-precision"  # not the trainer's own flag: it goes into the config
SHORT = {
    "ball": 62_000,
    "rays": 40_000,
    "duel": 15_000,
    "hallway": 20_000,
    "camera": 4_000,
    "picker": 11_000,
    "squad": 13_000,
    "ball-sac": 15_000,
    "rays-sac": 8_000,
    "walker": 104_000,
}
COLUMNS = {
    "start_s": ("Start, s", ".1f"),
    "longest_wait_ms": ("Longest wait, ms", ",.0f"),
    "waiting_share": ("Player waits", ".0%"),
    "peak_mb": ("Peak MB", ",.0f"),
}


def words(text: str) -> list[str]:
    return shlex.split(text.replace("\\", "/") if os.name == "nt" else text)


def read_workload(name: str, steps: int | None) -> tuple[dict[str, Any], str]:
    """A config without its env_settings, and the scenes that those named."""
    path = Path(name) if name.endswith(".yaml") else ROOT / "config" / f"{name}.yaml"
    if not path.is_file():
        raise PacelineError(f"{path} does not exist. A workload is a name from config/, or a .yaml file.")
    config = yaml.safe_load(path.read_text(encoding="utf-8"))
    scheme, _, scenes = config.pop("env_settings", {}).get("env_path", "").partition(":")
    if scheme != "builtin":
        raise PacelineError(f"{path} must name its scene, with env_path: builtin:SCENE under env_settings.")
    for behavior in config["behaviors"].values():
        behavior["max_steps"] = steps or behavior["max_steps"]
        for block in behavior.get("behavioral_cloning"), behavior.get("reward_signals", {}).get("gail"):
            if block:  # trainers run in a folder of their own
                block["demo_path"] = str(Path(block["demo_path"]).resolve())
    return config, scenes


def memory_mb(process: psutil.Process) -> float:
    """The trainer with its workers, but not the players. Shared pages count once where the system can tell."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                if "--mlagents-port" not in member.cmdline():
                    total += member.memory_full_info().pss if psutil.LINUX else member.memory_info().rss
    return total / 1e6


def last_checkpoints(results: Path) -> tuple[int, float]:
    """The steps that a run learned from, and when it had done so if that can be later than the game's last step."""
    status = results / "run_logs" / "training_status.json"
    entries = json.loads(status.read_text(encoding="utf-8")).values() if status.exists() else ()
    finals = [entry["final_checkpoint"] for entry in entries if "final_checkpoint" in entry]
    # ML-Agents' game never plays ahead, so its clock stops with the game's.
    plays_ahead = (results / "run_logs" / "paceline.log").exists()
    return sum(final["steps"] for final in finals), max((f["creation_time"] for f in finals if plays_ahead), default=0)


def train(command: list[str], folder: Path) -> dict[str, float]:
    """Run a trainer to its end, and work out its figures from the players' reports."""
    started, peak = time.time(), 0.0
    with (folder / "trainer.log").open("wb") as log:
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=folder)
        while process.poll() is None:
            peak = max(peak, memory_mb(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(1)
    reports = [json.loads(path.read_text(encoding="utf-8")) for path in folder.glob("player-*.json")]
    problems = [report["violation"] for report in reports if "violation" in report]
    problems += [f"exit status {process.returncode}"] if process.returncode else []
    reports = [report for report in reports if "ended" in report]
    if problems or not reports:
        tail = (folder / "trainer.log").read_text(encoding="utf-8", errors="replace")[-1500:]
        raise PacelineError(f"{tail}\n{command[0]}: {'; '.join(problems) or 'no player took a step'}")

    def column(name: str) -> list[float]:
        return [report[name] for report in reports]

    learned, caught_up = last_checkpoints(folder / "race")
    seconds = max(*column("ended"), caught_up) - min(column("started"))
    return {
        "steps_per_s": (learned or sum(column("decisions"))) / seconds,
        "decisions_per_s": sum(column("decisions")) / seconds,
        "start_s": min(column("started")) - started,
        "longest_wait_ms": 1000 * max(column("longest_wait")),
        "waiting_share": sum(column("waited")) / (sum(column("ended")) - sum(column("started"))),
        "peak_mb": peak,
    }


def scores(results: Path, scenes: str) -> list[float]:
    """Each exported model's mean return (its group's, if it has one), sampled, against opponents that stand idle."""
    means = []
    for scene in find_scenes(scenes):
        for behavior in dict.fromkeys(scene.behaviors):
            env = open_env(EnvOptions(f"builtin:{scene.__name__}", seed=12345))
            policies = {behavior: Policy(results / f"{behavior}.onnx", seed=0)}
            team = scene.behaviors.index(behavior)
            score = play(env, policies, EPISODES_PER_AGENT * scene.agents, team=team)[behavior]
            means.append(statistics.fmean(score.group_returns or score.returns))
    return means


def race(workload: str, trainer: str, seed: int, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    config, scenes = read_workload(workload, options.steps or (SHORT.get(workload) if options.short else None))
    folder.mkdir(parents=True)
    program, *flags = [sys.executable, str(ROOT / "benchmarks" / "idle.py")] if trainer == "idle" else words(trainer)
    if FULL_PRECISION in flags:
        flags.remove(FULL_PRECISION)
        config["torch_settings"] = {"reduced_precision": False}
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    if not (found := shutil.which(program)):
        raise PacelineError(f"{program} was not found. Give the path of an mlagents-learn, or idle.")
    command = [os.path.abspath(found), *flags, "config.yaml", "--run-id=race", "--results-dir=."]
    command += [] if any(flag.startswith("--seed") for flag in flags) else [f"--seed={seed}"]
    command += [f"--env={write_build(folder)}", f"--num-envs={options.envs}", f"--base-port={options.base_port}"]
    command += ["--no-graphics", "--env-args", "--scene", scenes, "--report", str(folder), *words(options.player)]
    figures = train(command, folder)
    return {**figures, "scores": [] if trainer == "idle" else scores(folder / "race", scenes)}


def with_range(values: Sequence[float], form: str, center: Callable[..., float] = statistics.median) -> str:
    return f"{center(values):{form}}" + f" ({min(values):{form}} to {max(values):{form}})" * (len(values) > 1)


def table(runs: dict[str, dict[str, list[dict[str, Any]]]]) -> str:
    """Figures are medians over the repeats, and scores are means. A ratio is between runs of the same repeat."""
    heads = ["Workload", "Trainer", "Steps/s", "Ratio", "Of idle", "Score", *(head for head, _ in COLUMNS.values())]
    rows = [heads, ["---", "---", *["--:"] * (len(heads) - 2)]]
    for workload, trainers in runs.items():
        for label, repeats in trainers.items():
            ratios = [
                [run[key] / other[key] for run, other in zip(repeats, others)]
                for key, others in [
                    ("steps_per_s", next(iter(trainers.values()))),
                    ("decisions_per_s", trainers.get("idle", [])),  # with those of a self-play opponent
                ]
            ]
            scored = [with_range(each, ".2f", statistics.fmean) for each in zip(*(run["scores"] for run in repeats))]
            row = [workload, label, with_range([run["steps_per_s"] for run in repeats], ",.0f")]
            row += [with_range(ratios[0], ".1f"), with_range(ratios[1], ".0%") if ratios[1] else "", ", ".join(scored)]
            row += [format(statistics.median(run[key] for run in repeats), form) for key, (_, form) in COLUMNS.items()]
            rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", help="names from config/, or .yaml files, separated by commas")
    add("trainers", nargs="+", help=f"idle, or [LABEL=]COMMAND, quoted with its own flags or {FULL_PRECISION}")
    add("--steps", type=int, help="instead of each workload's max_steps")
    add("--short", action="store_true", help="end a shipped config after some five updates or more")
    add("--envs", type=int, default=1, help="players per run")
    add("--repeats", type=int, default=1, help="runs of each trainer, taken in turn")
    add("--seed", type=int, default=-1, help="of the first repeat; -1 lets the trainer draw one, as most users do")
    add("--base-port", type=int, default=15005)
    add("--player", default="", help="flags for the player, as --player='--step-ms 5'")
    add("--keep", type=Path, help="keep the results in this folder, which must not exist yet")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} already exists")
    trainers = {}
    for text in options.trainers:
        label, equals, command = text.partition("=")
        trainers |= {label: command} if equals and label.isidentifier() else {text: text}
    runs: dict[str, dict[str, list[dict[str, Any]]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for workload in options.workloads.split(","):
            for repeat in range(options.repeats):
                seed = -1 if options.seed < 0 else options.seed + repeat
                for index, (label, trainer) in enumerate(trainers.items()):
                    folder = Path(options.keep or scratch).resolve() / f"{Path(workload).stem}-{index}-{repeat}"
                    run = race(workload, trainer, seed, options, folder)
                    runs.setdefault(Path(workload).stem, {}).setdefault(label, []).append(run)
                    print(json.dumps({"workload": workload, "trainer": label, **run}), file=sys.stderr, flush=True)
    print(table(runs))


if __name__ == "__main__":
    try:
        main()
    except PacelineError as error:
        sys.exit(str(error))
