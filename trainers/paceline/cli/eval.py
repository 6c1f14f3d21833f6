"""Play a run or a model for some episodes, and print its mean return."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.inference.scoring import STEP_LIMIT
from paceline.studies.evaluation import PlaySettings, describe, evaluate
from paceline_envs.env import Sampler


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


def playing(arguments: argparse.Namespace, model: Path) -> PlaySettings:
    parameters, behavior = dict(arguments.parameter), arguments.behavior
    options, limits = env_options(arguments), (arguments.episodes, arguments.step_limit)
    return PlaySettings(model, options, *limits, arguments.deterministic, arguments.best, behavior, parameters)


def run(arguments: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # what a Python environment prints must not end up in the JSON
        results = evaluate(playing(arguments, arguments.model), arguments.team, arguments.opponent)
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(map(describe, results, results.values())))
