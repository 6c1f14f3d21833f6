"""A play-test from start to finish: play one model or two, and write the page."""

import itertools
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from paceline.inference.scoring import look
from paceline.report.playtest import ModelView, playtest_page
from paceline.results import Finding, PlaytestResult
from paceline.storage.files import refusal, write_output
from paceline.studies.playtest.differences import differences, discoveries
from paceline.studies.playtest.findings import Remark, remarks_on
from paceline.studies.playtest.places import MapChoice
from paceline.studies.playtest.session import Session
from paceline.studies.playtest.views import key_prefix, model_view
from paceline.studies.scoring.arena import part_of
from paceline.studies.scoring.contestants import Contestant, line_up
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)


class PlaytestSettings(NamedTuple):
    output: Path
    map: str | None = None
    explore_steps: int = 0
    demos: Path | None = None
    builds: Sequence[str] = ()


def playtest(
    names: Sequence[str | Path], settings: PlaySettings, wanted: PlaytestSettings, on_progress: Callable[[float], None]
) -> PlaytestResult:
    choice = None if wanted.map is None else MapChoice.parse(wanted.map)
    contestants = _contestants(names, wanted.builds, settings)
    _prepare_folders(wanted)
    stopping = threading.Event()
    sessions = _play(contestants, choice, wanted.explore_steps, stopping, on_progress)
    findings, views = _review(sessions)
    if stopping.is_set():
        remark = Remark(
            "stopped", "Play was stopped early", "Episodes that were under way are left out, which favours short ones."
        )
        findings.append(_finding(remark, "", None, ""))
    title = f"Play-test of {' and '.join(session.label for session in sessions)}"
    write_output(wanted.output, playtest_page(title, findings, views).encode("utf-8", "replace"))
    demos = _write_demos([view for each in views.values() for view in each], wanted.demos) if wanted.demos else []
    return {"page": wanted.output, "findings": findings, "demos": demos, "interrupted": stopping.is_set()}


def _contestants(names: Sequence[str | Path], builds: Sequence[str], settings: PlaySettings) -> list[Contestant]:
    if not 1 <= len(names) <= 2 or len(builds) > 2:
        raise PacelineError("A play-test takes one model or two, and one build or two. `paceline compare` takes more.")
    models = [settings.models(name) for name in names]  # this also refuses a group of seeds
    if len(names) == 2 or len(builds) == 2:
        return line_up(names, builds, settings)
    if builds:
        settings = replace(settings, options=replace(settings.options, path=builds[0]))
    return [Contestant(models[0].label, models, settings.as_trained(models))]


def _prepare_folders(wanted: PlaytestSettings) -> None:
    """Before playing, since play in the Editor cannot be repeated."""
    if wanted.output.is_dir():
        raise PacelineError(f"{wanted.output} is a folder. Give the page's own name, such as playtest.html.")
    for folder in filter(None, [wanted.output.parent, wanted.demos]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PacelineError(refusal("make the folder", folder, error)) from error


def _play(
    contestants: Sequence[Contestant],
    choice: MapChoice | None,
    explore_steps: int,
    stopping: threading.Event,
    on_progress: Callable[[float], None],
) -> list[Session]:
    """Those that played something. Two models share one game, so that Play is pressed once."""
    count = len(contestants) * (2 if explore_steps else 1)
    parts = (part_of(on_progress, number, count) for number in range(count))
    sessions: list[Session] = []
    for settings, sharing in itertools.groupby(contestants, lambda each: each.settings):
        if stopping.is_set():
            break
        with settings.game() as env:
            cast = look(env)
            here = [Session(each.label, each.seeds[0], settings, cast, choice, stopping) for each in sharing]
            sessions += here
            with _stopping_at_ctrl_c(stopping):
                for session in here:
                    session.play(env, next(parts))
                for session in here:
                    if explore_steps and not stopping.is_set():
                        session.explore(env, explore_steps, next(parts))
    errors = [session.error for session in sessions if session.error]
    if not any(session.plays for session in sessions):
        raise errors[0] if errors else PacelineError("Play ended before the model had played, so there is no page.")
    if errors and not errors[0].clean:
        logger.warning("%s", errors[0])
    return [session for session in sessions if session.plays]


@contextmanager
def _stopping_at_ctrl_c(stopping: threading.Event) -> Iterator[None]:
    """The first sets `stopping`, and a second interrupts as usual."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def stop(*_: object) -> None:
        stopping.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _review(sessions: Sequence[Session]) -> tuple[list[Finding], dict[str, list[ModelView]]]:
    is_pair = len(sessions) == 2
    findings: list[Finding] = []
    views: dict[str, list[ModelView]] = {}
    for session in sessions:
        session.measure_reliance()
    for number, behavior in enumerate(dict.fromkeys(name for session in sessions for name in session.plays)):
        sides = {
            key_prefix(behavior, number, side if is_pair else ""): session
            for side, session in zip("AB", sessions)
            if behavior in session.plays
        }
        if len(sides) == 2:
            (_, first), (prefix, second) = sides.items()
            remarks = differences(first.plays[behavior], second.plays[behavior], (first.label, second.label))
            findings += [_finding(remark, behavior, None, prefix) for remark in remarks]
        for prefix, session in sides.items():
            play = session.plays[behavior]
            own = [*(discoveries(play.discoveries) if play.discoveries else ()), *remarks_on(play)]
            findings += [_finding(remark, behavior, session.label if is_pair else None, prefix) for remark in own]
        views[behavior] = [model_view(session, behavior, prefix, is_pair) for prefix, session in sides.items()]
    return sorted(findings, key=lambda finding: not finding["is_warning"]), views


def _finding(remark: Remark, behavior: str, model: str | None, prefix: str) -> Finding:
    return {
        "behavior": behavior,
        "model": model,
        "kind": remark.kind,
        "title": remark.title,
        "text": remark.text,
        "is_warning": bool(remark.is_warning),
        "episode": remark.episode and prefix + remark.episode,
        "place": None if remark.place is None else remark.place.tolist(),
    }


def _write_demos(views: Sequence[ModelView], folder: Path) -> list[Path]:
    """No file is replaced."""
    paths = []
    for shown in (each for view in views for each in view.episodes):
        names = itertools.chain([shown.key], (f"{shown.key} ({copy})" for copy in itertools.count(2)))
        path = next(each for name in names if not (each := folder / f"{name}.demo").exists())
        episode = shown.episode
        write_output(path, episode.to_demo(shown.key))
        if episode.unbroken < len(episode.rows):
            logger.warning(
                "%s has the last %d of the episode's %d decisions.", path, episode.unbroken - 1, episode.decisions
            )
        paths.append(path)
    return paths
