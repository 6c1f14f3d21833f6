"""A few of the kills that benchmarks/kills.py makes by the hundred."""

import pytest

from benchmarks.kills import Victim


@pytest.mark.parametrize(
    "workload", ["self-play", pytest.param("sac", marks=pytest.mark.slow), pytest.param("ppo", marks=pytest.mark.slow)]
)
def test_a_killed_run_resumes_whole(tmp_path, workload):
    victim = Victim(workload, tmp_path, seed=0)
    victim.kill("training")
    first = victim.state["step"]
    victim.kill("writing")
    assert victim.state["step"] >= first > 0
