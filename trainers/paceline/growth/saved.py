"""A behaviour as its checkpoint describes it, and its networks rebuilt from that."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from paceline.growth.plan import Blueprint
from paceline.networks.actor import Actor
from paceline.networks.critics import Critic, GroupCritic, ValueHeads
from paceline.networks.normalizer import Normalizers
from paceline.settings import InheritedShape, MemorySettings, NetworkSettings
from paceline_envs.specs import BehaviorSpec

VALUE_CRITICS, ACTION_CRITICS = ("critic", "value", "target"), ("q1", "q2")


class SavedBehavior:
    def __init__(self, state: Mapping[str, Any]) -> None:
        self.settings: dict[str, Any] = state["settings"]
        self.parts: dict[str, Any] = state["algorithm"]
        self.trainer_type: str = self.settings["trainer_type"]
        self.signals = list(self.settings["reward_signals"])
        plain = dict(self.settings["network_settings"])
        memory, shape = plain.pop("memory", None), InheritedShape(**state.get("inherited", {}))
        network = NetworkSettings(**plain, memory=MemorySettings(**memory) if memory else None, inherited=shape)
        shape.attention_units = (shape.attention_units or network.widths[0]) if self.trainer_type == "poca" else None
        self.blueprint = Blueprint(BehaviorSpec.from_dict(state["spec"]), network)

    def hyperparameter(self, key: str) -> Any:
        """One that the checkpoint lacks was off."""
        return self.settings["hyperparameters"].get(key, False)

    def actor(self, weights: Mapping[str, Tensor] | None = None) -> Actor:
        weights = weights or self.parts["actor"]
        with torch.random.fork_rng([]):  # a seeded run's draws must not depend on this
            actor = Actor(*self.blueprint, squashed="continuous.log_sigma.weight" in weights)
        actor.load_state_dict(weights)
        return actor

    def networks(self) -> dict[str, nn.Module]:
        """The actor and the critics of a built-in algorithm, by their names in the checkpoint."""
        actor = self.actor()
        names = (*VALUE_CRITICS, *ACTION_CRITICS) if self.trainer_type in ("ppo", "poca", "sac") else ()
        return {"actor": actor} | {name: self._critic(name, actor) for name in names if name in self.parts}

    def _critic(self, name: str, actor: Actor) -> nn.Module:
        (spec, network), weights, signals = self.blueprint, self.parts[name], len(self.signals)
        normalizers = Normalizers(spec.sensors, enabled=any("normalizers." in key for key in weights))
        actions = (spec.actions.continuous, max(1, spec.actions.choices)) if name in ACTION_CRITICS else (0, 1)
        critic: nn.Module
        if self.trainer_type == "poca":
            critic = GroupCritic(spec, network, signals, normalizers)
        elif self.hyperparameter("shared_critic"):
            critic = ValueHeads(actor.body.output_size, signals)
        else:
            critic = Critic(
                spec.sensors, network, signals, normalizers, *actions, self.hyperparameter("critic_layer_norm")
            )
        critic.load_state_dict(weights)
        return critic
