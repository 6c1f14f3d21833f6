"""The play-test page: findings, then episodes, maps and what each model does overall. All text is escaped here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from paceline.report import maps
from paceline.report.charts import short
from paceline.report.episodes import PAGE_BYTES, ShownEpisode, episode_viewer, viewer_assets, watch_button
from paceline.report.frame import html_page, html_table
from paceline.report.maps import MapGrid, ground_layer, heat_layer, map_card, path_layer, ring_layer
from paceline.results import Finding

RETURN_BINS = 24
MOST_BARS = 64
MOST_ACTION_CARDS = 64
GOES, EARNS, DIES, STUCK = "Goes", "Earns", "Dies", "Gets stuck"
LAYERS = {
    GOES: (maps.BLUE, "time spent"),
    EARNS: (maps.GREEN, "rewards above 0"),
    DIES: (maps.RED, "ends with no reward"),
    STUCK: (maps.PURPLE, "or loops"),
}


class BranchUse(NamedTuple):
    """For each choice, shares of all decisions."""

    taken: np.ndarray
    masked: np.ndarray


class ContinuousUse(NamedTuple):
    histogram: np.ndarray  # from -1 to 1
    mean: float
    spread: float
    jitter: float  # the mean change between decisions
    at_bound: float  # the share of decisions


class InputUse(NamedTuple):
    sensor: str
    part: str  # empty for the whole sensor
    effect: float
    remark: str = ""  # why it has none


class OddReading(NamedTuple):
    name: str
    normal: np.ndarray  # the lowest and the highest
    explored: np.ndarray
    episodes: int


class ExplorationView(NamedTuple):
    episodes: int
    points: np.ndarray  # rows of x, y and weight
    paths: Sequence[np.ndarray]
    rings: Sequence[np.ndarray]
    readings: Sequence[OddReading]


class ModelView(NamedTuple):
    """One model's play of one behaviour."""

    label: str
    figures: Mapping[str, str]
    returns: np.ndarray
    endings: Mapping[str, float]
    branches: Sequence[BranchUse]
    continuous: Sequence[ContinuousUse]
    inputs: Sequence[InputUse]
    layers: Mapping[str, np.ndarray]  # rows of x, y and weight; empty without a map
    paths: Sequence[np.ndarray]
    episodes: Sequence[ShownEpisode]  # the best, a typical one, the worst, and then any odd ones
    exploration: ExplorationView | None


def playtest_page(title: str, findings: Sequence[Finding], behaviors: Mapping[str, Sequence[ModelView]]) -> str:
    lead = _findings(findings, len(behaviors) > 1)
    sections = [_section(name, views, len(behaviors) > 1) for name, views in behaviors.items()]
    room = PAGE_BYTES - len(lead) - sum(len(each.before) + len(each.after) for each in sections)
    bytes_each = max(0, room) // sum(len(each.episodes) for each in sections)
    body = lead
    for behavior, (before, episodes, after) in zip(behaviors, sections):
        watched = (each["episode"] for each in findings if each["behavior"] == behavior and each["is_warning"])
        viewer = episode_viewer(episodes, bytes_each, first=next(filter(None, watched), episodes[1].key))
        body += f"<section>{before}<h3>Episodes</h3>{viewer}{after}</section>"
    style = files("paceline.report").joinpath("playtest.css").read_text("utf-8")
    return html_page(title, [], f"{body}{viewer_assets()}<style>{style}</style>")


class _Section(NamedTuple):
    """One behaviour's episodes, which get the room that the HTML around them leaves."""

    before: str
    episodes: list[ShownEpisode]
    after: str


def _section(behavior: str, views: Sequence[ModelView], has_heading: bool) -> _Section:
    is_pair = len(views) > 1
    grid = _grid([view.layers[GOES] for view in views]) if all(view.layers for view in views) else None
    heading = f"<h2>{escape(behavior)}</h2>" if has_heading else ""
    overall = "".join(_overall(index, view, is_pair) for index, view in enumerate(views))
    return _Section(
        before=heading + "".join(_exploration(view, is_pair) for view in views),
        episodes=list(_on_maps(views, grid)) if grid else [each for view in views for each in view.episodes],
        after=f"{_maps(views, grid) if grid else ''}<h3>Overall</h3>{_figures(views)}{overall}",
    )


def full_title(finding: Finding, with_behavior: bool) -> str:
    subject = ", ".join(filter(None, [finding["behavior"] if with_behavior else None, finding["model"]]))
    return f"{subject}: {finding['title']}" if subject else finding["title"]


def _findings(findings: Sequence[Finding], with_behavior: bool) -> str:
    warnings = ""
    remarks = ""
    for finding in findings:
        title = escape(full_title(finding, with_behavior))
        button = watch_button(finding["episode"]) if finding["episode"] else ""
        if finding["is_warning"]:
            warnings += f'<li class="card"><strong>{title}</strong><p>{escape(finding["text"])}</p>{button}</li>'
        else:
            remarks += f"<li><strong>{title}.</strong> {escape(finding['text'])} {button}</li>"
    lead = f'<ul class="findings">{warnings}</ul>' if warnings else '<p class="clear">No warning signs.</p>'
    return f'{lead}<ul class="remarks">{remarks}</ul>'


def _grid(layers: Sequence[np.ndarray]) -> MapGrid:
    return MapGrid.around(np.concatenate(layers)[:, :2])


def _on_maps(views: Sequence[ModelView], grid: MapGrid) -> Iterator[ShownEpisode]:
    """An episode that leaves the common map gets a wider one."""
    visits = np.concatenate([view.layers[GOES] for view in views])
    for shown in (each for view in views for each in view.episodes):
        places = shown.episode.places
        corners = np.array([grid.low, grid.low + grid.cell * grid.counts])
        is_inside = ((places >= corners[0]) & (places <= corners[1])).all()
        own = grid if is_inside else MapGrid.around(np.concatenate([places, corners]))
        yield shown._replace(grid=own, ground=ground_layer(own, own.heat(visits)))


def _maps(views: Sequence[ModelView], grid: MapGrid) -> str:
    heats = [{name: grid.heat(view.layers[name]) / len(view.returns) for name in LAYERS} for view in views]
    ground = ground_layer(grid, np.sum([heat[GOES] for heat in heats], axis=0))
    html = ""
    for view, heat in zip(views, heats):
        cards = map_card(
            grid, "Paths", f"of {len(view.paths)} episodes", ground + path_layer(grid, view.paths, maps.BLUE)
        )
        for name, (color, note) in LAYERS.items():
            layer = heat_layer(grid, heat[name], color, max(each[name].max() for each in heats))
            cards += map_card(grid, name, note if heat[name].any() else "nowhere", ground + layer)
        html += f'<h3>Map{_of(view, len(views) > 1)}</h3><div class="cards maps">{cards}</div>'
    if len(views) == 2:
        cards = ""
        for name in LAYERS:
            gain = heats[1][name] - heats[0][name]
            fullest = max(each[name].max() for each in heats)
            layers = heat_layer(grid, -gain, maps.BLUE, fullest) + heat_layer(grid, gain, maps.ORANGE, fullest)
            cards += map_card(grid, name, "", ground + layers)
        first, second = (escape(view.label) for view in views)
        legend = f"<small>Blue is more for {first}, and orange more for {second}.</small>"
        html += f'<h3>The difference</h3>{legend}<div class="cards maps">{cards}</div>'
    return html


def _exploration(view: ModelView, is_named: bool) -> str:
    found = view.exploration
    if found is None or not (len(found.points) or found.readings):
        return ""
    cards = ""
    if len(found.points):
        trips = [np.column_stack([path, np.ones(len(path))]) for path in found.paths]
        grid = _grid([view.layers[GOES], found.points, *trips])
        layers = ground_layer(grid, grid.heat(found.points)) + heat_layer(grid, grid.heat(view.layers[GOES]), maps.BLUE)
        layers += path_layer(grid, found.paths, maps.ORANGE) + ring_layer(grid, found.rings)
        cards += map_card(grid, "Places", "blue: the model; grey: explored; orange: the furthest trips", layers)
    rows = [
        [escape(each.name), maps.range_text(each.normal), maps.range_text(each.explored), f"{each.episodes:,}"]
        for each in found.readings
    ]
    head = ["Reading", "The model's play", "Exploring", f"Episodes, of {found.episodes:,}"]
    cards += html_table(head, rows) if rows else '<p class="clear">No reading was far outside its normal range.</p>'
    return f'<h3>Exploring{_of(view, is_named)}</h3><div class="cards pair">{cards}</div>'


def _of(view: ModelView, is_named: bool) -> str:
    return f": {escape(view.label)}" if is_named else ""


def _figures(views: Sequence[ModelView]) -> str:
    names = dict.fromkeys(name for view in views for name in view.figures)
    rows = [[escape(name), *(escape(view.figures.get(name, "–")) for view in views)] for name in names]
    return html_table(["Mean (95% interval)", *(escape(view.label) for view in views)], rows)


def _overall(index: int, view: ModelView, is_named: bool) -> str:
    low, high = view.returns.min(), view.returns.max()
    counts = np.bincount(((view.returns - low) / (high - low or 1) * (RETURN_BINS - 1)).astype(int), None, RETURN_BINS)
    cards = _card("Returns", "", _histogram(counts, low, high))
    cards += _card("Endings", "", _bars((name, share, f"{share:.0%}") for name, share in view.endings.items()))
    if view.inputs:
        cards += _card("Inputs", "how much its actions depend on each", _bars(_input_bars(view.inputs)))
    for number, use in enumerate(view.continuous[:MOST_ACTION_CARDS]):
        note = f"mean {use.mean:.2f}, spread {use.spread:.2f}, jitter {use.jitter:.2f}"
        cards += _card(f"Action {number}", note, _histogram(use.histogram, -1, 1))
    for number, branch in enumerate(view.branches[:MOST_ACTION_CARDS]):
        choices = sorted(np.argsort(-branch.taken)[:MOST_BARS].tolist())
        note = "each choice" if len(choices) == len(branch.taken) else f"the {MOST_BARS} commonest choices"
        cards += _card(f"Branch {number}", note, _bars(_choice_bar(branch, choice) for choice in choices))
    heading = f"<h3>Overall{_of(view, True)}</h3>" if is_named else ""
    return f'{heading}<div class="cards color{index}">{cards}</div>'


def _choice_bar(branch: BranchUse, choice: int) -> tuple[str, float, str]:
    masked = f", masked {branch.masked[choice]:.0%}" if branch.masked[choice] else ""
    return str(choice), branch.taken[choice], f"taken {branch.taken[choice]:.0%}{masked}"


def _input_bars(inputs: Sequence[InputUse]) -> Iterator[tuple[str, float, str]]:
    for use in inputs:
        yield f"    {use.part}" if use.part else use.sensor, use.effect, use.remark or f"{use.effect:.0%}"


def _card(title: str, note: str, content: str) -> str:
    return f'<div class="card"><h4>{escape(title)} <small>{escape(note)}</small></h4>{content}</div>'


def _bars(bars: Iterable[tuple[str, float, str]]) -> str:
    """Each is a name, a share and a reading."""
    cells = (
        f'<span>{escape(name)}</span><i style="width: {min(share, 1):.1%}"></i><small>{escape(reading)}</small>'
        for name, share, reading in bars
    )
    return f'<div class="bars">{"".join(cells)}</div>'


def _histogram(counts: np.ndarray, low: float, high: float) -> str:
    bars = "".join(f'<i style="height: {max(share, 0.02) if share else 0:.0%}"></i>' for share in counts / counts.max())
    ends = f"<small>{short(low)}</small><small>{short(high)}</small>"
    return f'<div class="histogram">{bars}</div><div class="ends">{ends}</div>'
