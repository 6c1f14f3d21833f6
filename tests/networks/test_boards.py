"""The `lines` encoder, and how its scores reach the choices."""

import pytest
import torch
from torch.testing import assert_close

from paceline.networks.actor import Actor
from paceline.networks.encoders.boards import PACE, LineEncoder
from paceline.settings import NetworkSettings
from paceline_envs.errors import PacelineError
from support.growing import grown, trained
from support.networks import behavior, image, observations, vector

LINES = {"vis_encode_type": "lines", "hidden_units": 8}


@torch.no_grad()
def finding_fourth_cells(encoder):
    """One filter fires where the next three cells of a line are taken, and a cell's score is how often it did."""
    for parameter in encoder.parameters():
        parameter.zero_()
    encoder.lines.weight[0, 4:7] = 100 / PACE
    encoder.lines.bias[0] = -200 / PACE
    encoder.mix.weight[0, 0] = encoder.score.weight[0, 0] = 1 / PACE
    return encoder


@pytest.mark.parametrize("step", [(0, 1), (1, 0), (1, 1), (1, -1)])
@pytest.mark.parametrize("start", [(0, 3), (2, 3)])
def test_what_is_learned_about_one_line_holds_for_every_place_and_direction(start, step):
    board = torch.zeros(1, 1, 6, 7)
    for distance in 1, 2, 3:
        board[0, 0, start[0] + distance * step[0], start[1] + distance * step[1]] = 1
    scores = finding_fourth_cells(LineEncoder(image(1, 6, 7), 4))(board)[0, 4:].view(6, 7)
    assert (scores > 50).nonzero().tolist() == [list(start)]


def test_a_cell_votes_for_the_choice_that_names_it_or_its_row_or_column():
    branches = (42, 43, 7, 6, 5)
    actor = Actor(behavior(vector(2), image(1, 6, 7), branches=branches), NetworkSettings(**LINES))
    finding_fourth_cells(actor.body.boards[1])
    board = torch.zeros(1, 1, 6, 7)
    board[0, 0, 4, 3:6] = 1
    chances = actor([torch.zeros(1, 2), board], torch.ones(1, sum(branches))).probabilities
    assert [int(each.argmax()) for each in chances[:4]] == [30, 30, 2, 4]
    assert all(each.max() > 0.99 for each in chances[:4])


def test_a_board_can_be_too_small():
    with pytest.raises(PacelineError, match="'lines' needs at least 3x3"):
        LineEncoder(image(2, 2, 9), 4)


@pytest.mark.parametrize("trainer_type", ["ppo", "poca", "sac"])
def test_a_board_keeps_its_skill_beside_a_new_plane_sensor_and_memory(trainer_type):
    block = {"trainer_type": trainer_type, "network_settings": LINES}
    old = trained(behavior(image(2, 4, 5), branches=(5,)), block)
    spec = behavior(image(3, 4, 5), vector(3), branches=(5,))
    wider = LINES | {"hidden_units": 16, "memory": {"memory_size": 8, "sequence_length": 1}}
    new, _ = grown(old, spec, block | {"network_settings": wider})
    board, extra = observations(spec, 6)
    allowed = torch.ones(6, 5)
    before = old.actor([board[:, :2]], allowed).probabilities[0]
    assert_close(new.actor([board, extra], allowed, torch.randn(6, 8)).probabilities[0], before)


def test_a_larger_board_keeps_the_filters_and_their_votes():
    block = {"trainer_type": "ppo", "network_settings": LINES}
    old = trained(behavior(image(1, 6, 7), branches=(7,)), block)
    finding_fourth_cells(old.actor.body.boards[0])
    new, _ = grown(old, behavior(image(1, 7, 8), branches=(8,)), block)
    board = torch.zeros(1, 1, 7, 8)
    board[0, 0, 6, 3:6] = 1
    assert new.actor([board], torch.ones(1, 8)).probabilities[0][0, 2] > 0.99


def test_a_run_keeps_the_layers_that_its_recipes_once_built_until_the_config_names_others():
    spec = behavior(image(2, 4, 5), branches=(5,))
    block = {"trainer_type": "ppo", "recipe": ["efficient", "board", "self_play", "tactics"]}
    old = trained(spec, block | {"network_settings": {"vis_encode_type": "board", "num_layers": 2}})
    _, transfer = grown(old, spec, block)
    assert transfer.whole and "vis_encode_type: board. The run was trained with that" in str(transfer.changes)
    new, transfer = grown(old, spec, block | {"network_settings": {"vis_encode_type": "lines"}})
    assert new.actor.body.boards and not transfer.whole
