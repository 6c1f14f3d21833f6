"""Play exported models in an environment, as Unity would, and score them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from paceline.rollout.entity_order import scrambled, unscrambled_inputs
from paceline.rollout.runtime import onnxruntime
from paceline_envs.adapters.common import idle_actions
from paceline_envs.env import Actions, Env, Steps
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec

RANDOM_OPERATORS = {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
STEP_LIMIT = 10_000  # decisions in one episode; many games have no time limit of their own
PATIENCE = 5_000  # requests to wait for a behaviour that has no agents


class Decision(NamedTuple):
    continuous: np.ndarray  # float32 [agents, continuous], within -1..1
    discrete: np.ndarray  # int64 [agents, branches]
    memory: np.ndarray  # float32 [agents, memory_size]: pass it to the same agents' next `act`


class Policy:
    """An ML-Agents model, from a file or its bytes. A seed makes its samples repeat."""

    def __init__(self, model: str | Path | bytes, deterministic: bool = False, seed: int | None = None) -> None:
        self.name = "The model" if isinstance(model, bytes) else str(model)
        try:
            proto = onnx.load_model_from_string(model if isinstance(model, bytes) else Path(model).read_bytes())
            self._session = _open_session(proto, seed)
        except Exception as error:  # protobuf and ONNX Runtime share no base class
            raise PacelineError(f"{self.name} cannot be read as an ONNX model: {error}") from error
        inputs = {each.name: tuple(each.shape[1:]) for each in self._session.get_inputs()}
        outputs = {each.name for each in self._session.get_outputs()}
        kinds = [kind for kind in ("continuous", "discrete") if f"{kind}_actions" in outputs]
        if "obs_0" not in inputs or not kinds:
            raise PacelineError(f"{self.name} is not a model for ML-Agents 2.0 or later. `paceline inspect` says why.")
        self._outputs = {kind: f"{'deterministic_' * deterministic}{kind}_actions" for kind in kinds}
        if not outputs.issuperset(self._outputs.values()):
            raise PacelineError(f"{self.name} has no deterministic actions. Let it sample, or export it again.")
        self.shapes = [inputs[f"obs_{index}"] for index in range(sum(name.startswith("obs_") for name in inputs))]
        self.memory_size: int = inputs.get("recurrent_in", (0,))[-1]
        if self.memory_size:
            self._outputs["memory"] = "recurrent_out"
        self._for_package_2 = unscrambled_inputs(proto.graph)
        self._masked = "action_masks" in inputs
        blank = {name: np.ones((1, *shape), np.float32) for name, shape in inputs.items()}
        found = self._session.run([f"{kind}_action_output_shape" for kind in kinds], blank)
        sizes = {kind: tuple(int(size) for size in values.ravel()) for kind, values in zip(kinds, found)}
        self.actions = ActionSpec(sum(sizes.get("continuous", ())), sizes.get("discrete", ()))

    def check(self, behavior: str, spec: BehaviorSpec) -> None:
        """Raise unless the model has the behaviour's observations and actions."""
        if self.shapes != [sensor.shape for sensor in spec.sensors] or self.actions != spec.actions:
            raise PacelineError(
                f"{self.name} does not fit the behaviour {behavior}. The game has {spec.describe()}. The model has "
                f"observations {', '.join(str(list(shape)) for shape in self.shapes)}; {self.actions.continuous} "
                f"continuous actions; discrete branches {list(self.actions.branches)}."
            )

    def act(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray | None = None, memory: np.ndarray | None = None
    ) -> Decision:
        """Choose for a batch of agents.

        `observations` has one [agents, *shape] array per sensor; images are channels first, in 0..1 or as bytes.
        `allowed` is [agents, choices], true where a choice may be taken. `memory` starts as None.
        """
        arrays = [np.asarray(values) for values in observations]
        if [values.shape[1:] for values in arrays] != self.shapes:
            raise PacelineError(
                f"{self.name} takes a list with one array per sensor, each a batch of these shapes: {self.shapes}. "
                f"It was given arrays of shapes {[values.shape for values in arrays]}."
            )
        count, feed = len(arrays[0]), {}
        for index, values in enumerate(arrays):
            is_bytes = values.dtype == np.uint8 and values.ndim == 4
            feed[f"obs_{index}"] = values / np.float32(255) if is_bytes else values.astype(np.float32, copy=False)
        for name in self._for_package_2:
            feed[name] = scrambled(feed[name])
        if self._masked:
            masks = np.ones((count, self.actions.choices)) if allowed is None else allowed
            feed["action_masks"] = np.asarray(masks, np.float32)
        if self.memory_size:
            memory = np.zeros((count, self.memory_size)) if memory is None else memory
            feed["recurrent_in"] = np.asarray(memory, np.float32)[:, None]
        found = dict(zip(self._outputs, self._session.run(list(self._outputs.values()), feed)))
        nothing = np.zeros((count, 0), np.float32)
        return Decision(
            found.get("continuous", nothing).clip(-1, 1),  # deterministic SAC models of mlagents 1.1.0 overshoot
            found.get("discrete", nothing).astype(np.int64),
            found.get("memory", nothing).reshape(count, self.memory_size),
        )


def _open_session(model: onnx.ModelProto, seed: int | None) -> onnxruntime.InferenceSession:
    rng = np.random.default_rng(seed)
    for node in model.graph.node:
        if node.op_type in RANDOM_OPERATORS and all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(rng.integers(2**24))))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


@dataclass
class Score:
    """One behaviour's episodes."""

    returns: list[float] = field(default_factory=list)  # the agent's own rewards
    lengths: list[int] = field(default_factory=list)  # in decisions
    group_returns: list[float] = field(default_factory=list)  # one per group's episode; empty without groups
    cut: int = 0  # how many were scored at the step limit, before they ended


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and half the width of its 95% interval by Student's t (None for a single value)."""
    mean, freedom = statistics.fmean(values), len(values) - 1
    if not freedom:
        return mean, None
    series = sum(term / freedom**power for power, term in enumerate((1.95996, 2.37227, 2.8225, 2.55585, 1.58953)))
    quantile = {1: 12.706, 2: 4.303}.get(freedom, series)  # the Cornish-Fisher series is poor below 3
    return mean, quantile * float(np.std(values, ddof=1)) / math.sqrt(len(values))


@dataclass
class _Episode:
    memory: np.ndarray
    counts: bool
    own: float = 0.0
    shared: float = 0.0
    length: int = 0
    group: int = 0


class _Seat:
    """A policy and the agents that it plays.

    The episodes that count are the first to begin. Taking the first to end would favour short ones.
    """

    def __init__(self, policy: Policy, wanted: int, step_limit: int) -> None:
        self.policy, self.wanted, self.step_limit = policy, wanted, step_limit
        self.open: dict[int, _Episode] = {}
        self.begun = self.absent_for = 0
        self.score = Score()
        self.shared_by_agent: list[float] = []

    @property
    def finished(self) -> bool:
        return len(self.score.returns) >= self.wanted

    def answer(self, steps: Steps) -> Actions:
        self.policy.check(steps.behavior, steps.spec)
        self.absent_for = 0
        deciding = []
        for row, agent in enumerate(steps.ids.tolist()):
            if agent in self.open:
                self.open[agent].length += 1
            elif steps.done[row]:
                continue
            else:
                self.open[agent] = _Episode(np.zeros(self.policy.memory_size, np.float32), self.begun < self.wanted)
                self.begun += 1
            episode = self.open[agent]
            episode.own += float(steps.rewards[row])
            episode.shared += 0 if steps.group_rewards is None else float(steps.group_rewards[row])
            episode.group = episode.group or (0 if steps.group_ids is None else int(steps.group_ids[row]))
            if steps.done[row]:
                self.record(self.open.pop(agent), cut=False)
            else:
                deciding.append(episode)
                if episode.length >= self.step_limit:
                    self.record(episode, cut=True)
        if not deciding:
            return idle_actions(steps)
        rows = ~steps.done
        decision = self.policy.act(
            [values[rows] for values in steps.observations],
            None if steps.allowed is None else steps.allowed[rows],
            np.array([episode.memory for episode in deciding]),
        )
        for episode, memory in zip(deciding, decision.memory):
            episode.memory = memory
        return Actions(decision.continuous, decision.discrete)

    def record(self, episode: _Episode, cut: bool) -> None:
        if not episode.counts:
            return
        episode.counts = False
        self.score.returns.append(episode.own)
        self.score.lengths.append(episode.length)
        self.score.cut += cut
        if episode.group:
            self.shared_by_agent.append(episode.shared)
            # Only the last member to leave has seen all that the group earned.
            if cut or all(mate.group != episode.group for mate in self.open.values()):
                self.score.group_returns.append(episode.shared)
        if self.finished and not self.score.group_returns:  # a group that is always refilled has no last member
            self.score.group_returns = self.shared_by_agent


def play(
    env: Env,
    policies: Mapping[str, Policy],
    episodes: int,
    *,
    team: int | None = None,
    others: Mapping[str, Policy] | None = None,
    step_limit: int = STEP_LIMIT,
    on_step: Callable[[Steps, Actions], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Score]:
    """Reset `env` and score `episodes` episodes of each behaviour in `policies`. It can be played again afterwards.

    With `team`, only that team is theirs. The remaining agents follow `others`, by behaviour, or else stand idle.
    `on_step` sees each Steps that `policies` answer, with the answer. `should_stop` ends play with fewer episodes.
    """
    scored = {name: _Seat(policy, episodes, step_limit) for name, policy in policies.items()}
    unscored = {name: _Seat(policy, 0, step_limit) for name, policy in (others or {}).items()}
    met: set[str] = set()
    env.reset()
    while not should_stop():
        if (request := env.receive(0.5)) is None:
            continue
        actions = []
        for steps in request:
            met.add(f"{steps.behavior} (team {steps.team})")
            is_scored = steps.behavior in scored and team in (None, steps.team)
            seat = (scored if is_scored else unscored).get(steps.behavior)
            actions.append(seat.answer(steps) if seat else idle_actions(steps))
            if on_step and is_scored:
                on_step(steps, actions[-1])
        if all(seat.finished for seat in scored.values()):
            break
        for name, seat in scored.items():
            seat.absent_for += 1
            if seat.absent_for > PATIENCE and not seat.finished:
                wanted = name if team is None else f"{name} (team {team})"
                raise PacelineError(f"No agent of {wanted} is playing. The game has had: {', '.join(sorted(met))}.")
        env.send(actions)
    return {name: seat.score for name, seat in scored.items()}
