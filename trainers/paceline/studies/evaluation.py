"""Scoring a run's or a file's models in a game."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from paceline.inference.playback import Policy
from paceline.inference.scoring import STEP_LIMIT, Score, mean_and_margin, play
from paceline.settings.reader import read_settings
from paceline_envs.env import Env, Sampler
from paceline_envs.errors import PacelineError
from paceline_envs.opening import open_env
from paceline_envs.options import EnvOptions


@dataclasses.dataclass(frozen=True)
class PlaySettings:
    model: Path  # a run's folder, or an .onnx file
    options: EnvOptions
    episodes: int = 100
    step_limit: int = STEP_LIMIT
    deterministic: bool = False
    best: bool = False
    behavior: str | None = None
    parameters: Mapping[str, Sampler] = dataclasses.field(default_factory=dict)

    def policies(self, models: Mapping[str, Path], seed_offset: int = 0) -> dict[str, Policy]:
        seed = self.options.seed + seed_offset
        return {name: Policy(path, self.deterministic, seed) for name, path in models.items()}

    @contextmanager
    def game(self) -> Iterator[Env]:
        options, parameters = as_trained(self.model, self.options)
        with closing(open_env(options)) as env:
            env.set_parameters({**parameters, **self.parameters})
            yield env


def evaluate(settings: PlaySettings, team: int | None = None, opponent: Path | None = None) -> dict[str, Any]:
    """Each behaviour's score. `opponent` plays the agents that are not scored; without it they stand idle."""
    models, is_file, only = find_models(settings.model, settings.best), settings.model.is_file(), settings.behavior
    opponents = find_models(opponent, best=False) if opponent else {}
    if only and is_file:
        models = {only: settings.model}
    elif only:
        if only not in models:
            raise PacelineError(f"{settings.model} has no model for {only}, only: {', '.join(models)}.")
        opponents = opponents or {name: path for name, path in models.items() if name != only}
        models = {only: models[only]}
    policies, others = settings.policies(models), settings.policies(opponents, seed_offset=1)
    with settings.game() as env:
        if is_file and not only:
            policies = {behavior_for(name, env): policy for name, policy in policies.items()}
        if len(policies) == len(others) == 1 and team is not None and opponent and opponent.is_file():
            others |= dict.fromkeys(policies, *others.values())
        scores = play(env, policies, settings.episodes, team=team, others=others, step_limit=settings.step_limit)
    return {name: summarize(score, policies[name].name) for name, score in scores.items()}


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
