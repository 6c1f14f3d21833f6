"""One model's scores and requirements: for the console, as a page, and as JUnit XML for a build server."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from paceline.report.sections import (
    ComparisonSection,
    Ruling,
    Tone,
    mean_text,
    sections_page,
    statistic_text,
    table_lines,
)
from paceline.report.sweeps import point_text, sweep_charts, weakest_point
from paceline.results import MET, MISSED, UNDECIDED, EvalResult, PlayResult, RequirementResult

NEARLY_ALL = 0.9  # of episodes
COLUMNS = 4  # of scores, that fit a console
TONES: dict[str, Tone] = {MET: "good", MISSED: "bad", UNDECIDED: "open"}


def evaluation_text(results: Mapping[str, EvalResult]) -> str:
    lines = []
    for behavior, result in results.items():
        lines.append(describe(behavior, result))
        if result["grid"]:
            table = _table(result)
            for start in range(1, len(table[0]), COLUMNS):
                lines += ["", *table_lines([[row[0], *row[start : start + COLUMNS]] for row in table])]
            lines += ["", *weakest_point(behavior, _cells(result))]
        if result["requirements"]:
            lines += ["", *(requirement_text(each, result) for each in result["requirements"])]
    return "\n".join(lines)


def describe(behavior: str, result: PlayResult) -> str:
    lines = [_heading(behavior, result)]
    rows: list[tuple[str, Mapping[str, Any] | None]] = [
        ("Mean return", result["return"]),
        ("Mean group return", result["group_return"]),
        *result["statistics"].items(),
    ]
    for label, values in rows:
        if values:
            interval = " (95% interval {:.3f} to {:.3f})".format(*ends) if (ends := values["interval_95"]) else ""
            share = values.get("reported_by", 1)
            partial = f", in the {share:.0%} of episodes that reported it" if share < NEARLY_ALL else ""
            lines.append(f"  {label}: {values['mean']:.3f}{interval}{partial}")
    return "\n  ".join(["\n".join(lines), *_notes(result)])


def _heading(behavior: str, result: PlayResult) -> str:
    return f"{behavior}: {result['episodes']} episodes of {result['mean_length']:.1f} steps on average"


def _notes(result: PlayResult) -> Iterator[str]:
    if result["wins_draws_losses"]:
        yield "{} wins, {} draws, {} losses".format(*result["wins_draws_losses"])
    if result["cut_at_step_limit"]:
        yield f"{result['cut_at_step_limit']} had not ended at the step limit. Raise it with --step-limit."
    if result["left_out_for_nan"]:
        yield f"{result['left_out_for_nan']} more were left out, because the game sent NaN or infinity in them."


def _table(result: EvalResult) -> list[list[str]]:
    """A row for each point of a sweep, or else a single one."""
    plays: dict[str, PlayResult] = {point_text(each["parameters"]): each for each in result["grid"]}
    table = [["", "return", *(["group return"] if result["group_return"] else []), *result["statistics"]]]
    for label, play in (plays or {"mean": result}).items():
        returns = [mean_text(each) for each in (play["return"], play["group_return"]) if each]
        table.append([label, *returns, *(statistic_text(play["statistics"].get(tag)) for tag in result["statistics"])])
    return table


def _cells(result: EvalResult, tag: str | None = None) -> list[dict[str, Any]]:
    """Of a statistic, or else of the return. A group's is what its members play for."""
    absent = {"mean": None, "interval_95": None}
    scores = [
        each["statistics"].get(tag, absent) if tag else each["group_return"] or each["return"]
        for each in result["grid"]
    ]
    return [{"parameters": each["parameters"], **score} for each, score in zip(result["grid"], scores)]


def requirement_text(checked: RequirementResult, result: EvalResult) -> str:
    text = f"{checked['verdict'].capitalize()}: {_title(checked)}."
    if checked["mean"] is None:
        return (
            f"{text} No episode reported it. The game reported: {', '.join(result['statistics']) or 'nothing'}. "
            "If it is sent only when it happens, send 0 in the other episodes."
        )
    ends = checked["interval"]
    within = f" ({100 * checked['confidence']:.4g}% interval {ends[0]:.4g} to {ends[1]:.4g})" if ends else ""
    text += f" It was {checked['mean']:.4g}{within}."
    if checked["reported_by"] < NEARLY_ALL:
        text += f" Only {checked['reported_by']:.0%} of episodes reported it."
    if checked["verdict"] == UNDECIDED:
        needed = checked["episodes_needed"]
        text += f" Try --episodes {needed}." if needed else " Play many more --episodes, or move the bound."
    return text


def _title(checked: RequirementResult) -> str:
    return checked["requirement"] + (f" at {point_text(checked['parameters'])}" if checked["parameters"] else "")


def evaluation_page(name: str, results: Mapping[str, EvalResult]) -> str:
    return sections_page(f"{name} scored", [name], map(_section, results, results.values()))


def _section(behavior: str, result: EvalResult) -> ComparisonSection:
    checked = sorted(result["requirements"], key=lambda each: [MISSED, UNDECIDED, MET].index(each["verdict"]))
    verdicts = [Ruling(requirement_text(each, result), TONES[each["verdict"]]) for each in checked]
    notes = list(_notes(result))
    figure = ""
    if result["grid"]:
        notes += weakest_point(behavior, _cells(result))
        figure = sweep_charts("group return" if result["group_return"] else "return", [_cells(result)])
        figure += "".join(sweep_charts(tag, [_cells(result, tag)]) for tag in result["statistics"])
    return ComparisonSection(_heading(behavior, result), notes, [_table(result)], figure, verdicts)


def junit_xml(results: Mapping[str, EvalResult]) -> bytes:
    """A suite for each behaviour, and a case for each requirement at each point. An undecided one is skipped."""
    root = ElementTree.Element("testsuites", name="paceline eval")
    for behavior, result in results.items():
        verdicts = [each["verdict"] for each in result["requirements"]]
        counts = {"tests": len(verdicts), "failures": verdicts.count(MISSED), "skipped": verdicts.count(UNDECIDED)}
        name = _printable(behavior)
        suite = ElementTree.SubElement(root, "testsuite", {key: str(n) for key, n in counts.items()}, name=name)
        for checked in result["requirements"]:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=_printable(_title(checked)))
            text = _printable(requirement_text(checked, result))
            if tag := {MISSED: "failure", UNDECIDED: "skipped"}.get(checked["verdict"]):
                ElementTree.SubElement(case, tag, message=text)
            ElementTree.SubElement(case, "system-out").text = text
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(each if each.isprintable() else " " for each in text)
