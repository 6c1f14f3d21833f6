"""Values, probabilities, handicaps and snapshots in a model, and what a model costs."""

import onnx
import pytest
import torch

import paceline
from paceline import PacelineError
from paceline.cli.main import main
from paceline.export.costs import model_cost
from paceline.export.handicaps import RANDOM_PLAY, Handicap
from paceline.export.inspection import inspect_model
from paceline.export.models import unity_model
from paceline.networks.critics import ValueHeads
from paceline.settings import NetworkSettings
from paceline.storage.actors import saved_actors
from support import networks
from support.cue_game import block
from support.networks import behavior, draw_actor, image, random_actor, run_model, unity_feed, vector

# Those of ML-Agents' own exports, which are known to work in every Unity engine.
PROVEN = """Add Clip Concat Constant Div Gemm Identity Mul Sigmoid Sub Exp RandomNormalLike Tanh ArgMax Log Multinomial
    Slice Softmax Conv LeakyRelu MaxPool Relu Reshape LSTM Squeeze Transpose Cast Less MatMul Pow ReduceMean ReduceSum
    Sqrt Unsqueeze"""
DUEL = {"env_path": "builtin:duel", "env_args": None}
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 4}}


def assert_unity_loads(model):
    proto = onnx.load_model_from_string(model)
    onnx.checker.check_model(proto)
    found = inspect_model(proto)
    assert not found.faults and all("Buffer Sensor" in each for each in found.cautions)
    assert {node.op_type for node in proto.graph.node} <= set(PROVEN.split())
    drawn_like = [node.input[0] for node in proto.graph.node if node.op_type in ("RandomNormalLike", "Multinomial")]
    assert len(set(drawn_like)) == len(drawn_like)  # Sentis 1.2 would merge two with one input


def inputs(actor, rows):
    return (
        networks.observations(actor.spec, rows),
        networks.masks(actor.spec, rows),
        torch.randn(rows, actor.memory_size),
    )


@pytest.mark.parametrize("seed", range(6))
def test_probabilities_are_the_policys_and_change_no_action(seed):
    actor = draw_actor(seed)
    given, model = inputs(actor, 5), unity_model(actor, probabilities=True)
    assert_unity_loads(model)
    found, plain, policy = (
        run_model(model, unity_feed(*given)),
        run_model(unity_model(actor), unity_feed(*given)),
        actor(*given),
    )
    assert all(torch.allclose(found[name], plain[name], atol=1e-6) for name in plain if "deterministic" in name)
    if policy.logits:
        assert torch.allclose(found["choice_probabilities"], torch.cat(policy.probabilities, 1), atol=1e-4)
    if gaussian := policy.gaussian:
        sent = torch.tanh if actor.squashed else lambda raw: raw.clamp(-3, 3) / 3
        spread = (sent(gaussian.mean + gaussian.sigma) - sent(gaussian.mean - gaussian.sigma)) / 2
        assert torch.allclose(found["continuous_spread"], spread, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        block(network=MEMORY, recipe="efficient"),
        block({"shared_critic": True}, MEMORY),
        block(reward_signals={"curiosity": {"strength": 0.1}, "extrinsic": {"strength": 2}}),
        block({"steps_per_update": 50}, trainer_type="sac", recipe="efficient"),
    ],
    ids=["recipe and memory", "shared", "signals", "sac"],
)
def test_the_value_is_the_critics_in_the_games_units(desk, tmp_path, settings):
    desk.train(settings | {"max_steps": 300}, {"gain": 20})
    (path,) = paceline.export_models(desk.results / "a", tmp_path / "out", value=True)
    assert_unity_loads(path.read_bytes())
    whole = saved_actors(desk.results / "a")[0].whole()
    parts, scale, row = whole.networks(), whole.parts["scale"], whole.signals.index("extrinsic")
    actor, critic = parts["actor"], parts.get("critic") or parts["value"]
    observed, allowed, own = inputs(actor, 6)
    features, memory = actor.body(observed, memory=own)
    if isinstance(critic, ValueHeads):
        outputs, given = critic(features), own
    else:
        outputs, after = critic(observed, memory=(before := torch.randn(6, critic.memory_size)))
        given, memory = torch.cat([own, before], 1), torch.cat([memory, after], 1)
    found = run_model(path.read_bytes(), unity_feed(observed, allowed, given))
    expected = (outputs * scale["deviation"] + scale["mean"])[:, row] / (2 if len(whole.signals) > 1 else 1)
    assert torch.allclose(found["value_estimate"], expected, atol=1e-3)
    assert not actor.memory_size or torch.allclose(found["recurrent_out"][:, 0], memory, atol=1e-5)
    assert paceline.load_policy(path).act([observed[0].numpy()]).discrete.shape == (6, 1)


def test_a_value_from_ml_agents_run(corpus, tmp_path):
    (path,) = paceline.export_models(corpus / "runs" / "3dball_ppo_0.30.0", tmp_path, value=True)
    assert_unity_loads(path.read_bytes())
    feed = unity_feed([torch.zeros(1, 8)], None, torch.zeros(1, 0))
    assert 5 < run_model(path.read_bytes(), feed)["value_estimate"] < 12  # 0.1 a step at gamma 0.99 is worth 10


def test_snapshots_and_what_has_no_value(desk, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    desk.train({"Duel": block(trainer_type="poca", self_play={"save_steps": 250, "team_change": 600})}, env=DUEL)
    assert (
        main(["export", "a", "--snapshot", "all", "-o", "all"])
        == main(["export", "a", "--snapshot", "2", "-o", "x.onnx"])
        == 0
    )
    files = [path.read_bytes() for path in sorted(tmp_path.glob("all/*"))]
    assert (
        len(set(files)) == desk.saved("Duel")["self_play"]["ring"] > 1
        and (tmp_path / "x.onnx").read_bytes() == files[1]
    )
    for keywords, message in [
        ({"snapshot": 9}, "has snapshots 1"),
        ({"snapshot": 1, "value": True}, "keeps no critic"),
        ({"value": True}, "whole group's observations"),
    ]:
        with pytest.raises(PacelineError, match=message):
            paceline.export_models("a", **keywords)


@pytest.mark.parametrize("prefix", ["", "deterministic_"])
def test_a_handicap_strikes_whole_decisions_at_its_chance_and_keeps_to_the_mask(prefix):
    actor = random_actor(behavior(vector(3), continuous=2, branches=(4, 2)), NetworkSettings(hidden_units=8))
    with torch.no_grad():
        actor.discrete.logits.bias.copy_(torch.tensor([0, 0, 0, 50, 0, 50]))
    feed = unity_feed([torch.randn(4000, 3)], torch.tensor([1, 0, 1, 1, 1, 1.0]).expand(4000, 6), torch.zeros(4000, 0))

    def play(handicap):
        assert_unity_loads(model := unity_model(actor, handicap=handicap))
        found = run_model(model, feed)
        return found[f"{prefix}continuous_actions"], found[f"{prefix}discrete_actions"]

    continuous, discrete = play(Handicap("hesitation", 0.3))
    idle = (continuous == 0).all(1)
    assert idle.float().mean() == pytest.approx(0.3, abs=0.03)
    assert (discrete[idle] == 0).all() and (discrete[~idle] == torch.tensor([3, 1])).all()
    continuous, discrete = play(RANDOM_PLAY)
    assert (discrete[:, 0].bincount() / 4000).tolist() == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.03)
    assert continuous.abs().max() <= 1 and continuous.mean().abs() < 0.03 and continuous.std() > 0.5


def test_costs_by_hand():
    def cost(spec, **network):
        return model_cost(onnx.load_model_from_string(unity_model(random_actor(spec, NetworkSettings(**network)))))

    small = cost(behavior(vector(3), branches=(2,)), hidden_units=[5])
    assert small.multiply_adds == 3 * 5 + 5 * 2 and small.parameters == 4 * 5 + 6 * 2 + 5  # and five constants
    recurrent = cost(behavior(vector(3), branches=(2,)), hidden_units=[5], memory=networks.memory(8))
    assert recurrent.multiply_adds == 3 * 5 + 4 * 4 * (5 + 4) + 4 * 2
    camera = cost(behavior(image(3, 20, 20), continuous=1), hidden_units=[5])
    assert camera.multiply_adds == 16 * 4 * 4 * (3 * 8 * 8) + 32 * (16 * 4 * 4) + 32 * 5 + 5 * 5 + 5


def test_inspect_gives_costs_and_minds_the_names_of_outputs(tmp_path, capsys):
    model = onnx.load_model_from_string(unity_model(draw_actor(1)))
    model.graph.node.append(onnx.helper.make_node("Identity", ["memory_size"], ["my_recurrent_out_copy"]))
    model.graph.output.add(name="my_recurrent_out_copy")
    onnx.save(model, tmp_path / "a.onnx")
    assert main(["inspect", str(tmp_path / "a.onnx")]) == 0
    printed = capsys.readouterr().out
    assert f"Size: {(tmp_path / 'a.onnx').stat().st_size / 1000:,.1f} KB" in printed
    assert "ms for 100 agents (ONNX Runtime's" in printed and "my_recurrent_out_copy for recurrent_out" in printed


def test_every_real_model_has_costs(corpus):
    for path in sorted((corpus / "models").glob("*.onnx")):
        cost = model_cost(onnx.load(path))
        assert cost.multiply_adds > 0.5 * cost.parameters > 0 and cost.size == path.stat().st_size
