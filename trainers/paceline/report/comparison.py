"""A comparison in words and tables, for the console and as a page. Both show the same sections."""

import math
from collections.abc import Iterator
from typing import Any

from paceline.report.charts import Line, chart
from paceline.report.limits import limit_heads, limit_text
from paceline.report.sections import ComparisonSection, mean_text, number_text, sections_page, sections_text

Plain = dict[str, Any]
TOO_CLOSE = "too close to tell"
MIXED = "mixed"


def comparison_text(comparison: Plain) -> str:
    return sections_text(_sections(comparison))


def comparison_page(comparison: Plain) -> str:
    names = comparison["models"]
    return sections_page(f"{len(names)} models compared", names, _sections(comparison))


def _sections(comparison: Plain) -> Iterator[ComparisonSection]:
    if "tournament" in comparison:
        yield _tournament(comparison)
    for behavior, found in comparison.get("behaviors", {}).items():
        yield _behavior(behavior, found, comparison)


def _behavior(behavior: str, found: Plain, comparison: Plain) -> ComparisonSection:
    rows = found["models"]
    names = comparison["models"]
    measure = found["measure"]
    table = [["", *names], ["return", *(mean_text(row["return"]) for row in rows)]]
    table += [[tag, *(_statistic(row["statistics"][tag]) for row in rows)] for tag in rows[0]["statistics"]]
    table += _limit_rows(rows)
    if max(comparison["seeds"]) > 1:
        table.append([f"{measure} by seed", *(", ".join(map(number_text, row["by_seed"])) for row in rows)])
    verdicts = [
        _verdict(index, row["against_first"], evidence(row["against_first"], measure, names[0]), comparison)
        for index, row in enumerate(rows)
        if index
    ]
    verdicts += _broken_limits(rows) + _unfinished(comparison, behavior)
    verdicts += [
        f"{row['model']}: {cut} episodes had not ended at --step-limit."
        for row in rows
        if (cut := row["cut_at_step_limit"])
    ]
    tables = [table]
    figure = ""
    if cells := rows[0]["grid"]:
        grid = [[_point(each[0]), *map(_cell, each)] for each in zip(*(row["grid"] for row in rows))]
        tables.append([[f"{measure} at", *names], *grid])
        sign = -1 if found["lower_is_better"] else 1
        for row in rows:
            weakest = min(row["grid"], key=lambda cell: -math.inf if cell["mean"] is None else sign * cell["mean"])
            if any(cell["mean"] != weakest["mean"] for cell in row["grid"]):
                verdicts.append(f"{row['model']} is weakest at {_point(weakest)}.")
        varied = [key for key in cells[0]["parameters"] if len({cell["parameters"][key] for cell in cells}) > 1]
        if len(varied) == 1:
            known = [[cell for cell in row["grid"] if cell["mean"] is not None] for row in rows]
            curves = [sorted((cell["parameters"][varied[0]], cell["mean"]) for cell in each) for each in known]
            lines = [Line(at, *zip(*curve)) for at, curve in enumerate(curves) if curve]
            figure = chart(measure, lines, varied[0], 580)
    direction = ", where lower is better" if found["lower_is_better"] else ""
    played = f"{comparison['episodes']} episodes each{' at each setting' if cells else ''}"
    title = f"{behavior}: {played}, judged by {measure}{direction}"
    return ComparisonSection(title, verdicts, tables, figure)


def _tournament(comparison: Plain) -> ComparisonSection:
    names = comparison["models"]
    (rows, matches) = (comparison["tournament"][key] for key in ("models", "matches"))
    standings = [["", "rating", "wins", "draws", "losses", "return"]]
    results = [["match", "wins", "draws", "losses"]]
    for index, row in enumerate(rows):
        counts = [(m["wins"], m["draws"], m["losses"]) for m in matches if m["model"] == index]
        counts += [(m["losses"], m["draws"], m["wins"]) for m in matches if m["against"] == index]
        standings.append(
            [row["model"], f"{row['rating']:.0f}", *(str(sum(each)) for each in zip(*counts)), mean_text(row["return"])]
        )
    titles = [f"{names[match['model']]} against {names[match['against']]}" for match in matches]
    results += [[title, *(str(match[key]) for key in results[0][1:])] for title, match in zip(titles, matches)]
    tables = [standings, results]
    if limits := _limit_rows(rows):
        tables.append([["", *names], *limits])
    if matches[0]["grid"]:
        cells = zip(*(match["grid"] for match in matches))
        grid = [[_point(each[0]), *(f"{0.5 + c['difference']:.0%} {_mark(c)}".strip() for c in each)] for each in cells]
        tables.append([["share won at", *titles], *grid])
    verdicts = [
        _verdict(match["model"], match, _difference("Its share of the games differs from a half by", match), comparison)
        for match in matches
        if match["against"] == 0
    ]
    return ComparisonSection(
        "Round robin, from both sides", [*verdicts, *_broken_limits(rows), *_unfinished(comparison)], tables
    )


def _limit_rows(rows: list[Plain]) -> list[list[str]]:
    limits = rows[0]["limits"]
    return [
        [f"limit {head}", *(limit_text(row["limits"][name]) for row in rows)]
        for name, head in zip(limits, limit_heads(limits))
    ]


def _broken_limits(rows: list[Plain]) -> list[str]:
    failed = {row["model"]: [f"'{name}'" for name, limit in row["limits"].items() if not limit["kept"]] for row in rows}
    return [f"{model} breaks {' and '.join(names)}, so it cannot win." for model, names in failed.items() if names]


def evidence(judged: Plain, measure: str, rival: str) -> str:
    """The figures behind a verdict against `rival`."""
    shares = judged.get("reported_by")
    sentences = []
    if judged["difference"] is not None:
        sentences.append(_difference(f"Its {measure} differs by", judged))
    if shares:
        own, other = (f"{share:.0%}" if share else "none" for share in shares)
        sentences.append(f"It reported {measure} in {own} of its episodes, and {rival} in {other}.")
    by_return = judged.get("return")
    if by_return and by_return["verdict"] != TOO_CLOSE and (shares or by_return["verdict"] != judged["verdict"]):
        sentences.append(f"Its return is {by_return['verdict']}, by {abs(by_return['difference']):.4g}.")
    return " ".join(sentences)


def _difference(lead: str, judged: Plain) -> str:
    ends = judged["interval"]
    within = f" ({100 * judged['confidence']:.4g}% interval {ends[0]:+.4g} to {ends[1]:+.4g})" if ends else ""
    return f"{lead} {judged['difference']:+.4g}{within}."


def _verdict(index: int, judged: Plain, detail: str, comparison: Plain) -> str:
    (name, first), seeds = ([comparison[key][at] for at in (index, 0)] for key in ("models", "seeds"))
    if max(seeds) > 1 and min(seeds) == 1:
        detail += f" {name if seeds[0] == 1 else first} is a single run, so the luck of its training is not counted."
    if "without_limits" in judged:
        detail = f"The limits decide that. {detail}"
    if judged["verdict"] == MIXED:
        advice = " To settle it, choose an --objective that every episode reports." if judged.get("reported_by") else ""
        return f"The evidence on {name} against {first} is mixed. {detail}{advice}"
    if judged["verdict"] != TOO_CLOSE:
        return f"{name} is {judged['verdict']} than {first}. {detail}"
    verb, noun = ("train", "seeds") if max(seeds) > 1 else ("play", "episodes")
    ends = judged["interval"]
    if not ends:
        detail += f" To tell, {verb} more --{noun}."
    elif ends[0] != ends[1]:
        detail += f" To halve that interval, {verb} four times as many --{noun}."
    return f"{name} and {first} are {TOO_CLOSE} from this many {noun}. {detail}"


def _unfinished(comparison: Plain, behavior: str | None = None) -> list[str]:
    return [
        f"{each['run']} stopped at step {each['step']:,} of {each['behavior']}'s {each['max_steps']:,}, so this is "
        "no fair test of its config. Finish it: add --resume to the command that trained the group."
        for each in comparison["unfinished"]
        if behavior in (None, each["behavior"])
    ]


def _statistic(value: Plain) -> str:
    share = f"{value['reported_by']:.0%}"
    return mean_text(value) + ("" if value["mean"] is None or share == "100%" else f" in {share} of episodes")


def _mark(judged: Plain | None) -> str:
    return f"({judged['verdict']})" if judged and judged["verdict"] != TOO_CLOSE else ""


def _cell(cell: Plain) -> str:
    return f"{mean_text(cell)} {_mark(cell['against_first'])}".strip()


def _point(cell: Plain) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in cell["parameters"].items())
