import json
import re

import numpy as np
import pytest

import paceline
from paceline.cli.main import main
from paceline.diagnostics.history import Diagnostic
from paceline.diagnostics.rules import RULES
from paceline.storage.episodes import read_episodes
from support.browser import needs_browser, run_in_page
from support.lane_game import LANE

KEPT = "results/ppo/run_logs/Kart.episodes.npz"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(steps, *arguments, trainer="ppo", **start):
    block = {"trainer_type": trainer, "max_steps": steps, "time_horizon": 4, "network_settings": {"hidden_units": 8}}
    if trainer == "sac":
        block["hyperparameters"] = {"buffer_init_steps": 10**4}
    game = {"env_path": LANE, "env_args": list(arguments), "seed": 0, "in_process": True}
    paceline.train({"behaviors": {"Kart": block}, "env_settings": game, "checkpoint_settings": start})


@pytest.fixture
def kept(tmp_path):
    return lambda: read_episodes(tmp_path / KEPT)


@pytest.fixture
def warned(monkeypatch):
    def rule(history):
        return Diagnostic("Look here", "", []) if 1500 < history.watched < 2500 else None

    with monkeypatch.context() as patch:
        patch.setitem(RULES, "step_limit", rule)
        train(5000, "longest=10")


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_kept_episodes_are_whole_and_have_the_actions_that_the_game_got(trainer, kept):
    train(1500, "longest=10", "step_cost=0.5", trainer=trainer)
    assert len(kept()) >= 3
    for _, episode in kept():
        along = episode.observations[0][:, 0]
        assert abs(along[0]) <= 0.2 and np.diff(along) == pytest.approx(episode.actions.continuous[:, 0], abs=1e-5)
        assert episode.close == ("ended" if along[-1] < -3 else "time limit")
        assert episode.total == pytest.approx(0.1 * (along[-1] > 2) - (along[-1] < -3) - 0.5 * episode.decisions)


def test_an_endless_episode_is_cut(kept, monkeypatch):
    monkeypatch.setattr("paceline.run.episode_keeping.LONGEST", 10)
    train(3000, "longest=100000", "lava=-1000")
    assert len(kept()) >= 3
    assert {(each.close, each.decisions) for _, each in kept()} == {("unfinished", 10)}


def test_the_first_the_last_and_the_one_before_a_warning_outlive_a_resume(warned, kept, tmp_path):
    ((at, _),) = json.loads((tmp_path / "results/ppo/run_logs/warnings.json").read_bytes())["Kart"].values()
    before = [step for step, _ in kept()]
    assert len(before) == 6 and before[1] < 1100 and at - 600 < before[2] <= at and before[3] > 3500
    train(7000, "longest=10", resume=True)
    after = [step for step, _ in kept()]
    assert after[:3] == before[:3] and after[3] > 5000
    assert main(["report", "ppo"]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    (key,) = re.findall(r'Look here.*?data-watch="(.*?)"', page)
    assert re.search(f'data-key="{key}"[^>]*>At step {after[2]:,}', page)
    train(0, force=True)
    assert all(step < 1100 for step, _ in kept())


def test_a_damaged_file_stops_neither_a_report_nor_a_resume(kept, tmp_path):
    train(300, "longest=10")
    (tmp_path / KEPT).write_bytes((tmp_path / KEPT).read_bytes()[:300])
    assert main(["report", "ppo"]) == 0
    train(900, "longest=10", resume=True)
    assert kept()


@needs_browser
def test_a_warning_opens_its_episode_in_a_browser(warned, kept, tmp_path):
    main(["report", "ppo"])
    script = """
    all("[data-watch]")[0].click();
    return [all("details[open] [aria-pressed=true]")[0].textContent, all(".viewer .plot").length];
    """
    label, plots = run_in_page(tmp_path / "report.html", script)
    assert label.startswith(f"At step {kept()[2].step:,}") and plots == 3
