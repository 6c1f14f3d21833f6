"""Layers and passes that have a faster form give the plain form's values and gradients, recorded or not."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from paceline.acceleration.backend import Backend
from paceline.networks import goals, packing
from paceline.networks.encoders.attention import Attention
from paceline.networks.encoders.images import ImageEncoder
from paceline.networks.memory import LEAST_FUSED_STEPS, Memory
from support.networks import image
from support.trajectories import Script, build, experience_of, spec_with


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(module, fast, plain, batches, replayed=2):
    """Both are functions of a batch and of the module's weights. The first step is torch's, and the rest replays."""

    def loss(outputs):
        return (outputs * torch.linspace(-1, 2, outputs.numel()).view(outputs.shape)).sum()

    backend = Backend()
    optimizer = backend.optimizer(module.parameters(), 1e-3)
    step = backend.gradient_step(lambda batch: ([loss(fast(batch))], {}), [optimizer])
    for batch in batches:
        outputs = plain(batch)
        assert_close(fast(batch), outputs, rtol=1e-4, atol=1e-5)
        expected = list(torch.autograd.grad(loss(outputs), optimizer.parameters))
        with torch.no_grad():  # which must make no difference to a step
            step(batch)
        assert_close(optimizer.gradients, expected, rtol=1e-3, atol=1e-5 * max(each.abs().max() for each in expected))
    assert step.replayed == replayed


@pytest.mark.parametrize("reads_cells", [False, True])
@pytest.mark.parametrize("steps", [1, 5, LEAST_FUSED_STEPS])
def test_sequences_are_remembered_as_by_a_cell_that_steps(steps, reads_cells):
    first, memory, cell = nn.Linear(2, 3), Memory(3, 8), nn.LSTMCell(3, 4)
    for name, weight in memory.named_parameters():
        setattr(cell, name, weight)

    def fast(batch):
        features, memories = memory(first(batch[0]).flatten(0, 1), batch[1])
        return memories if reads_cells else features

    def plain(batch):
        states = [batch[1].chunk(2, 1)]
        for rows in first(batch[0]).unbind(1):
            states.append(cell(rows, states[-1]))
        memories = torch.stack([torch.cat(state, 1) for state in states[1:]], 1).flatten(0, 1)
        return memories if reads_cells else memories[:, :4]

    batches = [(torch.randn(3, steps, 2), torch.randn(3, 8)) for _ in range(3)]
    assert_same(nn.ModuleList([first, memory]), fast, plain, batches)


def test_gradients_reach_the_starting_memory():
    inputs = [torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in ((6, 3), (2, 8))]
    assert torch.autograd.gradcheck(Memory(3, 8).double(), inputs)


@pytest.mark.parametrize(("kind", "as_bytes"), [("grid", False), ("board", True)])
def test_small_grids_are_encoded_as_by_a_convolution(kind, as_bytes):
    encoder = ImageEncoder(image(3, 6, 7), kind, 5)
    (stage,) = encoder.stages

    def plain(grids):
        maps = functional.conv2d(grids / 255 if as_bytes else grids, stage.weight, stage.bias)
        return functional.leaky_relu(encoder.dense(functional.leaky_relu(maps).flatten(1)))

    grids = torch.randint(256, (3, 4, 3, 6, 7), dtype=torch.uint8)
    assert encoder.is_small_grid
    assert_same(encoder, encoder, plain, grids if as_bytes else grids / 255)


def sets_of(real, count=4):
    """256 rows in sets, of which `real` are not padding, wherever they may lie."""
    return torch.randn(256 // count, count, 3), (torch.randperm(256) < real).float().view(-1, count)


def attention_both_ways(result):
    """`result(pool, rows)` with and without packing."""
    module = nn.ModuleList([nn.Linear(3, 8), Attention(8)])

    def fast(batch):
        return result(lambda rows: module[1](module[0](rows), batch[1]), batch[0])

    return module, fast, mock.patch.object(packing, "LEAST_PACKED_ROWS", 10**9)(fast)


@pytest.mark.parametrize("count", [4, 16])
def test_attention_skips_padding(count):
    batches = [sets_of(real, count) for real in (70, 79, 0)]
    assert len(packing.Packing(batches[0][1].flatten()).pack(torch.zeros(256))) == 80
    assert_same(*attention_both_ways(lambda pool, rows: pool(rows)), batches)


def test_a_gradient_penalty_passes_through_packed_rows():
    @torch.enable_grad()
    def slopes(pool, rows):
        rows = rows.detach().requires_grad_()
        return torch.autograd.grad(pool(rows).sigmoid().sum(), rows, create_graph=True)[0].square()

    assert_same(*attention_both_ways(slopes), [sets_of(70) for _ in range(3)])


@pytest.mark.parametrize(
    ("reals", "replayed"),
    [
        ([70] * 6 + [80, 70, 256, 70], 7),  # now and then, so those batches run in torch
        ([70] + [120] * 7, 2),  # four times, and the step is recorded with more room
        ([70] + [256] * 6 + [70], 2),  # and without packing
    ],
)
def test_batches_may_outgrow_a_recording(reals, replayed, caplog):
    assert_same(*attention_both_ways(lambda pool, rows: pool(rows)), [sets_of(real) for real in reals], replayed)
    assert not caplog.records


def test_room_is_kept_for_each_count_when_another_outgrows_its_own():
    module, fast, plain = attention_both_ways(lambda pool, rows: pool(rows))
    many, few = sets_of(120), sets_of(70)
    batches = [(many, few)] + [(few, many)] * 5 + [(many, many)] * 2
    assert_same(module, lambda pair: sum(map(fast, pair)), lambda pair: sum(map(plain, pair)), batches)


def test_each_goals_weights_are_generated_once():
    layer, known = goals.GoalLayer(5, 6, goal_size=2, units=16), torch.randn(32, 2)
    batches = [(torch.randn(32, 5), known[torch.randperm(32) % count]) for count in (3, 4, 1, 5, 32)]
    assert [packing.distinct_rows(goal, 4) is None for _, goal in batches] == [False, False, False, True, True]

    def fast(batch):
        return layer(*batch)

    assert_same(layer, fast, mock.patch.object(goals, "distinct_rows", lambda *_, most: None)(fast), batches)


def test_one_pass_gives_a_shared_critics_values_and_the_log_probabilities():
    spec = spec_with(1, (3,))
    ppo = build("ppo", spec, hyperparameters={"shared_critic": True})
    data = experience_of(ppo, Script(spec=spec).episode(4).episode(3, end="cut", start=50))
    values, log_probs = ppo.values_and_log_probs(data)
    assert_close(values, ppo.value_estimator(data)[0])
    assert_close(log_probs, ppo.current_log_probs(data.rows, ppo.sampler.cut(data)))
