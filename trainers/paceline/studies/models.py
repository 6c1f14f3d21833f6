"""The models that a user names, and which of the game's behaviours each plays."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from paceline.inference.playback import Policy
from paceline.settings import RunSettings
from paceline.storage.folder import CONFIGURATION, file_name
from paceline.storage.naming import NamedRun, behavior_folders, find_run
from paceline.studies.trained_game import read_saved_settings
from paceline_envs.errors import PacelineError
from paceline_envs.specs import BehaviorSpec

if TYPE_CHECKING:
    from paceline.storage.actors import SavedActor


@dataclass(frozen=True)
class ModelSet:
    label: str
    named: NamedRun
    models: dict[str, Path | bytes]  # by behaviour; for a lone file that is only a guess

    @property
    def is_lone_file(self) -> bool:
        return self.named.path.is_file()

    @cached_property
    def saved_settings(self) -> RunSettings | None:
        path = self.named.run and self.named.run / CONFIGURATION
        return read_saved_settings(path) if path and path.is_file() else None

    @cached_property
    def checkpoints(self) -> list["SavedActor"]:
        """Those that the models were made from, where they can be found."""
        try:
            source = self.named.checkpoint() or self.named.behavior_folder or self.named.path
            from paceline.storage.actors import saved_actors  # torch, which a model file does without

            return saved_actors(source, problems=[])
        except PacelineError:
            return []

    def policies(
        self, present: Mapping[str, BehaviorSpec], deterministic: bool, seed: int, behavior: str | None = None
    ) -> dict[str, Policy]:
        """A lone file plays `behavior`, or else whichever of those `present` it fits."""
        policies = {name: Policy(model, deterministic, seed) for name, model in self.models.items()}
        for name, policy in policies.items():
            policy.name = str(self.models[name]) if isinstance(self.models[name], Path) else self.label
        if not self.is_lone_file:
            return policies
        ((guess, policy),) = policies.items()
        fitting = [name for name, spec in present.items() if policy.fits(spec)] or list(present)
        if len(fitting) > 1 or (self.named.behavior_folder and guess not in present and len(present) > 1):
            guesses = [guess, re.sub(r"-(\d+|best)$", "", guess)]
            fitting = [name for name in guesses if name in present or self.named.behavior_folder][:1]
        if not behavior and not fitting:
            raise PacelineError(f"The game has the behaviours {', '.join(present)}. Choose one with --behavior.")
        return {behavior or fitting[0]: policy}


def find_models(name: str | Path, results_dir: Path, best: bool = False) -> ModelSet:
    named = find_run(name, results_dir)
    names = named.behavior_names()
    path = named.path
    folder = named.behavior_folder
    if named.is_model:
        return ModelSet(str(name), named, {names[folder.name] if folder else path.stem: path})
    if path.is_file():
        return ModelSet(str(name), named, _exported(path))
    run = named.run or path
    files = {file.stem: file for file in sorted(run.glob("*.onnx"))}
    own = {stem: file for stem, file in files.items() if stem in names or stem.removesuffix("-best") in names}
    if own or behavior_folders(run):  # other models in a run's folder are the user's copies and exports
        files = own
    bests = {stem for stem in files if stem.endswith("-best") and stem not in names}
    stems = (
        [folder.name]
        if folder
        else [*(stem for stem in files if stem not in bests), *(stem[:-5] for stem in sorted(bests))]
    )
    models: dict[str, Path | bytes] = {
        names.get(stem, stem): files[wanted]
        for stem in stems
        if (wanted := f"{stem}-best" if best else stem) in files and (wanted in bests) == best
    }
    for each in () if best else [folder] if folder else behavior_folders(run):
        if names[each.name] not in models:  # ML-Agents copies its model there only at a clean end
            behavior, model = _exported(each).popitem()
            is_copy = not folder and file_name(behavior) != each.name and file_name(behavior) in names
            if not is_copy:
                models[names[each.name]] = model
    if not models:
        hint = "Leave out --best." if best else "Name a run that has trained."
        raise PacelineError(f"{path} has no {'best ' if best else ''}model. {hint}")
    return ModelSet(str(name), named, models)


def _exported(source: Path) -> dict[str, Path | bytes]:
    from paceline.export.models import unity_model  # torch, which a model file does without
    from paceline.storage.actors import saved_actors

    return {saved.behavior: unity_model(saved.actor) for saved in saved_actors(source)}
