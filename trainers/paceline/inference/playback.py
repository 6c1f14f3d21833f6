"""An exported model, run as Unity would run it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paceline.inference.entity_order import scrambled, unscrambled_inputs
from paceline.inference.onnx_messages import add_attributes, parse_model
from paceline.inference.runtime import onnxruntime
from paceline_envs.errors import PacelineError
from paceline_envs.specs import ActionSpec, BehaviorSpec

if TYPE_CHECKING:
    import onnx

RANDOM_OPERATORS = {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class Decision(NamedTuple):
    continuous: np.ndarray  # float32 [agents, continuous], within -1..1
    discrete: np.ndarray  # int64 [agents, branches]
    memory: np.ndarray  # float32 [agents, memory_size]: pass it to the same agents' next `act`


class Policy:
    """An ML-Agents model, from a file or its bytes. A seed makes its samples repeat."""

    def __init__(self, model: str | Path | bytes, deterministic: bool = False, seed: int | None = None) -> None:
        self.name = "The model" if isinstance(model, bytes) else str(model)
        try:
            proto = parse_model(model if isinstance(model, bytes) else Path(model).read_bytes())
            self._session = seeded_session(proto, seed)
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

    def fits(self, spec: BehaviorSpec) -> bool:
        return self.shapes == [sensor.shape for sensor in spec.sensors] and self.actions == spec.actions

    def check(self, behavior: str, spec: BehaviorSpec) -> None:
        """Raise unless the model has the behaviour's observations and actions."""
        if not self.fits(spec):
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
        count = len(arrays[0])
        feed = {}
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


def seeded_session(model: "onnx.ModelProto", seed: int | None) -> onnxruntime.InferenceSession:
    rng = np.random.default_rng(seed)
    for node in model.graph.node:
        if node.op_type in RANDOM_OPERATORS and all(attribute.name != "seed" for attribute in node.attribute):
            add_attributes(node, {"seed": float(rng.integers(2**24))})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
