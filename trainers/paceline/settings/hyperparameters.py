"""The `hyperparameters` block of each built-in algorithm."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from typing import ClassVar, Literal, NamedTuple

from attrs import define

from paceline.settings.fields import setting

ScheduleKind = Literal["linear", "constant"]


class Traits(NamedTuple):
    """What code that does not load torch needs to know of an algorithm."""

    replays: bool = False  # it learns from a replay buffer, and steers its own entropy
    groups: bool = False  # its critic attends to an agent's whole group
    network_passes: int = 2  # of one row, in a gradient step
    is_plug_in: bool = False


@define(kw_only=True)
class OnPolicyHyperparameters:
    traits: ClassVar[Traits] = Traits()

    batch_size: int = setting(1024, "Steps in one gradient step.", low=1)
    buffer_size: int = setting(10240, "Steps gathered for one update; at least `batch_size`.", low=1)
    learning_rate: float = setting(3e-4, "Size of a gradient step.", low=0)
    beta: float = setting(0.005, "Weight of the entropy bonus. More keeps the agent exploring for longer.", low=0)
    epsilon: float = setting(0.2, "How far one update may move the policy.", above=0)
    lambd: float = setting(0.95, "Lambda of GAE. Lower trusts the critic, higher trusts the rewards.", low=0, high=1)
    num_epoch: int = setting(3, "Passes over the buffer in one update.", low=1)
    learning_rate_schedule: ScheduleKind = setting("linear", "`linear` lowers the rate to nearly zero at `max_steps`.")
    beta_schedule: ScheduleKind = setting(
        lambda self: self.learning_rate_schedule, "`linear` lowers `beta` likewise.", follows="`learning_rate_schedule`"
    )
    epsilon_schedule: ScheduleKind = setting(
        lambda self: self.learning_rate_schedule, "`linear` takes `epsilon` to 0.1.", follows="`learning_rate_schedule`"
    )
    clip_value_loss: bool = setting(False, "Also hold value estimates within `epsilon` of their old values.")
    updates_per_buffer: int = setting(1, "Update this many times while `buffer_size` steps are gathered.", low=1)
    sample_reuse: int = setting(1, "Updates that each step takes part in.", low=1)
    target_kl: float | None = setting(None, "Scale the learning rate to move the policy this far per update.", above=0)
    max_gradient_norm: float | None = setting(None, "Shorten any gradient that is longer than this.", above=0)
    critic_learning_rate: float | None = setting(None, "The critic's own rate, which `target_kl` leaves alone.", low=0)
    advantage_lambd: float | None = setting(None, "Lambda for the advantages alone. Null means `lambd`.", low=0, high=1)
    gamma_warmup_steps: int = setting(
        0, "Steps over which each `gamma` rises to its value, from looking a fifth as far ahead.", low=0
    )
    normalize_values: bool = setting(False, "Let the critic learn values scaled by their running mean and deviation.")
    export_average: bool = setting(False, "Export the average of the last few updates' weights, which is steadier.")
    advantage_floor: float = setting(
        0.0, "Advantages are divided by their deviation or by this, whichever is larger. Values then start at 0.", low=0
    )
    trim_padding: bool = setting(False, "With memory and short episodes, fill batches with steps instead of padding.")
    self_imitation: float = setting(0.0, "Weight of imitating the steps that led to a rare reward. Try 0.3.", low=0)
    spread_image_epochs: bool = setting(False, "Share `num_epoch` among a step's `sample_reuse` updates, to save time.")
    image_entropy_floor: float = setting(
        0.0,
        "Hold discrete actions at this share of their greatest entropy, fading over 200 updates.",
        low=0,
        high=1,
    )
    unpredictability: float = setting(
        0.0,
        "How mixed discrete choices are kept, at any scale of rewards. It falls to about a fifth by `max_steps`.",
        low=0,
    )
    magnet: float = setting(
        0.0, "Pull towards the average of the policy so far, which is then what is exported.", low=0
    )


@define(kw_only=True)
class PPOHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Let the critic use the actor's layers. Saves time with cameras.")
    critic_layer_norm: bool = setting(False, "Normalise the critic's layers. Not with `shared_critic`.")
    normalize_critic_inputs: bool = setting(
        False, "Give the critic scaled observations even without `normalize`. Not with `shared_critic`."
    )


@define(kw_only=True)
class POCAHyperparameters(OnPolicyHyperparameters):
    traits: ClassVar[Traits] = Traits(groups=True, network_passes=8)


@define(kw_only=True)
class SACHyperparameters:
    traits: ClassVar[Traits] = Traits(replays=True, network_passes=5)

    batch_size: int = setting(128, "Steps in one gradient step.", low=1)
    buffer_size: int = setting(50000, "Steps kept for replay; at least `batch_size`.", low=1)
    learning_rate: float = setting(3e-4, "Size of a gradient step.", low=0)
    learning_rate_schedule: ScheduleKind = setting(
        "constant", "`linear` lowers the rate to nearly zero at `max_steps`."
    )
    buffer_init_steps: int = setting(0, "Steps to gather before the first update.", low=0)
    tau: float = setting(0.005, "How fast the target network follows the critic.", above=0, high=1)
    steps_per_update: float = setting(1.0, "Steps played for each update.", above=0)
    save_replay_buffer: bool = setting(False, "Save the replay buffer with checkpoints, and load it on `--resume`.")
    init_entcoef: float = setting(1.0, "Starting weight of the entropy bonus.", above=0)
    reward_signal_steps_per_update: float = setting(
        lambda self: self.steps_per_update,
        "Steps played for each gradient step of curiosity, GAIL or RND.",
        above=0,
        follows="`steps_per_update`",
    )
    gradient_steps: int = setting(1, "Gradient steps in one update.", low=1)
    n_step: int = setting(1, "Rewards that a target sums before it trusts the critic. Not with memory.", low=1)
    q_targets: bool = setting(False, "Value the next state by Q. Not with memory or discrete actions.")
    policy_delay: int = setting(1, "With `q_targets`: the Q networks' gradient steps for each of the actor's.", low=1)
    favor_recent_steps: bool = setting(False, "Replay a step more often, the newer it is.")
    entropy_target_factor: float = setting(
        1.0, "Multiplies the entropy target of -1 per action. Less keeps the actions more random."
    )
    critic_layer_norm: bool = setting(False, "Normalise the critics' layers, which steadies frequent updates.")
    normalize_critic_inputs: bool = setting(False, "Give the critics scaled observations even without `normalize`.")
    normalize_values: bool = setting(False, "Let the critics learn values scaled by their running mean and deviation.")
    learning_rate_factor: float = setting(1.0, "Multiplies `learning_rate`, fading over 5,000 gradient steps.", above=0)
    tau_factor: float = setting(1.0, "Multiplies `tau`, up to 1. Needs normalised critics.", above=0)
    entropy_learning_rate: float | None = setting(
        None, "The entropy weight's own rate. Null means `learning_rate`.", low=0
    )


HYPERPARAMETERS: dict[str, type] = {"ppo": PPOHyperparameters, "poca": POCAHyperparameters, "sac": SACHyperparameters}


def traits_of(trainer_type: str) -> Traits:
    return getattr(HYPERPARAMETERS.get(trainer_type), "traits", Traits(is_plug_in=True))
