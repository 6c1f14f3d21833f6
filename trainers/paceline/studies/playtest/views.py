"""From a behaviour's play to what the page shows of it."""

import re
from statistics import fmean

from paceline.data.playthrough import Playthrough
from paceline.inference.estimates import Estimate
from paceline.limits.judging import check_limits, limit_sources
from paceline.report.charts import short
from paceline.report.episodes import ShownEpisode
from paceline.report.playtest import LAYERS, ExplorationView, ModelView
from paceline.studies.playtest.series import SavedCritic, limit_series
from paceline.studies.playtest.session import BehaviorPlay, Session
from paceline.studies.playtest.summary import ENDINGS, UNFINISHED
from paceline.studies.scoring.verdicts import NEARLY_ALL

TITLES = {
    "loop": "In a loop",
    "nan": "With NaN",
    "reading": "Explored: odd reading",
    "explored-nan": "Explored: with NaN",
}
IF_TOO_LARGE = "Too large to save from the page: play with --demos FOLDER."


def key_prefix(behavior: str, number: int, side: str) -> str:
    """For keys that are unique in a page and fit to name files. `number` counts behaviours."""
    plain = re.sub(r"[^A-Za-z0-9]", "", behavior)[:30]
    return "-".join(filter(None, [plain or "Agent", str(number + 1) if number else "", side])) + "-"


def named_episodes(play: BehaviorPlay) -> dict[str, Playthrough]:
    picks = play.summary.picks
    named = {"best": picks["best"], "typical": play.summary.typical(), "worst": picks["worst"]} | picks
    if found := play.discoveries:
        named |= {f"far-{number}": each.episode for number, each in enumerate(found.places(), 1) if each.episode}
        named |= found.picks
    return named


def model_view(session: Session, behavior: str, prefix: str, is_named: bool) -> ModelView:
    play = session.plays[behavior]
    summary = play.summary
    critic = SavedCritic.find(session.models, behavior, session.settings.best)
    sources = limit_sources(play.limits, summary.spec)
    has_teams = len({each.team for each in summary.episodes}) > 1
    shown = []
    for name, episode in named_episodes(play).items():
        values = critic.values(episode) if critic else None
        series = ({} if values is None else {"Critic's value": values}) | limit_series(episode, sources)
        label = TITLES.get(name) or name.replace("far-", "explored: far place ").capitalize()
        label = f"{session.label}: {label}" if is_named else label
        label += f", team {episode.team}" if has_teams else ""
        shown.append(ShownEpisode(prefix + name, label, episode, series, if_too_large=IF_TOO_LARGE))
    return ModelView(
        label=session.label,
        figures=_figures(play),
        returns=summary.returns,
        endings={ending: summary.share(ending) for ending in ENDINGS},
        branches=summary.actions.branches(),
        continuous=summary.actions.continuous(),
        inputs=play.inputs,
        layers={name: summary.layers[name].points() for name in LAYERS} if summary.has_map else {},
        paths=summary.paths,
        episodes=shown,
        exploration=_exploration(play),
    )


def _exploration(play: BehaviorPlay) -> ExplorationView | None:
    if not (found := play.discoveries):
        return None
    rings = [each.mark for each in found.places()]
    return ExplorationView(found.episodes, found.visits.points(), found.paths(), rings, found.readings())


def _figures(play: BehaviorPlay) -> dict[str, str]:
    summary = play.summary
    score = play.score
    figures = {
        "Episodes": f"{len(play.returns):,}",
        "Return": _with_interval(Estimate.of(play.returns)),
        "Decisions": _with_interval(Estimate.of(play.lengths)),
    }
    random = summary.random_episodes
    if random and not play.is_mirror_match and all(each.ending != UNFINISHED for each in random):
        figures["Random play's return"] = short(fmean(each.total for each in random))
    for name, check in check_limits(play.limits, score).items() if score.returns else ():
        figures[f"Limit {name}, {check.limit.rule}"] = (
            f"{_with_interval(check.value)}: {'kept' if check.is_kept else 'broken'}"
        )
    for name, reported in score.statistics.items():
        share = reported.share.mean
        figures[f"Game: {name}"] = _with_interval(reported.value) + (
            f", from {share:.0%} of episodes" if share < NEARLY_ALL else ""
        )
    return figures


def _with_interval(estimate: Estimate) -> str:
    low, high = map(short, estimate.interval() or (0, 0))
    return short(estimate.mean) + (f" ({low} to {high})" if low != high else "")
