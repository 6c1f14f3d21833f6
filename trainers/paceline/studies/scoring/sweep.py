"""Playing many times over: at each combination of environment parameters, and each time in a fresh game."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.env import Env, Sampler

Grid = Mapping[str, Sequence[float]]  # the values to play for each parameter


class Sweep(ExitStack):
    """The Editor stays connected until this is closed."""

    def __init__(self, grid: Grid, on_progress: Callable[[float], None]) -> None:
        super().__init__()
        self.points = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
        self.on_progress = on_progress
        self.editor: Env | None = None
        self.expect(len(self.points))

    def expect(self, plays: int) -> None:
        """Progress is counted from here."""
        self.total = plays
        self.done = 0

    def advance(self, share: float) -> None:
        self.on_progress((self.done + share) / self.total)

    @contextmanager
    def game(
        self, settings: PlaySettings, point: Mapping[str, float], number: int = 0
    ) -> Iterator[tuple[Env, PlaySettings]]:
        """A game takes its seed as it starts, so each play starts it again. The Editor can only be reset.

        Plays that are averaged together each have another `number`, or they would repeat each other's luck.
        """
        parameters = dict(settings.parameters) | {name: Sampler("constant", (value,)) for name, value in point.items()}
        options = dataclasses.replace(settings.options, seed=settings.options.seed + 2 * number)
        settings = dataclasses.replace(settings, options=options, parameters=parameters)
        if options.path is None:
            self.editor = self.editor or self.enter_context(settings.game())
            self.editor.set_parameters(parameters)
            yield self.editor, settings
        else:
            with settings.game() as env:
                yield env, settings
        self.done += 1
