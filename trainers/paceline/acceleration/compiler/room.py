"""Shapes that depend on the data, in a step that is recorded with fixed ones."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode

from paceline.acceleration.compiler.recording import Tracer


def room_for(needed: Tensor, sizes: Sequence[int]) -> int | None:
    """The first of the rising `sizes` that is at least the `needed` count, if any is. For the CPU only.

    A recording keeps this answer. Its replay must stay within bounds when a batch needs more, and is then thrown away.
    """
    mode = _get_current_dispatch_mode()
    if not isinstance(mode, Tracer):
        return _first_fit(float(needed), sizes)
    # Room never shrinks, or a step with several counts could be recorded again and again.
    place = len(mode.rooms)
    mode.largest_counts[place] = max(mode.peek(needed), mode.largest_counts.get(place, 0))
    room = _first_fit(mode.largest_counts[place], sizes)
    mode.rooms.append((needed, room or math.inf))
    return room


def _first_fit(count: float, sizes: Sequence[int]) -> int | None:
    return next((size for size in sizes if size >= count), None)
