"""The order in which Unity hands a BufferSensor's values to a model, which depends on its ML-Agents package.

From 3.0 on a model gets one row per entity. In 2.x Barracuda lays the same values out column by column, so a model
for it begins by undoing that, and each form plays nonsense in the other's package.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import onnx

SWAP = [0, 2, 1]


def scrambles_entities(package: str | None) -> bool:
    return package is not None and package.partition(".")[0] == "2"


def scrambled(entities: np.ndarray) -> np.ndarray:
    """[agents, count, features], as package 2.x gives them to a model."""
    agents, count, features = entities.shape
    return entities.reshape(agents, features, count).transpose(SWAP)


def unscrambled_inputs(graph: "onnx.GraphProto") -> set[str]:
    """The entity inputs that expect package 2.x's order: ours, and those of ML-Agents up to 0.30."""
    return {
        node.input[0]
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0].startswith("obs_")
        if any(attribute.ints == SWAP for attribute in node.attribute)
    }
