"""Environment parameters: samplers, lessons and what ends a lesson."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from typing import TYPE_CHECKING, Literal

from attrs import asdict, define

from paceline.settings.fields import setting

if TYPE_CHECKING:
    from paceline_envs.env import Sampler


@define(kw_only=True)
class SamplerParameters:
    seed: int = setting(-1, "Seed of the game's draws. -1 derives one from the run's.", low=-1, high=2**31 - 1)


@define(kw_only=True)
class ConstantParameters(SamplerParameters):
    value: float = setting(0.0, "The value.")


@define(kw_only=True)
class UniformParameters(SamplerParameters):
    min_value: float = setting(0.0, "The lowest value.")
    max_value: float = setting(1.0, "The highest value.")


@define(kw_only=True)
class GaussianParameters(SamplerParameters):
    mean: float = setting(1.0, "The mean.")
    st_dev: float = setting(1.0, "The standard deviation.", low=0)


@define(kw_only=True)
class MultiRangeParameters(SamplerParameters):
    intervals: list[list[float]] = setting(lambda: [[0.0, 1.0]], "Pairs of lowest and highest value.")


SAMPLERS: dict[str, type] = {
    "constant": ConstantParameters,
    "uniform": UniformParameters,
    "gaussian": GaussianParameters,
    "multirangeuniform": MultiRangeParameters,
}


@define(kw_only=True)
class SamplerSettings:
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"] = setting(
        "constant", "The distribution that the game draws from.", required=True
    )
    sampler_parameters: SamplerParameters = setting(
        lambda self: SAMPLERS[self.sampler_type](), "Its parameters.", required=True, follows="its type's defaults"
    )

    @classmethod
    def constant(cls, value: float) -> "SamplerSettings":
        return cls(sampler_parameters=ConstantParameters(value=value))

    def to_sampler(self) -> "Sampler":
        from paceline_envs.env import Sampler  # loads numpy, which `--help` does without

        numbers = asdict(self.sampler_parameters)
        seed = numbers.pop("seed")
        rows = numbers.get("intervals", [numbers.values()])
        return Sampler(self.sampler_type, tuple(float(number) for row in rows for number in row), seed)

    def describe(self) -> str:
        wording = {
            "constant": "Float: value={value}",
            "uniform": "Uniform sampler: min={min_value}, max={max_value}",
            "gaussian": "Gaussian sampler: mean={mean}, stddev={st_dev}",
            "multirangeuniform": "MultiRangeUniform sampler: intervals={intervals}",
        }
        return wording[self.sampler_type].format(**asdict(self.sampler_parameters))


@define(kw_only=True)
class CompletionCriteria:
    behavior: str = setting("", "The behaviour that is measured.", required=True)
    measure: Literal["reward", "progress", "elo", "group_reward", "statistic"] = setting(
        "reward", "What must pass `threshold`. `progress` is the step divided by `max_steps`."
    )
    statistic: str | None = setting(None, "With `measure: statistic`, the name under which the game reports it.")
    min_lesson_length: int = setting(0, "Episodes that the lesson lasts at least, and that are averaged.", low=0)
    signal_smoothing: bool = setting(True, "Mix each measurement with a quarter of the one before.")
    threshold: float = setting(0.0, "The lesson ends once the measure is above this.")
    require_reset: bool = setting(False, "Reset the game when the lesson ends.")


@define(kw_only=True)
class Lesson:
    name: str = setting("", "Shown when the lesson begins.", required=True)
    value: SamplerSettings = setting(SamplerSettings, "A number or a sampler.", required=True)
    completion_criteria: CompletionCriteria | None = setting(None, "What ends the lesson. All but the last need it.")


@define(kw_only=True)
class ParameterSettings:
    curriculum: list[Lesson] = setting(list, "The lessons, in order.", required=True)
