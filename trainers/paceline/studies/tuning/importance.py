"""Which keys explain why some trials did better than others.

A search homes in on every key at once, so one that did nothing can seem to go with success. Keys are therefore taken
one at a time, the best first, and each is credited only with what the earlier ones left unexplained.
"""

from collections.abc import Mapping

import numpy as np

LEAST_F = 4.0  # the F statistic of a key that counts; luck gives this about one time in twenty


def explained_shares(outcomes: np.ndarray, columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each key's share of the outcomes' variance. Its `columns` are [trials, terms], for a linear fit."""
    shares, design = dict.fromkeys(columns, 0.0), np.ones((len(outcomes), 1))
    total, rank = left, _ = _fit(design, outcomes)
    while True:
        tests = {}
        for key in (key for key, share in shares.items() if not share):
            unexplained, new_rank = _fit(np.hstack([design, columns[key]]), outcomes)
            if rank < new_rank < len(outcomes) - 1:
                noise = max(unexplained, 1e-9 * total) / (len(outcomes) - new_rank)
                tests[key] = (left - unexplained) / (new_rank - rank) / noise, unexplained, new_rank
        if not tests or max(tests.values())[0] < LEAST_F:
            return shares
        key = max(tests, key=tests.__getitem__)
        _, unexplained, rank = tests[key]
        shares[key], left, design = (left - unexplained) / total, unexplained, np.hstack([design, columns[key]])


def _fit(design: np.ndarray, outcomes: np.ndarray) -> tuple[float, int]:
    """The sum of squares that is left, and how many terms were independent."""
    weights, _, rank, _ = np.linalg.lstsq(design, outcomes, rcond=None)
    return float(np.square(outcomes - design @ weights).sum()), int(rank)
