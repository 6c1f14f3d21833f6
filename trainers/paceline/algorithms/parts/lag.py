"""The game plays on during an update, so some steps come from an older policy: how many, and what they count for."""

from torch import Tensor

from paceline.workers.messages import Pace

LARGEST_WEIGHT = 2.0
# An older policy's action can be all but impossible now. Its weight is then 0, which an infinite ratio would make NaN.
LARGEST_LOG_RATIO = 20.0
# In multiply-adds: the fixed cost of a gradient step, and what a learner gets done while a fast game decides once.
STEP_OVERHEAD = 12_000_000
WORK_PER_DECISION = 2_500_000
# Of an update's steps. With images, a policy that learns only from its predecessor's steps ends on a lower score.
IMAGE_SHARE = 1 / 4
# Steps that are played ahead wait in memory beside the buffer. They may take this much, or this share if that is more.
WAITING_BYTES = 24 << 20
WAITING_SHARE = 1 / 8


def within_memory(report_every: int, lag: int, step_bytes: int) -> tuple[int, int]:
    """The same pace, or a closer one if its steps are large, as camera frames are."""
    most = max(1, WAITING_BYTES // step_bytes, int(WAITING_SHARE * lag))
    return (report_every, lag) if lag <= most else (min(report_every, max(1, most // 8)), most)


def lag_weights(anchor_log_probs: Tensor, acted_log_probs: Tensor) -> Tensor:
    """Corrects for data from an older policy than the one the update starts from (Hilton et al. 2021)."""
    return (anchor_log_probs - acted_log_probs).exp().clamp(max=LARGEST_WEIGHT)


class PolicyLag:
    """How far the game may play past a report that the learner has not answered."""

    def __init__(
        self, steps_per_update: int, gradient_steps_per_decision: float, step_work: int, has_images: bool
    ) -> None:
        self.longest_share = IMAGE_SHARE if has_images else 1.0
        self.steps_per_update = steps_per_update
        self.update_share = gradient_steps_per_decision * (step_work + STEP_OVERHEAD) / WORK_PER_DECISION

    def pace(self, repeatable: bool, step_bytes: int) -> Pace:
        # A repeatable run always waits out the lag before using a new policy, so a cheap update gets a short one.
        share = min(self.longest_share, self.update_share) if repeatable else self.longest_share
        return Pace(
            *within_memory(min(self.steps_per_update // 16, 512), int(share * self.steps_per_update), step_bytes)
        )
