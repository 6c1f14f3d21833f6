import os
from pathlib import Path

import pytest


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
