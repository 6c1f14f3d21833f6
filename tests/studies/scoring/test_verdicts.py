"""A statistic that only some episodes report, or that the return contradicts, gives no clean verdict."""

import json

import pytest

from paceline.cli.main import main
from support.track_game import track


@pytest.fixture
def compare(drivers, capsys):
    def command(*words, objective=("--objective=Lap time", "--lower-is-better"), **given):
        env = track(**given)
        status = main(["compare", *words, *objective, "--env", env["env_path"], "--env-args", *env["env_args"]])
        printed = capsys.readouterr()
        return status, printed.out or printed.err

    return command


def verdict(printed):
    return json.loads(printed[1])["behaviors"]["Bot"]["models"][1]["against_first"]["verdict"]


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("steady", "quick", "better"),
        ("quick", "steady", "worse"),
        ("shaky", "reckless", "worse"),
        ("reckless", "shaky", "mixed"),
        ("clumsy", "reckless", "mixed"),
        ("shaky", "steady", "better"),
        ("steady", "parked", "worse"),
        ("shaky", "wreck", "worse"),
        ("parked", "steady", "better"),
        ("shaky", "shaky", "too close to tell"),
    ],
)
def test_a_lap_time_is_weighed_with_how_many_finish(compare, first, second, expected):
    assert verdict(compare(first, second, "--json")) == expected


def test_a_lower_return_spoils_a_better_objective(compare):
    status, said = compare("steady", "quick", "--fail-if-worse", step=1)
    assert status == 0 and "quick against steady is mixed" in said and "Its return is worse" in said


def test_a_model_that_never_reports_fails_the_guard_and_is_shown(compare, tmp_path):
    status, said = compare("shaky", "parked", "--fail-if-worse", "--parameter=unused=1,2", "-o", "page.html")
    assert status == 1 and "It reported Lap time in none of its episodes, and shaky in" in said
    assert "not reported" in (tmp_path / "page.html").read_text(encoding="utf-8")
    status, said = compare("wreck", "parked", "--fail-if-worse")
    assert status == 2 and "for any model of Bot. It reported: Finished" in said


def test_a_sum_that_never_came_is_a_total_of_nothing(compare):
    assert (
        verdict(compare("wreck", "parked", "shaky", "--json", objective=["--objective=Moves"])) == "too close to tell"
    )
    fewest = ["--objective=Moves", "--lower-is-better"]
    assert verdict(compare("clumsy", "parked", "--json", objective=fewest)) == "better"
