"""The flags that open one environment, for the commands that play without training."""

import argparse
from collections.abc import Callable

from paceline_envs.options import EDITOR_PORT, EnvOptions


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def add_env_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """With `several`, `builds` lists each --env that was given."""
    add = parser.add_argument_group("environment").add_argument
    meaning = "a Unity build, or builtin:, gym:, pettingzoo: or python: and a name; without it, the Editor"
    if several:
        add("--env", dest="builds", action="append", default=[], metavar="ENV", help=f"{meaning}; repeat it to compare")
    else:
        add("--env", help=meaning)
    add("--seed", type=at_least(0), default=0, help="for the game and for sampled actions (default: 0)")
    add("--num-areas", type=at_least(1), default=1, help="copies of the training area (default: 1)")
    add("--base-port", type=at_least(0), help=f"default: {EDITOR_PORT} for the Editor, any free port for a build")
    add("--bind", metavar="ADDRESS", help="listen on this address instead of loopback")
    add("--timeout-wait", type=float, default=60, metavar="SECONDS", help="how long to wait for the game (default: 60)")
    add("--time-scale", type=float, default=20, help="1 plays at normal speed (default: 20)")
    add("--width", type=at_least(1), default=84, help="of a build's window (default: 84)")
    add("--height", type=at_least(1), default=84, help="of a build's window (default: 84)")
    add("--no-graphics", action="store_true", help="run a build without rendering; cameras need rendering")
    add("--float-image-order", choices=("auto", "chw", "hwc"), default="auto", help="layout of uncompressed images")
    add("--env-args", nargs=argparse.REMAINDER, help="everything after this goes to the environment")


def env_options(arguments: argparse.Namespace) -> EnvOptions:
    path = next(iter(arguments.builds), None) if "builds" in arguments else arguments.env
    default_port = EDITOR_PORT if path is None else 0
    return EnvOptions(
        path=path,
        args=tuple(arguments.env_args or ()),
        port=default_port if arguments.base_port is None else arguments.base_port,
        bind=arguments.bind,
        seed=arguments.seed,
        num_areas=arguments.num_areas,
        timeout_wait=arguments.timeout_wait,
        no_graphics=arguments.no_graphics,
        float_image_order=arguments.float_image_order,
        width=arguments.width,
        height=arguments.height,
        time_scale=arguments.time_scale,
    )
