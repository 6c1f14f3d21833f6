"""Summarise a demonstration, or record one from a trained model."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np

from paceline.cli.env_flags import add_env_arguments, at_least, env_options
from paceline.cli.eval import parameter
from paceline.inference.playback import Policy
from paceline.inference.scoring import STEP_LIMIT, play
from paceline.studies.evaluation import as_trained, behavior_for, find_models
from paceline_envs.errors import EnvStopped, PacelineError
from paceline_envs.opening import open_env
from paceline_envs.unity.demos import Demonstrations, load_demonstrations
from paceline_envs.unity.recordings import Recorder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a .demo file or a folder of them; with --record, the file to write")
    add = parser.add_argument_group("recording").add_argument
    add("--record", type=Path, metavar="MODEL", help="record this run's folder or .onnx file as it plays")
    add("--episodes", type=at_least(1), default=20, help="how many to record (default: 20)")
    add("--deterministic", action="store_true", help="take the likeliest action instead of sampling")
    add("--best", action="store_true", help="play a run's best models instead of its latest")
    add("--behavior", help="the behaviour to record, when there are several")
    add("--parameter", type=parameter, action="append", default=[], metavar="NAME=VALUE", help="sent to the game")
    add("--step-limit", type=at_least(1), default=STEP_LIMIT, help="cut longer episodes here (default: %(default)s)")
    add("--force", action="store_true", help="replace the file if it exists")
    add_env_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.record:
        record(arguments)
    print(describe(load_demonstrations(arguments.path, arguments.float_image_order)))


def record(arguments: argparse.Namespace) -> None:
    path = arguments.path
    if path.suffix != ".demo" or path.is_dir():
        raise PacelineError(f"{path} is not the name of a .demo file. Give the file to write, such as teacher.demo.")
    if path.exists() and not arguments.force:
        raise PacelineError(f"{path} already exists. Choose another name, or replace it with --force.")
    models, is_file = find_models(arguments.record, arguments.best), arguments.record.is_file()
    name = arguments.behavior if arguments.behavior and not is_file else next(iter(models))
    if name not in models or (len(models) > 1 and not arguments.behavior):
        raise PacelineError(f"{arguments.record} has models for {', '.join(models)}. Choose one with --behavior.")
    others = {behavior: Policy(file, arguments.deterministic, arguments.seed) for behavior, file in models.items()}
    teacher = others.pop(name)
    options, parameters = as_trained(arguments.record, env_options(arguments))
    recorder = Recorder(arguments.episodes, arguments.step_limit)
    with closing(open_env(options)) as env:
        env.set_parameters(parameters | dict(arguments.parameter))
        if is_file:
            name = arguments.behavior or behavior_for(name, env)
        try:
            play(
                env,
                {name: teacher},
                arguments.episodes,
                others=others,
                step_limit=arguments.step_limit,
                on_step=recorder.add,
            )
        except (KeyboardInterrupt, EnvStopped):
            if recorder.is_empty:
                raise
            print("Play ended early. Saving what was recorded.")
    recorder.save(path)


def describe(demos: Demonstrations) -> str:
    lines = [f"{demos.source}: {len(demos):,} steps of {demos.behavior}", f"  {demos.spec.describe()}"]
    if not len(demos):
        return "\n".join(lines)
    starts = np.flatnonzero(demos.first)
    returns = np.add.reduceat(demos.rewards.astype(np.float64), starts)
    lines.append(
        f"  Episodes: {len(starts):,} ({np.count_nonzero(demos.done):,} finished), "
        f"{len(demos) / len(starts):.1f} steps on average"
    )
    lines.append(f"  Return: mean {returns.mean():.3f}, from {returns.min():.3f} to {returns.max():.3f}")
    for index, values in enumerate(demos.continuous.T):
        lines.append(f"  Continuous {index}: mean {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")
    for index, choices in enumerate(demos.discrete.T):
        shares = (
            f"{choice}: {count / len(demos):.0%}" for choice, count in zip(*np.unique(choices, return_counts=True))
        )
        lines.append(f"  Branch {index}: {', '.join(shares)}")
    if np.abs(demos.continuous).max(initial=0) > 1:
        lines.append("  Some continuous actions are outside -1..1, which a policy cannot reach. Scale the heuristic's.")
    return "\n".join(lines)
