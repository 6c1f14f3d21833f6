"""Growing an actor: its body, and then its action heads."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from paceline.growth.backbones import grow_backbone
from paceline.growth.layers import Sources, graft, graft_linear
from paceline.growth.plan import GrowthPlan
from paceline.growth.sensors import NEW
from paceline.networks.actor import Actor
from paceline.networks.heads import LOG_SIGMA_RANGE, BranchHead, GaussianHead

NEW_CHOICE_CHANCE = 0.02  # of a branch's new choices together: often enough to be learned, seldom enough to do no harm
NEW_ACTION_SPREAD = 0.15  # of a new continuous action, as the game gets it
# The game gets `clip(u / 3)` from PPO and `tanh(x)` from SAC. These are closest over -1..1 when x is this times u.
SQUASHING = 0.42
PROBES = 256


@torch.no_grad()
def grow_actor(actor: Actor, old: Actor, plan: GrowthPlan) -> None:
    """The normalisers must be in place, since the first layer is fitted to them."""
    features = grow_backbone(actor.body, old.body, plan)
    if features is None:
        return
    if actor.continuous:
        _grow_gaussian(actor.continuous, old, features, plan)
    if actor.discrete:
        _grow_branches(actor.discrete, old.discrete, features, plan)
    before = {index: old.body.boards.get(match.old) for index, match in plan.sensors.items()}
    resized = [at for at, board in actor.body.boards.items() if (was := before.get(at)) and was.sides != board.sides]
    actor.link_cells_to_choices(resized)


def _grow_gaussian(head: GaussianHead, old_actor: Actor, features: Sources, plan: GrowthPlan) -> None:
    old = old_actor.continuous
    squashed = isinstance(head.log_sigma, nn.Linear)
    rows = Sources.of(plan.actions.continuous, plan.old.spec.actions.continuous).origin
    kept = rows != NEW
    factor = 1.0
    if squashed != old_actor.squashed:
        factor = SQUASHING if squashed else 1 / SQUASHING
    log_sigmas = head.log_sigma.bias if isinstance(head.log_sigma, nn.Linear) else head.log_sigma[0]
    for parameter in head.parameters():
        parameter.zero_()
    log_sigmas.fill_(math.log(NEW_ACTION_SPREAD * (1 if squashed else 3)))
    if old is None:
        return
    graft(head.mean.weight, head.mean.bias, old.mean.weight * factor, old.mean.bias * factor, rows, features)
    if isinstance(head.log_sigma, nn.Linear) and isinstance(old.log_sigma, nn.Linear):
        graft(head.log_sigma.weight, head.log_sigma.bias, old.log_sigma.weight, old.log_sigma.bias, rows, features)
    else:
        log_sigmas[kept] = _usual_log_sigmas(old_actor)[rows[kept]] + math.log(factor)


def _usual_log_sigmas(actor: Actor) -> Tensor:
    """SAC's depend on the observation, so they are taken over made-up ones around the normaliser's mean."""
    assert actor.continuous is not None
    if not isinstance(actor.continuous.log_sigma, nn.Linear):
        return actor.continuous.log_sigma[0]
    observations = [torch.rand(PROBES, *sensor.shape) for sensor in actor.spec.sensors]
    for index, sensor in enumerate(actor.spec.sensors):
        if sensor.kind == "vector":
            normalizer = actor.body.normalizers.by_sensor.get(index)
            values = 2 * observations[index] - 1
            observations[index] = normalizer.center + values / normalizer.scale if normalizer else values
    features, _ = actor.body(observations, memory=torch.zeros(PROBES, actor.memory_size))
    return cast(Tensor, actor.continuous.log_sigma(features).clamp(LOG_SIGMA_RANGE[0], 0).median(0).values)


def _grow_branches(head: BranchHead, old: BranchHead | None, features: Sources, plan: GrowthPlan) -> None:
    """A new choice starts below the mean of its branch's logits, which bounds its chance in every state."""
    rows = Sources.of(plan.actions.choices, plan.old.spec.actions.choices)
    if old:
        graft_linear(head.logits, old.logits, features, rows)
    sizes = list(head.branches)
    for weight, bias, new in zip(*(each.split(sizes) for each in (*head.logits.parameters(), rows.origin == NEW))):
        if new.all():  # in most games, choice 0 does nothing
            weight[0], bias[0], new[0] = 0, 0, False
        if new.any():
            weight[new] = weight[~new].mean(0)
            bias[new] = bias[~new].mean() + _log_odds(int(new.sum()))


@torch.no_grad()
def calibrate_new_choices(head: BranchHead, features: Tensor, choices: list[int]) -> None:
    """Raises them to their starting chance in these real states. A sure policy would otherwise never try them."""
    inputs = nn.functional.pad(features.double(), (0, 1), value=1.0)
    ridge = torch.eye(inputs.shape[1], dtype=torch.float64) * 0.01 * inputs.square().mean() * len(inputs)
    for rows, logits, old_total in _new_choices(head, features, choices):
        # A linear fit to the old choices' total keeps the chance even across states.
        gaps = (old_total - logits).double()
        fit = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ gaps)
        surplus = (inputs @ fit - gaps).logsumexp(0) - math.log(len(inputs))
        head.logits.weight[rows] += fit[:-1].T.float()
        head.logits.bias[rows] += (fit[-1] - surplus + _log_odds(len(rows))).float()


@torch.no_grad()
def raise_unlikely_choices(head: BranchHead, features: Tensor, choices: list[int]) -> bool:
    """Returns whether any had fallen below half of its starting chance."""
    raised = False
    for rows, logits, old_total in _new_choices(head, features, choices):
        shortfall = _log_odds(len(rows)) - ((logits - old_total).logsumexp(0) - math.log(len(features)))
        head.logits.bias[rows] += shortfall * (shortfall > math.log(2))
        raised |= bool((shortfall > math.log(2)).any())
    return raised


def _new_choices(head: BranchHead, features: Tensor, choices: list[int]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each branch that has some: their rows, their logits, and the log of the other choices' total."""
    logits = head.logits(features)
    new = torch.tensor(choices, dtype=torch.int64)
    for rows in torch.arange(sum(head.branches)).split(list(head.branches)):
        is_new = torch.isin(rows, new)
        if is_new.any() and not is_new.all():
            yield rows[is_new], logits[:, rows[is_new]], logits[:, rows[~is_new]].logsumexp(1, keepdim=True)


def _log_odds(new_choices: int) -> float:
    return math.log(NEW_CHOICE_CHANCE / (1 - NEW_CHOICE_CHANCE) / new_choices)
