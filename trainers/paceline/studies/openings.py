"""Whether a game hides nothing from its players, judged by how its games open.

Such a game deals nothing, so the player who starts always sees the same. The other then sees which move was made, so
it has as many first views as there are opening moves. Cards, dice, secret moves and moving at once each break one of
the two.
"""

from collections import Counter, defaultdict

import numpy as np

from paceline_envs.env import Actions, Steps

LEAST_GAMES = 8
ANSWERED = 0.75  # of the opening moves. The last games may not have reached their second move


class Openings:
    def __init__(self) -> None:
        self.playing: set[int] = set()
        self.first_views: Counter[int] = Counter()  # by hash
        self.moves: dict[int, set[bytes]] = defaultdict(set)  # that were made from each

    def add(self, steps: Steps, actions: Actions) -> None:
        answers = iter(actions.discrete)
        for row, agent in enumerate(steps.ids.tolist()):
            if steps.done[row]:
                self.playing.discard(agent)
                continue
            move = next(answers)
            if agent not in self.playing:
                self.playing.add(agent)
                view = hash(b"".join(np.asarray(values[row]).tobytes() for values in steps.observations))
                self.first_views[view] += 1
                self.moves[view].add(move.tobytes())

    @property
    def hide_nothing(self) -> bool:
        if not self.first_views:
            return False
        (start, games), *replies = self.first_views.most_common()
        moves = len(self.moves[start])
        starts_alike = games >= max(LEAST_GAMES, sum(count for _, count in replies))
        return starts_alike and max(2, ANSWERED * moves) <= len(replies) <= moves
