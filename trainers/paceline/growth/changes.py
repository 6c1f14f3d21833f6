"""What happened to each part of a checkpoint, for the table that a start prints."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Verdict = Literal["kept", "grown", "dropped", "afresh"]
ORDER = ("kept", "grown", "dropped", "afresh")


class Change(NamedTuple):
    verdict: Verdict
    what: str
    costs_skill: bool = False  # something learned is lost, so `--resume` refuses it


def table(changes: Iterable[Change]) -> str:
    rows = sorted(changes, key=lambda change: ORDER.index(change.verdict))
    return "\n".join(f"  {change.verdict:<8} {change.what}" for change in rows)
