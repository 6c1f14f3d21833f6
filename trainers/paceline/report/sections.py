"""What a study found, in sections that the console and a page both show."""

import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

from paceline.report.frame import html_page, html_table


class ComparisonSection(NamedTuple):
    title: str
    verdicts: list[str]
    tables: list[list[list[str]]]  # the first row of each is its head
    figure: str = ""


def sections_text(sections: Iterable[ComparisonSection]) -> str:
    lines = []
    for section in sections:
        lines += [section.title, ""]
        for table in section.tables:
            widths = [max(map(len, column)) for column in zip(*table)]
            lines += ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in table] + [""]
        lines += [*section.verdicts, ""]
    return "\n".join(lines).rstrip()


def sections_page(title: str, legend: Iterable[str], sections: Iterable[ComparisonSection]) -> str:
    body = ""
    for section in sections:
        verdicts = "".join(f"<li>{escape(verdict)}</li>" for verdict in section.verdicts)
        tables = [
            html_table([*map(escape, head)], ([*map(escape, row)] for row in rows)) for head, *rows in section.tables
        ]
        body += f'<section><h2>{escape(section.title)}</h2><ul class="signs">{verdicts}</ul>{"<br>".join(tables)}'
        body += f'<br><div class="charts lead">{section.figure}</div></section>'
    return html_page(title, legend, body)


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
