"""Running the real command, as a shell would, and watching what it prints and what it starts.

    with Trainer(tmp_path, {"behaviors": {...}}, "--env", "builtin:ball") as trainer:
        trainer.wait_for(r"Step: 2000\\.")
        trainer.signal(signal.SIGINT)
        trainer.finish()

Leaving the block ends whatever is still running. Timeouts only catch hangs, so they are generous.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import yaml

PATIENCE_SECONDS = 150
SCRIPT = shutil.which("mlagents-learn", path=sysconfig.get_path("scripts"))
LEARN = [SCRIPT] if SCRIPT else [sys.executable, "-m", "paceline", "learn"]
TAKE_TERMINAL = (
    "import fcntl, os, signal, sys, termios; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    "fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execvp(sys.argv[1], sys.argv[1:])"
)
# Windows sends Ctrl-C only to the sender's own console, so the sender moves to the trainer's.
PRESS_CTRL_C = (
    "import ctypes, sys; kernel = ctypes.windll.kernel32; kernel.FreeConsole(); "
    "assert kernel.AttachConsole(int(sys.argv[1])); kernel.SetConsoleCtrlHandler(None, True); "
    "assert kernel.GenerateConsoleCtrlEvent(0, 0)"
)


def wait_until(condition, describe=lambda: "", seconds=PATIENCE_SECONDS):
    """The condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {seconds} s. {describe()}"
        time.sleep(0.03)
    return result


def free_port():
    """From below the range that systems hand out, so that no connection takes it before it is used."""
    while True:
        port = 10000 + int.from_bytes(os.urandom(2), "big") % 20000
        if port_is_free(port):
            return port


def port_is_free(port):
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


def is_running(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Trainer:
    """`config` is a mapping, a file, or None. Results go to `folder`/results. `launcher` goes before the command."""

    def __init__(self, folder, config, *flags, terminal=False, launcher=(), env=None):
        self._resources = ExitStack()
        if isinstance(config, dict):
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yaml", dir=folder, delete=False) as file:
                yaml.safe_dump(config, file, sort_keys=False)
            config = file.name
        command = [*launcher, *LEARN, *([config] if config else []), *flags]
        if terminal:
            screen, device = os.openpty()
            os.set_blocking(screen, False)
            command = [sys.executable, "-c", TAKE_TERMINAL, *command]
        else:
            device, screen = tempfile.mkstemp(".log", dir=folder)
        self._screen = self._resources.enter_context(open(screen, "rb", buffering=0))  # noqa: SIM115
        search_path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        defaults = {"PYTHONUTF8": "1", "TERM": "xterm", "COLUMNS": "200", "PYTHONPATH": os.pathsep.join(search_path)}
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | defaults | (env or {}),
            stdin=device if terminal else subprocess.DEVNULL,
            stdout=device,
            stderr=device,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # a console of its own
        )
        os.close(device)
        self.pid = self.process.pid
        self._family = {psutil.Process(self.pid)}
        self._shown, self._cursor = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        self._resources.close()

    @property
    def output(self):
        with suppress(OSError, ValueError):  # a terminal of which either end has closed
            while data := self._screen.read(1 << 16):
                self._shown += data
        return self._shown.decode("utf-8", "replace").replace("\r\n", "\n")

    def wait_for(self, pattern):
        """The first match after the previous one."""

        def look():
            ended = self.process.poll() is not None
            output = self.output
            match = re.compile(pattern).search(output, self._cursor, output.rfind("\n") + 1)
            assert match or not ended, f"It ended with status {self.process.returncode} before {pattern!r}:\n{output}"
            return match

        match = wait_until(look, lambda: f"No {pattern!r} in:\n{self.output}")
        self._cursor = match.end()
        return match

    def skip_output(self):
        """Make `wait_for` see only what comes from now on."""
        self._cursor = len(self.output)

    def family(self):
        """The trainer and its descendants that are running. Those seen once are followed after their parent ends."""
        for process in list(filter(is_running, self._family)):
            with suppress(psutil.Error):
                self._family.update(process.children(recursive=True))
        return list(filter(is_running, self._family))

    def signal(self, number=signal.SIGINT):
        """Signal its process group, as a terminal does. Windows has only Ctrl-C."""
        self.family()
        if sys.platform == "win32":
            subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(self.pid)], check=True)
        else:
            os.killpg(self.pid, number)

    def kill(self):
        """End the trainer alone, with no warning."""
        self.family()
        self.process.kill()
        self.process.wait()

    def close_terminal(self):
        self.family()
        self._screen.close()

    def finish(self, status=0):
        """Wait for the end, check that it was tidy, and return the output."""
        self.family()
        wait_until(lambda: self.output is not None and self.process.poll() is not None, lambda: self.output)
        self.wait_for_family()
        assert self.process.returncode == status, f"Status {self.process.returncode}:\n{self.output}"
        assert "Traceback" not in self.output, self.output
        return self.output

    def stop(self):
        """Ctrl-C, and `finish`."""
        self.signal()
        return self.finish()

    def wait_for_family(self, seconds=30):
        wait_until(lambda: not self.family(), lambda: f"Left behind: {self.family()}", seconds)


def train(folder, config, *flags, status=0, **options):
    """Run to the end, and return the output."""
    with Trainer(folder, config, *flags, **options) as trainer:
        return trainer.finish(status)
