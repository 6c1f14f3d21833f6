"""Play a run or a model for some episodes, and print its mean return."""

import argparse
import contextlib
import json
import math
import sys
from pathlib import Path

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.cli.progress import progress_bar
from paceline.cli.run_flags import add_run_argument
from paceline.inference.scoring import STEP_LIMIT
from paceline.studies.scoring.evaluation import describe, evaluate
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.env import Sampler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser, "model")
    parser.add_argument(
        "--parameter", type=parameter, action="append", default=[], metavar="NAME=VALUE", help="sent to the game"
    )
    add_play_arguments(parser)


def add_play_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--episodes", type=at_least(1), default=100, help="per behaviour; a group's counts once (default: 100)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour that a file plays, or the only one of a run to score")
    add("--team", type=int, help="play and score this team only")
    add("--opponent", type=Path, metavar="RUN", help="a run, a file or `random`, for the other agents")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="score longer episodes here (default: %(default)s)")
    add("--json", action="store_true", help="print JSON")
    add_env_arguments(parser)


def parameter(text: str) -> tuple[str, Sampler]:
    name, _, value = text.rpartition("=")
    if not name or not math.isfinite(float(value)):
        raise argparse.ArgumentTypeError("write NAME=VALUE, such as gravity=9.8")
    return name, Sampler("constant", (float(value),))


def playing(arguments: argparse.Namespace) -> PlaySettings:
    keys = "results_dir", "episodes", "step_limit", "deterministic", "best", "behavior", "team", "opponent"
    given = {key: getattr(arguments, key) for key in keys if key in arguments}
    given["args_typed"] = arguments.env_args is not None
    return PlaySettings(env_options(arguments), parameters=dict(getattr(arguments, "parameter", ())), **given)


def run(arguments: argparse.Namespace) -> None:
    # What a Python environment prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), progress_bar("Playing") as advance:
        results = evaluate(arguments.model, playing(arguments), advance)
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(map(describe, results, results.values())))
