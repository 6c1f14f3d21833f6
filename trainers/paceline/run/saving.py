"""What a checkpoint holds: one behaviour's learner and opponents, and the whole run's lessons and turn."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from paceline.export.models import unity_model
from paceline.monitoring.timers import Timers
from paceline.run.curriculum import Curriculum
from paceline.run.learner import Learner
from paceline.run.self_play import SelfPlay
from paceline.storage.checkpoints import Checkpoints
from paceline.storage.folder import RunFolder
from paceline.storage.mlagents.status import upstream_lessons


class RunSaver:
    def __init__(self, folder: RunFolder, curriculum: Curriculum, self_play: SelfPlay, timers: Timers) -> None:
        self.folder, self.curriculum, self.self_play, self.timers = folder, curriculum, self_play, timers
        self.checkpoints = Checkpoints(folder)

    def resume_lessons_and_turn(self) -> None:
        state = self.checkpoints.run_state
        if state is None:  # a folder that ML-Agents wrote has its lessons in the status file
            lessons = upstream_lessons(self.folder.path)
            state = {"lessons": {name: {"lesson": lesson} for name, lesson in lessons.items()}}
        self.curriculum.load_state_dict(state)
        self.self_play.load_state_dict(state)

    def state(self, learner: Learner) -> dict[str, Any]:
        opponents = self.self_play.pools.get(learner.name)
        run = self.curriculum.state_dict() | self.self_play.state_dict()
        return learner.state_dict() | {"self_play": opponents and opponents.state_dict(), "run": run}

    def save(self, learners: Iterable[Learner], final: bool = False) -> None:
        saved = {learner.name: learner for learner in learners if not learner.inference}
        if saved.keys() & self.self_play.pools.keys():  # their ratings only make sense together
            saved |= {name: pool.learner for name, pool in self.self_play.pools.items()}
        for name, learner in sorted(saved.items()):
            with self.timers("save_checkpoints"):
                self.checkpoints.save(
                    name,
                    learner.step,
                    self.state(learner),
                    unity_model(learner.algorithm.actor_on_cpu()),
                    learner.settings.keep_checkpoints,
                    fmean(learner.recent_rewards) if learner.recent_rewards else None,
                    final,
                    learner.algorithm.replay_state(),
                )
