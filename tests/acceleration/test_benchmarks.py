"""The benchmarks' own arithmetic."""

import json

import pytest

from benchmarks import learner, race


@pytest.mark.parametrize(("plays_ahead", "caught_up"), [(True, 31.0), (False, 0)])
def test_a_rate_counts_the_steps_learned_and_the_time_to_learn_them(tmp_path, plays_ahead, caught_up):
    (logs := tmp_path / "run_logs").mkdir()
    finals = {"A": (100, 31.0), "B": (20, 30.0)}
    status = {name: {"final_checkpoint": {"steps": n, "creation_time": at}} for name, (n, at) in finals.items()}
    (logs / "training_status.json").write_text(json.dumps(status | {"metadata": {}}), encoding="utf-8")
    if plays_ahead:
        (logs / "paceline.log").touch()
    assert race.last_checkpoints(tmp_path) == (120, caught_up)


def test_ratios_are_taken_within_a_repeat():
    def runs(*rates):
        return [
            dict.fromkeys(race.COLUMNS, 0) | {"steps_per_s": r, "decisions_per_s": 2 * r, "scores": []} for r in rates
        ]

    table = race.table({"ball": {"peer": runs(10, 20, 40), "ours": runs(50, 60, 160), "idle": runs(100, 100, 200)}})
    assert "| ours | 60 (50 to 160) | 4.0 (3.0 to 5.0) | 60% (50% to 80%) |" in table


@pytest.mark.slow
def test_the_multiply_adds_of_a_step_are_those_counted_by_hand():
    first, rest = 210 * 256, 256 * 256
    bodies = [first + rest + 256 * outputs for outputs in (7, 1)]
    # Three epochs, forwards and backwards, with no gradient for the observations; and one pass before them.
    assert learner.multiply_adds_per_step("rays") == pytest.approx(
        sum(3 * (3 * b - first) + b for b in bodies), rel=0.06
    )
