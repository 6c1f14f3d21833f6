import onnx
import pytest
import torch
from torch.testing import assert_close

from paceline.export.inspection import inspect_model
from paceline.export.models import acting_model, unity_model
from paceline.settings import NetworkSettings
from support.networks import (
    behavior,
    draw_actor,
    entities,
    image,
    masks,
    memory,
    observations,
    random_actor,
    run_model,
    unity_feed,
    vector,
)

CLOSE = {"atol": 2e-4, "rtol": 2e-4}
# What ML-Agents' own exports use, and so what every Unity engine has been run on.
PROVEN_OPERATORS = """Add ArgMax Cast Clip Concat Conv Div Exp Gemm Identity LeakyRelu Less Log LSTM MatMul MaxPool Mul
    Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Sqrt Squeeze Sub Tanh
    Transpose Unsqueeze"""


def sent(actor, raw):
    return raw.tanh() if actor.squashed else raw.clamp(-3, 3) / 3


def situation(actor, rows):
    observed, allowed = observations(actor.spec, rows), masks(actor.spec, rows)
    remembered = torch.randn(rows, actor.memory_size)
    with torch.no_grad():
        features, after = actor.body(observed, memory=remembered)
        return observed, allowed, remembered, actor.distribution(features, allowed), after


@pytest.mark.parametrize("seed", range(60))
def test_any_unity_model_loads_and_agrees_with_torch(seed):
    actor = draw_actor(seed)
    actions, data = actor.spec.actions, unity_model(actor)
    model = onnx.load_model_from_string(data)
    onnx.checker.check_model(model, full_check=True)
    found = inspect_model(model)
    assert found.faults == []
    has_entities = any(sensor.kind == "entities" for sensor in actor.spec.sensors)
    assert ["In package 2.x" in caution for caution in found.cautions] == [True] * has_entities
    assert (found.version, found.continuous, found.branches) == (3, actions.continuous, actions.branches)
    assert [found.inputs[f"obs_{i}"] for i in range(len(actor.spec.sensors))] == [s.shape for s in actor.spec.sensors]
    assert {node.op_type for node in model.graph.node} <= set(PROVEN_OPERATORS.split())
    for rows in (1, 7):
        observed, allowed, remembered, distribution, after = situation(actor, rows)
        out = run_model(data, unity_feed(observed, allowed, remembered))
        if actions.continuous:
            assert_close(out["deterministic_continuous_actions"], sent(actor, distribution.gaussian.mean), **CLOSE)
        for index, probabilities in enumerate(distribution.probabilities):
            assert torch.equal(out["deterministic_discrete_actions"][:, index], probabilities.argmax(1))
            assert (probabilities.gather(1, out["discrete_actions"][:, index, None]) > 0).all()
        if actor.memory_size:
            assert_close(out["recurrent_out"], after.unsqueeze(1), **CLOSE)


@pytest.mark.parametrize("seed", range(60))
def test_any_acting_model_agrees_with_torch(seed):
    actor = draw_actor(seed)
    actions, data = actor.spec.actions, acting_model(actor)
    for rows in (1, 7):
        observed, allowed, remembered, distribution, after = situation(actor, rows)
        normal, gumbel = torch.randn(rows, actions.continuous), -torch.rand(rows, actions.choices).log().neg().log()
        feed = {f"obs_{index}": values for index, values in enumerate(observed)}
        feed |= {"action_masks": allowed, "recurrent_in": remembered, "noise": torch.cat([normal, gumbel], 1)}
        out = run_model(data, feed)
        raw = learned = normal
        if actions.continuous:
            raw = distribution.gaussian.mean + distribution.gaussian.sigma * normal
            learned = raw.tanh() if actor.squashed else raw
            assert_close(out["continuous"], sent(actor, raw), **CLOSE)
        one_hots = []
        for index, logits in enumerate(distribution.logits):
            choice = (logits + gumbel.split(actions.branches, 1)[index]).argmax(1)
            assert torch.equal(out["discrete"][:, index], choice)
            one_hots.append(torch.eye(logits.shape[1])[choice])
        assert_close(out["actions"], torch.cat([learned, *one_hots], 1), **CLOSE)
        assert_close(out["log_probs"], distribution.log_probs(torch.cat([raw, *one_hots], 1)), **CLOSE)
        assert_close(out["entropy"], distribution.entropy(), **CLOSE)
        if actor.memory_size:
            assert_close(out["recurrent_out"], after, **CLOSE)


@pytest.mark.parametrize("squashed", [False, True])
def test_unity_samples_follow_the_distribution(squashed):
    actor = random_actor(behavior(vector(3), continuous=2, branches=(4, 2)), NetworkSettings(hidden_units=8), squashed)
    observed, allowed = [torch.randn(1, 3).expand(20_000, 3)], torch.tensor([[1.0, 0, 1, 1, 1, 1]]).expand(20_000, 6)
    out = run_model(unity_model(actor), {"obs_0": observed[0], "action_masks": allowed})
    with torch.no_grad():
        distribution = actor(observed, allowed)
        learned, _ = distribution.sample_continuous()
    quantiles = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])
    expected = (learned if squashed else sent(actor, learned)).quantile(quantiles, 0)
    assert_close(out["continuous_actions"].quantile(quantiles, 0), expected, atol=0.06, rtol=0)
    for choices, probabilities in zip(out["discrete_actions"].T, distribution.probabilities):
        assert_close(choices.bincount() / 20_000, probabilities[0], atol=0.02, rtol=0)
    assert not (out["discrete_actions"][:, 0] == 1).any()


@pytest.mark.parametrize("export", [unity_model, acting_model])
def test_equal_weights_give_equal_bytes(export):
    for seed in range(5):
        assert export(draw_actor(seed)) == export(draw_actor(seed))


def test_a_later_update_does_not_reach_an_earlier_export():
    actor = draw_actor(0)
    before = acting_model(actor)
    with torch.no_grad():
        next(actor.parameters()).add_(1)
    assert before == acting_model(draw_actor(0)) != acting_model(actor)


@pytest.mark.parametrize(
    ("name", "spec", "settings"),
    [
        ("3DBall", behavior(vector(8), continuous=2), {"normalize": True}),
        ("Basic", behavior(vector(20), branches=(3,)), {}),
        ("Hallway", behavior(vector(105), vector(3), branches=(5,)), {"memory": memory(128)}),
        ("Sorter", behavior(entities(20, 23), vector(10), vector(8), branches=(3, 3, 3)), {}),
        ("PushBlockCollab", behavior(image(6, 20, 20), vector(10), branches=(7,)), {}),
        ("hybrid0vis8vec_2c_2_3d_v2_0", behavior(vector(8), continuous=2, branches=(2, 3)), {"memory": memory(128)}),
    ],
)
def test_the_form_is_that_of_unitys_own_models(corpus, name, spec, settings):
    models = (
        (corpus / "models" / f"{name}.onnx").read_bytes(),
        unity_model(random_actor(spec, NetworkSettings(**settings))),
    )
    theirs, ours = (onnx.load_model_from_string(data) for data in models)
    assert list(ours.graph.input) == list(theirs.graph.input)
    assert ours.opset_import[0].version == theirs.opset_import[0].version
    later_additions = {"Identity", "ArgMax"}  # the older of these models have no deterministic outputs
    assert {n.op_type for n in ours.graph.node} <= {n.op_type for n in theirs.graph.node} | later_additions
    feed = unity_feed(observations(spec, 3), masks(spec, 3), torch.zeros(3, 128))
    expected, actual = (run_model(data, feed) for data in models)
    assert all(name.startswith("deterministic_") for name in actual.keys() - expected.keys())
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape)
        if name.endswith(("_shape", "_size", "_number")):
            assert torch.equal(actual[name], value)
