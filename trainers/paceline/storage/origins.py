"""Which checkpoint a behaviour starts from."""

from pathlib import Path
from typing import Any, NamedTuple

from paceline.storage.archive import read_checkpoint
from paceline.storage.checkpoints import newest_checkpoint
from paceline.storage.folder import LATEST, RunFolder, file_name
from paceline.storage.start import Start, check_init_file
from paceline_envs.errors import PacelineError


class Origin(NamedTuple):
    path: Path
    state: dict[str, Any]
    resumed: bool  # it is the run's own; otherwise only its weights carry over


def find_origin(start: Start, folder: RunFolder, behavior: str, init_path: str | None) -> Origin | None:
    if start.resume and (found := newest_checkpoint(folder.behavior_folder(behavior))):
        return Origin(*found, resumed=True)
    if init_path:
        path = start.init_file(behavior, init_path)
        check_init_file(behavior, path)
        if path.resolve() in map(Path.resolve, start.doomed):
            raise PacelineError(f"--force would delete {path}, which this run starts from. Use a new --run-id.")
        return Origin(path, read_checkpoint(path), resumed=False)
    if start.source_run is None:
        return None
    if found := newest_checkpoint(start.source_run / file_name(behavior)):
        return Origin(*found, resumed=False)
    others = ", ".join(sorted(path.parent.name for path in start.source_run.glob(f"*/{LATEST}"))) or "none"
    raise PacelineError(
        f"Run '{folder.settings.initialize_from}' has no checkpoint for the behavior {behavior} (it has: {others}). "
        "To start from another behavior's checkpoint, set init_path."
    )
