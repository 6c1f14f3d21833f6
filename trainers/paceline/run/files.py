"""Writing a file so that a reader, or a crash, sees either the old one or the new one."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".paceline-partial"
RETRY_SECONDS = (0.02, 0.1, 0.3)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_or_warn(path: Path, data: bytes) -> bool:
    """For files that training can do without for a while. Returns whether it was written."""
    try:
        write_atomically(path, data)
    except OSError as error:
        warn_unwritten(path, error)
        return False
    return True


def warn_unwritten(path: Path, error: OSError) -> None:
    logger.warning(
        "Could not write %s: %s. Earlier files are unharmed. Free some disk space, or close the program that has "
        "this file open.",
        path,
        error.strerror or error,
    )


def _rename(source: Path, target: Path) -> None:
    for pause in (*RETRY_SECONDS, None):
        try:
            os.replace(source, target)
            break
        except PermissionError:  # on Windows, virus scanners and Unity's importer hold new files for a moment
            if pause is None:
                raise
            time.sleep(pause)
    if (
        sys.platform != "win32"
    ):  # a rename survives a power cut only once its folder is flushed; Windows cannot open one
        with suppress(OSError):
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
