"""What a study found, in sections that the console and a page both show."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, Literal, NamedTuple

from paceline.report.frame import html_page, html_table

Tone = Literal["good", "bad", "mixed", "open"]


class Ruling(NamedTuple):
    """A verdict. Its first sentence gives it, and any others the evidence."""

    text: str
    tone: Tone


class ComparisonSection(NamedTuple):
    title: str
    notes: list[str]
    tables: list[list[list[str]]]  # the first row of each is its head
    figure: str = ""
    verdicts: Sequence[Ruling] = ()


def sections_text(sections: Iterable[ComparisonSection]) -> str:
    lines = []
    for section in sections:
        lines += [section.title, ""]
        for table in section.tables:
            lines += [*table_lines(table), ""]
        lines += [*(verdict.text for verdict in section.verdicts), *section.notes, ""]
    return "\n".join(lines).rstrip()


def table_lines(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def sections_page(title: str, legend: Iterable[str], sections: Iterable[ComparisonSection]) -> str:
    body = ""
    for section in sections:
        verdicts = "".join(map(_verdict_html, section.verdicts))
        notes = "".join(f"<li>{escape(note)}</li>" for note in section.notes)
        tables = "".join(
            html_table([*map(escape, head)], ([*map(escape, row)] for row in rows)) for head, *rows in section.tables
        )
        body += f'<section class="study"><h2>{escape(section.title)}</h2>{verdicts}<ul class="notes">{notes}</ul>'
        body += f'<div class="charts">{section.figure}</div>{tables}</section>'
    return html_page(title, legend, body)


def _verdict_html(verdict: Ruling) -> str:
    ruling, *evidence = re.split(r"(?<=\.) ", escape(verdict.text), maxsplit=1)
    return f'<p class="verdict {verdict.tone}"><strong>{ruling}</strong> {"".join(evidence)}</p>'


def mean_text(value: Mapping[str, Any]) -> str:
    mean = value["mean"]
    ends = value["interval_95"]
    if not ends:
        return number_text(mean)
    if math.isclose(mean - ends[0], ends[1] - mean, rel_tol=1e-3, abs_tol=1e-12):
        return f"{mean:.4g} +/- {(ends[1] - ends[0]) / 2:.2g}"
    return f"{mean:.4g} ({ends[0]:.3g} to {ends[1]:.3g})"


def number_text(mean: float | None) -> str:
    return "not reported" if mean is None else f"{mean:.4g}"


def statistic_text(value: Mapping[str, Any] | None) -> str:
    if not value or value["mean"] is None:
        return number_text(None)
    share = f"{value['reported_by']:.0%}"
    return mean_text(value) + ("" if share == "100%" else f" in {share} of episodes")
