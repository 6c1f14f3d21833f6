"""Requirements, sweeps and builds, with scripted drivers in place of models."""

import json
import typing
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import paceline
from paceline import results
from paceline.cli.main import main
from paceline.inference.estimates import Estimate
from paceline.inference.game_statistics import Reported
from paceline.inference.scorer import Score
from paceline.results import MET, MISSED, UNDECIDED
from paceline.studies.scoring.requirements import RequiredScore, check_requirements
from support.track_game import Track

pytestmark = pytest.mark.usefixtures("drivers")
TRACK = "python:support.track_game:Track"
ICY = "python:support.track_game:IcyTrack"


@pytest.fixture
def command(capsys):
    def run(*words):
        status = main([*words, "--env", TRACK])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def score(episodes=100, **statistics):
    """Each statistic is its estimate, and how many episodes reported it."""
    sent = {name: Reported(value, Estimate.of_rate(count, episodes)) for name, (value, count) in statistics.items()}
    return Score([1.0] * episodes, [5] * episodes, statistics=sent)


def verdicts(texts, **scores):
    found = check_requirements([*map(RequiredScore.parse, texts)], [({}, scores)], {name: {} for name in scores})
    return {behavior: [each["verdict"] for each in own] for behavior, own in found.items()}


@pytest.mark.parametrize(
    "text, successes, trials, expected",
    [
        ("Won>=0.95", 100, 100, MET),  # Wilson's interval begins at 0.954
        ("Won >= 95%", 20, 20, UNDECIDED),
        ("Won>=0.95", 92, 100, UNDECIDED),
        ("Won>=0.95", 85, 100, MISSED),
        ("Won>=0.95", 0, 1, UNDECIDED),
        ("Won<=.1", 30, 100, MISSED),
        ("Won>=1", 99, 100, MISSED),
        ("Won>=1", 20, 20, MET),
        ("Won<=0", 1, 1000, MISSED),
        ("Won<=0", 0, 20, MET),
    ],
)
def test_a_rate_against_its_bound(text, successes, trials, expected):
    bot = score(trials, Won=(Estimate.of_rate(successes, trials), trials))
    assert verdicts([text], Bot=bot) == {"Bot": [expected]}


def test_a_one_that_is_sent_only_on_success_is_judged_by_how_often_it_comes():
    assert verdicts(["Won>=0.9"], Bot=score(Won=(Estimate.of([1] * 40), 40))) == {"Bot": [MISSED]}


def test_a_bound_is_not_missed_by_rounding():
    assert verdicts(["Fuel>=0.95"], Bot=score(Fuel=(Estimate.of(np.float32([0.95] * 100)), 100))) == {"Bot": [MET]}


def test_many_requirements_share_the_false_alarms():
    bot = score(Won=(Estimate.of_rate(88, 100), 100))
    assert verdicts(["Won>=0.95"], Bot=bot) == {"Bot": [MISSED]}
    assert verdicts(["Won>=0.95", *["return>=0"] * 9], Bot=bot) == {"Bot": [UNDECIDED, *[MET] * 9]}


def test_each_behaviour_answers_for_its_own_statistics():
    kart = score(Won=(Estimate.of_rate(100, 100), 100))
    cave = score(Won=(Estimate.of_rate(7, 7), 7))  # seven of its episodes ended as a race did
    found = verdicts(["Won>=0.9", "length<=6", "Cave: length<=4"], Kart=kart, Cave=cave)
    assert found == {"Kart": [MET, MET], "Cave": [MET, MISSED]}


def test_only_a_shown_miss_fails_and_junit_has_every_case(command):
    wanted = ["--require=Finished>=0.95", "--require=Lap time<=9", "--require=return>=-5", "--junit=out/r.xml"]
    assert command("eval", "quick", *wanted)[0] == 0
    status, said = command("eval", "quick", *wanted, "--episodes=20")
    assert status == 0 and "Too few episodes to tell: Finished>=0.95." in said and "Try --episodes 100." in said
    assert ElementTree.parse("out/r.xml").find("testsuite/testcase/skipped") is not None
    status, said = command("eval", "wreck", *wanted)
    assert status == 1 and "Missed: Finished>=0.95. It was 0 " in said
    assert "Missed: Lap time<=9. No episode reported it. The game reported: Finished." in said
    suite = ElementTree.parse("out/r.xml").find("testsuite")
    assert suite.attrib == {"name": "Bot", "tests": "3", "failures": "2", "skipped": "0"}
    assert [case.find("failure") is None for case in suite] == [False, False, True]


def test_one_event_in_many_episodes_breaks_never():
    found = paceline.evaluate("parked", env=TRACK, require="Moves<=0", episodes=16)["Bot"]
    assert found["requirements"][0]["mean"] is None and found["missed"]  # or a misspelt name would pass for ever
    found = paceline.evaluate("quick", env=TRACK, require="Moves<=0", parameters={"hazard": 0.98})["Bot"]
    assert 0 < found["statistics"]["Moves"]["mean"] < 0.05 and found["missed"] == ["Moves<=0"]


@pytest.mark.parametrize("text", ["Finished", "Finished>0.9", "Finished=1", ">=1", "Finished>=0,95", "a<=1e999"])
def test_a_bad_requirement_is_an_error_and_no_verdict(command, text):
    status, said = command("eval", "quick", "--require", text)
    assert status == 2 and "A shell needs the quotes" in said


def test_a_crash_is_no_verdict_either(command):
    assert command("eval", "nobody", "--require=return>=0")[0] == 2


def test_a_sweep_finds_where_one_model_fails(command):
    words = "eval", "quick", "--parameter=hazard=0,0.3", "--parameter=unused=1,2", "--episodes=48"
    status, said = command(*words, "--require=Finished>=0.8", "-o", "page.html")
    assert status == 1 and "Bot: 192 episodes" in said and "Bot is weakest at hazard=0.3" in said
    assert "Met: Finished>=0.8 at hazard=0, unused=2." in said and "Missed: Finished>=0.8 at hazard=0.3," in said
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.index("verdict bad") < page.index("verdict good") and "by hazard" in page and "by unused" in page


def test_one_model_in_two_builds(command):
    status, said = command("compare", "quick", "--env", ICY, "--fail-if-worse", "-o", "page.html")
    assert status == 0 and f"{TRACK} is better than {ICY}." in said
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count('<figure class="intervals">') == 4 and 'class="verdict good"' in page
    assert paceline.compare("quick", builds=[TRACK, ICY])["any_worse"]
    pairs = paceline.compare("shaky", "quick", builds=[TRACK, ICY], episodes=16)
    assert pairs["models"] == [f"shaky in {TRACK}", f"quick in {ICY}"]
    assert "nothing to compare" in command("compare", "quick")[1]
    assert "3 models and 2 builds" in command("compare", "quick", "--env", ICY, "shaky", "wreck")[1]


def test_the_api_returns_what_its_types_say_and_the_commands_print(command):
    def keys(kind):
        return typing.get_type_hints(kind).keys()

    given = {"parameters": {"hazard": np.linspace(0, 0.2, 2)}, "episodes": 16}
    flags = "--parameter=hazard=0,0.2", "--episodes=16", "--json"
    scored = paceline.evaluate("quick", env=lambda options: Track(options), require=["return>=0"], **given)
    assert scored == json.loads(command("eval", "quick", "--require=return>=0", *flags)[1])
    compared = paceline.compare("quick", "shaky", env=TRACK, **given)
    assert compared == json.loads(command("compare", "quick", "shaky", *flags)[1])
    assert compared.keys() == keys(results.ComparisonResult) - {"tournament"}
    row = compared["behaviors"]["Bot"]["models"][1]
    assert (row.keys(), row["grid"][0].keys()) == (keys(results.ComparedModel), keys(results.ComparedPoint))
    with pytest.raises(paceline.PacelineError, match="Give a number"):
        paceline.evaluate("quick", env=TRACK, parameters={"hazard": []})
    with pytest.raises(paceline.PacelineError, match="Write compare"):
        paceline.compare(["quick", "shaky"], env=TRACK)
