import compileall
import ctypes
import gc
import logging
import os
import sys
from pathlib import Path

import pytest

import paceline.inference.runtime  # noqa: F401 (turns off ONNX Runtime's telemetry before a test imports it)

# What touches files, processes and signals, and so can differ on Windows. `.ci/windows` runs these there.
ON_WINDOWS = ("windows", "faults", "formats", "envs/unity/test_builds.py", "monitoring/writers/test_events.py")
ON_WINDOWS += tuple(f"storage/test_{name}.py" for name in ("archive", "checkpoints", "faults", "folder"))

UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
if UNDER_WINE:  # its desktop is a process, which would otherwise be a child of the first trainer that opens a window
    ctypes.WinDLL("user32").GetDesktopWindow()
NO_PROCESS_IDS = "Wine's table of connections has no process ids"
NOT_FOR_WINE = {
    "test_a_second_trainer_is_told_who_has_the_run_id_or_the_port": NO_PROCESS_IDS,
    "test_pause_stop_play_again_crash_and_walk_away": NO_PROCESS_IDS,
    "test_an_editor_that_vanishes_is_noticed": NO_PROCESS_IDS,
    "test_it_listens_on_loopback_unless_told_where": NO_PROCESS_IDS,
    "test_a_taken_port_names_its_holder": NO_PROCESS_IDS,
    "test_training_carries_on_while_players_leave_and_return": NO_PROCESS_IDS,
    "test_messages_over_4_mib_pass_and_those_over_the_limit_do_not": "under Wine, grpcio cannot send several MB",
}
collect_ignore = ["cli/test_schema.py", "settings/test_corpus.py"] * UNDER_WINE  # jsonschema does not load there


def pytest_sessionstart(session):
    """Tests start hundreds of processes. With PYTHONDONTWRITEBYTECODE, each would compile what it imports again."""
    if not hasattr(session.config, "workerinput"):
        for folder in "trainers", "envs", "tests/support":
            compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if UNDER_WINE and (reason := NOT_FOR_WINE.get(item.originalname)):
            item.add_marker(pytest.mark.skip(reason=reason))
        if any(item.path.is_relative_to(Path(__file__).parent / part) for part in ON_WINDOWS):
            item.add_marker("windows")


def pytest_collection_finish():
    gc.freeze()  # each training begins with a full collection, which need not go through every module


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("PACELINE_CORPUS")
    if not folder:
        pytest.skip("PACELINE_CORPUS is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def peer_python():
    python = os.environ.get("PACELINE_PEER")
    if not python:
        pytest.skip("PACELINE_PEER is not set")
    return python


@pytest.fixture
def desk(tmp_path, caplog):
    from support.cue_game import Desk

    return Desk(tmp_path, caplog)


@pytest.fixture(autouse=True)
def untouched_loggers():
    """A command that runs in a test's own process configures logging, which must not reach the next test."""
    yield
    for name in "paceline", "paceline_envs":
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)
