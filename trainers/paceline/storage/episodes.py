"""The episodes that a run keeps for its report: one `.npz` file for each behaviour, of arrays and JSON."""

import io
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.storage.files import write_or_warn
from paceline.storage.folder import EPISODES_SUFFIX, LOGS
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)


class KeptEpisode(NamedTuple):
    step: int  # of the run, when it ended
    episode: Playthrough


def episodes_path(behavior_folder: Path) -> Path:
    return behavior_folder.parent / LOGS / (behavior_folder.name + EPISODES_SUFFIX)


def write_episodes(path: Path, kept: Sequence[KeptEpisode]) -> None:
    listed = []
    arrays: dict[str, Any] = {}
    for number, (step, episode) in enumerate(kept):
        listed.append([step, episode.behavior, episode.team, episode.spec.as_dict(), episode.close])
        arrays[f"{number}.rows"] = episode.rows
        arrays[f"{number}.frames"] = episode.frames
        arrays |= {f"{number}.obs_{index}": values for index, values in enumerate(episode.observations)}
    data = io.BytesIO()
    np.savez_compressed(data, episodes=np.frombuffer(json.dumps(listed).encode(), np.uint8), **arrays)
    write_or_warn(path, data.getvalue())


def read_episodes(path: Path) -> list[KeptEpisode]:
    """Oldest first. A missing or damaged file counts as none."""
    if not path.is_file():
        return []
    try:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            listed = json.loads(arrays["episodes"].tobytes())
            return [_read_episode(arrays, number, entry) for number, entry in enumerate(listed)]
    except Exception as error:  # zipfile, zlib, numpy and json share no base class
        logger.warning("Leaving out the episodes in %s, which cannot be read: %s", path, error)
        return []


def _read_episode(arrays: Any, number: int, entry: Sequence[Any]) -> KeptEpisode:
    step, behavior, team, plain_spec, close = entry
    spec = BehaviorSpec.from_dict(plain_spec)
    observations = [arrays[f"{number}.obs_{index}"] for index in range(len(spec.sensors))]
    rows = arrays[f"{number}.rows"]
    frames = arrays[f"{number}.frames"]
    return KeptEpisode(int(step), Playthrough(str(behavior), int(team), spec, close, rows, frames, observations))
