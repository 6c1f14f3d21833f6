"""What every algorithm has: an actor, reward signals, optional cloning, statistics and saved state."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import nn

from paceline.acceleration.backend import Backend
from paceline.algorithms.imitation.cloning import Cloning
from paceline.algorithms.imitation.rewarded_cloning import RewardedCloning
from paceline.algorithms.parts.auxiliary import AuxiliaryLearning
from paceline.algorithms.parts.average import AverageActor
from paceline.algorithms.parts.saving import CRITIC, Needs, Part
from paceline.algorithms.parts.schedules import Schedule
from paceline.algorithms.parts.value_estimator import block_rows
from paceline.data.buffers import step_bytes
from paceline.data.experience import Experience, Rows, read_trajectories
from paceline.limits.weights import LimitWeights
from paceline.networks.actor import Actor
from paceline.networks.layers import copy_to_cpu
from paceline.networks.normalizer import Normalizers
from paceline.networks.own.modules import share_frozen
from paceline.rewards.build import build_signals
from paceline.rewards.signal import RewardSignal, ScoresTrajectories, Transitions
from paceline.settings import BehaviorSettings, NetworkSettings
from paceline.tensor_trees import Tree
from paceline.workers.messages import Pace, TrajectoryBatch
from paceline_envs.specs import BehaviorSpec


class Algorithm:
    """A subclass defines `pace` and `learn`. Any attribute with a `state_dict` method is saved and restored."""

    squashed = False  # actions pass through tanh, and their deviation depends on the observation
    with_mates = False  # rows include each agent's group
    times_auxiliary = False  # `learn` calls `auxiliary` itself, on its own minibatches
    keeps_limits = False  # its policy climbs `limits.combine` of its signals' advantages or values
    fixed_keys: tuple[str, ...] = ()  # hyperparameters that shape its critics in a way that cannot be grown across

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, backend: Backend) -> None:
        self.spec = spec
        self.settings = settings
        self.backend = backend
        self.device = backend.device
        self.hyperparameters: Any = settings.hyperparameters
        network = settings.network_settings
        self.sequence_length = network.memory.sequence_length if network.memory else 1

        self.actor = Actor(spec, network, self.squashed).to(self.device)
        reward_signals = build_signals(settings.reward_signals, spec, self.squashed, backend)
        self.limits = LimitWeights(spec, settings, self.squashed, self.device)
        self.signals: list[RewardSignal] = [*reward_signals, *self.limits.signals.values()]
        self.gammas = torch.tensor([signal.gamma for signal in self.signals], device=self.device)
        self.ending = torch.tensor([float(signal.ends_with_episode) for signal in self.signals], device=self.device)
        self.cloning: Cloning | None = None
        if cloning := settings.behavioral_cloning:
            kind = RewardedCloning if cloning.use_rewards else Cloning
            self.cloning = kind(self.actor, settings, self.squashed, backend)
        self.auxiliary = AuxiliaryLearning(reward_signals, self.cloning, backend)
        critics = self.build_critics(self.actor, network, self.hyperparameters, len(self.signals))
        self.critics: dict[str, Any] = {name: critic.to(self.device) for name, critic in critics.items()}
        share_frozen([self.actor, *self.critics.values()])
        modules = nn.ModuleList([self.actor, *self.critics.values()]).modules()
        self.normalizers = [module for module in modules if isinstance(module, Normalizers)]

        self.average: AverageActor | None = None  # exported in place of the actor, if a subclass keeps one
        self.earlier_steps = 0  # that its networks trained for in the runs they came from; warm-ups count them too
        self.is_held = False  # its actor is a clone that may only change slowly for now
        self.stopping = threading.Event()  # once set, a long update should return early
        self.samples: dict[str, list[float]] = defaultdict(list)

    @classmethod
    def build_critics(
        cls, actor: Actor, network: NetworkSettings, hyperparameters: Any, signals: int
    ) -> dict[str, nn.Module]:
        """Its other networks, by the names that they are saved under. Training, growth, export and import call this."""
        return {}

    @property
    def sequences_per_minibatch(self) -> int:
        return max(1, int(self.hyperparameters.batch_size) // self.sequence_length)

    @property
    def step_bytes(self) -> int:
        return step_bytes(self.spec, self.actor.memory_size)

    def pace(self, repeatable: bool) -> Pace:
        """For all workers together. When `repeatable`, a new policy takes effect only after the whole lag."""
        raise NotImplementedError

    def learn(self, experience: Experience, step: int) -> bool:
        """Take in fresh experience that has brought the behaviour to `step`. Returns whether the actor changed."""
        raise NotImplementedError

    def inherit(self, steps_left: int) -> None:
        """Called after `load_state_dict` when the weights come from another run, or from the game as it was."""

    def resume(self, step: int, replay: dict[str, Any] | None) -> None:
        """Called after `load_state_dict` when a run carries on, with what `replay_state` last returned."""

    def buffer_bytes(self) -> int:
        """About how much memory its experience will take."""
        return 0

    def replay_state(self) -> dict[str, Any] | None:
        """Experience to keep beside the checkpoint."""
        return None

    def process_trajectories(
        self, batch: TrajectoryBatch, source: Hashable, training: bool, step: int = 0
    ) -> Experience:
        """Score a batch of trajectories with every reward signal. In training it also moves the normalisers."""
        rows = read_trajectories(batch, self.spec)
        info = batch.info
        agents: list[Hashable] = [(source, agent) for agent in info.agents.tolist()]
        rewards = torch.zeros(len(rows.rewards), len(self.signals))
        costs, limit_values = self.limits.measure(batch, agents)
        rows = rows._replace(costs=costs)
        experience = Experience(rows, rewards, info.lengths, info.first, agents, info.last, limit_values)
        if training:
            self.limits.observe(batch, limit_values)
            if self.cloning:
                self.cloning.observe(batch, experience, self.earlier_steps + step)
        rewarded = self.for_rewards(rows)
        for block in experience.is_step.nonzero().ravel().split(4 * block_rows(rows)):
            steps = self.on_device(rewarded.transitions(block, torch.ones(len(block)), self.auxiliary.needs_next))
            rewards[block] = self.rewards(steps).cpu()
            if training:
                for normalizers in self.normalizers:
                    normalizers.update(steps.observations)
                for signal in self.signals:
                    signal.observe(steps.observations)
        progress = Schedule(0.0, 1.0, self.settings.max_steps).at(step)
        for column, signal in enumerate(self.signals):
            if isinstance(signal, ScoresTrajectories):
                trajectories = experience.trajectories()
                rewards[:, column] = signal.trajectory_rewards(rows.observations, rows.rewards, trajectories, progress)
        return experience

    def for_rewards(self, rows: Rows) -> Rows:
        """With empty images, unless a reward reads them. They are large to copy and to send to a GPU."""
        if self.auxiliary.signals:
            return rows
        return rows._replace(observations=tuple(each[:, :0] if each.dim() == 4 else each for each in rows.observations))

    def rewards(self, steps: Transitions) -> torch.Tensor:
        """[rows, signals]."""
        return torch.stack([signal.rewards(steps) for signal in self.signals], 1)

    def discounts(self, done: torch.Tensor) -> torch.Tensor:
        """[rows, signals]: what the next value counts for."""
        return self.gammas * (1 - done[:, None] * self.ending)

    def on_device(self, batch: Tree) -> Tree:
        return self.backend.to_device(batch)

    def exported_actor(self) -> Actor:
        """In main memory, since export's arithmetic on the weights would fail on a GPU that is full."""
        actor = self.average.actor if self.average else self.actor
        return actor if self.device.type == "cpu" else copy_to_cpu(actor)

    def record(self, statistics: Mapping[str, float]) -> None:
        for tag, value in statistics.items():
            self.samples[tag].append(value)

    def record_per_trajectory(self, kind: str, estimates: torch.Tensor, data: Experience) -> None:
        """Each trajectory's mean of [rows, signals] estimates, as `Policy/<Signal> <kind>`."""
        totals = (estimates.cpu().double() * data.is_step[:, None]).cumsum(0).numpy()[data.starts + data.lengths]
        totals[1:] -= totals[:-1].copy()
        for signal, means in zip(self.signals[: self.limits.reward_signals], totals.T / data.lengths):
            self.samples[f"Policy/{signal.name.capitalize()} {kind}"] += means.tolist()

    def take_statistics(self) -> dict[str, list[float]]:
        for signal in self.signals:
            self.record(signal.take_statistics())
        if self.cloning:
            self.record(self.cloning.take_statistics())
        samples = self.samples
        self.samples = defaultdict(list)
        return samples

    def networks_on_cpu(self) -> dict[str, nn.Module]:
        """Copies in main memory: growing is exact only in float64, which some GPUs lack."""
        return dict(copy_to_cpu(nn.ModuleDict({"actor": self.actor, **self.critics})).items())

    def described_parts(self) -> dict[str, Part]:
        """Everything that has state, by the name that it is saved under."""
        parts = {
            "actor": Part(self.actor, "the policy"),
            "average": Part(self.average, "the average policy", Needs.SAME_ACTOR, in_new_run=False),
            "cloning": Part(self.cloning, "behavioral_cloning's optimizer", Needs.SAME_ACTOR),
            **{name: Part(critic, CRITIC) for name, critic in self.critics.items()},
        }
        parts |= {name: part for name, part in self.own_parts().items() if name not in parts}
        for signal in self.signals:
            title = None if signal.name == "extrinsic" else signal.name
            parts[f"signal.{signal.name}"] = Part(signal, title, Needs.SAME_GAME)
        for signal in self.limits.signals.values():
            parts[f"signal.{signal.name}"] = Part(signal, f"the weight of {signal.name}", Needs.NOTHING)
        parts["limits"] = Part(self.limits if self.limits.signals else None, needs=Needs.NOTHING)
        return {name: part for name, part in parts.items() if part.holder is not None}

    def own_parts(self) -> dict[str, Part]:
        """A subclass describes its parts here, or has them found among its attributes."""
        found = {}
        for name, holder in vars(self).items():
            if hasattr(holder, "load_state_dict"):
                needs = Needs.SAME_GAME_AND_ALGORITHM if isinstance(holder, nn.Module) else Needs.SAME_NETWORKS
                found[name] = Part(holder, f"the {name}", needs)
        return found

    def parts(self) -> dict[str, Any]:
        return {name: part.holder for name, part in self.described_parts().items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A part that `state` lacks keeps its fresh values."""
        for name, part in self.parts().items():
            if name in state:
                part.load_state_dict(state[name])
