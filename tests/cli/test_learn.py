import subprocess
import sys
import types

import pytest
import yaml

from paceline import __version__
from paceline.cli import main
from paceline_envs.errors import PacelineError


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "my config.yaml"
    path.write_text("behaviors: {A: {threaded: false}}\nengine_settings: {width: 7, height: 7}", encoding="utf-8")
    return str(path)


@pytest.fixture
def train_with(monkeypatch):
    return lambda train: monkeypatch.setitem(sys.modules, "paceline.run.launch", types.SimpleNamespace(train=train))


def raising(error):
    def train(settings):
        raise error

    return train


def test_check_prints_only_the_resolved_settings(config, capsys):
    flags = "--check --width 84 --run=x --load --torch-device CUDA:1 --determ --env Game --env-args --seed 3 -x"
    assert main.learn([config, *flags.split()]) == 0
    out, err = capsys.readouterr()
    printed = yaml.safe_load(out)
    assert (printed["engine_settings"]["width"], printed["engine_settings"]["height"]) == (84, 7)
    assert (printed["env_settings"]["env_args"], printed["env_settings"]["seed"]) == (["--seed", "3", "-x"], -1)
    assert (printed["checkpoint_settings"]["run_id"], printed["checkpoint_settings"]["resume"]) == ("x", True)
    assert printed["torch_settings"]["device"] == "cuda:1"
    assert printed["behaviors"]["A"]["network_settings"]["deterministic"]
    assert "[WARNING] --load: " in err


def test_every_spelling_trains_with_the_same_settings(config, train_with):
    trained = []
    train_with(trained.append)
    assert [main.learn([config]), main.main(["learn", config]), main.run_experiment([config])] == [0, 0, 0]
    assert trained[0] == trained[1] == trained[2] and trained[0].engine_settings.width == 7


def test_a_bad_value_is_reported_under_its_flag(capsys):
    assert main.learn(["--num-areas", "0", "--attach", "2", "--env", "Game"]) == 1
    err = capsys.readouterr().err
    assert "--num-areas: Must be at least 1" in err and "--attach: " in err


@pytest.mark.parametrize("words", [["learn", "--nonsense"], ["learn", "--seed", "x"], ["nonsense"]])
def test_bad_flags_exit_with_2(words):
    with pytest.raises(SystemExit, match="2"):
        main.main(words)


def test_expected_errors_have_no_traceback_and_others_keep_theirs(train_with, capsys):
    train_with(raising(PacelineError("The port is taken.")))
    assert main.learn([]) == 1
    assert capsys.readouterr().err == "[ERROR] The port is taken.\n"
    train_with(raising(KeyboardInterrupt()))
    assert main.learn([]) == 0
    train_with(raising(ImportError("a bug")))
    with pytest.raises(ImportError):
        main.learn([])


def test_a_missing_visual_cpp_runtime_is_named(train_with, capsys):
    from_torch = OSError('Error loading "c10.dll" or one of its dependencies.')
    from_torch.winerror = 126
    for error in (from_torch, ImportError("DLL load failed while importing onnxruntime_pybind11_state")):
        train_with(raising(error))
        assert main.learn([]) == 1
        assert "vc_redist.x64.exe" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [("learn --help", 0, "--num-envs"), ("learn nowhere.yaml", 1, "no such config"), ("--version", 0, __version__)],
)
def test_help_and_config_errors_load_no_heavy_library(words, status, said):
    command = [sys.executable, "-X", "importtime", "-m", "paceline", *words.split()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status and said in done.stdout + done.stderr
    assert "argparse" in imported and not imported & {"numpy", "torch"}


@pytest.mark.parametrize("command", main.COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main.main([command, "--help"])
    assert f"usage: paceline {command}" in capsys.readouterr().out
