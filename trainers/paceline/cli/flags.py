"""Command-line flags made from the settings classes."""

import argparse
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import attrs

from paceline.settings import CheckpointSettings, EngineSettings, EnvSettings, TorchSettings
from paceline.settings.assignments import read_assignments
from paceline.settings.fields import about, keys_of
from paceline.settings.problems import Block, Place

SECTIONS: dict[str, type] = {
    "checkpoint_settings": CheckpointSettings,
    "env_settings": EnvSettings,
    "engine_settings": EngineSettings,
    "torch_settings": TorchSettings,
}
FILE_ONLY = ("reduced_precision", "capture", "threads")
HIDDEN = ("load_model", "train_model")
METAVARS = {
    "env_path": "GAME",
    "results_dir": "FOLDER",
    "initialize_from": "RUN",
    "resume_from": "CHECKPOINT",
    "bind": "ADDRESS",
    "ray": "ADDRESS",
}


def flag_of(field: "attrs.Attribute[Any]") -> str | None:
    return None if field.name in FILE_ONLY else about(field).flag or "--" + field.name.replace("_", "-")


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="Override one key of the config, as in behaviors.Ball.hyperparameters.batch_size=64. Can be repeated.",
    )


def add_flags(parser: argparse.ArgumentParser, is_offered: Callable[[str], bool] = lambda key: True) -> None:
    """A flag that is not typed leaves no attribute, so that the file's value stands."""
    add_set_flag(parser)
    # These meant --seed before --set and --seeds made them ambiguous.
    parser.add_argument(
        "--s", "--se", "--see", dest="seed", type=int, default=argparse.SUPPRESS, help=argparse.SUPPRESS
    )
    for section, block in SECTIONS.items():
        group = parser.add_argument_group(section)
        for key, field in keys_of(block).items():
            if is_offered(key) and (flag := flag_of(field)):
                group.add_argument(flag, dest=key, default=argparse.SUPPRESS, **_options(field))


def _options(field: "attrs.Attribute[Any]") -> dict[str, Any]:
    help = about(field).help.replace("%", "%%") + (f" Default: {field.default}." if field.default else "")
    if field.type is bool:
        return {"action": "store_true", "help": argparse.SUPPRESS if field.name in HIDDEN else help}
    if field.name == "env_args":
        return {"nargs": argparse.REMAINDER, "help": help}
    if field.name == "lesson":
        return {"action": "append", "metavar": "NAME", "help": help}
    if get_origin(field.type) is Literal:
        return {"choices": get_args(field.type), "type": str.lower, "help": help}
    if field.type in (int, float):
        return {"type": field.type, "metavar": "N", "help": help}
    return {"metavar": METAVARS.get(field.name), "help": help}


def typed_flags(arguments: argparse.Namespace) -> Block:
    """The flags as overrides for `read_settings`, in which a problem is reported under the flag's name."""
    overrides = read_assignments(arguments.set)
    for section, block in SECTIONS.items():
        typed = Block(Place(section))
        for key, field in keys_of(block).items():
            if key in arguments and (flag := flag_of(field)):
                typed.put(key, getattr(arguments, key), Place(flag))
        if typed:
            overrides.put(section, typed.over(overrides.inner(section)), typed.place)
    overrides.update({key: True for key in ("debug", "deterministic") if getattr(arguments, key, False)})
    return overrides
