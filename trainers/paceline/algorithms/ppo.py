"""Proximal Policy Optimization (Schulman et al. 2017), learning while the game plays on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from paceline.acceleration.backend import Backend
from paceline.algorithms.base import Algorithm
from paceline.algorithms.imitation.self_imitation import SelfImitation
from paceline.algorithms.parts import losses
from paceline.algorithms.parts.average import LONG, SHORT, AverageActor
from paceline.algorithms.parts.entropy_floor import EntropyFloor, floor_schedules, randomness
from paceline.algorithms.parts.gamma_warmup import warmed_gamma
from paceline.algorithms.parts.lag import LARGEST_LOG_RATIO, PolicyLag, lag_weights
from paceline.algorithms.parts.learning_rate import AdaptiveLearningRate
from paceline.algorithms.parts.magnet import LEAST_VALUE_DEVIATION, Magnet
from paceline.algorithms.parts.popart import PopArt
from paceline.algorithms.parts.sample_reuse import SampleReuse
from paceline.algorithms.parts.saving import Needs, Part
from paceline.algorithms.parts.schedules import Schedule
from paceline.algorithms.parts.trust_region import TrustRegion
from paceline.algorithms.parts.value_estimator import ValueEstimator, block_rows
from paceline.data.buffers import UpdateBuffer
from paceline.data.experience import Experience, Mates, Rows, take
from paceline.data.minibatches import Minibatch, MinibatchSampler, Sequences
from paceline.networks.actor import Actor
from paceline.networks.backbone import has_images
from paceline.networks.critics import Critic, GroupCritic, ValueHeads, critic_normalizers
from paceline.networks.layers import masked_mean
from paceline.settings import BehaviorSettings, NetworkSettings
from paceline.settings.hyperparameters import OnPolicyHyperparameters
from paceline.workers.messages import Pace
from paceline_envs.specs import BehaviorSpec


class PPOSteps(NamedTuple):
    """What the loss reads of each step."""

    observations: tuple[Tensor, ...]
    allowed: Tensor
    actions: Tensor
    anchor_log_probs: Tensor  # under the policy at the update's start
    advantages: Tensor  # per column of the log-probabilities, weighted for lag
    returns: Tensor  # [rows, signals], at the scale of the critic's outputs
    old_estimates: Tensor  # those outputs, at the update's start
    mates: Mates | None


class PPOBatch(NamedTuple):
    steps: PPOSteps
    memory: Tensor  # the actor's, at the start of each sequence
    critic_memory: Tensor
    mask: Tensor


class PPO(Algorithm):
    hyperparameters: OnPolicyHyperparameters
    times_auxiliary = True
    keeps_limits = True
    fixed_keys: tuple[str, ...] = ("critic_layer_norm", "normalize_critic_inputs")

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, backend: Backend) -> None:
        super().__init__(spec, settings, backend)
        hyperparameters = self.hyperparameters
        self.critic: Critic | GroupCritic | ValueHeads = self.critics["critic"]  # heads alone share the actor's layers
        self.value_estimator = ValueEstimator(self.estimate, self.critic_memory_size, self.sequence_length, backend)
        parameters = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = backend.optimizer(parameters, hyperparameters.learning_rate, hyperparameters.max_gradient_norm)
        self.gradient_step = backend.gradient_step(self.loss, [self.optimizer])
        self.buffer = UpdateBuffer(hyperparameters.buffer_size, self.sequence_length)
        self.rate = hyperparameters.learning_rate
        self.epsilon = torch.zeros((), device=self.device)
        self.beta = torch.zeros((), device=self.device)

        # What the paper lacks. Each does nothing unless the config turns it on.
        self.reuse = reuse = SampleReuse(hyperparameters)
        self.magnet = Magnet(hyperparameters, spec.actions.continuous, settings.max_steps, self.device)
        if hyperparameters.magnet or hyperparameters.export_average:
            self.average = AverageActor(self.actor, LONG if hyperparameters.magnet else SHORT)
        least_deviation = LEAST_VALUE_DEVIATION if self.magnet.is_on else 1.0
        self.popart = PopArt(len(self.signals), hyperparameters.normalize_values, least_deviation).to(self.device)
        self.adaptive_rate = AdaptiveLearningRate(hyperparameters.target_kl, has_images(spec.sensors))
        floors = floor_schedules(hyperparameters, reuse.steps_per_update, settings.max_steps)
        self.entropy_floor = EntropyFloor(floors, self.device)
        work = backend.step_work(spec, settings)
        self.lag = PolicyLag(reuse.steps_per_update, reuse.gradient_steps_per_decision, work, has_images(spec.sensors))
        self.sampler = MinibatchSampler(self.sequences_per_minibatch, self.sequence_length, reuse.epochs, self.device)
        self.self_imitation = SelfImitation(self.actor, self.optimizer, hyperparameters.self_imitation, backend)
        # Random values would be all that the policy follows until a first reward.
        if hyperparameters.advantage_floor or self.magnet.is_on:
            nn.init.zeros_(self.value_heads.weight)

    def learn(self, experience: Experience, step: int) -> bool:
        if self.hyperparameters.trim_padding:
            self.buffer.sequence_length = self.sampler.fit(experience, self.hyperparameters.batch_size)
        self.buffer.add(experience)
        self.self_imitation.add(experience)
        self.gradient_step.warm_up(self.example_batch)
        if not self.reuse.update_is_due(self.buffer):
            return False
        if step >= self.settings.max_steps:  # long trajectories end in bursts, which can pass the schedule's end
            step -= min(self.buffer.fresh - self.reuse.steps_per_update, int(experience.lengths.sum()))
        self.follow_schedules(step)
        self.update(self.buffer.contents(self.device))
        self.reuse.slide(self.buffer)
        self.auxiliary.clone(step, self.reuse.share_of_plain_update)
        if self.average:
            self.average.follow()
        return True

    def update(self, data: Experience) -> None:
        is_step = data.is_step.to(self.device)
        sequences = self.sampler.cut(data)

        estimates, critic_memories, anchor = self.before_update(data, sequences)
        values = estimates[:, : len(self.signals)]
        returns = self.lambda_returns(data, values, is_step, self.hyperparameters.lambd)
        advantages = self.advantages(data, estimates, returns)
        self.set_learning_rate(advantages[is_step])
        steps = self.training_steps(data, sequences, anchor, estimates, returns, advantages)

        with self.limited_divergence(data):
            for minibatch in self.sampler(sequences):
                if self.stopping.is_set():
                    break
                memories = take((data.rows.memory, critic_memories), minibatch.starts)
                self.gradient_step(PPOBatch(take(steps, minibatch.rows), *memories, minibatch.mask))
                self.train_rewards(data.rows, minibatch)
            self.record(self.self_imitation.update(self.reuse.gradient_steps_per_update))

        self.record({"Policy/Explained Variance": losses.explained_variance(values[is_step], returns[is_step])})
        self.record_estimates(estimates, data)

    def lambda_returns(self, data: Experience, values: Tensor, is_step: Tensor, lambd: float) -> Tensor:
        discounts = self.discounts(data.rows.done)
        values = losses.held_past_the_end(values, data.rows.done)
        return values + losses.generalized_advantages(data.rewards, values, discounts, is_step, lambd)

    def loss(self, batch: PPOBatch) -> tuple[list[Tensor], dict[str, Tensor]]:
        steps = batch.steps
        mask = batch.mask
        features, _ = self.actor.body(steps.observations, memory=batch.memory)
        policy = self.actor.distribution(features, steps.allowed)
        log_ratios = (policy.log_probs(steps.actions) - steps.anchor_log_probs).clamp(max=LARGEST_LOG_RATIO)
        ratios = log_ratios.exp()
        policy_loss = losses.clipped_policy_loss(ratios, steps.advantages, self.epsilon, mask)
        critic_loss, statistics = self.critic_loss(batch, features)
        loss = policy_loss + 0.5 * critic_loss - self.beta * masked_mean(policy.entropy(), mask)
        loss = self.entropy_floor.added_to(loss, policy, steps.allowed, mask)
        loss = self.magnet.added_to(loss, policy, steps.allowed, mask)
        return [loss], statistics | {
            "Losses/Policy Loss": policy_loss.abs(),
            "Policy/Approximate KL": masked_mean(ratios - 1 - log_ratios, mask),
            "Policy/Clip Fraction": masked_mean(((ratios - 1).abs() > self.epsilon).float(), mask),
        }

    # The critic. POCA brings its own.

    @classmethod
    def build_critics(
        cls, actor: Actor, network: NetworkSettings, hyperparameters: Any, signals: int
    ) -> dict[str, nn.Module]:
        if hyperparameters.shared_critic:
            return {"critic": ValueHeads(actor.body.output_size, signals)}
        normalizers = critic_normalizers(actor, network, hyperparameters.normalize_critic_inputs)
        layer_norm = hyperparameters.critic_layer_norm
        return {"critic": Critic(actor.spec.sensors, network, signals, normalizers, layer_norm=layer_norm)}

    @property
    def value_heads(self) -> ValueHeads:
        return self.critic if isinstance(self.critic, ValueHeads) else self.critic.heads

    @property
    def critic_memory_size(self) -> int:
        return self.actor.memory_size

    def estimate(self, rows: Rows, index: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        observations = take(rows.observations, index)
        if isinstance(self.critic, ValueHeads):
            features, memories = self.actor.body(observations, memory=memory)
            return self.critic(features).squeeze(2), memories
        values, memories = self.critic(observations, memory=memory)
        return values.squeeze(2), memories

    def critic_loss(self, batch: PPOBatch, actor_features: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        if isinstance(self.critic, ValueHeads):
            values = self.critic(actor_features)
        else:
            values, _ = self.critic(batch.steps.observations, memory=batch.critic_memory)
        loss = self.value_loss(values.squeeze(2), batch)
        return loss, {"Losses/Value Loss": loss}

    def value_loss(self, values: Tensor, batch: PPOBatch) -> Tensor:
        if self.hyperparameters.clip_value_loss:
            old_values = batch.steps.old_estimates[:, : len(self.signals)]
            return losses.clipped_value_loss(values, old_values, batch.steps.returns, self.epsilon, batch.mask)
        return losses.value_loss(values, batch.steps.returns, batch.mask)

    def baselines(self, estimates: Tensor) -> Tensor:
        """What a return is compared with to give an advantage."""
        return estimates

    def mates(self, rows: Rows) -> Mates | None:
        """What the critic's loss needs of each step's group."""
        return None

    def record_estimates(self, estimates: Tensor, data: Experience) -> None:
        self.record_per_trajectory("Value Estimate", estimates[:, : len(self.signals)], data)

    # What the paper lacks.

    def before_update(self, data: Experience, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor]:
        """The critic's estimates in the rewards' units, its memory before each row, and the log-probabilities."""
        if isinstance(self.critic, ValueHeads) and not self.actor.memory_size:
            outputs, anchor = self.values_and_log_probs(data)
            memories = data.rows.memory
        else:
            outputs, memories = self.value_estimator(data, self.reuse.expiring(self.buffer))
            anchor = self.current_log_probs(data.rows, sequences)
        return self.popart.from_outputs(outputs), memories, anchor

    def advantages(self, data: Experience, estimates: Tensor, returns: Tensor) -> Tensor:
        """They may use a lower lambda than the value targets do, which makes them less noisy (Yuan et al. 2025)."""
        if (lambd := self.hyperparameters.advantage_lambd) is not None:
            values = estimates[:, : len(self.signals)]
            returns = self.lambda_returns(data, values, data.is_step.to(self.device), lambd)
        return self.limits.combine(returns - self.baselines(estimates))

    def training_steps(
        self,
        data: Experience,
        sequences: Sequences,
        anchor: Tensor,
        estimates: Tensor,
        returns: Tensor,
        advantages: Tensor,
    ) -> PPOSteps:
        """Advantages are standardised and weighted for lag, and value targets are scaled."""
        rows = data.rows
        is_step = data.is_step.to(self.device)
        self.popart.fit(returns[is_step], [self.value_heads])
        return PPOSteps(
            rows.observations,
            rows.allowed,
            rows.actions,
            anchor,
            self.scaled_advantages(advantages, anchor, data, sequences) * lag_weights(anchor, rows.log_probs),
            self.popart.to_outputs(returns),
            self.popart.to_outputs(estimates),
            self.mates(rows),
        )

    def scaled_advantages(self, advantages: Tensor, anchor: Tensor, data: Experience, sequences: Sequences) -> Tensor:
        """With a column for each of the log-probabilities', or one for all."""
        if not self.magnet.is_on:
            is_step = data.is_step.to(self.device)
            return losses.standardized(advantages, is_step, self.hyperparameters.advantage_floor)[:, None]
        average = anchor
        if self.average and self.hyperparameters.magnet:
            average = self.current_log_probs(data.rows, sequences, self.average.actor)
        return self.magnet.advantages(advantages, self.limits.combine(data.rewards), anchor, average, data)

    @contextmanager
    def limited_divergence(self, data: Experience) -> Iterator[None]:
        """Reused steps or a raised rate can carry an update too far, so it is then shortened."""
        is_limited = self.adaptive_rate.target_kl or self.hyperparameters.sample_reuse > 1
        region = TrustRegion(self.actor, data) if is_limited else None
        yield
        means = self.gradient_step.take_means()
        if means and region:
            kept = region.enforce(self.adaptive_rate.greatest_kl * data.rows.log_probs.shape[1])
            self.adaptive_rate.observe(means["Policy/Approximate KL"], randomness(region.policy, region.inputs[1]))
            means["Policy/Approximate KL"] *= kept**2
        self.record(means)

    # Around the update.

    def pace(self, repeatable: bool) -> Pace:
        return self.lag.pace(repeatable, self.step_bytes)

    def buffer_bytes(self) -> int:
        """With the steps that wait while the game plays on."""
        return (self.reuse.window + self.pace(False).lag * self.settings.threaded) * self.step_bytes

    def follow_schedules(self, step: int) -> None:
        def scheduled(kind: str, start: float, end: float) -> float:
            return Schedule.of_kind(kind, start, end, self.settings.max_steps).at(step)

        hyperparameters = self.hyperparameters
        self.rate = scheduled(hyperparameters.learning_rate_schedule, hyperparameters.learning_rate, 1e-10)
        if hyperparameters.critic_learning_rate is not None:  # it must keep up even when the policy takes small steps
            rate = scheduled(hyperparameters.learning_rate_schedule, hyperparameters.critic_learning_rate, 1e-10)
            self.optimizer.last_rate = len([each for each in self.critic.parameters() if each.requires_grad]), rate
        epsilon = scheduled(hyperparameters.epsilon_schedule, hyperparameters.epsilon, 0.1)
        beta = scheduled(hyperparameters.beta_schedule, hyperparameters.beta, 1e-5)
        self.epsilon.fill_(epsilon)
        self.beta.fill_(beta)
        self.record({"Policy/Epsilon": epsilon, "Policy/Beta": beta})

        age = self.earlier_steps + step
        gammas = [warmed_gamma(signal.gamma, age, hyperparameters.gamma_warmup_steps) for signal in self.signals]
        self.gammas.copy_(torch.tensor(gammas))
        self.entropy_floor.follow_schedule(age)
        self.magnet.follow_schedule(step)

    def set_learning_rate(self, advantages: Tensor) -> None:
        variance = float(advantages.var(correction=0))
        self.optimizer.learning_rate = self.adaptive_rate.rate(self.rate, self.hyperparameters.learning_rate, variance)
        self.record({"Policy/Learning Rate": self.optimizer.learning_rate})

    def current_log_probs(self, rows: Rows, sequences: Sequences, actor: Actor | None = None) -> Tensor:
        actor = actor or self.actor

        def score(block: Tensor) -> tuple[Tensor]:
            observations, allowed, actions = take((rows.observations, rows.allowed, rows.actions), block.ravel())
            return (actor(observations, allowed, rows.memory[block[:, 0]]).log_probs(actions),)

        evaluate = self.backend.forward_pass(score)
        kept = sequences.mask.ravel() > 0
        blocks = sequences.rows.split(max(1, block_rows(rows) // sequences.rows.shape[1]))
        scores = torch.cat([result[0] for result in evaluate.map(blocks)])
        return rows.log_probs.index_put((sequences.rows.ravel()[kept],), scores[kept])

    def values_and_log_probs(self, data: Experience) -> tuple[Tensor, Tensor]:
        """One pass gives both, where the critic shares the actor's layers."""
        rows = data.rows

        def score(block: Tensor) -> tuple[Tensor, Tensor]:
            observations, allowed, actions = take((rows.observations, rows.allowed, rows.actions), block)
            features, _ = self.actor.body(observations)
            return self.critic(features).squeeze(2), self.actor.distribution(features, allowed).log_probs(actions)

        blocks = torch.arange(len(data.rewards), device=self.device).split(block_rows(rows))
        values, log_probs = map(torch.cat, zip(*self.backend.forward_pass(score).map(blocks)))
        return values, torch.where(data.is_step.to(self.device)[:, None], log_probs, rows.log_probs)

    def train_rewards(self, rows: Rows, minibatch: Minibatch) -> None:
        needs_next = self.auxiliary.needs_next
        self.auxiliary.train_rewards(lambda: [rows.transitions(minibatch.rows, minibatch.mask, needs_next)])

    def example_batch(self) -> PPOBatch:
        """Only its shapes matter, and how much its observations are padded or repeated."""
        data = self.buffer.contents(self.device)
        rows, (index, starts, mask) = data.rows, self.sampler.example(data)
        memory = torch.zeros(len(starts), self.value_estimator.memory_size, device=self.device)
        shaped = (rows.observations, rows.allowed, rows.actions, rows.log_probs, rows.log_probs, data.rewards)
        estimates, _ = self.value_estimator.evaluate((rows, index, memory))
        steps = PPOSteps(*take(shaped, index), estimates, take(self.mates(rows), index))
        return PPOBatch(steps, rows.memory[starts], memory, mask)

    def own_parts(self) -> dict[str, Part]:
        adaptive_rate = self.adaptive_rate if self.adaptive_rate.target_kl else None
        return {
            "scale": Part(self.popart, grow=self.popart.grown),
            "stakes": Part(self.magnet.stakes if self.magnet.is_on else None, None, Needs.SAME_GAME, in_new_run=False),
            "optimizer": Part(self.optimizer, "the optimizer"),
            # What was usual in one task says nothing of another.
            "steering": Part(adaptive_rate, "target_kl's factor", Needs.NOTHING, in_new_run=False),
        }
