"""The settings of one behaviour."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Any, Literal

from attrs import Factory, define

from paceline.settings.fields import as_plain, internal, setting
from paceline.settings.hyperparameters import HYPERPARAMETERS, Traits, traits_of
from paceline.settings.limits import LimitSettings
from paceline.settings.parameters import SamplerSettings
from paceline.settings.plugins import ClassName, load_algorithm
from paceline.settings.recipes import RecipeName

RANDOM, SCRIPTED = "random", "scripted"  # what a user writes in place of an opponent's model

EncoderName = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected", "grid", "pooled", "board", "lines"]
# The shortest side of an image that each encoder accepts. Of those that fit an image, the first is the one to suggest.
LEAST_IMAGE_SIDES = {
    "simple": 20,
    "grid": 3,
    "fully_connected": 1,
    "nature_cnn": 36,
    "resnet": 15,
    "match3": 5,
    "board": 4,
    "lines": 3,
    "pooled": 3,
}


def fitting_encoder(side: int) -> Any:
    return next(name for name, least in LEAST_IMAGE_SIDES.items() if side >= least)


@define(kw_only=True)
class MemorySettings:
    sequence_length: int = setting(64, "Steps in a training sequence; at most `batch_size`.", low=1)
    memory_size: int = setting(128, "Numbers that the LSTM carries between steps; even.", low=2)


@define(kw_only=True)
class InheritedShape:
    """How a network that was grown from a smaller one differs from one that was built at this size."""

    shortcuts: list[int] = Factory(list)  # added layers, which also pass their input on through a linear map
    memory_beside: bool = False  # an added memory feeds the heads beside the layers, not in their place
    goal_units: int | None = None  # the hypernetwork and POCA's attention keep their first width
    attention_units: int | None = None


@define(kw_only=True)
class NetworkSettings:
    normalize: bool = setting(False, "Scale vector observations by their running mean and variance.")
    hidden_units: int | list[int] = setting(
        128, "Width of each layer, or a list with one width per layer.", low=1, high=2**16
    )
    num_layers: int = setting(
        2, "Hidden layers; 0 counts as 1. A list of `hidden_units` overrides it.", low=0, high=256
    )
    activation: Literal["swish", "relu", "leaky_relu", "elu", "tanh"] = setting(
        "swish", "The function after each hidden layer."
    )
    encoders: dict[str, ClassName] = setting(dict, "For a sensor's name, your own encoder, as `module:Class`.")
    backbone: ClassName | None = setting(None, "Your own network in place of the hidden layers, as `module:Class`.")
    vis_encode_type: EncoderName = setting(
        "simple",
        "The encoder of images. `grid` and `pooled` are for Grid Sensors; `lines` and `board` for board games.",
    )
    layer_norm: bool = setting(False, "Normalise each hidden layer, for a high learning rate. Not in a `backbone`.")
    memory: MemorySettings | None = setting(None, "Gives the agent a memory.")
    forget_bias: float = setting(2.0, "How strongly an untrained memory holds on. 0 is quicker to learn an order.")
    goal_conditioning_type: Literal["hyper", "none"] = setting(
        "hyper", "`hyper` lets goal observations set the last layer's weights; `none` treats them like the rest."
    )
    deterministic: bool = setting(False, "Take the likeliest action instead of sampling. The export is the same.")
    choice_cutoff: float = setting(
        0.0,
        "The exported model never makes a choice that is less than this share as likely as a typical one.",
        low=0,
        high=1,
    )
    inherited: InheritedShape = internal(Factory(InheritedShape))
    # Set when these settings come from a checkpoint. Own modules are then built from these, and no class is imported.
    stored_traces: dict[str, Any] | None = internal(None)

    @property
    def widths(self) -> tuple[int, ...]:
        if isinstance(self.hidden_units, int):
            return (self.hidden_units,) * max(1, self.num_layers)
        return tuple(self.hidden_units)


@define(kw_only=True)
class RewardSignalSettings:
    gamma: float = setting(0.99, "Discount per step. Nearer 1 looks further ahead.", low=0, high=1)
    strength: float = setting(1.0, "Multiplies this signal's reward.")
    network_settings: NetworkSettings = setting(NetworkSettings, "The signal's own network, which has no memory.")


@define(kw_only=True)
class CuriositySettings(RewardSignalSettings):
    learning_rate: float = setting(3e-4, "Size of a gradient step of the prediction models.", low=0)
    encoding_size: int | None = setting(None, "Old name of the signal's `hidden_units`.", low=1)


@define(kw_only=True)
class RNDSettings(RewardSignalSettings):
    learning_rate: float = setting(1e-4, "Size of a gradient step of the predictor.", low=0)
    encoding_size: int | None = setting(None, "Old name of the signal's `hidden_units`.", low=1)


@define(kw_only=True)
class NoveltySettings(RewardSignalSettings):
    gamma: float = setting(0.9, "Discount per step. Nearer 1 looks further ahead.", low=0, high=1)
    strength: float = setting(
        0.07, "The usual reward for a new observation, while the game's own reward is rare.", low=0
    )
    network_settings: NetworkSettings = internal(Factory(NetworkSettings))  # it has no network


@define(kw_only=True)
class GAILSettings(RewardSignalSettings):
    demo_path: str = setting("", "A `.demo` file, or a folder of them.", required=True, path=True)
    learning_rate: float = setting(3e-4, "Size of a gradient step of the discriminator.", low=0)
    encoding_size: int | None = setting(None, "Old name of the signal's `hidden_units`.", low=1)
    use_actions: bool = setting(False, "Imitate the recorded actions as well as the states they reach.")
    use_vail: bool = setting(False, "Give the discriminator a noisy bottleneck: steadier but slower.")
    float_image_order: str = internal("auto")  # the run's, for reading the recordings
    behavior: str = internal("")  # that they should be of


@define(kw_only=True)
class OwnSignalSettings(RewardSignalSettings):
    type: ClassName = setting("", "Your subclass of `paceline.plugin.Reward`, as `module:Class`.", required=True)
    options: dict[str, Any] = setting(dict, "Keywords for its constructor.")
    learning_rate: float = setting(3e-4, "Size of a gradient step on its `loss`, if it has one.", low=0)
    network_settings: NetworkSettings = internal(Factory(NetworkSettings))  # it builds its own network


REWARD_SIGNALS: dict[str, type] = {
    "extrinsic": RewardSignalSettings,
    "curiosity": CuriositySettings,
    "gail": GAILSettings,
    "rnd": RNDSettings,
    "novelty": NoveltySettings,
}


@define(kw_only=True)
class CloningSettings:
    demo_path: str = setting("", "A `.demo` file, or a folder of them.", required=True, path=True)
    steps: int = setting(0, "Steps over which cloning fades out. 0 keeps it on.", low=0)
    strength: float = setting(1.0, "Cloning's learning rate, as a multiple of the trainer's.", low=0)
    samples_per_update: int = setting(0, "Most recorded steps used in one pass. 0 uses all.", low=0)
    num_epoch: int | None = setting(None, "Passes over the recordings in one update. Null means 3.", low=0)
    batch_size: int | None = setting(None, "Recorded steps in one gradient step. Null means the trainer's.", low=0)
    use_rewards: bool = setting(False, "Copy each recorded episode for as long as it earned more than the agent does.")
    float_image_order: str = internal("auto")  # the run's, for reading the recordings
    behavior: str = internal("")  # that they should be of


@define(kw_only=True)
class SelfPlaySettings:
    save_steps: int = setting(20000, "Steps between snapshots of the policy.", low=1)
    team_change: int = setting(
        lambda self: 5 * self.save_steps, "Steps before another team learns.", low=1, follows="5 × `save_steps`"
    )
    swap_steps: int = setting(2000, "Opponent steps between changes of opponent.", low=1)
    window: int = setting(10, "Snapshots kept as opponents.", low=1)
    play_against_latest_model_ratio: float = setting(0.5, "Chance, 0 to 1, that the opponent is the current policy.")
    learn_from_both_sides: bool = setting(False, "An opponent that plays the latest policy is learned from too.")
    initial_elo: float = setting(1200.0, "The starting rating.")
    fixed_opponents: list[str] | None = setting(
        None, "More opponents: `.onnx` models, runs' folders, `random`, or `scripted` for the game's own.", path=True
    )
    play_against_fixed_ratio: float = setting(0.25, "Share of the steps against `fixed_opponents`.", above=0, high=1)
    strength_checks: bool = setting(True, "Now and then, score the policy against random play and its early self.")


@define(kw_only=True)
class EvaluationSettings:
    interval: int = setting(50000, "Steps between evaluations.", low=1)
    episodes: int = setting(20, "Episodes in one evaluation.", low=1)
    deterministic: bool = setting(False, "Take the likeliest action instead of sampling.")
    environment_parameters: dict[str, SamplerSettings] = setting(dict, "Numbers or samplers that apply in evaluation.")


@define(kw_only=True)
class ObjectiveSettings:
    statistic: str | None = setting(None, "The name under which the game reports it. Null means the reward.")
    lower_is_better: bool = setting(False, "For a statistic such as crashes or lap time.")
    target: float | None = setting(None, "Stop training once it holds this value, in the last lesson.")
    hold: int = setting(3, "Summaries in a row that must reach `target`.", low=1)

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1


WarningName = Literal[
    "input_scale",
    "constant_inputs",
    "normalizer",
    "no_reward",
    "reward_scale",
    "constant_reward",
    "endless_episodes",
    "instant_episodes",
    "step_limit",
    "action_bounds",
    "entropy",
    "critic",
    "collapse",
    "not_numbers",
    "entropy_weight",
    "no_winner",
    "one_team",
    "rating_only",
    "objective_falls",
    "objective_missing",
    "objective_stuck",
    "ends_early",
    "stands_still",
]


@define(kw_only=True)
class MovedSettings:
    observations: dict[str, list[str]] = setting(
        dict, "For a sensor's name, the new index of each of its old values, as in `[0-5, 9, -1]`. -1 is removed."
    )
    continuous_actions: list[str] | None = setting(None, "The same for the continuous actions.")
    branches: list[str] | None = setting(None, "The same for the discrete branches.")
    ray_tags: dict[str, int] = setting(dict, "For a ray sensor's name, its number of tags now. Needs no indices.")

    def since(self, stored: Mapping[str, Any]) -> "MovedSettings":
        """Without the moves in a checkpoint's settings, which have been made already."""
        done = MovedSettings(**stored.get("moved") or {})
        return MovedSettings(
            observations={name: to for name, to in self.observations.items() if to != done.observations.get(name)},
            continuous_actions=None if self.continuous_actions == done.continuous_actions else self.continuous_actions,
            branches=None if self.branches == done.branches else self.branches,
            ray_tags=self.ray_tags,
        )


def hyperparameters_of(trainer_type: str) -> type:
    return HYPERPARAMETERS.get(trainer_type) or load_algorithm(trainer_type)[1]


@define(kw_only=True)
class BehaviorSettings:
    trainer_type: str = setting("ppo", "The algorithm: `ppo`, `sac`, `poca`, or your own as `module:Class`.")
    recipe: RecipeName | list[RecipeName] | None = setting(
        None, "Tuned defaults: a name, or a list in which later ones win. Keys that you write beat them."
    )
    hyperparameters: Any = setting(
        lambda self: hyperparameters_of(self.trainer_type)(), "The algorithm's settings.", follows="its type's defaults"
    )
    network_settings: NetworkSettings = setting(NetworkSettings, "The shape of the actor and critic.")
    reward_signals: dict[str, RewardSignalSettings] = setting(
        lambda: {"extrinsic": RewardSignalSettings()},
        "What is rewarded: `extrinsic`, `novelty`, `curiosity`, `gail`, `rnd`, yours.",
    )
    max_steps: int = setting(500000, "Steps to train for. A step is one decision of one agent.", low=0)
    time_horizon: int = setting(64, "Most steps of one agent in a trajectory.", low=1)
    summary_freq: int = setting(50000, "Steps between console lines and TensorBoard points.", low=1)
    checkpoint_interval: int = setting(500000, "Steps between checkpoints.", low=1)
    keep_checkpoints: int = setting(5, "Checkpoints to keep. 0 or less keeps all.")
    even_checkpoints: bool = setting(False, "Set the interval to `max_steps` divided by `keep_checkpoints`.")
    init_path: str | None = setting(None, "A `.pt` checkpoint to start from.", path=True)
    moved: MovedSettings | None = setting(None, "Where values have moved since the checkpoint that is loaded.")
    objective: ObjectiveSettings | None = setting(None, "The game statistic that you care about: its name, or a block.")
    training_sensors: list[str] = setting(list, "Sensors that the critic and limits read, and the policy never does.")
    limits: dict[str, LimitSettings] = setting(dict, "Rules that the agent must keep, under names of your choice.")
    reward_terms: list[str] | None = setting(
        None, "Statistics that add up to the reward, for the report. Null means those whose names begin with `Reward/`."
    )
    ignore_warnings: list[WarningName] | None = setting(None, "Warning signs that you expect, by their names.")
    threaded: bool = setting(True, "Let the game play on during updates. `false` pauses it for each.")
    self_play: SelfPlaySettings | None = setting(None, "Play against earlier policies. `{}` takes the defaults.")
    behavioral_cloning: CloningSettings | None = setting(None, "Also learn to copy recorded actions.")
    evaluation: EvaluationSettings | None = setting(None, "Score the policy now and then, and keep the best.")

    written: frozenset[str] = internal(frozenset())  # the hyperparameters that the config itself sets
    recipe_layers: frozenset[str] = internal(frozenset())  # the keys of network_settings that a recipe filled in
    pinned: list[str] = internal(Factory(list))  # those that a resume takes from the checkpoint unless they are written

    def __attrs_post_init__(self) -> None:
        if self.even_checkpoints and self.keep_checkpoints > 0:
            self.checkpoint_interval = max(1, self.max_steps // self.keep_checkpoints)

    @property
    def traits(self) -> Traits:
        return traits_of(self.trainer_type)

    @property
    def recipes(self) -> list[RecipeName]:
        return [self.recipe] if isinstance(self.recipe, str) else self.recipe or []

    def as_dict(self) -> dict[str, Any]:
        return as_plain(self)
