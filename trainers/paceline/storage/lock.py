"""One trainer per run id. The operating system holds the lock, so it ends with its process however that ends."""

import errno
import logging
import os
import platform
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from paceline_envs.errors import PacelineError

logger = logging.getLogger(__name__)

HOLDER_BYTES = 512


def lock_run(path: Path, run_id: str) -> BinaryIO:
    """Closing the returned file releases the lock."""
    path.touch()
    file = path.open("r+b", buffering=0)
    try:
        _lock(file)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            with file:
                file.seek(0)
                holder = file.read(HOLDER_BYTES).decode("utf-8", "replace").strip() or "another trainer"
            raise PacelineError(
                f"Run id '{run_id}' is in use by {holder}. Stop that trainer, or choose another --run-id."
            ) from None
        logger.warning("This file system cannot lock %s, so take care not to start this run twice at once.", path)
    holder = f"process {os.getpid()} on {platform.node()}, started {time.strftime('%Y-%m-%d %H:%M:%S')}"
    with suppress(OSError):  # the lock holds on a full disk too
        file.seek(0)
        file.write(holder.encode("utf-8", "replace").ljust(HOLDER_BYTES))
    return file


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(2**20)  # others cannot read locked bytes, so lock one far past the holder's name
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
