"""A disk that really fills: a small one of the trainer's own, in a private mount namespace."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from support.small_runs import BALL, config, exported_last, saved
from support.trainer import Trainer

SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none results && exec "$@"', "sh"]


def test_a_full_disk_ends_nothing_and_spoils_nothing(tmp_path):
    (tmp_path / "results").mkdir()
    if not shutil.which("unshare") or subprocess.run([*SMALL_DISK, "true"], cwd=tmp_path).returncode:
        pytest.skip("this system does not let a user mount a private disk")
    with Trainer(tmp_path, config(checkpoint_interval=2000), *BALL, launcher=SMALL_DISK) as trainer:
        trainer.wait_for("Exported ")
        # An open handle keeps the disk within reach after the trainer has ended.
        disk = os.open(f"/proc/{trainer.pid}/cwd/results", os.O_RDONLY)
        try:
            view = tmp_path / "view"
            view.mkdir()
            (view / "results").symlink_to(f"/proc/self/fd/{disk}")
            fill_while_training(trainer, view)
        finally:
            os.close(disk)


def fill_while_training(trainer, view):
    filler, refusal = view / "results" / "filler", r"Could not write \S*checkpoint\.pt: No space left on device"
    with filler.open("wb", buffering=0) as file:
        while "checkpoint.pt: No space" not in trainer.output:  # a pruned checkpoint makes room again
            with suppress(OSError):
                while file.write(bytes(4096)):
                    pass
            trainer.skip_output()
            trainer.wait_for(r"Ball\. Step: ")
    last_good = saved(view)["step"]
    for _ in range(3):
        trainer.wait_for(refusal)
    assert saved(view)["step"] == last_good
    filler.unlink()
    trainer.skip_output()
    trainer.wait_for("Exported ")
    trainer.stop()
    assert exported_last(view)["step"] > last_good
    assert not list((view / "results" / "ppo").rglob("*-partial"))
