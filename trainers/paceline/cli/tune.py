"""Search for the settings with which a game learns best."""

import argparse
import re

import paceline
from paceline.cli.flags import add_flags, typed_flags
from paceline.cli.progress import progress_bar
from paceline.cli.shell import command
from paceline.run.stopping import INTERRUPTED_STATUS
from paceline.settings.values import to_int

OF_ONE_RUN = ("run_id", "resume", "resume_from", "force", "inference", "load_model", "train_model")
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [CONFIG] --run-id NAME [flags]"
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help="A YAML config, which is also the first trial.")
    add("--run-id", dest="name", required=True, help="The name of the study's folder.")
    add("--trials", type=int, metavar="N", help="Configs to try. Default: 20.")
    add("--steps", type=steps, metavar="N", help="End each trial after this many steps. Default: max_steps.")
    add("--budget", type=duration, metavar="TIME", help="End after this long, such as 45m or 8h, checks included.")
    add("--jobs", type=int, metavar="N", help="Trials at once. Default: as many as the cores allow; 1 in the Editor.")
    add("--behavior", help="The behaviour to tune, if there are several.")
    add("--checks", type=int, default=3, metavar="N", help="Fresh seeds for each leader. Default: 3.")
    add("--episodes", type=int, default=50, metavar="N", help="Where trials are judged by play. Default: 50.")
    add("--resume", dest="carry_on", action="store_true", help="Carry on with the study of this id.")
    add("--force", dest="replace", action="store_true", help="Start again, deleting the study of this id.")
    add_flags(parser, lambda key: key not in OF_ONE_RUN)


def steps(text: str) -> int:
    return to_int(text)


def duration(text: str) -> float:
    """In seconds."""
    part = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"
    if not re.fullmatch(f"(?:{part})+", text.lower()):
        raise argparse.ArgumentTypeError("write a time with its unit, such as 45m, 8h or 1h30m")
    return sum(float(number) * UNITS[unit[0]] for number, unit in re.findall(part, text.lower()))


def run(arguments: argparse.Namespace) -> int:
    from paceline.report.tuning import tuning_text

    keywords = {
        key: getattr(arguments, key) for key in ("trials", "steps", "budget", "jobs", "behavior", "checks", "episodes")
    }
    keywords |= {"resume": arguments.carry_on, "force": arguments.replace, "overrides": typed_flags(arguments)}
    with progress_bar("Tuning") as advance:
        found = paceline.tune(arguments.config, arguments.name, on_progress=advance, **keywords)
    if found["page"]:
        print(f"\n{tuning_text(found)}\n\nEvery trial is in {found['page']}")
    if found["config"]:
        print(
            f"To train the winner: {command('mlagents-learn', found['config'], '--run-id', f'{arguments.name}-best')}"
        )
    return INTERRUPTED_STATUS if found["interrupted"] else int(not found["config"])
