"""The live view, the console lines and the report, through the commands that a user types."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from rich.text import Text

from paceline.monitoring import tags
from paceline.report.runs import read_runs

PACELINE = [sys.executable, "-m", "paceline"]
CONFIG = """
env_settings: {env_path: "builtin:ball", seed: 1}
torch_settings: {capture: false}
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {batch_size: 256, buffer_size: 512, beta: %s}
    max_steps: 3000
    summary_freq: 1000
"""

needs_pty = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals of this kind")


def learn(folder, run_id, beta):
    (folder / f"{run_id}.yaml").write_text(CONFIG % beta, encoding="utf-8")
    return [*PACELINE, "learn", f"{run_id}.yaml", "--run-id", run_id]


def start_in_terminal(command, folder):
    screen, device = os.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1", "PACELINE_PLAIN": ""}
    process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=device, stderr=device)
    os.close(device)
    return process, open(screen, "rb", buffering=0)


def read_until(screen, marker=None):
    shown = b""
    with suppress(OSError):  # Linux's way of saying that the other end has closed
        while not (marker and marker in shown) and (data := screen.read(65536)):
            shown += data
    return Text.from_ansi(shown.decode(errors="replace").replace("\r\n", "\n")).plain


@needs_pty
def test_a_run_in_a_terminal_a_piped_run_and_their_report(tmp_path):
    process, screen = start_in_terminal(learn(tmp_path, "watched", 0.01), tmp_path)
    with process, screen:
        shown = read_until(screen)
    assert process.returncode == 0, shown
    assert re.search(r"Ball +━+ +3,\d{3}/3,000  done *\n +reward +[▁-█]+ -?\d+\.\d{3}", shown)
    assert re.search(r"^\[INFO\] Ball\. Step: 2000\. ", shown, re.MULTILINE)

    piped = subprocess.check_output(learn(tmp_path, "piped", 0.02), cwd=tmp_path, text=True)
    summary = (
        r"^\[INFO\] Ball\. Step: (\d+)\. Time Elapsed: [\d.]+ s\. Mean Reward: (\S+)\. Std of Reward: \S+ Training\.$"
    )
    printed = {int(step): float(reward) for step, reward in re.findall(summary, piped, re.MULTILINE)}
    assert list(printed)[:2] == [1000, 2000]
    assert "\x1b" not in piped
    assert "Where the time went" in piped
    timers = json.loads((tmp_path / "results" / "piped" / "run_logs" / "timers.json").read_bytes())
    assert timers["gauges"]["Ball.Environment.CumulativeReward.mean"]["count"] >= 2

    (run,) = read_runs(["piped"], tmp_path / "results")
    plotted = {point.step: point.value for point in run.behaviors["Ball"][tags.REWARD]}
    assert {step: plotted[step] for step in printed} == pytest.approx(printed, abs=1e-3)
    subprocess.run([*PACELINE, "report", "watched", "piped"], cwd=tmp_path, check=True)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<td>hyperparameters.beta</td><td>0.01</td><td>0.02</td>" in page
    assert all(f">{title} <small>" in page for title in ("Mean reward", "Entropy", "Approximate KL", "Value Loss"))


@needs_pty
def test_a_run_outlives_its_terminal(tmp_path):
    process, screen = start_in_terminal(learn(tmp_path, "orphan", 0.01), tmp_path)
    with process, screen:
        assert "/3,000" in read_until(screen, b"/3,000")
    assert process.returncode == 0
    assert (tmp_path / "results" / "orphan" / "Ball.onnx").exists()
