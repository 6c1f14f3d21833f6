"""The episodes that runs kept while they trained, as the report shows them."""

from collections.abc import Sequence
from html import escape

from paceline.report.episodes import PAGE_BYTES, ShownEpisode, episode_viewer, viewer_assets, watch_button
from paceline.report.runs import RunRecord
from paceline.storage.episodes import episodes_path, read_episodes

MOST_RUNS = 4  # among more, only those with a warning show their episodes


class KeptEpisodeViews:
    """A run is known by its index, and a behaviour by its folder's name."""

    def __init__(self, runs: Sequence[RunRecord]) -> None:
        self.runs = runs
        self.shown: dict[tuple[int, str], list[tuple[int, ShownEpisode]]] = {}
        for index, run in enumerate(runs):
            for behavior in run.behaviors:
                is_wanted = len(runs) <= MOST_RUNS or run.diagnostics(behavior)
                kept = read_episodes(episodes_path(run.folder / behavior)) if is_wanted else []
                prefix = f"episode-{len(self.shown) + 1}"
                self.shown[index, behavior] = [
                    (step, ShownEpisode(f"{prefix}-{number}", f"At step {step:,}", episode))
                    for number, (step, episode) in enumerate(kept, 1)
                ]
        self.count = sum(map(len, self.shown.values()))

    def button(self, index: int, behavior: str, warned_at: int | None) -> str:
        """For the last episode before a warning, or else the first. A warning with no step gets the latest."""
        if not (shown := self.shown[index, behavior]):
            return ""
        keys = [each.key for step, each in shown if warned_at is None or step <= warned_at]
        return watch_button(keys[-1] if keys else shown[0][1].key)

    def viewer(self, index: int, behavior: str) -> str:
        if not (shown := [each for _, each in self.shown[index, behavior]]):
            return ""
        viewer = episode_viewer(shown, PAGE_BYTES // 2 // self.count, first=shown[-1].key)
        title = f"Episodes from the training of {self.runs[index].name}"
        return f"<details><summary>{escape(title)}</summary>{viewer}</details>"

    def assets(self) -> str:
        return viewer_assets() if self.count else ""
