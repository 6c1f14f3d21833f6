"""Smaller and weaker models from a trained run."""

import shutil
import socket
import threading

import numpy as np
import pytest
import yaml

import paceline
from paceline.cli.main import main
from paceline.cli.study_flags import share
from paceline.inference.estimates import Estimate
from paceline.settings import NetworkSettings
from paceline.studies.distilling import shrinking, visits
from paceline.studies.levels.grading import chance_for
from paceline.studies.scoring.arena import Scale
from paceline.studies.scoring.evaluation import evaluate
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.env import Steps
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions
from support.cue_game import block, game
from support.cued_player import Editor
from support.networks import behavior, image, memory, random_actor, vector
from support.pretend_gpu import pretend_gpu
from support.trainer import free_port, wait_until

PAIR = [{"name": "Bot", "branches": [3], "legal": 2}, {"name": "Mage", "branches": [], "continuous": 1}]


def options(crowds=PAIR, seed=0):
    return EnvOptions(game(*crowds)["env_path"], tuple(game(*crowds)["env_args"]), seed=seed)


def flags():
    return ["--env", options().path, "--env-args", *options().args]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, wide = tmp_path_factory.mktemp("runs"), {"hidden_units": 32}
    behaviors = {
        "Bot": block(network=wide, max_steps=3000, checkpoint_interval=600),
        "Mage": block(network=wide, max_steps=3000),
    }
    rivals = block(max_steps=8000, self_play={"save_steps": 1000, "team_change": 4000})
    for run_id, blocks, env in [
        ("pair", behaviors, game(*PAIR)),
        ("raw", {"Bot": block(max_steps=0)}, game(PAIR[0])),
        ("duel", {"Duel": rivals}, {"env_path": "builtin:duel"}),
    ]:
        config = {"behaviors": blocks, "env_settings": env | {"seed": 1, "in_process": True}}
        config |= {
            "torch_settings": {"capture": False},
            "checkpoint_settings": {"results_dir": str(folder / "results")},
        }
        paceline.train(config, overrides={"checkpoint_settings.run_id": run_id})
    return folder / "results"


@pytest.fixture(autouse=True)
def briefly(results, monkeypatch):
    monkeypatch.chdir(results.parent)
    monkeypatch.setattr(visits, "MOST_STEPS", 400)
    monkeypatch.setattr(shrinking, "GRADIENT_STEPS", 60)
    before = files(results / "pair")
    yield
    assert files(results / "pair") == before


def score(model, name, **keywords):
    settings = PlaySettings(options(seed=77), episodes=400, behavior=name, **keywords)
    return evaluate(model, settings)[name]["return"]["mean"]


def test_shares_by_hand():
    assert Scale(Estimate(-1200, 0, 9), Estimate(-200, 0, 9)).share(-230) == pytest.approx(0.97)
    assert Scale(Estimate(10, 0, 9), Estimate(2, 0, 9)).share(4) == 0.75  # where lower is better
    assert [*map(share, ["97%", "97", "0.97", "1%"])] == [0.97, 0.97, 0.97, 0.01]
    assert chance_for(0.25, {0: 1, 0.5: 0.5, 1: 0}) == 0.75
    assert 0.25 <= chance_for(0.5, {0: 1, 0.25: 0.4, 0.5: 0.6, 1: 0}) <= 0.5  # two points that luck has swapped


def test_visits_follow_a_few_agents_from_their_first_steps(monkeypatch):
    monkeypatch.setattr(visits, "MOST_OPEN", 1)
    seen = visits.Visits(wanted=3)
    for value, done in (0, []), (1, [0]), (2, []), (3, []):
        ids, ended = np.array([0, 1]), np.isin([0, 1], done)
        rows = [np.float32([[value], [10 + value]])]
        seen.add(Steps("A", 0, behavior(vector(1), continuous=1), ids, rows, np.zeros(2), ended, ended), None)
    examples = seen.examples()
    assert seen.is_full() and examples.lengths == [1, 2] and examples.observations[0].ravel().tolist() == [0, 2, 3]


def test_the_smaller_networks_keep_a_memory_and_drop_a_heavy_encoder():
    network = NetworkSettings(hidden_units=16, vis_encode_type="resnet", memory=memory(16))
    smaller = shrinking.smaller_networks(random_actor(behavior(image(1, 20, 20), continuous=1), network), network)
    assert [each.widths for each in smaller] == [(4,), (8,), (8, 8), (16,), (16, 16)]
    assert {each.vis_encode_type for each in smaller} == {"simple"} and smaller[0].memory.memory_size == 8


def test_a_shrunk_run_plays_as_well_and_trains_on(results, capsys):
    assert main(["shrink", "pair", "--run-id", "small", "--keep", "90%", "--episodes", "40", *flags()]) == 0
    assert "chosen" in capsys.readouterr().out and "Share of the score" in (results / "small/shrink.html").read_text(
        "utf-8"
    )
    for name in "Bot", "Mage":
        assert (results / f"small/{name}.onnx").stat().st_size < (results / f"pair/{name}.onnx").stat().st_size / 2
        assert score("small", name) - 5 > 0.85 * (score("pair", name) - 5)
    keys = {"checkpoint_settings": {"run_id": "on", "initialize_from": "small"}}
    models = paceline.train(results / "small/configuration.yaml", overrides=keys, callback=lambda _: True)
    assert models["Bot"].stat().st_size == (results / "small/Bot.onnx").stat().st_size


def test_ctrl_c_keeps_a_student_that_has_passed_and_the_other_behaviour(results, monkeypatch):
    teach, taught = shrinking.SizeSearch._teach, []

    def teach_once(*arguments):
        if taught:
            raise KeyboardInterrupt
        taught.append(teach(*arguments))
        return taught[0]

    monkeypatch.setattr(shrinking.SizeSearch, "_teach", teach_once)
    found = paceline.shrink("pair/Bot", "early", keep=0.8, env=options(), episodes=20)
    assert list(found) == ["Bot"] and found["Bot"]["chosen"]["layers"] == list(taught[0].network.widths)
    assert (results / "early/Mage.onnx").read_bytes() == (results / "pair/Mage.onnx").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        paceline.shrink("pair", "never", env=options(), episodes=20)
    assert not (results / "never").exists()


def test_students_that_cannot_keep_the_score_give_no_run(results, monkeypatch, capsys):
    monkeypatch.setattr(shrinking.Imitation, "fit", lambda *_: None)
    assert main(["shrink", "pair", "--run-id", "none", "--behavior", "Bot", "--episodes", "20", *flags()]) == 1
    assert "No smaller network kept 97%" in capsys.readouterr().out and not (results / "none").exists()


def test_levels_meet_their_targets_on_other_episodes(tmp_path, capsys):
    assert main(["levels", "pair", "-o", str(tmp_path), *flags()]) == 0
    assert "each level played better" in capsys.readouterr().out
    for name in "Bot", "Mage":
        for deterministic in False, True:
            scores = [
                score(tmp_path / f"{name}-{each}.onnx", name, deterministic=deterministic)
                for each in ("easy", "medium", "hard")
            ]
            assert scores == sorted(scores)
            assert deterministic or [(each - 5) / (scores[2] - 5) for each in scores[:2]] == pytest.approx(
                [1 / 3, 2 / 3], abs=0.12
            )
    assert main(["levels", "pair", "-o", str(tmp_path), *flags()]) == 1 and "Add --force" in capsys.readouterr().err


def test_levels_by_score_by_objective_and_too_close_to_prove(tmp_path):
    def levels(**keywords):
        return paceline.make_levels("pair", tmp_path, behavior="Bot", env=options(), force=True, **keywords)["Bot"]

    found = levels(scores=[0.9, 0.6, 0.7, 0.8], objective="Game/Right", handicap="noise")
    assert [each["name"] for each in found["levels"]] == ["easy", "medium", "hard", "expert"] and found["in_order"]
    assert [each["score"]["mean"] for each in found["levels"]] == pytest.approx([0.6, 0.7, 0.8, 0.9], abs=0.05)
    assert not levels(targets=[0.999, 1], episodes=4)["in_order"]


def test_levels_of_a_self_play_run_are_win_rates(tmp_path):
    found = paceline.make_levels("duel", tmp_path, levels=2, episodes=200)["Duel"]
    assert found["measure"] == "win rate" and found["in_order"] and found["best"] >= 0.5
    easy, hard = (each["model"] for each in found["levels"])
    wins, _, losses = evaluate(hard, PlaySettings(EnvOptions("builtin:duel"), episodes=400, opponent=easy))["Duel"][
        "wins_draws_losses"
    ]
    assert wins > 1.3 * losses


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("shrink pair --run-id pair --force", "never changes"),
        ("shrink pair --run-id pair/small", "never changes"),
        ("shrink pair --run-id duel", "Add --force"),
        ("shrink pair --run-id x --keep 150", "1% to 100%"),
        ("shrink pair --run-id x --behavior Typo", "only: Bot, Mage"),
        ("shrink raw --run-id x", "not clearly better than random"),
        ("shrink duel --run-id x", "The game has the behaviours Bot, Mage"),
        ("levels pair -o results/pair", "never changes"),
        ("levels pair -o x.onnx", "is the folder"),
        ("levels pair -o x --levels 1", "2 to 20 levels"),
        ("levels pair -o x --levels 3 --targets 50 100", "there are 2 targets"),
        ("levels pair -o x --targets 50 50", "of its own"),
        ("levels pair -o x --targets 50 150", "use --scores"),
        ("levels pair -o x --scores 6 50", "Give --scores within that"),
        ("levels pair -o x --objective Typo", "did not report the objective"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(results, capsys, words, message):
    assert main([*words.split(), *flags()]) == 1
    assert message in capsys.readouterr().err
    assert not (results / "x").exists() and not (results.parent / "x").exists()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def play_once_it_listens(editor, port):
    """The Editor tries to connect only once."""
    wait_until(lambda: is_listening(port))
    editor.play()


@pytest.mark.slow
def test_the_editor_is_played_once(tmp_path):
    ball = block({"buffer_size": 2048}, {"normalize": True}, max_steps=20_000, recipe="efficient")
    config = {"behaviors": {"Ball": ball}, "env_settings": {"env_path": "builtin:ball", "seed": 0}}
    model = paceline.train(config, overrides={"checkpoint_settings.run_id": "ball"})["Ball"]
    (model.parent / "configuration.yaml").unlink()
    with Editor(tmp_path, port := free_port()) as editor:
        threading.Thread(target=play_once_it_listens, args=(editor, port), daemon=True).start()
        found = paceline.make_levels("ball", tmp_path, levels=2, env=EnvOptions(port=port), episodes=12, step_limit=100)
    assert len(found["Ball"]["levels"]) == 2 and (tmp_path / "Ball-easy.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game_name", "words", "settings"),
    [
        ("Simple", ["sensors=[image,goal]", "branches=1"], block(network={"hidden_units": 32})),
        ("Memory", ["continuous=1"], block(network={"memory": {"memory_size": 32, "sequence_length": 8}})),
    ],
    ids=["camera", "memory"],
)
def test_a_camera_and_a_memory_shrink(monkeypatch, game_name, words, settings):
    monkeypatch.setattr(shrinking, "GRADIENT_STEPS", 200)
    env = EnvOptions(f"python:support.small_envs:{game_name}", (*words, "stride=0.3"))
    config = {"default_settings": settings | {"max_steps": 5000}, "checkpoint_settings": {"run_id": game_name}}
    paceline.train(config | {"env_settings": {"env_path": env.path, "env_args": env.args, "seed": 0}})
    found = paceline.shrink(game_name, f"small-{game_name}", keep=0.9, env=env, episodes=40)["Small"]
    assert found["chosen"]["size"] < 0.9 * found["teacher"]["size"]
    assert (
        evaluate(found["model"], PlaySettings(env))["Small"]["return"]["mean"] > 0.8 * found["teacher"]["score"]["mean"]
    )


def test_a_run_from_a_gpu_shrinks_on_a_machine_without_one(results, capsys):
    shutil.copytree(results / "pair", results / "moved")
    path = results / "moved/configuration.yaml"
    saved = yaml.safe_load(path.read_bytes())
    saved["torch_settings"]["device"] = "xpu:99"
    path.write_text(yaml.safe_dump(saved), encoding="utf-8")
    assert paceline.shrink("moved/Bot", "here", keep=0.5, env=options(), episodes=20)["Bot"]["model"].exists()
    assert yaml.safe_load((results / "here/configuration.yaml").read_bytes())["torch_settings"]["device"] is None


def test_shrink_refuses_a_missing_device_before_it_plays_and_explains_a_full_one(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(shrinking, "SizeSearch", None)
        assert main(["shrink", "pair", "--run-id", "never", "--torch-device", "XPU:99", *flags()]) == 1
    assert "xpu:99" in "".join(capsys.readouterr())
    with pretend_gpu("mps") as gpu, pytest.raises(PacelineError, match=r"GPU ran out of memory\. Close other"):
        gpu.full = True
        paceline.shrink("pair/Bot", "never", torch_device="mps", env=options(), episodes=20)
