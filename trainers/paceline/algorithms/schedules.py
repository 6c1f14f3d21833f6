"""Hyperparameters that change as a run goes on."""


def scheduled(kind: str, start: float, floor: float, step: int, max_steps: int, power: float = 1.0) -> float:
    """The value at `step`. A linear schedule reaches `floor` at `max_steps` and stays there."""
    if kind == "constant":
        return start
    if kind != "linear":
        raise ValueError(f"Unknown schedule {kind!r}")
    remaining = 1 - step / max_steps if step < max_steps else 0.0
    return floor + (start - floor) * remaining**power
