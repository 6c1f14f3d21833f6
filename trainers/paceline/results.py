"""What the Python API returns. Each is a dict with typed keys, and is read as `result["key"]`."""

from pathlib import Path
from typing import Any, TypedDict

MET = "met"
MISSED = "missed"
UNDECIDED = "too few episodes to tell"


class MeanScore(TypedDict):
    mean: float
    interval_95: list[float] | None  # None from a single sample


class LimitResult(MeanScore):
    rule: str
    kept: bool
    reported: bool  # a game statistic that was not counts as 0


class ReturnScore(MeanScore):
    min: float
    max: float
    count: int


class StatisticScore(MeanScore):
    reported_by: float  # the share of episodes


_Returning = TypedDict("_Returning", {"return": ReturnScore})  # a class cannot have a field named `return`


class PlayResult(_Returning):
    model: str
    episodes: int
    cut_at_step_limit: int
    left_out_for_nan: int
    mean_length: float
    group_return: ReturnScore | None
    wins_draws_losses: list[int] | None  # against an opponent
    statistics: dict[str, StatisticScore]


class PointResult(PlayResult):
    parameters: dict[str, float]


class RequirementResult(TypedDict):
    requirement: str
    parameters: dict[str, float]
    verdict: str  # MET, MISSED or UNDECIDED
    mean: float | None  # None if the game never reported it
    interval: list[float] | None
    confidence: float
    reported_by: float
    episodes_needed: int | None  # to decide, if they went as these did


class EvalResult(PlayResult):
    """The scores are of all the episodes of a sweep together."""

    grid: list[PointResult]  # empty without a sweep
    requirements: list[RequirementResult]  # each at each point
    missed: list[str]


class JudgedEvidence(TypedDict, total=False):
    reported_by: list[float] | None  # its share of episodes and the first's, where some do not report the objective
    without_limits: str  # the verdict that the limits overruled


class Judged(JudgedEvidence):
    verdict: str  # "better", "worse", "mixed" or "too close to tell"
    difference: float | None
    interval: list[float] | None
    confidence: float


class ComparedStatistic(TypedDict):
    mean: float | None  # None if this model never reported it
    interval_95: list[float] | None
    reported_by: float


class ComparedPoint(TypedDict):
    parameters: dict[str, float]
    mean: float | None
    interval_95: list[float] | None
    against_first: Judged | None


_Contending = TypedDict("_Contending", {"model": str, "return": MeanScore, "limits": dict[str, LimitResult]})


class ComparedModel(_Contending):
    statistics: dict[str, ComparedStatistic]
    by_seed: list[float | None]
    cut_at_step_limit: int
    against_first: Judged | None  # None for the first
    grid: list[ComparedPoint] | None


class ComparedBehavior(TypedDict):
    measure: str
    lower_is_better: bool
    models: list[ComparedModel]


class RatedModel(_Contending):
    rating: float


class JudgedPoint(Judged):
    parameters: dict[str, float]


class MatchResult(Judged):
    """The difference is that of the model's share of the games from a half."""

    model: int  # this and `against` are indices of models
    against: int
    wins: int
    draws: int
    losses: int
    grid: list[JudgedPoint] | None


class TournamentResult(TypedDict):
    models: list[RatedModel]
    matches: list[MatchResult]


class OlderModel(TypedDict):
    model: str
    behavior: str
    changes: list[str]  # in the game, since the model was made


class UnfinishedSeed(TypedDict):
    run: str
    behavior: str
    step: int
    max_steps: int


class ComparisonScores(TypedDict, total=False):
    """Models that can play each other have a `tournament`, and others `behaviors`."""

    behaviors: dict[str, ComparedBehavior]
    tournament: TournamentResult


class ComparisonResult(ComparisonScores):
    models: list[str]  # or builds
    seeds: list[int]
    episodes: int
    confidence: float
    any_worse: bool  # than the first
    older_models: list[OlderModel]
    unfinished: list[UnfinishedSeed]


class ActionError(TypedDict):
    """Of one continuous action, on held-back steps."""

    error: float
    constant: float  # the error of always taking the mean action


class BranchMatch(TypedDict):
    """Of one discrete branch, on held-back steps."""

    matched: float
    constant: float  # the share that always taking the commonest choice matches


class CloneFit(TypedDict):
    episodes: int
    steps: int
    held_back_episodes: int
    held_back_steps: int
    relative_error: float
    better_than_constant: bool
    continuous: list[ActionError]
    branches: list[BranchMatch]
    interrupted: bool


class CloneResult(CloneFit):
    model: Path


class ScoredNetwork(TypedDict):
    layers: list[int]
    memory_size: int
    size: int  # bytes
    parameters: int
    multiply_adds: int
    score: MeanScore
    share: float  # of the way from random play to the teacher
    share_margin: float
    limits: dict[str, LimitResult]


class ShrinkResult(TypedDict):
    model: Path | None  # None if no smaller network kept the score
    measure: str
    keep: float
    random_play: float
    teacher: ScoredNetwork
    pupils: list[ScoredNetwork]  # the students that were tried, smallest first
    chosen: ScoredNetwork | None


class LevelResult(TypedDict):
    name: str
    model: Path
    source: str
    handicap: dict[str, Any] | None
    target: float
    share: float
    score: MeanScore
    against_previous: str | None
    limits: dict[str, LimitResult]


class LevelsResult(TypedDict):
    measure: str
    opponent: str | None  # None is the run's own newest models
    random_play: float  # with `within_limits`, the weakest play that keeps them
    within_limits: bool
    best: float
    levels: list[LevelResult]  # weakest first
    in_order: bool


class LeaderResult(TypedDict):
    trial: int
    score: MeanScore
    end: float
    curves: list[list[float]]
    broken_limits: list[str]


class SearchedKey(TypedDict):
    key: str
    label: str
    importance: float | None
    own: Any
    best_trials: list[Any]


class TrialResult(TypedDict):
    trial: int
    state: str  # "complete", "pruned", or what went wrong
    score: float | None
    changes: dict[str, Any]


class TuneResult(TypedDict):
    behavior: str | None
    measure: str
    lower_is_better: bool
    steps: int
    rungs: int
    winner: int | None
    checked: bool  # the winner was chosen on fresh seeds
    changes: dict[str, Any]
    against_own: dict[str, Any] | None
    leaders: list[LeaderResult]
    keys: list[SearchedKey]
    trials: list[TrialResult]
    config: Path | None
    page: Path | None
    interrupted: bool


class ModelCosts(TypedDict, total=False):
    """Only a model that runs has these."""

    parameters: int
    multiply_adds: int
    onnx_runtime_seconds: dict[int, float]  # of one decision, by the number of agents


class InspectResult(ModelCosts):
    producer: str
    inputs: dict[str, tuple[int, ...]]
    packages: str
    runs: bool
    version: int
    continuous: int
    branches: tuple[int, ...]
    memory_size: int
    faults: list[str]
    cautions: list[str]
    size: int


class Finding(TypedDict):
    behavior: str  # empty if it is of the whole play-test
    model: str | None  # which of two models or builds it is of
    kind: str
    title: str
    text: str
    is_warning: bool
    episode: str | None  # the one that shows it, by the name of its `.demo`
    place: list[float] | None  # on the map


class PlaytestResult(TypedDict):
    page: Path
    findings: list[Finding]  # warnings first
    demos: list[Path]
    interrupted: bool
