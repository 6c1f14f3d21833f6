"""Whether a run's or a file's models load in Unity, and what they cost."""

import dataclasses
from pathlib import Path
from typing import Any

import onnx

from paceline.export.costs import AGENTS, decision_seconds, model_cost
from paceline.export.inspection import inspect_model, read_model
from paceline.studies.models import find_models


def inspect_models(name: str | Path, results_dir: Path) -> dict[str, dict[str, Any]]:
    """By behaviour, as plain data. Only a model that runs has costs."""
    found = {}
    for behavior, model in find_models(name, results_dir).models.items():
        proto = read_model(model) if isinstance(model, Path) else onnx.load_model_from_string(model)
        inspection = inspect_model(proto)
        found[behavior] = dataclasses.asdict(inspection) | {"size": proto.ByteSize()}
        if inspection.runs:
            seconds = {agents: decision_seconds(proto, agents) for agents in AGENTS}
            found[behavior] |= model_cost(proto)._asdict() | {"onnx_runtime_seconds": seconds}
    return found
