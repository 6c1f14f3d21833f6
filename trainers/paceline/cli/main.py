"""The commands' entry points. Only the chosen command's module is imported, so help comes at once."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from paceline import __version__
from paceline_envs.console import escape_unprintable
from paceline_envs.errors import PacelineError

COMMANDS = {
    "learn": "Train the agents of a game.",
    "init": "Connect to a game and write a starting config for it.",
    "eval": "Play a run or a model, print its scores, and check requirements.",
    "compare": "Say which of several models or builds is better.",
    "playtest": "Play a model, and write a page that shows what it does.",
    "exploit": "Train an opponent against a model, to find what it loses to.",
    "tune": "Search for the settings with which a game learns best.",
    "clone": "Make a model from recordings alone.",
    "shrink": "Teach a smaller network to play like a trained one.",
    "levels": "Make easy, medium and hard models from one run.",
    "export": "Make a Unity model from a checkpoint.",
    "inspect": "Say whether a model will load in Unity, and what it costs to run.",
    "report": "Plot and compare runs on one HTML page.",
    "demo": "Summarise a recording, or record one from a model.",
    "schema": "Print the JSON Schema of a config, with which editors complete keys.",
    "push-to-hf": "Upload a run to the Hugging Face Hub.",
    "load-from-hf": "Download a run from the Hugging Face Hub.",
}
NO_VERDICT = 2  # the exit status of an error, where 1 would say that a model or a build is bad
VISUAL_CPP = (
    "Windows could not load a library that PyTorch or ONNX Runtime needs. The usual cause is a missing or outdated "
    "Microsoft Visual C++ runtime. Install it from https://aka.ms/vs/17/release/vc_redist.x64.exe and try again."
)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="paceline",
        description="A fast reinforcement-learning trainer for Unity ML-Agents games.",
        epilog="`paceline COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"paceline {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    first = words[0] if words else "--help"
    command = parser.parse_args([first if first.startswith("-") else first.replace("_", "-")]).command
    return _run(command, f"paceline {command}", words[1:])


def learn(argv: Sequence[str] | None = None) -> int:
    return _run("learn", "mlagents-learn", argv)


def run_experiment(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="mlagents-run-experiment", description="Train from one complete config.")
    parser.add_argument("config", help="A YAML or JSON config, such as a run's configuration.yaml.")
    return _run("learn", parser.prog, ["--", parser.parse_args(argv).config])


def push_to_hf(argv: Sequence[str] | None = None) -> int:
    return _run("push-to-hf", "mlagents-push-to-hf", argv)


def load_from_hf(argv: Sequence[str] | None = None) -> int:
    return _run("load-from-hf", "mlagents-load-from-hf", argv)


def _run(command: str, program: str, argv: Sequence[str] | None) -> int:
    escape_unprintable()
    gives_verdict = command == "compare"
    try:
        module = import_module(f"paceline.cli.{command.replace('-', '_')}")
        parser = argparse.ArgumentParser(prog=program, description=COMMANDS[command])
        module.add_arguments(parser)
        arguments = parser.parse_args(argv)
        gives_verdict |= bool(getattr(arguments, "require", None))
        from paceline.monitoring.logs import configure_logging

        configure_logging(getattr(arguments, "debug", False))
        return module.run(arguments) or 0
    except PacelineError as error:
        return _fail(str(error), gives_verdict)
    except KeyboardInterrupt:
        # Training handles Ctrl-C itself and saves. Before it starts there is nothing to lose.
        return 0 if command == "learn" else 130
    except Exception as error:
        if isinstance(error, ImportError | OSError) and _lacks_windows_library(error):
            return _fail(f"{VISUAL_CPP} The loader said: {error}", gives_verdict)
        if not gives_verdict:
            raise
        traceback.print_exc()
        return NO_VERDICT


def _lacks_windows_library(error: Exception) -> bool:
    # 126 is a library that is not found, and 1114 one that fails to start, as it does on too old a runtime.
    return getattr(error, "winerror", None) in (126, 1114) or "DLL load failed" in str(error)


def _fail(message: str, gives_verdict: bool) -> int:
    sys.stdout.flush()
    print(f"[ERROR] {message}", file=sys.stderr)
    return NO_VERDICT if gives_verdict else 1
