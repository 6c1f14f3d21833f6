"""Play a run or a model for some episodes, and print its mean return."""

import argparse
import contextlib
import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import Any

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.rollout.playback import STEP_LIMIT, Policy, Score, mean_and_margin, play
from paceline.settings.reader import read_settings
from paceline_envs.env import Env, Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a run's folder, such as results/ppo, or an .onnx file")
    add("--episodes", type=at_least(1), default=100, help="per behaviour (default: 100)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour that a file plays, or the only one of a run to score")
    add("--team", type=int, help="play and score this team only")
    add("--opponent", type=Path, metavar="MODEL", help="a run or file for the other agents; else they stand idle")
    add("--parameter", type=parameter, action="append", default=[], metavar="NAME=VALUE", help="sent to the game")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="score longer episodes here (default: %(default)s)")
    add("--json", action="store_true", help="print JSON")
    add_env_arguments(parser)


def parameter(text: str) -> tuple[str, Sampler]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError("write NAME=VALUE, such as gravity=9.8")
    return name, Sampler("constant", (float(value),))


def run(arguments: argparse.Namespace) -> None:
    models = find_models(arguments.model, arguments.best)
    opponents = find_models(arguments.opponent, best=False) if arguments.opponent else {}
    is_file = arguments.model.is_file()
    if arguments.behavior and is_file:
        models = {arguments.behavior: arguments.model}
    elif arguments.behavior:
        if arguments.behavior not in models:
            raise PacelineError(f"{arguments.model} has no model for {arguments.behavior}, only: {', '.join(models)}.")
        opponents = opponents or {name: path for name, path in models.items() if name != arguments.behavior}
        models = {arguments.behavior: models[arguments.behavior]}
    policies = {name: Policy(path, arguments.deterministic, arguments.seed) for name, path in models.items()}
    others = {name: Policy(path, arguments.deterministic, arguments.seed + 1) for name, path in opponents.items()}
    options, parameters = as_trained(arguments.model, env_options(arguments))
    # What a Python environment prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), contextlib.closing(open_env(options)) as env:
        env.set_parameters(parameters | dict(arguments.parameter))
        if is_file and not arguments.behavior:
            policies = {behavior_for(name, env): policy for name, policy in policies.items()}
        if len(policies) == len(others) == 1 and arguments.team is not None and arguments.opponent.is_file():
            others |= dict.fromkeys(policies, *others.values())
        limit = arguments.step_limit
        scores = play(env, policies, arguments.episodes, team=arguments.team, others=others, step_limit=limit)
    results = {name: summarize(score, policies[name].name) for name, score in scores.items()}
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(map(describe, results, results.values())))


def find_models(path: Path, best: bool) -> dict[str, Path]:
    """Model files by the behaviour that their names suggest."""
    if path.is_file():
        return {re.sub(r"-best$", "", path.stem): path}
    if not path.is_dir():
        raise PacelineError(f"{path} does not exist. Give a run's folder, such as results/ppo, or an .onnx file.")
    files = [file for file in sorted(path.glob("*.onnx")) if file.stem.endswith("-best") == best]
    if not files:
        hint = "A run keeps one when its config has an evaluation block." if best else "`paceline export` makes one."
        raise PacelineError(f"{path} has no {'best ' * best}model. {hint}")
    return {file.stem.removesuffix("-best"): file for file in files}


def behavior_for(stem: str, env: Env) -> str:
    """The behaviour that a file of this name plays: its namesake, or else the game's only one."""
    env.reset()
    while (request := env.receive(0.5)) is None:
        pass
    present = sorted({steps.behavior for steps in request})
    for name in stem, re.sub(r"-\d+$", "", stem):
        if name in present:
            return name
    if len(present) != 1:
        raise PacelineError(f"The game has the behaviours {', '.join(present)}. Choose one with --behavior.")
    return present[0]


def as_trained(folder: Path, options: EnvOptions) -> tuple[EnvOptions, dict[str, Sampler]]:
    """A run's own environment, unless another was named, and its parameters as in their last lessons."""
    if not (folder / "configuration.yaml").is_file():
        return options, {}
    settings = read_settings(folder / "configuration.yaml")
    path, args = settings.env_settings.env_path, tuple(settings.env_settings.env_args or ())
    if options.path is None and path:
        # A run can be a stranger's, so its files never choose a program or module to run.
        if not re.fullmatch(r"(builtin|gym):[^:]+", path):
            raise PacelineError(f"This run trained in {path}. Name the environment to play with --env.")
        options = dataclasses.replace(options, path=path, args=options.args or args)
    lessons = {name: entry.curriculum[-1] for name, entry in settings.environment_parameters.items()}
    return options, {name: lesson.value.to_sampler() for name, lesson in lessons.items()}


def summarize(score: Score, model: str) -> dict[str, Any]:
    def spread(values: list[float]) -> dict[str, Any]:
        mean, margin = mean_and_margin(values)
        interval = None if margin is None else [mean - margin, mean + margin]
        return {"mean": mean, "interval_95": interval, "min": min(values), "max": max(values), "count": len(values)}

    return {
        "model": model,
        "episodes": len(score.returns),
        "cut_at_step_limit": score.cut,
        "mean_length": sum(score.lengths) / len(score.lengths),
        "return": spread(score.returns),
        "group_return": spread(score.group_returns) if score.group_returns else None,
    }


def describe(behavior: str, result: dict[str, Any]) -> str:
    lines = [f"{behavior}: {result['episodes']} episodes of {result['mean_length']:.1f} steps on average"]
    for label, values in ("Mean return", result["return"]), ("Mean group return", result["group_return"]):
        if values:
            interval = " (95% interval {:.3f} to {:.3f})".format(*ends) if (ends := values["interval_95"]) else ""
            lines.append(f"  {label}: {values['mean']:.3f}{interval}")
    if result["cut_at_step_limit"]:
        lines.append(f"  {result['cut_at_step_limit']} had not ended at the step limit. Raise it with --step-limit.")
    return "\n".join(lines)
