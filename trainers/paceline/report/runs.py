"""Reads results folders, Paceline's or ML-Agents', finished or not."""

import logging
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from paceline.run.folder import CONFIGURATION, file_name
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

EVENT_FILES = "events.out.tfevents.*"


class Point(NamedTuple):
    step: int
    seconds: float  # of running, without the gaps between resumes
    value: float


Curves = dict[str, list[Point]]


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, Any]
    behaviors: dict[str, Curves]

    def behavior_settings(self, behavior: str) -> dict[str, Any]:
        listed = self.settings.get("behaviors")
        by_folder = {file_name(str(name)): block for name, block in listed.items()} if isinstance(listed, dict) else {}
        block = by_folder.get(behavior) or self.settings.get("default_settings")
        return block if isinstance(block, dict) else {}


def read_runs(sources: Sequence[str], results_dir: Path) -> list[Run]:
    """A source is a run's folder, a run id, or a folder of runs."""
    folders = list(dict.fromkeys(folder.resolve() for source in sources for folder in _find(source, results_dir)))
    return [
        Run(
            _short_name(folder, folders),
            _read_settings(folder / CONFIGURATION),
            {path.name: read_curves(path) for path in sorted({file.parent for file in _event_files(folder)})},
        )
        for folder in folders
    ]


def read_curves(folder: Path) -> Curves:
    """A behaviour's scalars. Where a resumed run went over old steps again, its points replace the old ones."""
    curves: Curves = defaultdict(list)
    seconds = 0.0
    for path in sorted(folder.glob(EVENT_FILES)):
        origin = None
        for event in _events(path):
            origin = event.wall_time - seconds if origin is None else origin
            seconds = event.wall_time - origin
            if event.session_log.status == SessionLog.START:
                for points in curves.values():
                    _drop_from(points, event.step)
            for entry in event.summary.value:
                if entry.HasField("simple_value"):
                    _drop_from(curves[entry.tag], event.step)
                    curves[entry.tag].append(Point(event.step, seconds, entry.simple_value))
    return {tag: points for tag, points in curves.items() if points}


def _drop_from(points: list[Point], step: int) -> None:
    while points and points[-1].step >= step:
        points.pop()


def _events(path: Path) -> Iterator[Any]:
    """Stops quietly at a torn record. Checksums are skipped: in Python they would take most of the time."""
    data = path.read_bytes()
    offset = 0
    while offset + 12 <= len(data):
        (length,) = struct.unpack_from("<Q", data, offset)
        start, offset = offset + 12, offset + 16 + length
        if not length or offset > len(data):
            return
        try:
            yield Event.FromString(data[start : start + length])
        except DecodeError:
            logger.warning("%s is damaged; only its first part is shown.", path)
            return


def _event_files(run: Path) -> list[Path]:
    return list(run.glob(f"*/{EVENT_FILES}"))


def _find(source: str, results_dir: Path) -> list[Path]:
    for folder in (Path(source), results_dir / source):
        if folder.is_dir():
            runs = [folder] if _event_files(folder) else [run for run in sorted(folder.iterdir()) if _event_files(run)]
            if runs:
                return runs
    raise PacelineError(
        f"Found no statistics for '{source}', here or in '{results_dir}'. Name a run id or a run's folder: "
        f"the one that holds <behaviour>/{EVENT_FILES}."
    )


def _short_name(folder: Path, folders: Sequence[Path]) -> str:
    """The folder's name, with as much of its path as tells it from the others."""
    length = 1
    while sum(other.parts[-length:] == folder.parts[-length:] for other in folders) > 1:
        length += 1
    return Path(*folder.parts[-length:]).as_posix()


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        logger.warning("Leaving out the settings in %s: %s", path, getattr(error, "strerror", error))
        return {}
    return settings if isinstance(settings, dict) else {}
