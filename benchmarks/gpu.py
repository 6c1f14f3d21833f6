"""Everything that should be tried on a CUDA GPU, in one command. It ends with status 1 if a check fails.

    python -m benchmarks.gpu --upstream /path/to/mlagents-learn
    python -m benchmarks.gpu --pretend      # with no GPU: tries this script and the placement of tensors, not speed

1. Every algorithm trains, resumes on the GPU and then on the CPU, and exports a model that plays.
2. A step replayed as a CUDA graph ends on the same weights as plain torch.
3. The learner is timed on both devices, beside the device that Paceline would choose.
4. Paceline races ML-Agents on the GPU.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import paceline
from benchmarks import fingerprints, learner
from benchmarks.race import ROOT
from paceline.acceleration.device import WORK_FOR_A_GPU, find_device, step_work
from paceline.storage.archive import read_checkpoint
from paceline.studies.scoring.evaluation import evaluate
from paceline.studies.scoring.playing import PlaySettings
from paceline_envs.errors import PacelineError
from paceline_envs.options import EnvOptions

# Of the distance that training moved the weights. Adam magnifies the rounding of a gradient that is nearly zero.
TOLERANCE = 0.05
MARGIN = 1.25  # the chosen device may be this much slower than the other


def train(name: str, results: Path, steps: int, torch_settings: dict[str, Any]) -> dict[str, Any]:
    """Begins or resumes a short seeded run, and returns its checkpoint."""
    scene, behavior = fingerprints.RUNS[name]
    config = {
        "default_settings": {"network_settings": fingerprints.NETWORK, **behavior, "max_steps": steps},
        "env_settings": {"env_path": f"builtin:{scene}", "seed": 1},
        "checkpoint_settings": {"results_dir": str(results), "resume": results.exists()},
        "torch_settings": torch_settings,
    }
    (model,) = paceline.train(config).values()
    evaluate(model, PlaySettings(EnvOptions(f"builtin:{scene}"), episodes=2))
    return read_checkpoint(model.with_suffix("") / "checkpoint.pt")


def distance(first: dict[str, Any], second: dict[str, Any]) -> float:
    actors = [
        {k: v for k, v in each["algorithm"]["actor"].items() if "normalizers" not in k} for each in (first, second)
    ]
    return sum(float((actors[0][key] - actors[1][key]).square().sum()) for key in actors[0]) ** 0.5


def trains_and_resumes(name: str, folder: Path, gpu: dict[str, Any]) -> tuple[bool, str]:
    length = fingerprints.RUNS[name][1]["max_steps"]
    legs = enumerate([gpu, gpu, {"device": "cpu"}], 1)
    saved = [train(name, folder / "run", leg * length, torch_settings) for leg, torch_settings in legs]
    moved = [distance(*pair) for pair in pairwise(saved)]
    return all(0 < each < float("inf") for each in moved), f"steps {[each['step'] for each in saved]}"


def graph_agrees(name: str, folder: Path, gpu: dict[str, Any]) -> tuple[bool, str]:
    steps = 1000  # few, since two runs that differ by a rounding soon play different games
    untrained = train(name, folder / "untrained", 1, gpu)
    eager = train(name, folder / "eager", steps, gpu | {"capture": False})
    with learner.tallying() as tally:
        captured = train(name, folder / "captured", steps, gpu)
    replayed, gap = (
        tally.learner.algorithm.gradient_step.replayed,
        distance(captured, eager) / distance(untrained, eager),
    )
    return replayed > 0 and gap < TOLERANCE, f"{replayed} steps replayed, {gap:.1%} apart"


def choice_is_right(workload: str, steps: int, gpu: dict[str, Any]) -> tuple[bool, str]:
    tallies = {"cpu": learner.train(workload, steps, {"device": "cpu"}), "cuda": learner.train(workload, steps, gpu)}
    rates = {name: tally.steps / tally.seconds for name, tally in tallies.items()}
    algorithm = tallies["cpu"].learner.algorithm
    work = step_work(algorithm.spec, algorithm.settings)
    chosen = "cuda" if work >= WORK_FOR_A_GPU else "cpu"
    measured = ", ".join(f"{rate:,.0f} steps/s on {name}" for name, rate in rates.items())
    return rates[chosen] * MARGIN >= max(rates.values()), f"work {work:.1e} chooses {chosen}; {measured}"


def race(upstream: str, pretend: bool) -> bool:
    """ML-Agents finds the GPU by itself."""
    devices = ["cpu"] if pretend else ["cpu", "cuda"]
    ours = [f'{device}="{sys.executable}" -m paceline learn --torch-device {device}' for device in devices]
    length = ["--steps=600"] if pretend else ["--short", "--repeats=3"]
    command = [sys.executable, str(ROOT / "benchmarks" / "race.py"), "camera,walker", f"upstream={upstream}", *ours]
    return not subprocess.run([*command, *length]).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upstream", help="ML-Agents' mlagents-learn, with a CUDA build of torch; without it, no race")
    parser.add_argument("--pretend", action="store_true")
    parser.add_argument("--runs", nargs="+", default=list(fingerprints.RUNS), choices=list(fingerprints.RUNS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    gpu: dict[str, Any] = {"device": "cuda", "capture": not options.pretend}
    failures = 0

    def check(title: str, result: tuple[bool, str], counts: bool = True) -> None:
        nonlocal failures
        failures += counts and not result[0]
        print(f"{('ok' if result[0] else 'FAILED') if counts else 'not judged':10} {title}: {result[1]}", flush=True)

    pretence: AbstractContextManager[Any] = nullcontext()
    if options.pretend:
        sys.path.append(str(ROOT / "tests"))
        from support.pretend_gpu import pretend_gpu

        pretence = pretend_gpu("cuda")
    with tempfile.TemporaryDirectory() as scratch:
        with pretence:
            find_device("cuda")
            for name in options.runs:
                check(f"{name} trains, resumes and exports", trains_and_resumes(name, Path(scratch, name), gpu))
            for workload, steps in {"camera": 800}.items() if options.pretend else learner.STEPS.items():
                check(f"the device for {workload}", choice_is_right(workload, steps, gpu), not options.pretend)
        # The pretend device has no graphs, so there the CPU's recording stands in for one.
        recorded = {"device": "cpu"} if options.pretend else gpu
        for name in options.runs:
            title = f"{name} replays as it runs eagerly, on {recorded['device']}"
            check(title, graph_agrees(name, Path(scratch, name), recorded))
    if options.upstream:
        failures += not race(options.upstream, options.pretend)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    try:
        main()
    except PacelineError as error:
        sys.exit(str(error))
