import copy
import math

import pytest
import torch
from torch import nn

from paceline.acceleration import adam as adam_module
from paceline.acceleration.adam import Adam


@pytest.fixture(params=["host", "fused", "plain"])
def step(request, monkeypatch):
    """Each way of stepping. The two that accelerators use also run on CPU tensors."""
    if request.param == "plain":
        monkeypatch.setattr(adam_module, "FUSED_DEVICES", ())

    def take(optimizer, gradients):
        torch._foreach_copy_(optimizer.gradients, gradients)
        if request.param == "host":
            optimizer.step()
        else:
            optimizer._step_on_device(sum(each.square().sum() for each in gradients))

    return take


def random_gradients(module, scale=1.0):
    return [scale * torch.randn_like(each) for each in module.parameters()]


def by_hand(parameters, gradient_lists, rates, most=math.inf):
    values = [each.detach().double() for each in parameters]
    means, squares = ([torch.zeros_like(each) for each in values] for _ in range(2))
    for count, (gradients, rate) in enumerate(zip(gradient_lists, rates), 1):
        shrink = min(1, most / math.sqrt(sum(each.square().sum() for each in gradients)))
        for value, mean, square, gradient in zip(values, means, squares, gradients):
            mean.mul_(0.9).add_(0.1 * shrink * gradient)
            square.mul_(0.999).add_(0.001 * (shrink * gradient) ** 2)
            value -= rate * mean / (1 - 0.9**count) / ((square / (1 - 0.999**count)).sqrt() + 1e-8)
    return [each.float() for each in values]


@pytest.mark.parametrize("most", [None, 2.0])
def test_follows_the_formula_with_a_changing_rate(step, most):
    torch.manual_seed(0)
    layer = nn.Linear(5, 3)
    gradient_lists, rates = [random_gradients(layer, scale) for scale in (1, 0.01, 30, 1)], [0.1, 0.05, 0.02, 0.01]
    expected = by_hand(layer.parameters(), gradient_lists, rates, most or math.inf)
    optimizer = Adam(layer.parameters(), 1.0, most)
    for gradients, optimizer.learning_rate in zip(gradient_lists, rates):
        step(optimizer, gradients)
    torch.testing.assert_close(list(layer.parameters()), expected)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("most", [None, 2.0])
def test_a_non_finite_gradient_leaves_no_trace(step, poison, most):
    torch.manual_seed(0)
    layer = nn.Linear(5, 3)
    good, bad = [random_gradients(layer) for _ in range(2)], random_gradients(layer)
    bad[1][0] = poison
    expected = by_hand(layer.parameters(), good, [0.1, 0.1], most or math.inf)
    optimizer = Adam(layer.parameters(), 0.1, most)
    for gradients in (bad, good[0], bad, good[1]):
        step(optimizer, gradients)
    torch.testing.assert_close(list(layer.parameters()), expected)
    assert (optimizer.skipped, optimizer.state_dict()["step"]) == (2, 2)


def test_a_loaded_optimiser_carries_on_exactly(step):
    layer = nn.Linear(5, 3)
    optimizer = Adam(layer.parameters(), 0.1)
    step(optimizer, random_gradients(layer))
    twin, state, gradients = copy.deepcopy(layer), optimizer.state_dict(), random_gradients(layer)
    step(optimizer, gradients)
    resumed = Adam(twin.parameters(), 0.1)
    resumed.load_state_dict(state)
    step(resumed, gradients)
    assert torch.equal(layer.weight, twin.weight)


def test_the_last_parameters_can_have_their_own_rate(step):
    parameters = [nn.Parameter(torch.zeros(1)) for _ in range(3)]
    optimizer = Adam(parameters, 0.1)
    optimizer.last_rate = 2, 0.5
    step(optimizer, [torch.ones(1)] * 3)  # Adam's first step is as long as its rate
    assert [each.item() for each in parameters] == pytest.approx([-0.1, -0.5, -0.5], rel=1e-4)


def test_state_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="another shape"):
        Adam(nn.Linear(1, 3).parameters(), 0.1).load_state_dict(Adam(nn.Linear(1, 1).parameters(), 0.1).state_dict())


def test_two_optimisers_move_the_same_parameter(step):
    weight = nn.Parameter(torch.zeros(2))
    for optimizer in [Adam([weight], 0.1), Adam([weight, weight], 0.2)]:
        step(optimizer, [torch.ones(2)])
    assert weight.tolist() == pytest.approx([-0.3, -0.3], rel=1e-4)
