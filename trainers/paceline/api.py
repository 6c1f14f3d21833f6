"""The Python API. Imports wait for a call, because every command and worker loads this module."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from paceline_envs.errors import PacelineError

if TYPE_CHECKING:
    from paceline.inference.playback import Policy
    from paceline.monitoring.statistics import Summary


class Progress(NamedTuple):
    """One summary of one behaviour."""

    behavior: str
    step: int
    statistics: dict[str, float]  # by TensorBoard tag; a tag with no samples since the last summary is absent


class _CallbackWriter:
    def __init__(self, callback: Callable[[Progress], bool | None]) -> None:
        self.callback = callback
        self.stopping = threading.Event()  # the run puts its own here
        self.error: Exception | None = None

    def write_stats(self, behavior: str, summaries: Mapping[str, "Summary"], step: int) -> None:
        if self.stopping.is_set():
            return
        try:
            stop = self.callback(Progress(behavior, step, {t: each.aggregated_value for t, each in summaries.items()}))
        except Exception as error:
            self.error, stop = error, True
        if stop:
            self.stopping.set()


def train(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    callback: Callable[[Progress], bool | None] | None = None,
) -> dict[str, Path]:
    """Train as `mlagents-learn` does, and return the path of each behaviour's model.

    `overrides` is nested like the config and beats it. `callback` gets each summary, and ends the run by returning
    True. If it raises, the run is saved before the exception comes out of here.
    """
    from paceline.run.launch import train as launch
    from paceline.settings.reader import read_settings

    writers = [_CallbackWriter(callback)] if callback else []
    models = launch(read_settings(config, overrides, require_files=True), writers, owns_process=False)
    if writers and writers[0].error:
        raise writers[0].error
    return models


def load_policy(model: str | Path, *, deterministic: bool = False, seed: int | None = None) -> "Policy":
    """Load any ML-Agents `.onnx` for use from Python. This needs no torch."""
    from paceline.inference.playback import Policy

    if not Path(model).is_file():
        raise PacelineError(f"There is no model at {model}. A run keeps each as <run folder>/<behavior name>.onnx.")
    return Policy(model, deterministic, seed)
