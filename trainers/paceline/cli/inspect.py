"""Say whether an .onnx model will load in Unity, and why not."""

import argparse
from pathlib import Path

from paceline.cli.run_flags import add_run_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser, "model")


def run(arguments: argparse.Namespace) -> int:
    from paceline.studies.models import find_models

    models = find_models(arguments.model, arguments.results_dir).models
    return max([_inspect(model, behavior if len(models) > 1 else None) for behavior, model in models.items()])


def _inspect(model: Path | bytes, behavior: str | None) -> int:
    import onnx

    from paceline.export.inspection import inspect_model, read_model

    found = inspect_model(read_model(model) if isinstance(model, Path) else onnx.load_model_from_string(model))
    rows: dict[str, object] = {"Behavior": behavior, "Written by": found.producer, "Model version": found.version}
    rows |= {f"Input {name}": list(shape) for name, shape in found.inputs.items()}
    rows |= {"Continuous actions": found.continuous, "Discrete branches": list(found.branches)}
    rows |= {"Memory size": found.memory_size, "Unity packages": None if found.faults else found.packages}
    lines = [f"{label}: {value}" for label, value in rows.items() if value]
    lines += [f"Caution: {text}" for text in found.cautions] + [f"Fault: {text}" for text in found.faults]
    if found.faults:
        lines.append("Unity cannot use this model.")
    else:
        scope = ", apart from the cautions" if found.cautions else ""
        lines.append(f"This model meets the loading rules of Unity's ML-Agents package {found.packages}{scope}.")
        lines.append("The agent's sensors and actions must match those above.")
    for line in lines:  # names come from the file, so they may hold anything
        print("".join(c if c.isprintable() and c.isascii() else ascii(c)[1:-1] for c in line))
    return 1 if found.faults else 0
