"""Lays out the report. Every name and value from a run is escaped where it enters the page."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from html import escape
from typing import Any

from paceline.diagnostics.history import Diagnostic, finite_values, objective_of, score_tag
from paceline.monitoring import tags
from paceline.monitoring.curves import Curves
from paceline.report.bands import band
from paceline.report.charts import Line, chart, run_class, short
from paceline.report.frame import html_page, html_table
from paceline.report.kept_episodes import KeptEpisodeViews
from paceline.report.limits import limits_table
from paceline.report.runs import RunRecord
from paceline.report.terms import term_shares

GROUP_ORDER = ("Environment", "Limits", "Limit Penalties", "Evaluation", "Self-play", "Policy", "Losses")
# Behaviours have tables of their own, and the rest say only where a run is kept.
NOT_COMPARED = ("behaviors", "default_settings", "checkpoint_settings.run_id", "checkpoint_settings.results_dir")
ABSENT = "–"


def render_page(runs: Sequence[RunRecord]) -> str:
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    behaviors = dict.fromkeys(behavior for run in runs for behavior in run.behaviors)
    shared = {
        index: {key: value for key, value in flatten(run.settings) if not key.startswith(NOT_COMPARED)}
        for index, run in enumerate(runs)
    }
    episodes = KeptEpisodeViews(runs)
    body = "".join(_behavior_section(behavior, runs, episodes) for behavior in behaviors)
    return html_page(
        title,
        [run.name for run in runs],
        f"{body}<section><h2>Environment and engine</h2>{_settings(shared, runs)}</section>{episodes.assets()}",
    )


def _behavior_section(behavior: str, runs: Sequence[RunRecord], episodes: KeptEpisodeViews) -> str:
    curves = {index: run.behaviors[behavior] for index, run in enumerate(runs) if behavior in run.behaviors}
    settings = {index: runs[index].behavior_settings(behavior) for index in curves}
    score = tags.GROUP_REWARD if tags.GROUP_REWARD in map(score_tag, curves.values()) else tags.REWARD
    noun = "group reward" if score == tags.GROUP_REWARD else "reward"
    results = _results_table(behavior, runs, curves, settings, score, noun)
    results += "".join(limits_table(_name(index, runs), own, settings[index]) for index, own in curves.items())
    lines = partial(_lines, behavior, runs)
    diagnostics = "".join(
        _diagnostic(index, runs, step, found, episodes.button(index, behavior, step))
        for index in curves
        for step, found in runs[index].diagnostics(behavior)
    )
    diagnostics = f'<ul class="signs">{diagnostics}</ul>' if diagnostics else '<p class="clear">No warning signs.</p>'
    diagnostics += "".join(episodes.viewer(index, behavior) for index in curves)
    title = f"Mean {noun}"
    lead = chart(title, lines(score), width=580) + _chart_by_time(title, lines(score, True))
    objectives = dict.fromkeys(filter(None, (objective_of(block)[0] for block in settings.values())))
    lead += "".join(chart(f"Objective: {name}", lines(name), width=580) for name in objectives)
    lead += "".join(term_shares(runs[index].name, own, settings[index]) for index, own in curves.items())
    flat = {index: dict(flatten(block)) for index, block in settings.items()}
    return (
        f'<section><h2>{escape(behavior)}</h2>{results}{diagnostics}<div class="charts lead">{lead}</div>'
        f"{_settings(flat, runs)}{''.join(_chart_groups(curves, lines, score))}</section>"
    )


def _results_table(
    behavior: str,
    runs: Sequence[RunRecord],
    curves: Mapping[int, Curves],
    settings: Mapping[int, Any],
    score: str,
    noun: str,
) -> str:
    head = ["Run", "Trainer", "Steps", "Time", "Steps per second", f"Last {noun}", f"Best {noun}"]
    rows = {
        index: [_name(index, runs), escape(str(settings[index].get("trainer_type", ABSENT))), *_results(own, score)]
        for index, own in curves.items()
    }
    for index, row in rows.items():
        if ends := [points[-1].value for points in runs[index].seed_curves(behavior, score)]:
            row[head.index(f"Last {noun}")] += f" <small>seeds: {short(min(ends))} to {short(max(ends))}</small>"
    titles = {
        tags.RATING: "rating",
        tags.AGAINST_RANDOM: "against random",
        tags.AGAINST_EARLY_SELF: "against early self",
    }
    extras = dict.fromkeys(titles, 1) | {tag: sign for tag, sign in map(objective_of, settings.values()) if tag}
    for tag, sign in extras.items():
        if any(tag in own for own in curves.values()):
            title = titles.get(tag, escape(tag))
            head += [f"Last {title}", f"Best {title}"]
            for index, own in curves.items():
                values = finite_values(own, tag)
                rows[index] += (
                    (short(values[-1]), short(sign * (sign * values).max())) if len(values) else (ABSENT,) * 2
                )
    return html_table(head, rows.values())


def _diagnostic(index: int, runs: Sequence[RunRecord], step: int | None, diagnostic: Diagnostic, button: str) -> str:
    when = "" if step is None else f"<span>at step {step:,}</span>"
    pictures = "".join(chart(each.title, [Line(index, each.x, each.y)], each.unit) for each in diagnostic.pictures[:3])
    return (
        f"<li><strong>{escape(diagnostic.title)}</strong> {_name(index, runs)}{when}<p>{escape(diagnostic.advice)}</p>"
        f'<div class="charts">{pictures}</div>{button}</li>'
    )


def _results(curves: Curves, score: str) -> list[str]:
    if not curves:
        return [ABSENT] * 5
    first = min(points[0] for points in curves.values())
    last = max(points[-1] for points in curves.values())
    timed = last.step > first.step and last.seconds > first.seconds
    rewards = finite_values(curves, score)
    return [
        f"{last.step:,}",
        str(timedelta(seconds=round(last.seconds))),
        f"{(last.step - first.step) / (last.seconds - first.seconds):,.0f}" if timed else ABSENT,
        *((short(rewards[-1]), short(rewards.max())) if len(rewards) else (ABSENT, ABSENT)),
    ]


def _lines(behavior: str, runs: Sequence[RunRecord], tag: str, by_time: bool = False) -> list[Line]:
    """Against steps, or against seconds."""
    return [
        Line(
            index,
            [point.seconds if by_time else point.step for point in points],
            [point.value for point in points],
            band([point.step for point in points], run.seed_curves(behavior, tag)),
        )
        for index, run in enumerate(runs)
        if (points := run.behaviors.get(behavior, {}).get(tag))
    ]


def _chart_by_time(title: str, lines: Sequence[Line]) -> str:
    longest = max((line.x[-1] for line in lines), default=0)
    unit, unit_s = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    return chart(title, [line._replace(x=[x / unit_s for x in line.x]) for line in lines], unit, width=580)


def _chart_groups(
    curves: Mapping[int, Curves], lines: Callable[[str], list[Line]], already_shown: str
) -> Iterator[str]:
    groups: dict[str, str] = defaultdict(str, dict.fromkeys(GROUP_ORDER, ""))
    for tag in sorted({tag for own in curves.values() for tag in own} - {already_shown}):
        group, _, title = tag.partition("/") if "/" in tag else ("Other", "", tag)
        groups[group] += chart(title, lines(tag))
    for group, charts in groups.items():
        if charts:
            yield f'<details open><summary>{escape(group)}</summary><div class="charts">{charts}</div></details>'


def _settings(settings: Mapping[int, dict[str, str]], runs: Sequence[RunRecord]) -> str:
    settings = {index: own for index, own in settings.items() if runs[index].settings}
    differing = []
    same = []
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        values = [escape(own.get(key, ABSENT)) for own in settings.values()]
        if len(set(values)) > 1:
            differing.append([escape(key), *values])
        else:
            same.append([escape(key), values[0]])
    html = ""
    if differing:
        table = html_table(["Setting", *(_name(index, runs) for index in settings)], differing)
        html += f"<details open><summary>Settings that differ</summary>{table}</details>"
    if same:
        heading = "Settings in common" if len(settings) > 1 else "Settings"
        html += f"<details><summary>{heading}</summary>{html_table(['Setting', 'Value'], same)}</details>"
    return html or "<p>No settings were saved.</p>"


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys and their values. Null counts as absent, so that keys added by later versions are no difference."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flatten(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, float):
        yield path, f"{value:.12g}"
    elif value is not None:
        yield path, str(value).lower() if isinstance(value, bool) else str(value)


def _name(index: int, runs: Sequence[RunRecord]) -> str:
    return f"<span {run_class(index)}>{escape(runs[index].name)}</span>"
