"""Models from recordings alone, and training on from them."""

import math
import signal

import numpy as np
import pytest
import torch

import paceline
from paceline import PacelineError
from paceline.algorithms.imitation import supervised as imitation
from paceline.algorithms.imitation.examples import EpisodeSequences, Examples, predict, predicted_actions
from paceline.algorithms.imitation.supervised import Plateau, action_errors, held_back_episodes
from paceline.algorithms.parts.trust_region import divergence
from paceline.cli.main import main
from paceline.networks.distributions import ActionDistribution, Gaussian
from paceline.settings import NetworkSettings
from paceline.storage.actors import saved_actors
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support import networks
from support.cue_game import block
from support.networks import behavior, entities, image, vector
from support.pretend_gpu import pretend_gpu
from support.small_runs import model_files
from support.teaching import random_demo, write_demo

CUE = BehaviorSpec((SensorSpec("VectorSensor_size2", (2,)),), ActionSpec(0, (2,)))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(imitation, "PATIENCE", 40)


def cue_demo(path, episodes=30, mistakes=0.0):
    rng = np.random.default_rng(0)

    def decision(seen):
        return [seen], [], [int(seen[0] > 0) ^ int(rng.random() < mistakes)]

    return write_demo(path, CUE, [[*map(decision, rng.choice([-1, 1], (10, 2)))] for _ in range(episodes)])


def clone(demo, settings=None, run_id="copy", **keywords):
    config = {"default_settings": settings or block(), "torch_settings": {"capture": False}}
    (found,) = paceline.clone(demo, run_id, config=config, overrides={"env_settings.seed": 0}, **keywords).values()
    return found


def test_a_full_gpu_is_explained(tmp_path):
    demo = cue_demo(tmp_path / "cue.demo")
    with pretend_gpu("mps") as gpu, pytest.raises(PacelineError, match=r"GPU ran out of memory.*--torch-device cpu"):
        gpu.full = True
        paceline.clone(demo, "copy", overrides={"torch_settings.device": "mps"})


def test_errors_by_hand():
    predicted, targets = torch.tensor([[1.5, -1.5, 1.5, 0.25, 0.75]]), torch.tensor([[1, 1, 0.5, 0, 1]])
    errors = action_errors(ActionSpec(3, (2,)), predicted, targets, targets[:, :3].trunc())
    assert errors[0].tolist() == pytest.approx([0, 6.25, 1, -math.log(0.75)], abs=1e-5)
    old, new = (
        ActionDistribution(
            Gaussian(torch.tensor([[mean]]), torch.tensor([[sigma]]).log()), [torch.tensor([odds]).log()], False
        )
        for mean, sigma, odds in [(0.0, 1.0, [1.0, 1.0]), (1.0, 2.0, [1.0, 3.0])]
    )
    assert divergence(old, new) == pytest.approx(math.log(2) + 2 / 8 - 0.5 + math.log(4 / 3) / 2, abs=1e-5)


def test_what_is_held_back_and_when_it_stops():
    assert len(held_back_episodes([10] * 50)) == 10 and held_back_episodes([900, 800]) == [1]
    plateau = Plateau(patience=2)
    bests = [plateau.is_best(error, step) for step, error in enumerate([1, 0.5, 0.499, 0.6, 0.7, 0.7])]
    assert bests == [True, True, True, False, False, False] and plateau.cuts == 2


def test_the_memory_is_carried_through_an_episode_and_no_further():
    actor = networks.random_actor(behavior(vector(2), continuous=1), NetworkSettings(memory=networks.memory(6)))
    seen, allowed = torch.randn(16, 2), torch.zeros(16, 0)
    found = predict(actor, Examples((seen,), allowed, allowed, [10, 6]), EpisodeSequences.cut([10, 6], 4))
    whole = [predicted_actions(actor([each], allowed, torch.zeros(1, 6))) for each in seen.split([10, 6])]
    assert torch.allclose(found.actions, torch.cat(whole), atol=1e-5)


@pytest.mark.parametrize(
    ("sensor", "settings"),
    [
        (vector(2), block(network={"memory": {"memory_size": 16, "sequence_length": 8}})),
        (image(1, 5, 5, as_bytes=True), block(network={"vis_encode_type": "fully_connected"}, trainer_type="sac")),
        (entities(2, 2), block(trainer_type="poca")),
    ],
    ids=["memory", "camera", "entities"],
)
def test_it_learns_hybrid_actions_from_any_sensor(tmp_path, sensor, settings):
    def seen(cue):
        return np.full(sensor.shape, 255 * (cue > 0) if sensor.as_bytes else cue, sensor.dtype)

    def episode(cue):
        hidden = "memory" in settings["network_settings"]
        return [([seen(0 if hidden and step else cue)], [0.6 * cue], [int(cue > 0)]) for step in range(3)]

    demo = write_demo(tmp_path / "a.demo", behavior(sensor, continuous=1, branches=(3,)), [*map(episode, [-1, 1] * 15)])
    found = clone(demo, settings)
    assert found["better_than_constant"] and found["held_back_episodes"] == 6
    policy, memory = paceline.load_policy(found["model"], deterministic=True), None
    for low, high in zip(episode(-1), episode(1)):
        continuous, discrete, memory = policy.act([np.stack([low[0][0], high[0][0]])], memory=memory)
        assert continuous.ravel() == pytest.approx([-0.6, 0.6], abs=0.1) and discrete.ravel().tolist() == [0, 1]
    assert not paceline.inspect_models("copy")["Pupil"]["faults"]


def test_the_command_says_when_nothing_was_learned(tmp_path, capsys):
    cue_demo(tmp_path / "noise.demo", episodes=100, mistakes=0.5)
    assert main(["clone", "noise.demo", "--run-id", "noise", "--seed", "0"]) == 1
    assert "no better than a constant action" in capsys.readouterr().out
    cue_demo(tmp_path / "one.demo", episodes=1), cue_demo(tmp_path / "two.demo")
    assert main(["clone", "one.demo", "two.demo", "--run-id", "my clone", "--behavior", "Bot"]) == 0
    printed = capsys.readouterr().out
    assert "of 31 episodes" in printed and "100% the same" in printed and "my clone-trained" in printed


def test_refusals_change_nothing_and_ctrl_c_keeps_the_best_so_far(tmp_path, caplog):
    demo = cue_demo(tmp_path / "a.demo", episodes=1)
    found = clone(demo, on_progress=lambda share: signal.raise_signal(signal.SIGINT))
    assert found["interrupted"] and found["model"].exists() and "last fifth is held back" in caplog.text
    before = model_files(tmp_path)
    other = random_demo(tmp_path / "other.demo", behavior(vector(5), continuous=1))
    for attempt, message in [
        (lambda: clone(demo), "Add --force"),
        (lambda: clone("missing.demo", force=True), "no demonstration at"),
        (lambda: clone([demo, other], force=True), "do not fit"),
        (lambda: clone(random_demo(tmp_path / "b.demo", CUE, length=2), force=True), "only 4 steps"),
        (lambda: clone(demo, branches=[3], force=True), "Leave out --branches"),
        (lambda: paceline.clone(demo, "copy", config={"behaviors": {"Bot": {}}}, force=True), "with --behavior"),
        (lambda: paceline.export_models("copy", value=True), "no critic"),
    ]:
        with pytest.raises(PacelineError, match=message):
            attempt()
    assert model_files(tmp_path) == before


@pytest.mark.parametrize("kind", ["ppo", "sac"])
def test_training_on_holds_the_clone_at_first_even_across_a_resume(desk, tmp_path, kind):
    """The game pays for the opposite of what was recorded, and the rate is high, so only the leash holds it."""
    rates = {"learning_rate": 0.03} | ({"steps_per_update": 16} if kind == "sac" else {})
    settings = block(rates, trainer_type=kind, max_steps=30_000, recipe="efficient")
    clone(cue_demo(tmp_path / "a.demo", mistakes=0.05), block(trainer_type=kind), behavior="Bot")

    def train_until(step, **flags):
        paceline.train(desk.config(settings, {"pay": "farm"}, **flags), callback=lambda progress: progress.step >= step)
        seen = [torch.tensor([[1.0, 1], [1, -1]])]
        with torch.no_grad():
            return saved_actors(desk.results / "a")[0].actor(seen, torch.ones(2, 2)).probabilities[0][:, 1].mean()

    with pytest.raises(PacelineError, match="no training to resume"):
        desk.train(settings, run_id="copy", resume=True)
    assert train_until(400, initialize_from="copy") > 0.8
    assert desk.saved()["settings"]["hyperparameters"]["critic_layer_norm"]
    assert train_until(1200, resume=True) > 0.8 and desk.saved()["leash"]
    assert kind == "sac" or desk.saved()["algorithm"]["average"]["updates"] == 0  # so the held actor is exported
    assert kind == "ppo" or desk.saved()["algorithm"]["entropy"]["logs"].exp().max() < 0.101
    assert train_until(5200, resume=True) < 0.5 and not desk.saved()["leash"]


@pytest.mark.slow
def test_every_real_recording_clones_or_is_refused_in_words(corpus):
    for path in sorted((corpus / "demos").glob("*.demo")):
        try:
            (found,) = paceline.clone(path, path.stem).values()
        except PacelineError:
            assert "unreadable" in path.name or "empty" in path.name
        else:
            assert not any(each["faults"] for each in paceline.inspect_models(found["model"]).values())
