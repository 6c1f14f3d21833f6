"""What ML-Agents keeps in a run's `training_status.json`, and not in its checkpoints."""

import math
from pathlib import Path

from paceline.storage.folder import read_status


def upstream_lessons(run_folder: Path) -> dict[str, int]:
    """The lesson that each environment parameter had reached."""
    lessons = {name: entry.get("lesson_num") for name, entry in read_status(run_folder).items()}
    return {name: lesson for name, lesson in lessons.items() if isinstance(lesson, int) and lesson >= 0}


def upstream_rating(run_folder: Path, behavior: str) -> float | None:
    rating = read_status(run_folder).get(behavior, {}).get("elo")
    return float(rating) if isinstance(rating, int | float) and math.isfinite(rating) else None
