"""Proximal Policy Optimization (Schulman et al. 2017), learning while the game plays on."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from paceline.acceleration.adam import Adam
from paceline.acceleration.device import Tuning, step_work
from paceline.acceleration.step import ForwardPass, GradientStep
from paceline.algorithms import losses
from paceline.algorithms.base import Algorithm
from paceline.algorithms.buffers import UpdateBuffer
from paceline.algorithms.experience import Experience, Rows, cut_sequences, pad_sequences, padded_size, take
from paceline.algorithms.learning_rate import AdaptiveLearningRate
from paceline.algorithms.popart import PopArt
from paceline.algorithms.schedules import scheduled
from paceline.algorithms.value_estimator import ValueEstimator, block_rows
from paceline.networks.body import has_images
from paceline.networks.critics import Critic, ValueHeads
from paceline.networks.layers import masked_mean
from paceline.rollout.messages import Pace
from paceline.settings import BehaviorSettings
from paceline_envs.specs import BehaviorSpec

# In multiply-adds: the fixed cost of a gradient step, and what a learner gets done while a fast game decides once.
STEP_OVERHEAD, WORK_PER_DECISION = 12_000_000, 2_500_000
# An image encoder learns more slowly than the policy above it, which can settle on a poor choice in the meantime.
FLOOR_WEIGHT, FLOOR_UPDATES = 0.15, 200


class PPOSteps(NamedTuple):
    """What the loss reads of each step."""

    observations: tuple[Tensor, ...]
    allowed: Tensor
    actions: Tensor
    anchor_log_probs: Tensor  # under the policy at the update's start
    advantages: Tensor  # per column of the log-probabilities, weighted for lag
    returns: Tensor  # [rows, signals], at the scale of the critic's outputs
    old_estimates: Tensor  # those outputs, at the update's start
    mates: Any


class PPOBatch(NamedTuple):
    steps: PPOSteps
    memory: Tensor  # the actor's, at the start of each sequence
    critic_memory: Tensor
    real: Tensor


class PPO(Algorithm):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, tuning: Tuning) -> None:
        super().__init__(spec, settings, tuning)
        self.shared_critic = getattr(self.hyperparameters, "shared_critic", False)
        critic, memory_size = self.build_critic()
        self.critic: Any = critic.to(self.device)
        self.scale = PopArt(len(self.signals)).to(self.device)
        own = self.hyperparameters
        self.optimizer = Adam(
            [*self.actor.parameters(), *critic.parameters()], own.learning_rate, own.max_gradient_norm
        )
        self.steering = AdaptiveLearningRate(own.target_kl) if own.target_kl else None
        self.steps_per_update = max(1, own.buffer_size // own.updates_per_buffer)
        visual = has_images(spec.sensors)
        self.epochs = own.num_epoch / (own.sample_reuse if visual and own.spread_image_epochs else 1)
        self.has_floor = bool(visual and own.image_entropy_floor and spec.actions.branches)
        self.gradient_step = GradientStep(self.loss, [self.optimizer], tuning)
        self.value_estimator = ValueEstimator(self.estimate, memory_size, self.sequence_length, tuning)
        self.buffer = UpdateBuffer(self.hyperparameters.buffer_size, self.sequence_length)
        self.epsilon, self.beta, self.floor = (torch.zeros((), device=self.device) for _ in range(3))
        self.rate, self.longest, self.updates = own.learning_rate, 1, 0

    def build_critic(self) -> tuple[nn.Module, int]:
        """The network, and the size of its memory."""
        body, signals = self.actor.body, len(self.signals)
        if self.shared_critic:
            return ValueHeads(body.output_size, signals), body.memory_size
        network, inputs = self.settings.network_settings, self.build_critic_inputs()
        critic = Critic(self.spec.sensors, network, signals, inputs, layer_norm=self.hyperparameters.critic_layer_norm)
        return critic, critic.memory_size

    def estimate(self, rows: Rows, index: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        observations = take(rows.observations, index)
        if self.shared_critic:
            features, memories = self.actor.body(observations, memory=memory)
            return self.critic(features).squeeze(2), memories
        values, memories = self.critic(observations, memory=memory)
        return values.squeeze(2), memories

    def pace(self, repeatable: bool) -> Pace:
        settings = self.hyperparameters
        # A repeatable run always waits out the lag before using a new policy, so a cheap update gets a short one.
        work = self.epochs * (step_work(self.spec, self.settings) + STEP_OVERHEAD) / settings.batch_size
        share = min(1.0, settings.sample_reuse * work / WORK_PER_DECISION) if repeatable else 1.0
        return Pace(report_every=min(self.steps_per_update // 16, 512), lag=int(share * self.steps_per_update))

    def learn(self, experience: Experience, step: int) -> bool:
        first = self.buffer.columns is None
        self.buffer.add(experience)
        if first:
            self.rehearse()
        settings, buffer = self.hyperparameters, self.buffer
        if buffer.fresh <= self.steps_per_update or buffer.size < settings.batch_size or step > self.settings.max_steps:
            return False
        window = max(settings.sample_reuse * self.steps_per_update, settings.batch_size)
        finished = buffer.surplus(keep=window - self.steps_per_update)
        self.follow_schedules(step)
        self.update(buffer.contents(self.device), finished)
        buffer.drop(finished)
        self.updates += 1
        if self.cloning and self.updates % settings.updates_per_buffer == 0:
            self.cloning.update(step)
        return True

    def follow_schedules(self, step: int) -> None:
        settings, end = self.hyperparameters, self.settings.max_steps
        self.rate = scheduled(settings.learning_rate_schedule, settings.learning_rate, 1e-10, step, end)
        epsilon = scheduled(settings.epsilon_schedule, settings.epsilon, 0.1, step, end)
        beta = scheduled(settings.beta_schedule, settings.beta, 1e-5, step, end)
        self.epsilon.fill_(epsilon)
        self.beta.fill_(beta)
        floor_end = min(end, FLOOR_UPDATES * self.steps_per_update)
        self.floor.fill_(scheduled("linear", settings.image_entropy_floor, 0, step, floor_end))
        self.record({"Policy/Epsilon": epsilon, "Policy/Beta": beta})

    def set_learning_rate(self, advantages: Tensor) -> None:
        rate = self.rate
        if self.steering:
            rate = self.steering.rate(rate, self.hyperparameters.learning_rate, float(advantages.var(correction=0)))
        self.optimizer.learning_rate = rate
        self.record({"Policy/Learning Rate": rate})

    def update(self, data: Experience, finished: int) -> None:
        rows, is_step = data.rows, data.is_step.to(self.device)
        sequences, real = self.sequences(data)
        outputs, critic_memories = self.value_estimator(data, finished)
        estimates = self.scale.from_outputs(outputs)
        values = estimates[:, : len(self.signals)]
        returns = values + losses.generalized_advantages(
            data.rewards, values, self.discounts(rows.done), is_step, self.hyperparameters.lambd
        )
        advantages = (returns - self.baselines(estimates)).mean(1)
        self.set_learning_rate(advantages[is_step])
        anchor = self.current_log_probs(rows, sequences, real)
        advantages = losses.standardized(advantages, is_step)[:, None] * losses.lag_weights(anchor, rows.log_probs)
        if self.hyperparameters.normalize_values:
            self.scale.fit(returns[is_step], [self.critic if self.shared_critic else self.critic.heads])
        targets, outputs = self.scale.to_outputs(returns), self.scale.to_outputs(estimates)
        steps = PPOSteps(
            rows.observations, rows.allowed, rows.actions, anchor, advantages, targets, outputs, self.mates(rows)
        )

        for index, starts, mask in self.minibatches(sequences, real):
            self.gradient_step(PPOBatch(take(steps, index), *take((rows.memory, critic_memories), starts), mask))
            if self.learning_signals:
                transitions = rows.transitions(index, mask, self.needs_next)
                for signal in self.learning_signals:
                    signal.update(transitions)

        means = self.gradient_step.take_means()
        if self.steering and means:
            self.steering.observe(means["Policy/Approximate KL"])
        self.record(means)
        self.record({"Policy/Explained Variance": losses.explained_variance(values[is_step], returns[is_step])})
        self.record_estimates(estimates, data)

    def loss(self, batch: PPOBatch) -> tuple[list[Tensor], dict[str, Tensor]]:
        steps, real = batch.steps, batch.real
        features, _ = self.actor.body(steps.observations, memory=batch.memory)
        policy = self.actor.distribution(features, steps.allowed)
        log_ratios = policy.log_probs(steps.actions) - steps.anchor_log_probs
        ratios = log_ratios.exp()
        policy_loss = losses.clipped_policy_loss(ratios, steps.advantages, self.epsilon, real)
        critic_loss, statistics = self.critic_loss(batch, features)
        loss = policy_loss + 0.5 * critic_loss - self.beta * masked_mean(policy.entropy(), real)
        if self.has_floor:
            loss = loss + FLOOR_WEIGHT * losses.entropy_shortfall(policy, steps.allowed, self.floor, real)
        return [loss], statistics | {
            "Losses/Policy Loss": policy_loss.abs(),
            "Policy/Approximate KL": masked_mean(ratios - 1 - log_ratios, real),
            "Policy/Clip Fraction": masked_mean(((ratios - 1).abs() > self.epsilon).float(), real),
        }

    def critic_loss(self, batch: PPOBatch, actor_features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        if self.shared_critic:
            values = self.critic(actor_features)
        else:
            values, _ = self.critic(batch.steps.observations, memory=batch.critic_memory)
        loss = self.value_loss(values.squeeze(2), batch)
        return loss, {"Losses/Value Loss": loss}

    def value_loss(self, values: Tensor, batch: PPOBatch) -> Tensor:
        if self.hyperparameters.clip_value_loss:
            old_values = batch.steps.old_estimates[:, : len(self.signals)]
            return losses.clipped_value_loss(values, old_values, batch.steps.returns, self.epsilon, batch.real)
        return losses.value_loss(values, batch.steps.returns, batch.real)

    def baselines(self, estimates: Tensor) -> Tensor:
        """What a return is compared with to give an advantage."""
        return estimates

    def mates(self, rows: Rows) -> Any:
        """What the critic's loss needs of each step's group."""
        return None

    def record_estimates(self, estimates: Tensor, data: Experience) -> None:
        self.record_per_trajectory("Value Estimate", estimates[:, : len(self.signals)], data)

    def sequences(self, data: Experience) -> tuple[Tensor, Tensor]:
        """Rows and their padding mask, each [sequences, steps]. Without memory a sequence is one step."""
        starts, lengths = cut_sequences(data.starts, data.lengths, self.sequence_length)
        self.longest = max(self.longest, int(lengths.max()))
        return self.on_device(pad_sequences(starts, lengths, padded_size(self.longest, self.sequence_length)))

    def minibatches(self, sequences: Tensor, real: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows, each sequence's first row, and the mask. What does not fill a last minibatch sits the epoch out."""
        size = self.sequences_per_minibatch
        per_epoch = len(sequences) // size
        left = math.ceil(self.epochs * per_epoch)
        while count := min(left, per_epoch):
            left -= count
            order = torch.randperm(len(sequences))[: count * size].to(self.device)
            chosen = sequences[order]
            for minibatch in zip(chosen.view(count, -1), chosen[:, 0].view(count, -1), real[order].view(count, -1)):
                if self.stopping.is_set():
                    return
                yield minibatch

    def current_log_probs(self, rows: Rows, sequences: Tensor, real: Tensor) -> Tensor:
        def score(block: Tensor) -> tuple[Tensor]:
            observations, allowed, actions = take((rows.observations, rows.allowed, rows.actions), block.ravel())
            return (self.actor(observations, allowed, rows.memory[block[:, 0]]).log_probs(actions),)

        evaluate, kept = ForwardPass(score, self.tuning), real.ravel() > 0
        blocks = sequences.split(max(1, block_rows(rows) // sequences.shape[1]))
        scores = torch.cat([evaluate(block)[0] for block in blocks])
        return rows.log_probs.index_put((sequences.ravel()[kept],), scores[kept])

    def rehearse(self) -> None:
        """Capture the gradient step while the first buffer fills, so that the first update does not wait for it."""
        data = self.buffer.contents(self.device)
        rows, sequences = data.rows, self.sequences(data)[0]
        chosen = sequences[:1].expand(self.sequences_per_minibatch, -1)
        index, memory = chosen.ravel(), torch.zeros(len(chosen), self.value_estimator.memory_size, device=self.device)
        shaped = (rows.observations, rows.allowed, rows.actions, rows.log_probs, rows.log_probs, data.rewards)
        estimates, _ = self.value_estimator.evaluate((rows, index, memory))
        steps = PPOSteps(*take(shaped, index), estimates, take(self.mates(rows), index))
        real = torch.ones(len(index), device=self.device)
        self.gradient_step.prepare(PPOBatch(steps, rows.memory[chosen[:, 0]], memory, real))
