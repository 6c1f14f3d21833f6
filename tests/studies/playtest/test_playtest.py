import base64
import gzip
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import paceline
from paceline.cli.main import main
from paceline.inference.acting import open_session
from paceline_envs.options import EnvOptions
from paceline_envs.unity.demos import load_demonstrations
from support.browser import needs_browser, run_in_page
from support.lane_game import LANE, driver, linear_model
from support.road_game import road_config


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lane(**arguments):
    return EnvOptions(LANE, tuple(f"{key}={json.dumps(value)}" for key, value in arguments.items()))


def play(style, game, **more):
    return paceline.playtest(driver(Path(), style), env=game, **{"episodes": 16} | more)


def warnings(result):
    return [finding for finding in result["findings"] if finding["is_warning"]]


def episodes_in(page):
    text = Path(page).read_text("utf-8")
    data = re.findall(r'<script type="application/json">(.*?)</script>', text)
    return dict(zip(re.findall(r'<button data-key="(.*?)"', text), map(json.loads, data), strict=True))


@pytest.mark.parametrize("choice", [None, "Debug:0,1"])
@pytest.mark.parametrize(
    ("style", "game", "kind", "words"),
    [
        (
            "rocks",
            lane(both_ways=True),
            "paid_loop",
            "every 2 decisions, swinging action 0 back and forth. That earns 0.2",
        ),
        ("rocks", lane(), "loop", "It gains nothing by that"),
        ("dives", lane(step_cost=0.05), "ends_early", "Each step costs 0.05"),
        ("waits", lane(lava=-1), "stands_still", "Finished 0%. Moving at random ends in a penalty of -1"),
    ],
)
def test_the_first_finding_names_the_mistake(style, game, kind, words, choice):
    result = play(style, game, map=choice)
    first = result["findings"][0]
    assert (first["kind"], first["is_warning"]) == (kind, True)
    assert words in first["text"]
    assert first["episode"] in episodes_in(result["page"])


def test_a_sound_model_gets_no_warning_and_the_score_that_eval_gives():
    result = play("drives", lane(step_cost=0.01))
    score = paceline.evaluate("drives.onnx", env=lane(step_cost=0.01), episodes=16)["Kart"]["return"]["mean"]
    assert not warnings(result)
    assert float(result["findings"][0]["title"].split()[2]) == pytest.approx(score, abs=0.01)


def test_it_names_the_inputs_that_count():
    (inputs,) = (each for each in play("rocks", lane())["findings"] if each["kind"] == "inputs")
    assert inputs["title"] == "It relies most on Debug value 0"
    assert inputs["text"] == "It hardly reacts to Debug value 1 and Debug value 2."


def test_two_models_or_two_builds_show_their_difference():
    found = warnings(play("drives", lane(), other=driver(Path(), "dives"), map="Debug:0,1", episodes=64))
    assert found[0]["title"] == "dives.onnx earns less than drives.onnx"
    assert "Finished from 1 to 0" in found[0]["text"]
    assert (found[1]["kind"], found[1]["place"][0]) == ("new_hot_spot", pytest.approx(-3.5, abs=1))
    result = play("dives", None, builds=[LANE, "python:support.lane_game:NearLava"])
    (difference,) = (each for each in result["findings"] if each["kind"] == "difference")
    assert "the length from 3." in difference["text"]
    assert play("drives", lane(), other="drives.onnx")["findings"][0]["text"] == "No measure differs by more than luck."


def test_the_command_saves_demos_and_replaces_none(capsys):
    words = [
        "playtest",
        str(driver(Path(), "drives")),
        "--episodes=8",
        "--demos=saved",
        "-o",
        "a/b.html",
        "--env",
        LANE,
    ]
    assert main(words) == main(words) == 0
    assert "It returns 1.1 on average" in "".join(capsys.readouterr())
    assert len(list(Path("saved").glob("*.demo"))) == 6
    assert load_demonstrations("saved/Kart-best.demo").rewards.sum() == pytest.approx(1.1)
    packed = episodes_in("a/b.html")["Kart-best"]["demo"]
    assert gzip.decompress(base64.b64decode(packed)) == Path("saved/Kart-best.demo").read_bytes()


def test_stopping_the_game_keeps_what_was_played():
    result = play("waits", lane(lava=-1, longest=10**6, stop_at=1500), episodes=8)
    assert result["interrupted"] and result["findings"][0]["kind"] == "stands_still"
    with pytest.raises(paceline.PacelineError, match="Play was stopped"):
        play("waits", lane(stop_at=35))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"output": "."}, "is a folder"),
        ({"demos": "drives.onnx"}, "Could not make the folder"),
        ({"builds": [LANE] * 3}, "one build or two"),
        ({"map": "Eye:0,1"}, "Did you mean 'Debug'"),
        ({"behavior": "Ghost"}, "has the behaviours Kart, and not Ghost"),
    ],
)
def test_bad_input_is_refused(keywords, message):
    with pytest.raises(paceline.PacelineError, match=message):
        play("drives", lane(), **keywords)
    assert not Path("playtest.html").exists()


def test_long_episodes_of_a_noisy_camera_fit_the_page(monkeypatch):
    monkeypatch.setattr("paceline.report.playtest.PAGE_BYTES", 400_000)
    monkeypatch.setattr("paceline.studies.playtest.watching.EPISODE_BYTES", 100 * 3 * 40 * 40)
    model = driver(Path(), "waits", [(3,), (3, 40, 40)])
    result = paceline.playtest(model, env=lane(camera=40, longest=300, lava=-1), episodes=2, demos=".")
    assert result["page"].stat().st_size < 450_000
    shown = episodes_in(result["page"])["Kart-best"]
    assert (shown["steps"][0], shown["steps"][-10:]) == (0, list(range(291, 301)))
    assert "--demos" in shown["demoHint"] and len(load_demonstrations("Kart-best.demo")) >= 49


def test_a_run_shows_its_critic_its_limits_and_its_training_sensor():
    limits = {"slow": {"sensor": "Debug", "index": 0, "at_most": -1}, "calm": {"action_change": 0, "at_most": 2}}
    config = road_config("results", "road", limits=limits, max_steps=600)
    paceline.train(config)
    result = paceline.playtest("road", env=config["env_settings"]["env_path"], episodes=16)
    assert ["'slow'" in each["text"] for each in warnings(result) if each["kind"] == "limit"] == [True]
    assert "for training only" in result["page"].read_text("utf-8")
    shown = episodes_in(result["page"])["Car-typical"]
    series = dict(shown["series"])
    assert series["Limit slow, at most -1"] == [values[0] for values in shown["sensors"][0]["frames"]]
    assert series["Limit calm, at most 2"][1:-1] == pytest.approx(np.abs(np.diff(shown["continuous"][0])), abs=1e-3)
    (exported,) = paceline.export_models("road", "value.onnx", value=True)
    feed = {f"obs_{index}": np.float32(sensor["frames"]) for index, sensor in enumerate(shown["sensors"])}
    (values,) = open_session(exported.read_bytes(), 1).run(["value_estimate"], feed)
    assert series["Critic's value"][:-1] == pytest.approx(values[:-1, 0], abs=5e-3)


@needs_browser
def test_every_sensor_team_and_behaviour_can_be_stepped_through_in_a_browser():
    network = {"hidden_units": 8, "num_layers": 1}
    config = {
        "default_settings": {"max_steps": 0, "network_settings": network},
        "behaviors": {
            "Squad": {"trainer_type": "poca"},
            "Hallway": {"network_settings": {"memory": {"memory_size": 8}}},
        },
        "env_settings": {"env_path": "builtin:rays,camera,picker,hallway,squad,tictactoe", "in_process": True},
        "torch_settings": {"capture": False},
    }
    paceline.train(config)
    result = paceline.playtest("ppo", episodes=4, step_limit=20, map="VectorSensor:0,1")
    found = run_in_page(
        result["page"],
        """
        const ends = all(".tabs button").map((tab) => {
          tab.click();
          const viewer = tab.closest(".viewer");
          const [back, play, next] = viewer.querySelectorAll(".controls button");
          for (let step = 0; step < 30; step++) next.click();
          back.click();
          return [tab.dataset.key, viewer.querySelector("output").textContent];
        });
        for (const button of all("[data-watch]")) button.click();
        const parts = [".fan .miss[d]", ".panel img[src^=data]", ".entities td", ".panel.map circle[cx]"];
        const counts = parts.map((part) => all(part).length);
        return [Object.fromEntries(ends), counts, document.body.scrollWidth - innerWidth];
        """,
    )
    ends, counts, overflow = found
    assert ends == {key: f"Step {each['steps'][-2]}" for key, each in episodes_in(result["page"]).items()}
    assert len({key.partition("-")[0] for key in ends}) == 6
    assert min(counts) > 0 and overflow <= 0


def test_names_stay_text():
    name = "</script><img src=x onerror=alert(1)>"
    result = play("rocks", lane(name=name), other="rocks.onnx", demos="saved")
    assert "<img src=x" not in result["page"].read_text("utf-8")
    assert {path.parent for path in result["demos"]} == {Path("saved")}


def explore_yard(model, hole, steps, seed=0):
    game = EnvOptions("builtin:yard", seed=seed)
    explore = partial(paceline.playtest, env=game, map="Position:0,2", parameters={"hole": hole})
    return {each["kind"]: each for each in reversed(warnings(explore(model, explore_steps=steps)))}


def test_exploring_finds_a_hole_in_the_wall():
    walker = linear_model(Path("walker.onnx"), 20 * np.eye(2), [0, 0], [(3,), (2,)], reads=1)
    found = explore_yard(walker, hole=4, steps=12_000)
    assert found["odd_place"]["episode"] in episodes_in("playtest.html")
    assert found["odd_reading"]["text"].startswith("Position value 1 was -")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_exploring_from_a_trained_agent_finds_the_hole_and_no_other(seed):
    paceline.train(Path(__file__).parents[3] / "config/yard.yaml", overrides={"env_settings.seed": seed})
    assert explore_yard("ppo", 1, 50_000, seed)["odd_place"]["place"] == pytest.approx([10, 4], abs=1.5)
    assert not explore_yard("ppo", 0, 50_000, seed)
