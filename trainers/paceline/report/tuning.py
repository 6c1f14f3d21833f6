"""A study's findings, for the console and as a page."""

from collections.abc import Container
from typing import Any

import numpy as np

from paceline.report.charts import Line, chart
from paceline.report.comparison import TOO_CLOSE
from paceline.report.sections import ComparisonSection, Ruling, mean_text, sections_page, sections_text
from paceline.results import TuneResult
from paceline.settings.document import as_text


def tuning_text(found: TuneResult) -> str:
    return sections_text([_keys(found, bar="#"), _leaders(found)])


def tuning_page(found: TuneResult) -> str:
    title = f"Tuning {found['behavior']}" if found["behavior"] else "Tuning"
    legend = [_name(each["trial"]) for each in found["leaders"]]
    return sections_page(title, legend, [_leaders(found), _keys(found, bar="█"), _trials(found)])


def _leaders(found: TuneResult) -> ComparisonSection:
    leaders = found["leaders"]
    measure = found["measure"]
    if not leaders:
        return ComparisonSection("No winner", [], [], verdicts=[Ruling(_why_no_winner(found), "open")])
    table = [["", "score", f"{measure} at the end"]]
    table += [[_name(each["trial"]), mean_text(each["score"]), f"{each['end']:.4g}"] for each in leaders]
    steps = (np.arange(1, found["rungs"] + 1) * found["steps"] / found["rungs"]).tolist()
    curves = [np.array(each["curves"]) for each in leaders]
    lines = [Line(at, steps, each.mean(0), (each.min(0), each.max(0))) for at, each in enumerate(curves)]
    direction = ", where lower is better" if found["lower_is_better"] else ""
    seeds = "1 fresh seed" if len(curves[0]) == 1 else f"{len(curves[0])} fresh seeds"
    title = f"The leaders {f'on {seeds}' if found['checked'] else 'in the search'}, judged by {measure}{direction}"
    meaning = f"A score is the mean {measure} over a trial, with extra weight on its last quarter."
    failed = {each["trial"]: each["broken_limits"] for each in leaders if each["broken_limits"]}
    notes = [f"{_name(trial).capitalize()} broke {' and '.join(map(repr, names))}." for trial, names in failed.items()]
    figure = chart(measure, lines, width=580)
    return ComparisonSection(title, [*notes, meaning], [table], figure, [_verdict(found, failed)])


def _why_no_winner(found: TuneResult) -> str:
    if not any(each["trial"] and each["score"] is not None for each in found["trials"]):
        return "Too few trials are complete. Add --resume to carry on, with more --trials if need be."
    return "The leaders have not all been checked on a fresh seed. Add --resume to carry on."


def _verdict(found: TuneResult, failed: Container[int | None]) -> Ruling:
    """`failed` are the trials that broke a limit."""
    winner = found["winner"]
    judged = found["against_own"]
    if winner in failed:
        return Ruling(f"None kept the limits, and {_name(winner)} came nearest. Raise --steps, or loosen them.", "bad")
    if found["checked"] and 0 in failed:
        return Ruling(f"Trial {winner} wins, since it kept the limits.", "good")
    if not found["checked"]:
        text = f"{_name(winner).capitalize()} leads, but luck could explain that. No time was left for fresh seeds."
        return Ruling(f"{text} To check it, carry on with --resume.", "open")
    if not winner:
        text = "No trial beat your config on fresh seeds. Keep it, or carry on with --resume and more --trials."
        return Ruling(text, "open")
    if judged is None:
        text = f"Trial {winner} wins. Your config failed on a fresh seed, so there is nothing to set it against."
        return Ruling(text, "good")
    difference = f"{judged['difference']:+.4g}"
    if judged["verdict"] == TOO_CLOSE:
        text = f"Trial {winner} leads your config by {difference}, but luck could explain that."
        return Ruling(f"{text} To tell them apart, carry on with --resume and more --checks.", "open")
    return Ruling(f"Trial {winner} is better than your config. Its score differs by {difference}.", "good")


def _keys(found: TuneResult, bar: str) -> ComparisonSection:
    table = [["", "mattered", "yours", "winner", "in the best trials"]]
    for each in found["keys"]:
        share = each["importance"]
        mattered = f"{share:.0%} {bar * round(20 * share)}" if share else ""
        winner = "" if found["winner"] is None else _value(found["changes"].get(each["key"], each["own"]))
        table.append(
            [each["label"], mattered, _value(each["own"]), winner, ", ".join(map(_value, each["best_trials"]))]
        )
    is_known = any(each["importance"] is not None for each in found["keys"])
    note = "A share is how much of the trials' order the key explains. A blank means that luck could explain it."
    return ComparisonSection(
        "Which settings mattered", [note if is_known else "It takes more trials to tell."], [table]
    )


def _trials(found: TuneResult) -> ComparisonSection:
    keys = found["keys"]
    table = [["", "score", *(each["label"].rpartition(".")[2] for each in keys)]]
    for trial in found["trials"]:
        score = trial["state"] if trial["score"] is None else f"{trial['score']:.4g}"
        table.append([_name(trial["trial"]), score, *(_value(trial["changes"].get(k["key"], k["own"])) for k in keys)])
    return ComparisonSection("Every trial, best first", [], [table])


def _name(trial: int | None) -> str:
    return f"trial {trial}" if trial else "your config"


def _value(value: Any) -> str:
    return as_text(value, one_line=True)
