"""Soft Actor-Critic (Haarnoja et al. 2018), with a value network, for continuous, discrete and hybrid actions."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from paceline.acceleration.backend import Backend
from paceline.algorithms.base import Algorithm
from paceline.algorithms.parts.actor_warmup import ActorRateWarmup
from paceline.algorithms.parts.entropy_coefficients import EntropyCoefficients
from paceline.algorithms.parts.lag import within_memory
from paceline.algorithms.parts.losses import generalized_advantages, held_past_the_end
from paceline.algorithms.parts.popart import PopArt
from paceline.algorithms.parts.rate_boost import initial_rate_boost
from paceline.algorithms.parts.replay_anchor import ReplayAnchor
from paceline.algorithms.parts.saving import Needs, Part
from paceline.algorithms.parts.schedules import Schedule
from paceline.algorithms.parts.value_estimator import ValueEstimator, block_rows
from paceline.data.buffers import ReplayBuffer
from paceline.data.experience import Experience, Rows, pad_sequences, padded_size, split, take
from paceline.networks.actor import Actor
from paceline.networks.critics import Critic, critic_normalizers
from paceline.networks.layers import concat, masked_mean
from paceline.rewards.signal import Transitions
from paceline.settings import BehaviorSettings, NetworkSettings, SACHyperparameters
from paceline.workers.messages import Pace
from paceline_envs.specs import BehaviorSpec

logger = logging.getLogger(__name__)

UPDATES_PER_REPORT = 32  # and so per published policy

Batch = TypeVar("Batch")


class ReplayRows(NamedTuple):
    rows: Rows
    value_memory: Tensor
    steps_left: Tensor  # in the row's trajectory, itself included


class SACBatch(NamedTuple):
    observations: tuple[Tensor, ...]
    next_observations: tuple[Tensor, ...]
    allowed: Tensor
    actions: Tensor
    rewards: Tensor  # [rows, signals]
    discounts: Tensor  # what the next value counts for
    mask: Tensor
    memories: tuple[Tensor | None, ...]  # per sequence: the actor's, V's, and V's after the first step


class SAC(Algorithm):
    hyperparameters: SACHyperparameters
    squashed = True
    times_auxiliary = True
    keeps_limits = True
    fixed_keys = ("critic_layer_norm", "normalize_critic_inputs")

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, backend: Backend) -> None:
        super().__init__(spec, settings, backend)
        hyperparameters = self.hyperparameters
        self.q1: Critic = self.critics["q1"]
        self.q2: Critic = self.critics["q2"]
        self.value: Critic = self.critics["value"]
        self.target: Critic = self.critics["target"].requires_grad_(False)
        self.target.load_state_dict(self.value.state_dict())
        self.tau = min(1.0, hyperparameters.tau * hyperparameters.tau_factor)
        self.update_target = backend.target_update(self.target, self.value, self.tau)
        self.value_estimator = ValueEstimator(self.estimate, self.value.memory_size, self.sequence_length, backend)
        self.entropy = EntropyCoefficients(
            spec.actions, hyperparameters.init_entcoef, hyperparameters.entropy_target_factor
        ).to(self.device)

        critics = [*self.q1.parameters(), *self.q2.parameters(), *self.value.parameters()]
        self.actor_optimizer = backend.optimizer(self.actor.parameters(), hyperparameters.learning_rate)
        self.critic_optimizer = backend.optimizer(critics, hyperparameters.learning_rate)
        self.entropy_optimizer = backend.optimizer(self.entropy.parameters(), hyperparameters.learning_rate)
        optimizers = [self.actor_optimizer, self.critic_optimizer, self.entropy_optimizer]
        self.gradient_step = backend.gradient_step(self.losses, optimizers)

        closing_rows = hyperparameters.buffer_size // settings.time_horizon + 1
        # Even if every step closes a trajectory, a minibatch's worth must fit.
        capacity = max(hyperparameters.buffer_size + closing_rows, 3 * hyperparameters.batch_size)
        self.buffer = ReplayBuffer(capacity, self.sequence_length)
        self.stored_replay: dict[str, Any] | None = None
        self.updates = 0
        self.signal_updates = 0

        # What the paper lacks. Each does nothing unless the config or the start turns it on.
        self.popart = PopArt(len(self.signals), hyperparameters.normalize_values).to(self.device)
        self.rate_boost = initial_rate_boost(hyperparameters.learning_rate_factor)
        self.actor_warmup = ActorRateWarmup()
        self.anchor = ReplayAnchor(self.device)

    def learn(self, experience: Experience, step: int) -> bool:
        hyperparameters = self.hyperparameters
        max_steps = self.settings.max_steps
        self.remember(experience)
        if self.buffer.size < hyperparameters.batch_size:
            return False
        # The last batch can run far past the schedule's end.
        rate = self.follow_schedules(step if step < max_steps else step - int(experience.lengths.sum()))
        step = min(step, max_steps)

        updates_before = self.updates
        owed = hyperparameters.gradient_steps * self.owed(step, hyperparameters.steps_per_update) - self.updates
        for batch in self.minibatches(owed, self.gather):
            self.update(batch, step)
            self.updates += 1
            self.actor_warmup.done += 1

        owed = max(0, self.owed(step, hyperparameters.reward_signal_steps_per_update) - self.signal_updates)
        self.auxiliary.train_rewards(lambda: self.minibatches(owed, self.transitions))
        self.signal_updates += owed

        if self.updates > updates_before:
            self.record(self.gradient_step.take_means() | self.entropy.statistics() | {"Policy/Learning Rate": rate})
        return self.updates > updates_before

    def update(self, batch: SACBatch, step: int) -> None:
        self.gradient_step(batch)
        self.update_target()
        self.auxiliary.clone(step)

    def losses(self, batch: SACBatch) -> tuple[list[Tensor], dict[str, Tensor]]:
        observations = batch.observations
        mask = batch.mask
        actor_memory, value_memory, next_memory = batch.memories
        size = self.spec.actions.continuous
        branches = len(self.spec.actions.branches)
        blank = None if value_memory is None else torch.zeros_like(value_memory)

        def q_values(critic: Critic, continuous: Tensor) -> Tensor:
            return cast(Tensor, self.popart(critic(observations, continuous if size else None, blank)[0]))

        def weighed(q: Tensor, choices: Tensor | None) -> Tensor:
            """[rows, signals]: the mean over branches of Q under one-hots or probabilities."""
            return q.squeeze(2) if choices is None else (q * choices[:, None]).sum(2) / branches

        # Q learns the reward plus a slowly changing value of what came next.
        with torch.no_grad():
            returns = batch.rewards + batch.discounts * self.next_values(batch.next_observations, next_memory)
        taken = batch.actions[:, size:] if branches else None
        q1 = q_values(self.q1, batch.actions[:, :size])
        q2 = q_values(self.q2, batch.actions[:, :size])
        replayed_q1 = weighed(q1, taken)
        q1_loss = 0.5 * masked_mean((returns - replayed_q1) ** 2, mask)
        q2_loss = 0.5 * masked_mean((returns - weighed(q2, taken)) ** 2, mask)

        # A fresh action, and its log-probability per entropy coefficient. Branches are taken in expectation.
        policy = self.actor(observations, batch.allowed, actor_memory)
        continuous, continuous_log_probs = policy.sample_continuous()
        parts = [chances * logs for chances, logs in zip(policy.probabilities, policy.log_probabilities)]
        if size:
            parts.insert(0, continuous_log_probs)
        log_probs = concat([part.sum(1, keepdim=True) for part in parts])
        probabilities = concat(policy.probabilities) if branches else None
        if size:
            q1 = q_values(self.q1, continuous)
            q2 = q_values(self.q2, continuous)
        q1 = weighed(q1, probabilities)
        q2 = weighed(q2, probabilities)
        penalties = self.entropy.logs.exp().detach() * log_probs

        # V learns the lesser Q plus the entropy bonus.
        lesser_q = torch.minimum(q1, q2)
        penalty = self.limits.for_rewards_only((penalties * self.entropy.shares).sum(1, keepdim=True))
        soft_values = (lesser_q - penalty).detach()
        values = self.popart(self.value(observations, memory=value_memory)[0]).squeeze(2)
        value_loss = 0.5 * masked_mean((values - soft_values) ** 2, mask)

        # The actor climbs Q once per branch, and for hybrid actions as often again for its continuous part.
        climbs = max(1, branches) * (2 if size and branches else 1)
        climbed = self.actor_objective(q1, lesser_q)
        objective = self.limits.combine(self.limits.steadied(climbed, q1, replayed_q1, mask))
        policy_loss = masked_mean(penalties.sum(1) - climbs * objective, mask)
        policy_loss = self.anchor.added_to(policy_loss, continuous, batch.actions[:, :size], climbed, mask)

        shortfall = (log_probs + self.entropy.reachable_targets(batch.allowed)).detach()
        entropy_loss = -masked_mean((self.entropy.logs * shortfall * self.entropy.shares).sum(1), mask)
        return [policy_loss, q1_loss + q2_loss + value_loss, entropy_loss], {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Losses/Q1 Loss": q1_loss,
            "Losses/Q2 Loss": q2_loss,
        }

    def next_values(self, observations: tuple[Tensor, ...], memory: Tensor | None) -> Tensor:
        values: Tensor = self.popart(self.target(observations, memory=memory)[0])
        return values.squeeze(2)

    def actor_objective(self, q1: Tensor, lesser_q: Tensor) -> Tensor:
        return q1

    # The critics, and the replay buffer that they learn from.

    @classmethod
    def build_critics(
        cls, actor: Actor, network: NetworkSettings, hyperparameters: Any, signals: int
    ) -> dict[str, nn.Module]:
        spec = actor.spec
        normalizers = critic_normalizers(actor, network, hyperparameters.normalize_critic_inputs)
        judged = {"q1": spec.actions, "q2": spec.actions, "value": None, "target": None}
        return {
            name: Critic(spec.sensors, network, signals, normalizers, actions, hyperparameters.critic_layer_norm)
            for name, actions in judged.items()
        }

    def scaled_critics(self) -> list[Critic]:
        """All whose outputs PopArt scales."""
        return [self.q1, self.q2, self.value, self.target]

    def estimate(self, rows: Rows, index: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        values, memories = self.value(take(rows.observations, index), memory=memory)
        return self.popart(values).squeeze(2), memories

    def remember(self, experience: Experience) -> None:
        data = self.on_device(experience)
        values, value_memory = self.value_estimator(data)
        self.record_per_trajectory("Value", values, experience)
        if self.popart.enabled:
            is_step = data.is_step.to(self.device)
            values = held_past_the_end(values, data.rows.done)
            returns = values + generalized_advantages(data.rewards, values, self.discounts(data.rows.done), is_step, 1)
            self.popart.fit(returns[is_step], [critic.heads for critic in self.scaled_critics()])
        closing = torch.from_numpy((data.starts + data.lengths).repeat(data.lengths + 1))
        # The ring stays in main memory, where there is room for it.
        rows = experience.rows._replace(log_probs=experience.rows.log_probs[:, :0])
        columns = ReplayRows(rows, value_memory.cpu(), closing - torch.arange(len(closing)))
        if self.stored_replay is not None and not self.buffer.restore(self.stored_replay, columns):
            logger.warning("The saved replay buffer does not fit this behavior, so it starts empty.")
        self.stored_replay = None
        self.buffer.add(columns, experience.starts, experience.lengths)

    def minibatches(self, count: int, gather: Callable[[Tensor, Tensor], Batch]) -> Iterator[Batch]:
        """Whole sequences, drawn with replacement. Several minibatches are gathered at once, which is quicker."""
        sequences = self.sequences_per_minibatch
        size = padded_size(self.buffer.longest, self.sequence_length)
        most = max(1, 4 * block_rows(self.buffer.columns.rows) // (sequences * size))
        for done in range(0, count, most):
            at_once = min(most, count - done)
            drawn = self.buffer.draw(at_once * sequences, self.hyperparameters.favor_recent_steps)
            index, mask = pad_sequences(*drawn, size)
            for batch in split(gather(index % self.buffer.capacity, mask.ravel()), at_once):
                if self.stopping.is_set():
                    return
                yield batch

    def transitions(self, index: Tensor, mask: Tensor) -> Transitions:
        rows: Rows = self.buffer.columns.rows
        return self.on_device(rows.transitions(index.ravel(), mask, self.auxiliary.needs_next))

    def gather(self, sequences: Tensor, mask: Tensor) -> SACBatch:
        rows, value_memory, steps_left = self.buffer.columns
        capacity = self.buffer.capacity
        index = sequences.ravel()
        starts = sequences[:, 0]
        memories: tuple[Tensor | None, ...] = (None, None, None)
        if self.actor.memory_size:
            memories = rows.memory[starts], value_memory[starts], value_memory[(starts + 1) % capacity]
        n_step = self.hyperparameters.n_step
        spans = steps_left[index].clamp(max=n_step)
        first = self.transitions(index, mask)
        rewards = self.rewards(first)
        discounts = self.discounts(first.done)
        for ahead in range(1, n_step):
            places = (index + ahead * (spans > ahead)) % capacity
            later = self.on_device(self.for_rewards(rows).transitions(places, mask, self.auxiliary.needs_next))
            counts = self.on_device(spans[:, None] > ahead)
            rewards = rewards + counts * discounts * self.rewards(later)
            discounts = torch.where(counts, discounts * self.discounts(later.done), discounts)
        if not all(signal.ends_with_episode for signal in self.signals):
            # Curiosity and RND count what follows an episode's end, where no critic trains. Its last step stands in.
            spans = spans - rows.done[(index + spans - 1) % capacity].long()
        following = take(rows.observations, (index + spans) % capacity)
        allowed = take(rows.allowed, index)
        batch = SACBatch(first.observations, following, allowed, first.actions, rewards, discounts, mask, memories)
        return self.on_device(batch)

    # Around the update.

    def pace(self, repeatable: bool) -> Pace:
        steps = int(min(max(UPDATES_PER_REPORT * self.hyperparameters.steps_per_update, 16), 512))
        return Pace(*within_memory(steps, 2 * steps, self.step_bytes), covers_bursts=True)

    def owed(self, step: int, steps_per_update: float) -> int:
        """How many updates should have been taken by `step`."""
        return math.ceil((step - self.hyperparameters.buffer_init_steps) / steps_per_update) - 1

    @property
    def gradient_steps_per_step(self) -> float:
        return self.hyperparameters.gradient_steps / self.hyperparameters.steps_per_update

    def follow_schedules(self, step: int) -> float:
        """Returns the critics' learning rate."""
        hyperparameters = self.hyperparameters
        max_steps = self.settings.max_steps
        schedule = Schedule.of_kind(
            hyperparameters.learning_rate_schedule, hyperparameters.learning_rate, 1e-10, max_steps
        )
        age = self.updates + int(self.earlier_steps * self.gradient_steps_per_step)
        rate = schedule.at(step) * self.rate_boost.at(age)
        self.critic_optimizer.learning_rate = rate
        self.actor_optimizer.learning_rate = rate * self.actor_warmup.factor
        entropy_rate = rate if hyperparameters.entropy_learning_rate is None else hyperparameters.entropy_learning_rate
        # The weight would wind up against a held policy, which cannot follow.
        self.entropy_optimizer.learning_rate = 0.0 if self.is_held else entropy_rate
        self.anchor.follow_schedule(step, max_steps)
        return rate

    def inherit(self, steps_left: int) -> None:
        self.entropy.suit_skilled_policy()
        if self.is_held:
            self.anchor.is_on = True
        else:
            self.actor_warmup.begin(steps_left * self.gradient_steps_per_step)

    def resume(self, step: int, replay: dict[str, Any] | None) -> None:
        """No old update is owed. With an empty buffer the warm-up repeats."""
        settings = self.hyperparameters
        self.stored_replay = replay
        start = step if replay else step + settings.buffer_init_steps
        self.updates = settings.gradient_steps * max(0, self.owed(start, settings.steps_per_update))
        self.signal_updates = max(0, self.owed(start, settings.reward_signal_steps_per_update))

    def buffer_bytes(self) -> int:
        return self.buffer.capacity * self.step_bytes

    def replay_state(self) -> dict[str, Any] | None:
        wanted = self.hyperparameters.save_replay_buffer and self.buffer.size
        return self.buffer.state_dict() if wanted else None

    def own_parts(self) -> dict[str, Part]:
        return {
            "scale": Part(self.popart, grow=self.popart.grown),
            "entropy": Part(self.entropy, "the entropy weight", grow=self.entropy.grown),
            "actor_optimizer": Part(self.actor_optimizer, "the optimizer"),
            "critic_optimizer": Part(self.critic_optimizer, "the optimizer"),
            "entropy_optimizer": Part(self.entropy_optimizer),
            "warm_start": Part(self.actor_warmup, needs=Needs.NOTHING, in_new_run=False),
            "anchor": Part(self.anchor, needs=Needs.NOTHING, in_new_run=False),
        }
