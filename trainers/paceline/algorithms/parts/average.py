"""A running average of the actor's weights, which is exported in its place (Polyak and Juditsky 1992).

Each update follows a few hundred steps, so it adds noise to the weights as well as skill. A short average cancels
much of that noise. Opponents circle round an equilibrium, and a long average is near it.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from paceline.networks.actor import Actor
from paceline.networks.own.modules import share_frozen


class Span(NamedTuple):
    """About how many of the latest updates are averaged."""

    share: float  # of the updates so far, since early weights are soon outdated
    most: int


SHORT = Span(1 / 10, 24)
LONG = Span(1 / 4, 1000)  # several circles


class AverageActor:
    """Until the first update it is the actor itself, which loading and calibration may still change."""

    def __init__(self, actor: Actor, span: Span) -> None:
        self.latest = actor
        self.span = span
        self.averaged = copy.deepcopy(actor)
        share_frozen([actor, self.averaged])
        self.averaged.requires_grad_(False)
        self.updates = 0

    @property
    def actor(self) -> Actor:
        return self.averaged if self.updates else self.latest

    @torch.no_grad()
    def follow(self) -> None:
        """Call after each update. The normalisers are averaged too, so that they fit the weights."""
        self.updates += 1
        rate = 1 / min(max(self.span.share * self.updates, 1), self.span.most)
        for mean, latest in zip(self.averaged.state_dict().values(), self.latest.state_dict().values()):
            if mean.data_ptr() != latest.data_ptr():
                mean.copy_(mean.lerp(latest, rate) if mean.is_floating_point() else latest)

    def restart(self) -> None:
        self.updates = 0

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.actor.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.averaged.load_state_dict(state["weights"])
        self.updates = state["updates"]
