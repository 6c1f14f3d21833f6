"""After a pure addition, every network gives what it gave before, whatever the new inputs hold."""

import copy

import numpy as np
import pytest
import torch

from paceline.export.inspection import inspect_model
from paceline.export.models import unity_model
from paceline.networks.critics import GroupCritic, ValueHeads
from paceline_envs.specs import ActionSpec, BehaviorSpec, SensorSpec
from support.growing import grown, trained, wear_in
from support.networks import observations, run_model, unity_feed

ROWS = 8  # two sequences of four


class Game:
    """Sensors and actions as plain numbers, so that the test says by itself where each old value goes."""

    def __init__(self, rng):
        self.rng, self.sensors = rng, {}
        for kind in ["vector", *rng.choice(["vector", "goal", "image", "entities"], rng.integers(3))]:
            self.add_sensor(kind)
        self.branches = [self.number(2, 4) for _ in range(rng.integers(3))]
        self.continuous = self.number(0 if self.branches else 1, 2)
        self.block = {
            "trainer_type": str(rng.choice(["ppo", "poca", "sac"])),
            "hyperparameters": {},
            "reward_signals": {"extrinsic": {}},
            "network_settings": {
                "hidden_units": [4 * self.number(2, 4) for _ in range(self.number(1, 3))],
                "normalize": self.chance(),
                "vis_encode_type": str(rng.choice(["simple", "fully_connected", "resnet"])),
                "memory": {"memory_size": 8, "sequence_length": 4} if self.chance(0.3) else None,
            },
        }
        if self.block["trainer_type"] != "poca" and self.chance(0.3):
            self.block["hyperparameters"] = {"critic_layer_norm": True, "normalize_critic_inputs": True}
        elif self.block["trainer_type"] == "ppo":
            self.block["hyperparameters"] = {"shared_critic": self.chance(0.3)}

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def add_sensor(self, kind):
        self.sensors[f"{kind}{len(self.sensors)}"] = {"kind": kind, "size": self.number(1, 3), "frames": 1, "slots": 3}

    def changed(self):
        new = copy.deepcopy(self)
        new.rng, network = self.rng, new.block["network_settings"]
        for sensor in new.sensors.values():
            sensor["size"] += self.number(0, 2)
            sensor["slots"] += self.number(0, 2)
            sensor["frames"] += self.number(0, 1) * (sensor["kind"] != "entities")
        for kind in self.rng.choice(["vector", "goal", "image", "entities"], self.rng.integers(3)):
            new.add_sensor(kind)
        new.sensors = {name: new.sensors[name] for name in map(str, self.rng.permutation(list(new.sensors)))}
        new.continuous += self.number(0, 1)
        new.branches = [size + self.number(0, 1) for size in self.branches] + [
            9 + 2 * len(self.branches)
        ] * self.chance()
        widths = [width * self.number(1, 2) for width in network["hidden_units"]]
        if self.block["hyperparameters"].get("critic_layer_norm") is None:
            widths = [width + self.number(0, 3) for width in widths]
        if len(widths) > 1 or not any(sensor["kind"] == "goal" for sensor in self.sensors.values()):
            widths = [
                max(widths) if self.block["hyperparameters"].get("critic_layer_norm") is None else w for w in widths
            ]
            widths += [max(widths)] * self.number(0, 2) * (len(set(widths)) == 1)
        network["hidden_units"] = widths
        if network["memory"] or self.chance():
            size = (network["memory"] or {"memory_size": 4})["memory_size"] + 2 * self.number(0, 2)
            network["memory"] = {"memory_size": size, "sequence_length": 4}
        return new

    @property
    def spec(self):
        specs = []
        for name, sensor in self.sensors.items():
            kind, size, frames = sensor["kind"], sensor["size"], sensor["frames"]
            shape = {"image": (size * frames, 20, 20), "entities": (sensor["slots"], size)}.get(kind, (size * frames,))
            name = f"StackingSensor_size{frames}_" * (frames > 1) + f"{name}_size{size}"
            specs.append(SensorSpec(name, shape, "vector" if kind == "goal" else kind, goal=kind == "goal"))
        return BehaviorSpec(tuple(specs), ActionSpec(self.continuous, tuple(self.branches)))

    def containing(self, old, seen):
        """Observations with the old ones in their places, noise elsewhere, and no new entity."""
        made, seen = observations(self.spec, ROWS), dict(zip(old.sensors, seen))
        for rows, (name, sensor) in zip(made, self.sensors.items()):
            before = old.sensors.get(name)
            if sensor["kind"] == "entities" and any(each["kind"] == "entities" for each in old.sensors.values()):
                rows.zero_()
                if before:
                    rows[:, : before["slots"], : before["size"]] = seen[name]
            elif before:
                frames = rows.unflatten(1, (sensor["frames"], -1))
                frames[:, -before["frames"] :, : before["size"]] = seen[name].unflatten(1, (before["frames"], -1))
        return made

    def old_choices(self, old):
        starts = np.cumsum([0, *self.branches])
        return [start + choice for start, size in zip(starts, old.branches) for choice in range(size)]


def outputs(algorithm, seen, continuous, old_continuous, old_choices):
    """Of every network, the part that the old one had too."""
    actor, found = algorithm.actor, {}
    features, _ = actor.body(seen, memory=torch.zeros(2, actor.memory_size))
    if old_continuous:
        gaussian = actor.continuous(features)
        found |= {"mean": gaussian.mean[:, :old_continuous], "sigma": gaussian.sigma[:, :old_continuous]}
    if old_choices:
        found["logits"] = actor.discrete.logits(features)[:, old_choices]
    for name in {"critic", "value", "target", "q1", "q2"} & algorithm.parts().keys():
        critic = algorithm.parts()[name]
        if isinstance(critic, ValueHeads):
            found[name] = critic(features)
        elif isinstance(critic, GroupCritic):
            encoded = critic.encode([torch.stack([rows, rows.flip(0)], 1) for rows in seen])
            choices = torch.zeros(ROWS, algorithm.spec.actions.choices)
            choices[:, old_choices[:1]] = 1
            actions = torch.cat([continuous, choices], 1)[:, None].expand(-1, 2, -1)
            memory, present = torch.zeros(2, critic.memory_size), torch.ones(ROWS, 2)
            found[name] = (
                critic.baseline(encoded, actions, present, memory)[0] + critic.value(encoded, present, memory)[0]
            )
        else:
            values, _ = critic(seen, continuous if name[0] == "q" else None, torch.zeros(2, critic.memory_size))
            found[name] = values[:, :, (old_choices or [0]) if name[0] == "q" else [0]]
    return found


@pytest.mark.parametrize("seed", range(60))
def test_outputs_agree_after_two_days_of_additions(seed):
    old_game = Game(np.random.default_rng(seed))
    old = trained(old_game.spec, old_game.block, seed)
    for _ in range(2):
        game = old_game.changed()
        new, transfer = grown(old, game.spec, game.block)
        assert not [change for change in transfer.changes if change.costs_skill]
        seen, actions, count = (
            observations(old_game.spec, ROWS),
            torch.randn(ROWS, game.continuous),
            old_game.continuous,
        )
        with torch.no_grad():
            before = outputs(old, seen, actions[:, :count], count, old_game.old_choices(old_game))
            after = outputs(new, game.containing(old_game, seen), actions, count, game.old_choices(old_game))
        torch.testing.assert_close(after, before, atol=1e-5, rtol=1e-5)
        wear_in(new)
        old, old_game = new, game


@pytest.mark.parametrize("seed", range(8))
def test_a_grown_actor_exports_a_sound_model_that_computes_the_same(seed):
    import onnx

    old_game = Game(np.random.default_rng(seed))
    game = old_game.changed().changed()
    new, _ = grown(trained(old_game.spec, old_game.block, seed), game.spec, game.block)
    wear_in(new)
    actor, seen, allowed = new.actor, observations(game.spec, ROWS), torch.ones(ROWS, game.spec.actions.choices)
    memory, model = torch.randn(ROWS, actor.memory_size), unity_model(actor)
    assert not inspect_model(onnx.load_model_from_string(model)).faults
    played, policy = run_model(model, unity_feed(seen, allowed, memory)), actor(seen, allowed, memory)
    if game.continuous:
        sent = policy.gaussian.mean.tanh() if actor.squashed else policy.gaussian.mean.clamp(-3, 3) / 3
        torch.testing.assert_close(played["deterministic_continuous_actions"], sent, atol=1e-4, rtol=1e-4)
    if game.branches:
        assert played["deterministic_discrete_actions"].T.tolist() == [
            each.argmax(1).tolist() for each in policy.logits
        ]


def test_every_new_weight_can_learn():
    """Zeros in the wrong places would leave added layers, units or memory dead for good."""
    spec = BehaviorSpec((SensorSpec("v", (3,)),), ActionSpec(2))
    old = trained(spec, {"network_settings": {"hidden_units": 8, "num_layers": 1}})
    network = {"hidden_units": 12, "num_layers": 3, "memory": {"memory_size": 8, "sequence_length": 4}}
    bigger = BehaviorSpec((SensorSpec("v", (5,)),), ActionSpec(3))
    actor = grown(old, bigger, {"network_settings": network})[0].actor
    start, optimizer = copy.deepcopy(actor.state_dict()), torch.optim.SGD(actor.parameters(), 0.1)
    for _ in range(4):
        optimizer.zero_grad()
        policy = actor(observations(bigger, ROWS), torch.ones(ROWS, 0), torch.zeros(2, 8))
        (-policy.log_probs(torch.randn(ROWS, 3)).mean()).backward()
        optimizer.step()
    moved = {name: float((value != start[name]).float().mean()) for name, value in actor.state_dict().items()}
    assert min(moved.values()) > 0.9, moved
