"""A run's results folder: where each file goes, and which files there are ours."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from paceline import __version__
from paceline.settings import CheckpointSettings, RunSettings
from paceline.settings.document import read_plain
from paceline.storage.files import (
    DISCARDED_SUFFIX,
    PARTIAL_SUFFIX,
    delete_all_or_none,
    refusal,
    retry_if_locked,
    write_atomically,
    write_or_warn,
)
from paceline.storage.lock import run_lock
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

SET_PARAMETERS = "run_logs/set_parameters.json"  # the last that a callback set, for the commands that play the run
LATEST = "checkpoint.pt"
BEST = "best.pt"
REPLAY = "replay_buffer.pt"
SET_ASIDE = "set_aside"
WARNINGS = "warnings.json"
EPISODES_SUFFIX = ".episodes.npz"
ONE_START_ONLY = {"force": False, "resume_from": None, "lesson": None, "reset_normalizer": False}
LOGS = "run_logs"
ORIGINALS = "mlagents_originals"
CONFIGURATION = "configuration.yaml"
STATUS = "training_status.json"

FORBIDDEN_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|[. ]$')
WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|com[0-9¹²³]|lpt[0-9¹²³]) *(\..*)?", re.IGNORECASE)
LONGEST_NAME_BYTES = 180  # of the usual 255, which leaves room for a step and suffixes


def file_name(behavior: str) -> str:
    """The behaviour's name where every platform allows it as one file name. The game chooses it, so it is untrusted."""
    encoded = behavior.encode("utf-8", "surrogatepass")
    if (
        0 < len(encoded) <= LONGEST_NAME_BYTES
        and not FORBIDDEN_CHARACTERS.search(behavior)
        and not WINDOWS_DEVICES.fullmatch(behavior)
        and behavior.lower() not in (LOGS, ORIGINALS, CONFIGURATION)
    ):
        return behavior
    readable = re.sub(r"[^\w-]", "_", behavior[:40])
    return f"{readable}_{hashlib.sha256(encoded).hexdigest()[:8]}"  # the digest keeps "a/b" apart from "a:b"


def run_path(results_dir: str | Path, run_id: str) -> Path:
    strictest = PureWindowsPath(run_id)
    if strictest.anchor or not strictest.parts or any(not part.strip(". ") or "\0" in part for part in strictest.parts):
        raise PacelineError(
            f"Run id {run_id!r} does not name a folder inside the results folder. Use a plain name, and "
            "--results-dir to choose where results go."
        )
    return Path(results_dir) / run_id


def numbered_files(folder: Path, extension: str) -> list[Path]:
    """A behaviour's `<name>-<step>` files, latest step first."""
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+)\.{extension}")
    found = [(int(match[1]), path) for path in folder.glob("*") if (match := pattern.fullmatch(path.name))]
    return [path for _, path in sorted(found, reverse=True)]


def step_in_name(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])


def listed_steps(status: Mapping[str, Any]) -> dict[str, int]:
    """The step of each behaviour's last checkpoint, according to the status file."""
    steps = {}
    for behavior, entry in status.items():
        with suppress(LookupError, TypeError, ValueError):
            steps[behavior] = int(entry["checkpoints"][-1]["steps"])
    return steps


def read_status(run_folder: Path) -> dict[str, dict[str, Any]]:
    """Empty if the file is missing or damaged: ML-Agents writes it only on a clean exit, and we can do without it."""
    path = run_folder / LOGS / STATUS
    try:
        status = json.loads(retry_if_locked(path.read_bytes))
        return {name: entry for name, entry in status.items() if isinstance(entry, dict)}
    except PermissionError as error:
        raise PacelineError(refusal("read", path, error)) from error
    except (OSError, ValueError, AttributeError):
        return {}


def read_set_parameters(run: Path) -> dict[str, float]:
    """A damaged file counts as none."""
    with suppress(OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return {name: float(value) for name, value in json.loads((run / SET_PARAMETERS).read_bytes()).items()}
    return {}


def read_configuration(path: Path) -> dict[str, Any]:
    """A run's saved settings as plain data, whatever trainer wrote them."""
    return read_plain(path)


def announce_deletion(paths: Sequence[Path]) -> None:
    checkpoints, models = ([path for path in paths if path.suffix == suffix] for suffix in (".pt", ".onnx"))
    if checkpoints or models:
        folder = os.path.commonpath([*checkpoints, *models])
        steps = [int(match[1]) for path in paths if (match := re.search(r"-(\d+)\.(pt|onnx)$", path.name))]
        logger.warning(
            "--force has deleted %d checkpoints and %d models in %s, trained for up to %s steps, with their curves.",
            len(checkpoints),
            len(models),
            folder,
            f"{max(steps, default=0):,}",
        )


class RunFolder:
    """Holds the run id while open. Nothing of an earlier run changes before `begin`."""

    def __init__(self, settings: CheckpointSettings) -> None:
        self.settings = settings
        self.path = run_path(settings.results_dir, settings.run_id)
        self.logs = self.path / LOGS
        self.status_path, self.lock_path = self.logs / STATUS, self.logs / "paceline.lock"
        self.log_path, self.warnings_path = self.logs / "paceline.log", self.logs / WARNINGS
        self.originals = self.path / ORIGINALS
        self.begun = False

    def __enter__(self) -> "RunFolder":
        try:
            self._made = [path for path in (self.lock_path, *self.lock_path.parents) if not path.exists()]
            self.logs.mkdir(parents=True, exist_ok=True)
            self._held = ExitStack()
            self._held.enter_context(run_lock(self.lock_path, self.settings.run_id))
        except OSError as error:
            raise self.unusable(error) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()
        for path in [] if self.begun else self._made:
            with suppress(OSError):  # a player's log stays, since it tells why the game did not start
                path.unlink() if path == self.lock_path else path.rmdir()

    def begin(self, paths_to_delete: Sequence[Path] = (), imported: bool = False) -> None:
        """Carries out a start's decision, once nothing more can refuse it."""
        if not self.begun and not self.settings.inference:
            try:
                self._sweep(PARTIAL_SUFFIX)
                delete_all_or_none(paths_to_delete)
                announce_deletion(paths_to_delete)
                self._sweep(DISCARDED_SUFFIX)
                emptied = {folder for path in paths_to_delete for folder in path.parents if self.path in folder.parents}
                for folder in sorted(emptied - {self.logs}, reverse=True):
                    with suppress(OSError):  # it has files of the user's, or a program is watching it
                        folder.rmdir()
                if imported:
                    self._keep_originals()
                if imported or not self.status_path.exists():
                    self.write_status(read_status(self.path))  # marks the folder as ours
            except OSError as error:
                raise self.unusable(error) from error
        self.begun = True

    def unusable(self, error: OSError) -> PacelineError:
        return PacelineError(
            f"Cannot use the results folder {self.path}: {error}. Check that the disk has room and that no other "
            "program has these files open, or choose another --run-id or --results-dir."
        )

    def has_results(self) -> bool:
        """A start that failed before meeting any behaviour leaves nothing worth protecting."""
        return any(path.name not in (LOGS, CONFIGURATION) for path in self.path.glob("*"))

    def player_log(self, index: int) -> Path:
        return self.logs / f"Player-{index}.log"

    def behavior_folder(self, name: str) -> Path:
        return self.path / file_name(name)

    def behavior_folders(self) -> list[Path]:
        """Every folder that may belong to a behaviour, whether or not the config still names it."""
        return sorted(path for path in self.path.glob("*") if path.is_dir() and path.name not in (LOGS, ORIGINALS))

    def model_path(self, name: str) -> Path:
        return self.path / f"{file_name(name)}.onnx"

    def best_model_path(self, name: str) -> Path:
        if self.behavior_folder(f"{name}-best").is_dir():  # the usual name is another behaviour's
            return (self.behavior_folder(name) / BEST).with_suffix(".onnx")
        return self.path / f"{file_name(name)}-best.onnx"

    def set_aside_folder(self, name: str) -> Path:
        return self.behavior_folder(name) / SET_ASIDE

    def write_configuration(self, settings: RunSettings) -> None:
        if not self.settings.inference:
            plain = settings.as_dict()
            plain["checkpoint_settings"] |= ONE_START_ONLY
            text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)
            write_or_warn(self.path / CONFIGURATION, text.encode("utf-8"))

    def write_status(self, status: dict[str, dict[str, Any]]) -> OSError | None:
        metadata = {"stats_format_version": "0.3.0", **status.get("metadata", {}), "paceline_version": __version__}
        return write_or_warn(self.status_path, json.dumps({**status, "metadata": metadata}, indent=4).encode("utf-8"))

    def _keep_original(self, path: Path) -> None:
        """Copies a file of ML-Agents' that is about to be replaced. An earlier copy stays as it is."""
        copy = self.originals / path.relative_to(self.path)
        if path.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, retry_if_locked(path.read_bytes))

    def _sweep(self, suffix: str) -> None:
        """Clears what a killed trainer left. Nothing reads these files, so one that is held can stay."""
        for folder in (self.path, self.logs, *self.behavior_folders()):
            for leftover in folder.glob(f"*{suffix}"):
                with suppress(OSError):
                    leftover.unlink()

    def _keep_originals(self) -> None:
        behaviors = [folder for folder in self.behavior_folders() if (folder / LATEST).exists()]
        if not behaviors:
            return
        for path in (self.path / CONFIGURATION, self.status_path, self.logs / "timers.json"):
            self._keep_original(path)
        for folder in behaviors:
            self._keep_original(folder / LATEST)
            self._keep_original(self.path / f"{folder.name}.onnx")
        logger.info("Kept copies of the files that resuming replaces in %s.", self.originals)

    @property
    def tracker_ids_path(self) -> Path:
        """This run's ids in Weights & Biases and MLflow."""
        return self.logs / "trackers.json"

    def write_set_parameters(self, parameters: dict[str, float]) -> None:
        path = self.path / SET_PARAMETERS
        if parameters or path.exists():
            write_or_warn(path, json.dumps(parameters).encode("utf-8"))

    def own_files(self) -> list[Path]:
        """What a trainer wrote here, known by name. Anything else is the user's."""
        files = [
            self.path / CONFIGURATION,
            self.status_path,
            self.log_path,
            self.logs / "timers.json",
            self.warnings_path,
            self.tracker_ids_path,
            self.path / SET_PARAMETERS,
            *self.logs.glob("Player-*.log"),
            *self.logs.glob(f"*{EPISODES_SUFFIX}"),
            *self.logs.glob("inference/*/events.out.tfevents.*"),
        ]
        for folder in self.behavior_folders():
            if folder.is_symlink():
                continue
            named = [folder / name for name in (LATEST, BEST, "best.onnx", REPLAY, "last_replay_buffer.hdf5")]
            inside = [*filter(Path.exists, named), *folder.glob("events.out.tfevents.*")]
            inside += numbered_files(folder, "(?:pt|onnx)")
            inside += [path for path in folder.glob(f"{SET_ASIDE}/*/*") if path.suffix in (".pt", ".onnx")]
            if inside:
                files += [self.path / f"{folder.name}.onnx", self.path / f"{folder.name}-best.onnx", *inside]
        return [path for path in files if os.path.lexists(path)]
