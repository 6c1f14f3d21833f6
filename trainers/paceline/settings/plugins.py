"""Algorithms that other packages provide."""

from types import ModuleType

import attrs

from paceline_envs.errors import PacelineError

GROUP = "paceline.algorithms"


def plugin_names() -> list[str]:
    from importlib.metadata import entry_points  # slow to import, and most runs have no use for it

    return sorted(entry_points(group=GROUP).names)


def load_plugin(name: str) -> ModuleType:
    """The module that serves `trainer_type: name`. It has `Hyperparameters`, an attrs class, and `Algorithm`."""
    from importlib.metadata import entry_points

    found = entry_points(group=GROUP, name=name)
    if not found:
        raise PacelineError(f"No installed package provides the algorithm '{name}' under the entry point {GROUP}.")
    try:
        module: ModuleType = found[name].load()
    except Exception as error:
        raise PacelineError(f"The plug-in for the algorithm '{name}' failed to load: {error!r}") from error
    if not (hasattr(module, "Algorithm") and attrs.has(getattr(module, "Hyperparameters", object))):
        raise PacelineError(f"The plug-in '{name}' must define `Algorithm` and an attrs class `Hyperparameters`.")
    return module
