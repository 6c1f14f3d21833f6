"""A run's difficulty levels, for the console."""

import itertools
from collections.abc import Mapping
from typing import Any

from paceline.report.comparison import TOO_CLOSE
from paceline.report.limits import limit_heads, limit_text
from paceline.report.sections import ComparisonSection, mean_text, sections_text
from paceline.results import LevelsResult

FAR_OFF = 0.15  # of the way from random play to the best


def levels_text(results: Mapping[str, LevelsResult]) -> str:
    return sections_text(_section(behavior, found) for behavior, found in results.items())


def _section(behavior: str, found: LevelsResult) -> ComparisonSection:
    measure = found["measure"]
    levels = found["levels"]
    table = [["", measure, "target", "reached", *limit_heads(levels[0]["limits"]), "made from"]]
    for level in levels:
        shares = f"{level['target']:.0%}", f"{level['share']:.0%}"
        table.append(
            [
                level["name"],
                mean_text(level["score"]),
                *shares,
                *map(limit_text, level["limits"].values()),
                level["source"] + _handicap(level["handicap"]),
            ]
        )
    floor = "the weakest play that keeps the limits" if found["within_limits"] else "random play"
    verdicts = [f"0% is {floor} ({found['random_play']:.4g}), and 100% the run's best ({found['best']:.4g})."]
    if found["in_order"]:
        verdicts.append("On new episodes, each level played better than the one before it.")
    for low, high in itertools.pairwise(levels):
        if (verdict := high["against_previous"]) != "better":
            what = f"and {low['name']} are {TOO_CLOSE}" if verdict == TOO_CLOSE else f"is worse than {low['name']}"
            verdicts.append(
                f"The order is not proven: {high['name']} {what}. Spread the targets, or play more --episodes."
            )
    verdicts += [
        f"{level['name']} is far from its target. Play more --episodes, or try --handicap noise."
        for level in levels
        if abs(level["share"] - level["target"]) > FAR_OFF
    ]
    verdicts += [
        f"{level['name']} broke the limit '{name}' on new episodes. Train further, or loosen it."
        for level in levels
        for name, limit in level["limits"].items()
        if not limit["kept"]
    ]
    opponent = found["opponent"] or "the run's newest model"
    against = f" against {opponent}, with draws as halves" if measure == "win rate" else ""
    return ComparisonSection(f"{behavior}: judged by {measure}{against}", verdicts, [table])


def _handicap(handicap: Mapping[str, Any] | None) -> str:
    if not handicap:
        return ""
    if handicap["kind"] != "restraint":
        return f", with {handicap['kind']} in {handicap['chance']:.1%} of decisions"
    actions = f"continuous action {handicap['action']}" if "action" in handicap else "its continuous actions"
    return f", with {actions} restrained to {1 - handicap['chance']:.1%}"
