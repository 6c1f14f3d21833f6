"""How training scales over Ray nodes, and what a step costs the learner. Needs Linux, root and iproute2.

    python -m benchmarks.cluster

Each node has its own network namespace, with no route out. The nodes share this machine's cores, so the players
sleep through their steps, as if the engine ran on cores elsewhere.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks.ray_nodes import Family, private_variables
from paceline_envs.scenes.player import write_build

CONFIGS = Path(__file__).parents[1] / "config"
HEAD = "10.77.0.1:6379"
PATIENCE_SECONDS = 300


class Measurement(NamedTuple):
    steps_per_s: float
    bytes_in: float  # this and the rest are per step, at the head
    bytes_out: float
    learner_us: float  # CPU time of the learner and of its relay to Ray


class Testbed:
    """A head without cores for workers, and nodes joined to its bridge."""

    def __init__(self, stack: ExitStack, nodes: int, cores: int) -> None:
        self.stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.variables = os.environ | private_variables(self.folder)
        self.build, self.runs = write_build(self.folder / "game"), 0
        self.spaces = [f"paceline-{os.getpid()}-{index}" for index in range(nodes + 1)]
        for index, space in enumerate(self.spaces):
            ip("netns", "add", space)
            stack.callback(ip, "netns", "delete", space)
            if index == 0:
                ip("-n", space, "link", "add", "net", "type", "bridge")
            else:
                ip("-n", space, "link", "add", "net", "type", "veth", "peer", f"to{index}", "netns", self.spaces[0])
                ip("-n", self.spaces[0], "link", "set", f"to{index}", "master", "net", "up")
            ip("-n", space, "address", "add", f"10.77.0.{index + 1}/24", "dev", "net")
            for device in "lo", "net":
                ip("-n", space, "link", "set", device, "up")
            self.start_node(index, cores if index else 0)

    def run(self, index: int, log: Path, *arguments: object) -> subprocess.Popen[bytes]:
        command = ["ip", "netns", "exec", self.spaces[index], sys.executable, "-u", "-m", *map(str, arguments)]
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.folder, env=self.variables, stdout=output, stderr=output)
        self.stack.callback(process.wait)
        self.stack.callback(Family([process.pid]).close)
        return process

    def start_node(self, index: int, cores: int) -> None:
        flags = [f"--address={HEAD}"] if index else ["--head", "--include-dashboard=false", "--disable-usage-stats"]
        flags += [f"--node-ip-address=10.77.0.{index + 1}", f"--num-cpus={cores}", "--object-store-memory=500000000"]
        log = self.folder / f"node-{index}.log"
        node = self.run(index, log, "ray.scripts.scripts", "start", "--block", *flags)
        wait_for(lambda: b"Ray runtime started" in log.read_bytes(), node, log)

    def measure(self, scene: str, players: int, step_ms: float, seconds: float) -> Measurement:
        self.runs += 1
        log, reports = self.folder / f"run-{self.runs}.log", self.folder / f"reports-{self.runs}"
        config = self.folder / "config.yaml"
        settings = yaml.safe_load((CONFIGS / f"{scene}.yaml").read_text(encoding="utf-8"))
        for behavior in settings["behaviors"].values():  # a long horizon would send whole minutes of play at once
            behavior |= {"max_steps": 10**9, "summary_freq": 2000, "time_horizon": min(behavior["time_horizon"], 64)}
        config.write_text(yaml.safe_dump(settings), encoding="utf-8")
        flags = ["--env", self.build, "--num-envs", players, "--ray", HEAD, "--force", "--timeout-wait", 200]
        flags += ["--env-args", "--scene", scene, "--step-ms", step_ms, "--report", reports]
        learner = self.run(0, log, "paceline", "learn", config, *flags)
        wait_for(lambda: log.read_bytes().count(b"Connected to Unity") == players, learner, log)
        wait_for(lambda: b"Step: " in log.read_bytes(), learner, log)
        time.sleep(5)
        before = counters(learner.pid)
        time.sleep(seconds)
        after = counters(learner.pid)
        time.sleep(3)
        learner.send_signal(signal.SIGINT)
        learner.wait()
        timelines = [timeline(path) for path in reports.glob("*.json")]
        if learner.returncode or len(timelines) != players:
            sys.exit(f"{len(timelines)} of {players} players reported:\n{log.read_text(encoding='utf-8')}")
        steps = sum(np.ptp(np.interp([before[0], after[0]], line[:, 0], line[:, 1])) for line in timelines)
        elapsed, *costs = after - before
        return Measurement(steps / elapsed, *(cost / steps for cost in costs))


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True)


def wait_for(condition: Callable[[], bool], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(log.read_text(encoding="utf-8"))
        time.sleep(0.2)


def timeline(report: Path) -> np.ndarray:
    """Rows of a time and the player's steps so far."""
    log = json.loads(report.read_bytes())
    return np.array([(log["started"], 0), *(row[:2] for row in log["episodes"]), (log["ended"], log["decisions"])])


def counters(pid: int) -> np.ndarray:
    """The time, the bytes into and out of the process's namespace, and its CPU microseconds."""
    devices = [line.split() for line in Path(f"/proc/{pid}/net/dev").read_text(encoding="utf-8").splitlines()]
    [bridge] = [fields for fields in devices if fields[0] == "net:"]
    seconds = sum(sum(process.cpu_times()[:2]) for process in Family([pid]).processes())
    return np.array([time.time(), int(bridge[1]), int(bridge[9]), 1e6 * seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=4, help="worker nodes, beside the head")
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--step-ms", type=float, default=40, help="high enough for this machine to carry every player")
    parser.add_argument("--seconds", type=float, default=30, help="the length of each measurement")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}, {options.step_ms:g} ms per engine step\n")
    print("| Game | Players | Steps/s | Bytes in per step | Bytes out per step | Learner CPU µs per step |")
    print("|---|---|---|---|---|---|")
    rates = []
    with ExitStack() as stack:
        testbed = Testbed(stack, options.nodes, -(-options.workers // options.nodes))
        for scene, players in ("ball", 1), ("ball", options.workers), ("camera", options.nodes):
            result = testbed.measure(scene, players, options.step_ms, options.seconds)
            print(f"| {scene} | {players} |", *(f"{figure:,.0f} |" for figure in result), flush=True)
            rates.append(result.steps_per_s)
    print(f"\n{options.workers} workers reach {rates[1] / rates[0] / options.workers:.0%} of {options.workers} × one.")


if __name__ == "__main__":
    main()
