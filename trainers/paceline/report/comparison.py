"""A comparison in words and tables, for the console and as a page. Both show the same sections."""

from collections.abc import Iterator, Mapping
from typing import Any

from paceline.report.charts import Bar, interval_chart
from paceline.report.limits import limit_heads, limit_text
from paceline.report.sections import (
    ComparisonSection,
    Ruling,
    Tone,
    mean_text,
    number_text,
    sections_page,
    sections_text,
    statistic_text,
)
from paceline.report.sweeps import point_text, sweep_charts, weakest_point

Plain = Mapping[str, Any]
TOO_CLOSE = "too close to tell"
MIXED = "mixed"
TONES: dict[str, Tone] = {"better": "good", "worse": "bad", MIXED: "mixed", TOO_CLOSE: "open"}


def comparison_text(comparison: Plain) -> str:
    return sections_text(_sections(comparison))


def comparison_page(comparison: Plain) -> str:
    first, *others = names = comparison["models"]
    title = f"{others[0] if len(others) == 1 else f'{len(others)} others'} against {first}"
    return sections_page(title, names, _sections(comparison))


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
    table += [[tag, *(statistic_text(row["statistics"][tag]) for row in rows)] for tag in rows[0]["statistics"]]
    table += _limit_rows(rows)
    if max(comparison["seeds"]) > 1:
        table.append([f"{measure} by seed", *(", ".join(map(number_text, row["by_seed"])) for row in rows)])
    verdicts = [
        _verdict(index, row["against_first"], evidence(row["against_first"], measure, names[0]), comparison)
        for index, row in enumerate(rows)
        if index
    ]
    notes = _broken_limits(rows) + _cautions(comparison, behavior)
    notes += [
        f"{row['model']}: {cut} episodes had not ended at --step-limit."
        for row in rows
        if (cut := row["cut_at_step_limit"])
    ]
    tables = [table]
    figure = _charts(rows, measure)
    if cells := rows[0]["grid"]:
        grids = [row["grid"] for row in rows]
        grid = [[point_text(each[0]["parameters"]), *map(_cell, each)] for each in zip(*grids)]
        tables.append([[f"{measure} at", *names], *grid])
        for row in rows:
            notes += weakest_point(row["model"], row["grid"], found["lower_is_better"])
        figure = sweep_charts(measure, grids) + figure
    direction = ", where lower is better" if found["lower_is_better"] else ""
    played = f"{comparison['episodes']} episodes each{' at each setting' if cells else ''}"
    title = f"{behavior}: {played}, judged by {measure}{direction}"
    return ComparisonSection(title, notes, tables, figure, verdicts)


def _charts(rows: list[Plain], measure: str) -> str:
    """What judges comes first. A statistic that is the same for all is left to the table."""
    scores = {"return": [row["return"] | {"reported_by": 1} for row in rows]}
    scores |= {tag: [row["statistics"][tag] for row in rows] for tag in rows[0]["statistics"]}
    charts = ""
    for name, own in sorted(scores.items(), key=lambda item: item[0] != measure):
        if name == measure or any(each != own[0] for each in own):
            bars = [
                Bar(run, row["model"], each["mean"], each["interval_95"], statistic_text(each))
                for run, (row, each) in enumerate(zip(rows, own))
            ]
            charts += interval_chart(name, "with 95% intervals", bars)
    return charts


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
        grid = [[point_text(each[0]["parameters"]), *map(_share_won, each)] for each in cells]
        tables.append([["share won at", *titles], *grid])
    against_first = [match for match in matches if match["against"] == 0]
    verdicts = [
        _verdict(match["model"], match, _difference("Its share of the games differs from a half by", match), comparison)
        for match in against_first
    ]
    bars = [_share_bar(names[match["model"]], match) for match in against_first]
    figure = interval_chart(f"Games won against {names[0]}", "in %, with draws as halves", bars, mark=50)
    notes = _broken_limits(rows) + _cautions(comparison)
    return ComparisonSection("Round robin, from both sides", notes, tables, figure, verdicts)


def _share_won(judged: Plain) -> str:
    return f"{0.5 + judged['difference']:.0%} {_mark(judged)}".strip()


def _share_bar(name: str, match: Plain) -> Bar:
    ends = [50 + 100 * end for end in match["interval"] or ()]
    return Bar(match["model"], name, 50 + 100 * match["difference"], ends, _share_won(match))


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


def _verdict(index: int, judged: Plain, detail: str, comparison: Plain) -> Ruling:
    return Ruling(_verdict_text(index, judged, detail, comparison), TONES[judged["verdict"]])


def _verdict_text(index: int, judged: Plain, detail: str, comparison: Plain) -> str:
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


def _cautions(comparison: Plain, behavior: str | None = None) -> list[str]:
    unfinished = [
        f"{each['run']} stopped at step {each['step']:,} of {each['behavior']}'s {each['max_steps']:,}, so this is "
        "no fair test of its config. Finish it: add --resume to the command that trained the group."
        for each in comparison["unfinished"]
        if behavior in (None, each["behavior"])
    ]
    older = [
        f"{each['model']} is from before {each['behavior']} grew, so it does not fit that game in Unity. Here it "
        f"played without what is new: {'; '.join(each['changes'])}."
        for each in comparison["older_models"]
        if behavior in (None, each["behavior"])
    ]
    return unfinished + older


def _mark(judged: Plain | None) -> str:
    return f"({judged['verdict']})" if judged and judged["verdict"] != TOO_CLOSE else ""


def _cell(cell: Plain) -> str:
    return f"{mean_text(cell)} {_mark(cell['against_first'])}".strip()
