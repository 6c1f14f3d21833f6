"""A model that plays at random, for any behaviour. It is played like an exported one, and never goes to Unity."""

import numpy as np

from paceline.inference.onnx_messages import ELEMENT_TYPES, add_constant, add_node, declare, new_model
from paceline_envs.specs import BehaviorSpec

FLOAT = ELEMENT_TYPES["float32"]
INT64 = ELEMENT_TYPES["int64"]


def random_model(spec: BehaviorSpec) -> bytes:
    """Each allowed choice is equally likely, and so is each value from -1 to 1. So are its "deterministic" actions."""
    model = new_model("random play", 4, {"": 9})
    graph = model.graph
    for index, sensor in enumerate(spec.sensors):
        declare(graph.input.add(), f"obs_{index}", ["batch", *sensor.shape], FLOAT)

    def add(operator: str, inputs: list[str], output: str, **attributes: object) -> str:
        add_node(graph, attributes, op_type=operator, input=inputs, output=[output])
        return output

    def give(kind: str, actions: str, columns: int, element: int, sizes: tuple[int, ...]) -> None:
        for name in f"{kind}_actions", f"deterministic_{kind}_actions":
            declare(graph.output.add(), add("Identity", [actions], name), ["batch", columns], element)
        add_constant(graph, f"{kind}_sizes", np.array([sizes], np.float32))
        shape = add("Identity", [f"{kind}_sizes"], f"{kind}_action_output_shape")
        declare(graph.output.add(), shape, [1, len(sizes)], FLOAT)

    if size := spec.actions.continuous:
        add_constant(graph, "size", np.array([size], np.int64))
        agents = add("Slice", [add("Shape", ["obs_0"], "shape")], "agents", starts=[0], ends=[1])
        zeros = add("ConstantOfShape", [add("Concat", [agents, "size"], "agents_by_size", axis=0)], "zeros")
        give("continuous", add("RandomUniformLike", [zeros], "values", low=-1.0, high=1.0), size, FLOAT, (size,))
    if branches := spec.actions.branches:
        declare(graph.input.add(), "action_masks", ["batch", spec.actions.choices], FLOAT)
        draws = add("RandomUniformLike", ["action_masks"], "draws", low=1.0, high=2.0)
        allowed = add("Mul", [draws, "action_masks"], "allowed_draws")
        choices = []
        for index, end in enumerate(np.cumsum(branches).tolist()):
            branch = add("Slice", [allowed], f"branch_{index}", axes=[1], starts=[end - branches[index]], ends=[end])
            choices.append(add("ArgMax", [branch], f"choice_{index}", axis=1))
        give("discrete", add("Concat", choices, "choices", axis=1), len(branches), INT64, branches)
    return bytes(model.SerializeToString())
