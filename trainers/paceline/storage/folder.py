"""A run's results folder: where each file goes, and what starting a run does to the files already there."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from paceline import __version__
from paceline.settings import CheckpointSettings, RunSettings
from paceline.storage.files import (
    DISCARDED_SUFFIX,
    PARTIAL_SUFFIX,
    delete_all_or_none,
    patiently,
    refusal,
    write_atomically,
    write_or_warn,
)
from paceline.storage.lock import lock_run
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

LATEST, BEST, REPLAY = "checkpoint.pt", "best.pt", "replay_buffer.pt"
LOGS, ORIGINALS, CONFIGURATION, STATUS = "run_logs", "mlagents_originals", "configuration.yaml", "training_status.json"
# ML-Agents' words, which Editor plug-ins match.
FOUND, NOT_FOUND = "Previous data from this run ID was found", "Previous data from this run ID was not found"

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


def read_status(run_folder: Path) -> dict[str, dict[str, Any]]:
    """Empty if the file is missing or damaged: ML-Agents writes it only on a clean exit, and we can do without it."""
    path = run_folder / LOGS / STATUS
    try:
        status = json.loads(patiently(path.read_bytes))
        return {name: entry for name, entry in status.items() if isinstance(entry, dict)}
    except PermissionError as error:
        raise PacelineError(refusal("read", path, error)) from error
    except (OSError, ValueError, AttributeError):
        return {}


class RunFolder:
    """Holds the run id while open. `init_paths` are the files that this run starts from, which --force must spare."""

    def __init__(self, settings: CheckpointSettings, init_paths: Iterable[str | Path] = ()) -> None:
        self.settings = settings
        self.path = run_path(settings.results_dir, settings.run_id)
        self.logs = self.path / LOGS
        self.status_path = self.logs / STATUS
        self.originals = self.path / ORIGINALS
        self._init_paths = [Path(path) for path in init_paths]

    def __enter__(self) -> "RunFolder":
        try:
            existed = self.path.exists()
            self._check_sources(existed)
            self.logs.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                stack.enter_context(lock_run(self.logs / "paceline.lock", self.settings.run_id))
                self._start()
                self._held = stack.pop_all()
        except OSError as error:
            raise PacelineError(
                f"Cannot use the results folder {self.path}: {error}. Check that the disk has room and that no other "
                "program has these files open, or choose another --run-id or --results-dir."
            ) from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def behavior_folder(self, name: str) -> Path:
        return self.path / file_name(name)

    def behavior_folders(self) -> list[Path]:
        """Every folder that may belong to a behaviour, whether or not the config still names it."""
        return sorted(path for path in self.path.iterdir() if path.is_dir() and path.name not in (LOGS, ORIGINALS))

    def model_path(self, name: str, suffix: str = "") -> Path:
        return self.path / f"{file_name(name)}{suffix}.onnx"

    def write_configuration(self, settings: RunSettings) -> None:
        if not self.settings.inference:
            text = yaml.safe_dump(settings.as_dict(), sort_keys=False, allow_unicode=True)
            write_or_warn(self.path / CONFIGURATION, text.encode("utf-8"))

    def write_status(self, status: dict[str, dict[str, Any]]) -> OSError | None:
        metadata = {"stats_format_version": "0.3.0", **status.get("metadata", {}), "paceline_version": __version__}
        return write_or_warn(self.status_path, json.dumps({**status, "metadata": metadata}, indent=4).encode("utf-8"))

    def keep_original(self, path: Path) -> None:
        """Copies a file of ML-Agents' that is about to be replaced. An earlier copy stays as it is."""
        copy = self.originals / path.relative_to(self.path)
        if path.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy, patiently(path.read_bytes))

    def _check_sources(self, existed: bool) -> None:
        settings = self.settings
        if settings.resume:
            if not existed:
                raise PacelineError(
                    f"{NOT_FOUND}. There is no run to resume at {self.path}. Check --run-id and --results-dir, or "
                    "leave out --resume to start a new run."
                )
            return
        sources = list(self._init_paths)
        if settings.initialize_from:
            sources.append(run_path(settings.results_dir, settings.initialize_from))
            if not sources[-1].is_dir():
                raise PacelineError(f"There is no run to initialize from at {sources[-1]}. Check --initialize-from.")
        if existed and settings.force and not settings.inference:
            doomed = {path.resolve() for path in (self.path, *self._own_files())}
            for source in sources:
                if source.resolve() in doomed:
                    raise PacelineError(
                        f"--force would delete {source}, which this run starts from. Use a new --run-id."
                    )

    def _start(self) -> None:
        settings = self.settings
        # A start that failed before meeting any behaviour leaves only these, and nothing worth protecting.
        has_results = any(path.name not in (LOGS, CONFIGURATION) for path in self.path.iterdir())
        if has_results and not (settings.resume or settings.force):
            raise PacelineError(
                f"{FOUND}. Run id '{settings.run_id}' already has results in {self.path}. Add --resume to carry on, "
                "add --force to delete them and start again, or choose another --run-id."
            )
        if settings.inference:
            return
        self._sweep(PARTIAL_SUFFIX)
        if not settings.resume:
            files = self._own_files()
            delete_all_or_none(files)
            self._sweep(DISCARDED_SUFFIX)
            for folder in {path.parent for path in files} - {self.path, self.logs}:
                with suppress(OSError):  # it has files of the user's, or a program is watching it
                    folder.rmdir()
        status = read_status(self.path)
        if "paceline_version" not in status.get("metadata", {}):
            if settings.resume:
                self._keep_originals()
            self.write_status(status)  # marks the folder as ours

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
            self.keep_original(path)
        for folder in behaviors:
            self.keep_original(folder / LATEST)
            self.keep_original(self.path / f"{folder.name}.onnx")
        logger.info("Kept copies of the files that resuming replaces in %s.", self.originals)

    def _own_files(self) -> list[Path]:
        """What a trainer wrote here, known by name. Anything else is the user's."""
        files = [
            self.path / CONFIGURATION,
            self.status_path,
            self.logs / "timers.json",
            *self.logs.glob("Player-*.log"),
        ]
        for folder in self.behavior_folders():
            if folder.is_symlink():
                continue
            named = [folder / name for name in (LATEST, BEST, REPLAY, "last_replay_buffer.hdf5")]
            inside = [*filter(Path.exists, named), *folder.glob("events.out.tfevents.*")]
            inside += numbered_files(folder, "(?:pt|onnx)")
            if inside:
                files += [self.path / f"{folder.name}.onnx", self.path / f"{folder.name}-best.onnx", *inside]
        return files
