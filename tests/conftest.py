import logging
import os
from pathlib import Path

import pytest

import paceline.inference.runtime  # noqa: F401 (turns off ONNX Runtime's telemetry before a test imports it)

# What touches files, processes and signals, and so can differ on Windows. `.ci/windows` runs these there.
ON_WINDOWS = ("windows", "faults", "formats", "envs/unity/test_builds.py", "monitoring/test_events.py")
ON_WINDOWS += tuple(f"storage/test_{name}.py" for name in ("archive", "checkpoints", "faults", "folder"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(Path(__file__).parent / part) for part in ON_WINDOWS):
            item.add_marker("windows")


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


@pytest.fixture(autouse=True)
def untouched_loggers():
    """A command that runs in a test's own process configures logging, which must not reach the next test."""
    yield
    for name in "paceline", "paceline_envs":
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)
