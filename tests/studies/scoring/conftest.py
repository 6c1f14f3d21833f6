import pytest

from paceline.studies.models import ModelSet
from paceline.studies.scoring.playing import PlaySettings
from support.track_game import Driver

DRIVERS = {  # four moves finish the race
    "steady": {"waits": 0.5},
    "quick": {},
    "shaky": {"errs": 0.15, "waits": 0.5},  # finishes 52%
    "reckless": {"errs": 0.33},  # finishes 20%, and those quickly
    "clumsy": {"errs": 0.33, "waits": 0.5},
    "parked": {"waits": 1},
    "wreck": {"errs": 1},
}


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """Their names stand for runs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PlaySettings, "models", lambda _, name: ModelSet(str(name), None, {}))
    monkeypatch.setattr(ModelSet, "saved_settings", None)
    monkeypatch.setattr(ModelSet, "is_lone_file", False)
    monkeypatch.setattr(ModelSet, "policies", lambda self, *_: {"Bot": Driver(**DRIVERS[self.label])})
