"""How well a clone matches the episodes that were held back, for the console."""

from collections.abc import Mapping

from paceline.report.sections import ComparisonSection, sections_text
from paceline.results import CloneResult

NO_BETTER = (
    "This clone is no better than a constant action. Its observations do not explain what was done. Check that the "
    "agent observes what the player reacted to, give it a memory if that lies in the past, or record more."
)


def cloning_text(results: Mapping[str, CloneResult]) -> str:
    return sections_text(_section(behavior, found) for behavior, found in results.items())


def _section(behavior: str, found: CloneResult) -> ComparisonSection:
    table = [["", "the clone", "a constant action"]]
    for index, each in enumerate(found["continuous"]):
        table.append([f"continuous {index}", *(f"off by {each[key]:.3f}" for key in ("error", "constant"))])
    for index, branch in enumerate(found["branches"]):
        table.append([f"branch {index}", *(f"{branch[key]:.0%} the same" for key in ("matched", "constant"))])
    better = f"Its error is {found['relative_error']:.0%} of a constant action's. `paceline eval` shows how it plays."
    verdicts = ["Learning was interrupted, so this is the best so far."] if found["interrupted"] else []
    verdicts.append(better if found["better_than_constant"] else NO_BETTER)
    held = f"{found['held_back_episodes']:,} of {found['episodes']:,} episodes ({found['held_back_steps']:,} steps)"
    return ComparisonSection(f"{behavior}: on the {held} that were held back", verdicts, [table])
