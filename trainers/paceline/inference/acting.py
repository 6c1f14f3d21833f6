"""Choosing actions with ONNX Runtime."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.inference.runtime import onnxruntime
from paceline_envs.env import Actions
from paceline_envs.specs import BehaviorSpec

NOISE_ROWS = 2048  # drawn at once, since a draw costs far more to start than to continue


class SampledActions(NamedTuple):
    sent: Actions
    entropy: np.ndarray
    columns: dict[str, np.ndarray]  # what the learner needs of it


def open_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # CUDA's provider would search for its algorithms again with each new policy, and ignore --torch-device.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class ModelRunner:
    """Acts for the agents of one team, and keeps their memories across changes of policy."""

    def __init__(self, spec: BehaviorSpec, deterministic: bool, random: np.random.Generator) -> None:
        self.actions = spec.actions
        self.deterministic = deterministic
        self.random = random
        self.inputs = [f"obs_{index}" for index in range(len(spec.sensors))]
        self.noise = np.zeros((0, spec.actions.flat_size), np.float32)
        self.memories: dict[int, np.ndarray] = {}

    def use(self, session: onnxruntime.InferenceSession) -> None:
        self.session = session
        self.outputs = [output.name for output in session.get_outputs()]
        sizes = [entry.shape[-1] for entry in session.get_inputs() if entry.name == "recurrent_in"]
        self.blank_memory = np.zeros(sizes[0], np.float32) if sizes else None

    def forget(self, ids: np.ndarray) -> None:
        if self.memories:
            for agent in ids.tolist():
                self.memories.pop(agent, None)

    def decide(self, ids: np.ndarray, observations: Sequence[np.ndarray], allowed: np.ndarray | None) -> SampledActions:
        count = len(ids)
        columns = {}
        feed = dict(zip(self.inputs, observations))
        feed["noise"] = self._draw_noise(count)
        if self.actions.branches:
            masks = np.ones((count, self.actions.choices), np.float32) if allowed is None else allowed
            feed["action_masks"] = columns["allowed"] = masks.astype(np.float32, copy=False)
        if self.blank_memory is not None:
            memories = [self.memories.get(agent, self.blank_memory) for agent in ids.tolist()]
            feed["recurrent_in"] = columns["memory"] = np.array(memories)
        result = dict(zip(self.outputs, self.session.run(self.outputs, feed)))
        if self.blank_memory is not None:
            self.memories.update(zip(ids.tolist(), result["recurrent_out"]))
        columns["actions"], columns["log_probs"] = result["actions"], result["log_probs"]
        continuous = result["continuous"] if self.actions.continuous else np.empty((count, 0), np.float32)
        discrete = result["discrete"] if self.actions.branches else np.empty((count, 0), np.int64)
        return SampledActions(Actions(continuous, discrete), result["entropy"], columns)

    def _draw_noise(self, count: int) -> np.ndarray:
        if len(self.noise) < count:
            rows = max(count, NOISE_ROWS)
            continuous = self.actions.continuous
            self.noise = np.zeros((rows, self.actions.flat_size), np.float32)
            if not self.deterministic:
                self.noise[:, :continuous] = self.random.standard_normal((rows, continuous), np.float32)
                self.noise[:, continuous:] = self.random.gumbel(size=(rows, self.actions.choices))
        drawn = self.noise[:count]
        self.noise = self.noise[count:]
        return drawn


class ExportedRunner:
    """Acts like a ModelRunner, with a model that was made for Unity. It gives nothing to learn from."""

    def __init__(self, model: bytes, seed: int) -> None:
        from paceline.inference.playback import Policy  # most workers do without

        self.policy = Policy(model, seed=seed)
        self.memories: dict[int, np.ndarray] = {}

    def forget(self, ids: np.ndarray) -> None:
        for agent in ids.tolist():
            self.memories.pop(agent, None)

    def decide(self, ids: np.ndarray, observations: Sequence[np.ndarray], allowed: np.ndarray | None) -> SampledActions:
        blank = np.zeros(self.policy.memory_size, np.float32)
        memories = np.array([self.memories.get(agent, blank) for agent in ids.tolist()])
        decision = self.policy.act(observations, allowed, memories)
        if self.policy.memory_size:
            self.memories.update(zip(ids.tolist(), decision.memory))
        return SampledActions(Actions(decision.continuous, decision.discrete), np.zeros(len(ids), np.float32), {})
