"""What a comparison sets against each other: models in one build, one model in several, or each in its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from paceline.settings import MovedSettings
from paceline.studies.models import ModelSet
from paceline.studies.scoring.playing import Cast, PlaySettings
from paceline.studies.trained_game import is_same_game
from paceline_envs.errors import PacelineError


@dataclass(frozen=True)
class Contestant:
    label: str
    seeds: list[ModelSet]  # one, unless it is a group
    settings: PlaySettings  # with its build
    cast: Cast = field(default_factory=dict)  # once its game has been looked at


def line_up(names: Sequence[str | Path], builds: Sequence[str], settings: PlaySettings) -> list[Contestant]:
    """Without `builds`, all play the game in `settings`."""
    count = max(len(names), len(builds))
    if not names or count < 2:
        raise PacelineError("There is nothing to compare. Name two models, or one model and two builds with --env.")
    if len(names) not in (1, count) or len(builds) not in (0, 1, count):
        raise PacelineError(
            f"There are {len(names)} models and {len(builds)} builds. Give one model, one --env, or as many of each."
        )
    groups = [settings.models_by_seed(name) for name in names]
    models = [group[0] for group in groups]
    if builds:  # all get the same --env-args: the run's own, if it trained in any of them
        settings = _in_build(settings, _trained_build(builds, models, settings))
    settings = replace(settings.as_trained(models), moved=_moves(models))
    if len(builds) < 2:
        return [Contestant(group[0].label, group, settings) for group in groups]
    if len(groups) == 1:
        return [Contestant(build, groups[0], _in_build(settings, build)) for build in builds]
    return [
        Contestant(f"{group[0].label} in {build}", group, _in_build(settings, build))
        for group, build in zip(groups, builds)
    ]


def _in_build(settings: PlaySettings, build: str) -> PlaySettings:
    return replace(settings, options=replace(settings.options, path=build))


def _trained_build(builds: Sequence[str], models: Sequence[ModelSet], settings: PlaySettings) -> str:
    trained = next((each.saved_settings.env_settings.env_path for each in models if each.saved_settings), None)
    return next((build for build in builds if is_same_game(_in_build(settings, build).options, trained)), builds[0])


def _moves(models: Sequence[ModelSet]) -> dict[str, MovedSettings]:
    """By behaviour. Later runs are usually named later, and so win."""
    configs = [each.saved_settings for each in models if each.saved_settings]
    return {name: block.moved for config in configs for name, block in config.behaviors.items() if block.moved}
