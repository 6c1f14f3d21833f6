"""The Python API. Imports wait for a call, because every command and worker loads this module."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from paceline.results import (
    CloneResult,
    ComparisonResult,
    EvalResult,
    InspectResult,
    LevelsResult,
    PlaytestResult,
    ShrinkResult,
    TuneResult,
)
from paceline.run.callbacks.base import AnyCallback
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

if TYPE_CHECKING:
    from paceline.inference.playback import Policy
    from paceline.settings import RunSettings
    from paceline.studies.scoring.arena import Subject
    from paceline.studies.scoring.playing import PlaySettings

Config = str | Path | Mapping[str, Any] | None
EnvFactory = Callable[..., object] | str | Path  # or what `--env` takes
Parameters = Mapping[str, float | Iterable[float]]  # every combination is played
OnProgress = Callable[[float], None]  # takes the share that is done

EXPLORE_STEPS = 50_000


def train(
    config: Config = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    env: EnvFactory | None = None,
    callback: AnyCallback | Sequence[AnyCallback] | None = None,
) -> dict[str, Path]:
    """Train as `mlagents-learn` does, and return the path of each behaviour's model.

    `overrides` is nested like the config or has dotted keys, and beats it. `env` makes the environment, in each worker.
    A `callback` that is a function gets each summary, and ends the run by returning True. If a callback raises, the run
    is saved before the exception comes out of here.
    """
    from paceline.run.callbacks.choosing import add_callbacks
    from paceline.run.launch import train as launch

    settings = _read_settings(config, overrides, env)
    return launch(settings, add_callbacks(settings, callback), owns_process=False)


def _read_settings(config: Config, overrides: Mapping[str, Any] | None, env: EnvFactory | None) -> "RunSettings":
    from paceline.run.factories import naming_factory, pickled_factory
    from paceline.settings.reader import read_settings

    settings = read_settings(config, naming_factory(overrides, env), require_files=True)
    settings.env_settings.factory = pickled_factory(env)
    return settings


def load_policy(model: str | Path, *, deterministic: bool = False, seed: int | None = None) -> "Policy":
    """Load any ML-Agents `.onnx` for use from Python. This needs no torch."""
    from paceline.inference.playback import Policy

    if not Path(model).is_file():
        raise PacelineError(f"There is no model at {model}. A run keeps each as <run folder>/<behavior name>.onnx.")
    return Policy(model, deterministic, seed)


def _ignore(share: float) -> None:
    """Nobody is watching the progress."""


def train_seeds(
    config: Config, seeds: int, *, overrides: Mapping[str, Any] | None = None, env: EnvFactory | None = None
) -> dict[int, dict[str, Path]]:
    """Train as `mlagents-learn --seeds` does, and return each seed's models."""
    from paceline.run import seeds as group

    return group.train_seeds(_read_settings(config, overrides, env), seeds, owns_process=False)


def tune(
    config: Config,
    run_id: str,
    *,
    trials: int | None = None,
    steps: int | None = None,
    behavior: str | None = None,
    jobs: int | None = None,
    budget: float | None = None,
    checks: int = 3,
    episodes: int = 50,
    resume: bool = False,
    force: bool = False,
    overrides: Mapping[str, Any] | None = None,
    env: EnvFactory | None = None,
    on_progress: OnProgress = _ignore,
) -> TuneResult:
    """Search as `paceline tune` does. `budget` is in seconds. The result's `config` is the winner's file."""
    if find_spec("optuna") is None:
        raise PacelineError('Tuning needs Optuna. Install it with: pip install "optuna>=4"')
    from paceline.run.factories import naming_factory, pickled_factory
    from paceline.studies.tuning.plan import StudyPlan, StudySettings
    from paceline.studies.tuning.study import Study

    wanted = StudySettings(
        run_id, trials, steps, behavior, jobs, budget, checks, episodes, resume, force, pickled_factory(env)
    )
    return Study(StudyPlan(config, naming_factory(overrides, env), wanted), on_progress).run()


def clone(
    recordings: str | Path | Sequence[str | Path],
    run_id: str,
    *,
    config: Config = None,
    behavior: str | None = None,
    branches: Sequence[int] | None = None,
    force: bool = False,
    overrides: Mapping[str, Any] | None = None,
    on_progress: OnProgress = _ignore,
) -> dict[str, CloneResult]:
    """Learn from recordings as `paceline clone` does, and return each behaviour's `model` and errors."""
    from paceline.settings.reader import read_settings
    from paceline.settings.starting import fresh_start

    settings = read_settings(config, fresh_start(overrides, run_id, force))
    from paceline.studies.distilling import cloning

    paths = [recordings] if isinstance(recordings, str | Path) else recordings
    return cloning.clone(paths, settings, behavior, branches, on_progress)


def shrink(
    run: str | Path,
    run_id: str,
    *,
    keep: float = 0.97,
    torch_device: str | None = None,
    force: bool = False,
    on_progress: OnProgress = _ignore,
    **play: Any,
) -> dict[str, ShrinkResult]:
    """Shrink as `paceline shrink` does, and return each behaviour's `model` and the sizes that were tried."""
    from paceline.settings.reader import read_settings
    from paceline.settings.starting import fresh_start
    from paceline.studies.distilling import shrinking

    subject = _subject(run, **play)
    place = {"checkpoint_settings": {"results_dir": str(subject.settings.results_dir)}}
    wanted = read_settings(None, fresh_start(place | {"torch_settings": {"device": torch_device}}, run_id, force))
    return shrinking.shrink(subject, wanted.checkpoint_settings, keep, on_progress, wanted.torch_settings.device)


def make_levels(
    run: str | Path,
    output: str | Path = ".",
    *,
    levels: int | None = None,
    targets: Sequence[float] | None = None,
    scores: Sequence[float] | None = None,
    handicap: Literal["hesitation", "noise", "restraint"] | None = None,
    unity_package: str | None = None,
    force: bool = False,
    on_progress: OnProgress = _ignore,
    **play: Any,
) -> dict[str, LevelsResult]:
    """Grade as `paceline levels` does, and return each behaviour's `levels`, weakest first."""
    from paceline.studies.levels import grading, making

    wanted = grading.LevelSettings(levels, targets, scores, handicap, unity_package)
    return making.make_levels(_subject(run, **play), wanted, Path(output), force, on_progress)


def evaluate(
    run: str | Path,
    *,
    require: str | Sequence[str] = (),
    parameters: Parameters | None = None,
    on_progress: OnProgress = _ignore,
    **play: Any,
) -> dict[str, EvalResult]:
    """Score as `paceline eval` does. Each behaviour's `missed` lists the requirements that it is shown to miss."""
    from paceline.studies.scoring import evaluation
    from paceline.studies.scoring.requirements import RequiredScore

    requirements = [RequiredScore.parse(text) for text in ([require] if isinstance(require, str) else require)]
    return evaluation.evaluate(run, _play_settings(**play), on_progress, _grid(parameters), requirements)


def compare(
    *runs: str | Path,
    env: EnvFactory | EnvOptions | None = None,
    builds: Sequence[str | Path] = (),
    objective: str | None = None,
    lower_is_better: bool = False,
    parameters: Parameters | None = None,
    on_progress: OnProgress = _ignore,
    **play: Any,
) -> ComparisonResult:
    """Compare as `paceline compare` does. `builds` are what a repeated `--env` gives. See the result's `any_worse`."""
    from paceline.studies.scoring.comparison import Comparison, chosen_objective

    if isinstance(builds, str | Path) or not all(isinstance(each, str | Path) for each in (*runs, *builds)):
        raise PacelineError('Write compare("old", "new"), or compare("run", builds=["Builds/Old", "Builds/New"]).')
    if builds and env and not isinstance(env, EnvOptions):
        raise PacelineError("`builds` takes the place of `env`, which beside it can only be an EnvOptions.")
    paths = [str(build) for build in builds]
    settings = _play_settings(env=env or next(iter(paths), None), **play)
    chosen = chosen_objective(objective, lower_is_better)
    return Comparison(runs, settings, _grid(parameters), chosen, on_progress, paths).run()


def playtest(
    run: str | Path,
    other: str | Path | None = None,
    *,
    output: str | Path = "playtest.html",
    env: EnvFactory | EnvOptions | None = None,
    builds: Sequence[str | Path] = (),
    map: str | None = None,
    explore: bool = False,
    explore_steps: int | None = None,
    demos: str | Path | None = None,
    on_progress: OnProgress = _ignore,
    **play: Any,
) -> PlaytestResult:
    """Play-test as `paceline playtest` does, and return the `page` and its `findings`. `builds` is as in `compare`."""
    from paceline.studies.playtest import study

    if (
        not isinstance(run, str | Path)
        or isinstance(builds, str | Path)
        or (builds and not isinstance(env, EnvOptions | None))
    ):
        raise PacelineError('Write playtest("old", "new"), or playtest("run", builds=["Builds/Old", "Builds/New"]).')
    if explore_steps is not None and explore_steps < 1:
        raise PacelineError("`explore_steps` must be at least 1.")
    paths = [str(build) for build in builds]
    settings = _play_settings(env=env or next(iter(paths), None), **play)
    steps = explore_steps or (EXPLORE_STEPS if explore else 0)
    wanted = study.PlaytestSettings(Path(output), map, steps, Path(demos) if demos else None, paths)
    return study.playtest([run, other] if other else [run], settings, wanted, on_progress)


def _grid(parameters: Parameters | None) -> dict[str, list[float]]:
    grid = {}
    for name, given in (parameters or {}).items():
        values = list(given) if isinstance(given, Iterable) else [given]
        if not values or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
            raise PacelineError(f"The parameter '{name}' is {given!r}. Give a number, or a list of numbers.")
        grid[name] = list(dict.fromkeys(map(float, values)))
    return grid


def _subject(run: str | Path, *, objective: str | None = None, lower_is_better: bool = False, **play: Any) -> "Subject":
    from paceline.studies.scoring.arena import Subject
    from paceline.studies.scoring.comparison import chosen_objective

    if play.keys() & {"best", "team"}:
        raise PacelineError("`best` and `team` are for `evaluate` and `compare`. For a best model, name its file.")
    return Subject(run, _play_settings(**play), chosen_objective(objective, lower_is_better))


def _play_settings(
    *,
    env: EnvFactory | EnvOptions | None = None,
    results_dir: str | Path = "results",
    behavior: str | None = None,
    episodes: int = 100,
    step_limit: int = 10_000,
    deterministic: bool = False,
    best: bool = False,
    team: int | None = None,
    parameters: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    at_least: Mapping[str, float] | None = None,
    opponent: str | Path | None = None,
) -> "PlaySettings":
    from paceline.run.factories import factory_path, pickled_factory
    from paceline.studies.scoring.playing import PlaySettings
    from paceline_envs.env import Sampler

    if min(episodes, step_limit) < 1:
        raise PacelineError("`episodes` and `step_limit` must be at least 1.")
    if not isinstance(env, EnvOptions):
        env = EnvOptions(factory_path(env), port=0, factory=pickled_factory(env)) if env else EnvOptions()
    return PlaySettings(
        env,
        Path(results_dir),
        episodes,
        step_limit,
        deterministic,
        best,
        behavior,
        parameters={name: Sampler("constant", (float(value),)) for name, value in (parameters or {}).items()},
        team=team,
        opponent=Path(opponent) if opponent else None,
        at_most=at_most or {},
        at_least=at_least or {},
    )


def export_models(
    run: str | Path,
    output: str | Path = ".",
    *,
    snapshot: int | str | None = None,
    value: bool = False,
    probabilities: bool = False,
    unity_package: str | None = None,
    force: bool = False,
    results_dir: str | Path = "results",
) -> list[Path]:
    """Export as `paceline export` does, and return the files."""
    from paceline.studies import exporting

    rest = unity_package, snapshot, value, probabilities, force
    return exporting.export_models(run, Path(output), Path(results_dir), *rest)


def inspect_models(run: str | Path, *, results_dir: str | Path = "results") -> dict[str, InspectResult]:
    """What `paceline inspect` prints, by behaviour."""
    from paceline.studies import inspecting

    return inspecting.inspect_models(run, Path(results_dir))
