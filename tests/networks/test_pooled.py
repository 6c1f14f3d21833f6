"""The `pooled` encoder: what it sees, its export, growing it, and when `init` picks it."""

import numpy as np
import onnx
import pytest
import torch
from torch.testing import assert_close

from paceline.cli.main import main
from paceline.export.inspection import inspect_model
from paceline.export.models import unity_model
from paceline.export.patterns import find_limitations, find_unproven
from paceline.inference.playback import Policy
from paceline.networks.encoders.pooled import MATCH_SCALE, PooledEncoder
from paceline.settings import NetworkSettings
from paceline.settings.reader import read_settings
from paceline.settings.suggestions import suggests_pooling
from paceline_envs.errors import PacelineError
from support.growing import grown, trained
from support.networks import behavior, image, observations, random_actor, vector

POOLED = {"vis_encode_type": "pooled", "hidden_units": 8}


@torch.no_grad()
def finding_pairs(encoder):
    """Its first output is above 0 if a cell of the second plane lies two below one of the first."""
    for parameter in encoder.parameters():
        parameter.zero_()
    encoder.cells.weight[0, 0, 1, 1] = encoder.cells.weight[1, 1, 1, 1] = 1
    encoder.patterns.weight[0, 0, 2, 2] = encoder.patterns.weight[0, 1, 4, 2] = 1
    encoder.patterns.bias[0] = -1
    encoder.of_matches.weight[0] = 1 / MATCH_SCALE
    return encoder


def test_what_is_learned_at_one_place_holds_at_the_others():
    encoder = finding_pairs(PooledEncoder(image(2, 8, 8), 4))
    grids = torch.zeros(4, 2, 8, 8)
    for grid, (row, column, gap) in zip(grids, [(0, 0, 2), (5, 7, 2), (3, 4, 2), (3, 4, 3)]):
        grid[0, row, column] = grid[1, row + gap, column] = 1
    assert encoder(grids)[:, 0].tolist() == pytest.approx([1, 1, 1, 0])


@pytest.mark.parametrize("sides", [(3, 3), (6, 7), (7, 6), (5, 12), (3, 40), (47, 3), (4, 35)])
def test_a_match_is_found_in_every_cell_of_an_oblong_grid(sides):
    encoder = finding_pairs(PooledEncoder(image(2, *sides), 4))
    encoder.patterns.bias.data.zero_()
    grids = torch.zeros(sides[0] * sides[1], 2, *sides)
    grids[:, 0] = torch.eye(len(grids)).view(-1, *sides)
    assert (encoder(grids)[:, 0] > 0.99).all()


def test_a_grid_can_be_too_small():
    with pytest.raises(PacelineError, match="'pooled' needs at least 3x3"):
        PooledEncoder(image(2, 2, 9), 4)


@pytest.mark.parametrize("sensor", [image(4, 10, 10), image(1, 6, 7, as_bytes=True), image(3, 14, 3)])
def test_its_model_agrees_with_torch_and_suits_every_package(sensor):
    actor = random_actor(behavior(vector(2), sensor, continuous=3), NetworkSettings(**POOLED))
    data, seen = unity_model(actor), observations(actor.spec, 5)
    model = onnx.load_model_from_string(data)
    assert inspect_model(model).faults == find_limitations(model) == find_unproven(model) == []
    floats = [(each / 255 if each.dtype == torch.uint8 else each).numpy() for each in seen]
    expected = actor(seen, torch.ones(5, 0)).gaussian.mean.detach().clamp(-3, 3) / 3
    assert np.allclose(Policy(data, deterministic=True).act(floats).continuous, expected, atol=1e-4)


@pytest.mark.parametrize("trainer_type", ["ppo", "poca", "sac"])
def test_it_keeps_its_skill_beside_a_new_plane_sensor_and_width(trainer_type):
    block = {"trainer_type": trainer_type, "network_settings": POOLED}
    old = trained(behavior(image(2, 4, 5), branches=(5,)), block)
    spec = behavior(image(3, 4, 5), vector(3), branches=(5,))
    new, _ = grown(old, spec, block | {"network_settings": POOLED | {"hidden_units": 16}})
    (grids, extra), allowed = observations(spec, 6), torch.ones(6, 5)
    assert_close(new.actor([grids, extra], allowed).logits, old.actor([grids[:, :2]], allowed).logits)


def test_a_larger_grid_keeps_the_filters():
    block = {"trainer_type": "ppo", "network_settings": POOLED}
    old = trained(behavior(image(2, 4, 5), branches=(5,)), block)
    new, transfer = grown(old, behavior(image(2, 8, 8), branches=(5,)), block)
    before, after = (each.actor.body.encoder.encoders[0] for each in (old, new))
    assert_close((after.cells.weight, after.patterns.weight), (before.cells.weight, before.patterns.weight))
    assert "5x4 to 8x8 pixels" in str(transfer.changes)


def test_it_is_suggested_for_small_grids_whose_reward_random_play_finds():
    small, large = behavior(image(9, 12, 12), vector(4)), behavior(image(1, 13, 12))
    assert suggests_pooling(small, ["grid"], reward_is_hidden=False)
    assert not suggests_pooling(small, ["grid"], reward_is_hidden=True)
    assert not suggests_pooling(small, ["board"], reward_is_hidden=False)
    assert not suggests_pooling(large, ["grid"], reward_is_hidden=False)


def test_what_init_writes_learns_and_resumes(tmp_path):
    config, game = tmp_path / "config.yaml", ["--env", "python:support.lock_game:Lock", "--env-args", "rooms=3"]
    assert main(["init", str(config), "--steps", "200", *game]) == 0
    assert read_settings(config).behaviors["Lock"].network_settings.vis_encode_type == "pooled"
    learn = ["learn", str(config), "--results-dir", str(tmp_path), "--seed", "1", "--set"]
    assert main([*learn, "behaviors.Lock.max_steps=5000"]) == 0
    assert main([*learn, "behaviors.Lock.max_steps=6000", "--resume"]) == 0
    rooms = np.eye(16, dtype=np.float32)[:3].reshape(-1, 1, 4, 4)
    chosen = Policy(tmp_path / "ppo" / "Lock.onnx", deterministic=True).act([rooms]).discrete.ravel()
    assert chosen.tolist() == np.random.default_rng(0).integers(3, size=3).tolist()
