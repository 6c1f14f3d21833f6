"""Hyperparameters that change as a run goes on."""

FIRST_SIGHT = 0.2  # how far ahead a warming gamma looks at first, as a share of how far it will


def scheduled(kind: str, start: float, floor: float, step: int, max_steps: int, power: float = 1.0) -> float:
    """The value at `step`. A linear schedule reaches `floor` at `max_steps` and stays there."""
    if kind == "constant":
        return start
    if kind != "linear":
        raise ValueError(f"Unknown schedule {kind!r}")
    remaining = 1 - step / max_steps if step < max_steps else 0.0
    return floor + (start - floor) * remaining**power


def warmed_gamma(gamma: float, step: int, warmup_steps: int) -> float:
    """Short sight first, and far sight later (François-Lavet et al. 2015).

    A body that looks far ahead from the start learns to stand still, and one that never does learns to lunge and fall.
    """
    if step >= warmup_steps:
        return gamma
    return gamma ** (1 / (FIRST_SIGHT + (1 - FIRST_SIGHT) * step / warmup_steps))
