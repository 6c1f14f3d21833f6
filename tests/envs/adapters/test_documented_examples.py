import re
import sys
from pathlib import Path

import paceline
from paceline.inference.playback import Policy

PAGE = Path(__file__).parents[3] / "docs" / "environments.md"
COIN, VECTOR = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)


def test_an_environment_in_the_current_folder_trains(tmp_path, monkeypatch):
    (tmp_path / "coin.py").write_text(COIN, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    coin = {"max_steps": 500, "hyperparameters": {"batch_size": 16, "buffer_size": 64, "learning_rate": 0.005}}
    paceline.train({"behaviors": {"Coin": coin}, "env_settings": {"env_path": "python:coin:Coin", "seed": 1}})
    decision = Policy("results/ppo/Coin.onnx", deterministic=True).act([[[0.0], [1.0]]])
    assert decision.discrete.tolist() == [[0], [1]]


def test_the_vector_environment_steps():
    names = {}
    exec(VECTOR, names)
    assert names["observations"].shape == (12, 8)
