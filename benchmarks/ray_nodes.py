"""What the cluster benchmark and the tests share to run Ray nodes that reach nothing outside this machine."""

import secrets
from contextlib import suppress
from pathlib import Path

import psutil


def private_variables(folder: Path) -> dict[str, str]:
    """For the nodes and the learner. Keep `folder` short, since it holds Unix sockets."""
    # Without this file a head asks the cloud metadata addresses where it is, even with usage statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    places = dict.fromkeys(("HOME", "USERPROFILE", "RAY_TMPDIR"), str(folder))
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}  # for this cluster alone
    return places | token | {"RAY_USAGE_STATS_ENABLED": "0", "OPENBLAS_NUM_THREADS": "1"}


class Family:
    """Some processes and their descendants. They are ended one by one, since `ray stop` would end everyone's Ray."""

    def __init__(self, pids: list[int]) -> None:
        self.seen = {psutil.Process(pid) for pid in pids}

    def processes(self) -> list[psutil.Process]:
        """Those still running. One seen once is followed after its parent ends."""
        running = set()
        for process in self.seen:
            with suppress(psutil.Error):
                if process not in running and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    running |= {process, *process.children(recursive=True)}
        self.seen = running
        return list(running)

    def close(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
