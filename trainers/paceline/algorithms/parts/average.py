"""A running average of the actor's weights. Opponents circle round an equilibrium, and the average is near it."""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from paceline.networks.actor import Actor

RECENCY = 4  # the average lags the actor by about a fifth of the updates so far, which spans several circles
MOST_UPDATES = 4000  # a longer run's average follows as fast as at this many


class AverageActor:
    """Until the first update it is the actor itself, which loading and calibration may still change."""

    def __init__(self, actor: Actor) -> None:
        self.latest = actor
        self.averaged = copy.deepcopy(actor).requires_grad_(False)
        self.updates = 0

    @property
    def actor(self) -> Actor:
        return self.averaged if self.updates else self.latest

    @torch.no_grad()
    def follow(self) -> None:
        """Call after each update. The normalisers are averaged too, so that they fit the weights."""
        self.updates += 1
        rate = min(1.0, RECENCY / min(self.updates, MOST_UPDATES))
        for mean, latest in zip(self.averaged.state_dict().values(), self.latest.state_dict().values()):
            mean.copy_(mean.lerp(latest, rate) if mean.is_floating_point() else latest)

    def restart(self) -> None:
        self.updates = 0

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.actor.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.averaged.load_state_dict(state["weights"])
        self.updates = state["updates"]
