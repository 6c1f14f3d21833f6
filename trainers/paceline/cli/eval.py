"""Play a run or a model for some episodes, and print its mean return."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.inference.playback import Policy
from paceline.inference.scoring import STEP_LIMIT, play
from paceline.studies.evaluation import as_trained, behavior_for, describe, find_models, summarize
from paceline_envs.env import Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.opening import open_env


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
