"""`python -m mlagents.trainers.learn`, alone and installed over ML-Agents."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

OURS = Path(__file__).parents[2] / "trainers" / "mlagents"


def python(*words, path=""):
    env = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run([sys.executable, *words], env=env, capture_output=True, encoding="utf-8", check=True).stdout


def test_it_is_our_command():
    assert python("-m", "mlagents.trainers.learn", "--version").startswith("paceline")
    assert python("-c", "from mlagents.trainers.learn import main; main(['--version'])").startswith("paceline")


def test_it_shares_no_file_with_ml_agents_and_leaves_its_functions_usable(tmp_path):
    theirs = {"__init__.py": "", "trainers/__init__.py": "", "trainers/learn.py": "def run_cli(): print('theirs')"}
    assert not [name for name in theirs if (OURS / name).exists()]
    shutil.copytree(OURS, tmp_path / "mlagents")
    for name, text in theirs.items():
        (tmp_path / "mlagents" / name).write_text(text, encoding="utf-8")
    assert python("-m", "mlagents.trainers.learn", "--version", path=tmp_path).startswith("paceline")
    assert python("-c", "from mlagents.trainers.learn import run_cli; run_cli()", path=tmp_path).strip() == "theirs"
