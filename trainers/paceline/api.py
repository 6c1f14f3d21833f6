"""The Python API. Imports wait for a call, because every command and worker loads this module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from paceline.results import CloneResult, InspectResult, LevelsResult, ShrinkResult, TuneResult
from paceline.run.callbacks.base import AnyCallback
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

if TYPE_CHECKING:
    from paceline.inference.playback import Policy
    from paceline.settings import RunSettings
    from paceline.studies.scoring.arena import Subject

Config = str | Path | Mapping[str, Any] | None
EnvFactory = Callable[..., object] | str | Path  # or what `--env` takes
OnProgress = Callable[[float], None]  # takes the share that is done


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


def _subject(
    run: str | Path,
    *,
    env: str | Path | EnvOptions | None = None,
    results_dir: str | Path = "results",
    behavior: str | None = None,
    episodes: int = 100,
    step_limit: int = 10_000,
    deterministic: bool = False,
    parameters: Mapping[str, float] | None = None,
    objective: str | None = None,
    lower_is_better: bool = False,
    at_most: Mapping[str, float] | None = None,
    at_least: Mapping[str, float] | None = None,
    opponent: str | Path | None = None,
) -> "Subject":
    from paceline.studies.scoring.arena import Subject
    from paceline.studies.scoring.comparison import chosen_objective
    from paceline.studies.scoring.playing import PlaySettings
    from paceline_envs.env import Sampler

    options = env if isinstance(env, EnvOptions) else EnvOptions(str(env), port=0) if env else EnvOptions()
    fixed = {name: Sampler("constant", (float(value),)) for name, value in (parameters or {}).items()}
    settings = PlaySettings(options, Path(results_dir), episodes, step_limit, deterministic, False, behavior, fixed)
    if opponent:
        settings = replace(settings, opponent=Path(opponent))
    settings = replace(settings, at_most=at_most or {}, at_least=at_least or {})
    return Subject(run, settings, chosen_objective(objective, lower_is_better))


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
