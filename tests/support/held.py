"""Files that another program holds. On Windows they really are held; elsewhere its refusals are imitated."""

import errno
import io
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest


@contextmanager
def held_open(path, readable=True, retries=(0,)):
    """Nobody can replace, rename or delete it, as when TensorBoard has it. A virus scanner can bar reading too."""
    held = {path.absolute()}

    def refusing(operation):
        def run(*arguments, **options):
            if any(isinstance(each, str | Path) and Path(each).absolute() in held for each in arguments):
                raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
            return operation(*arguments, **options)

        return run

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr("paceline.storage.files.RETRY_SECONDS", retries)
        if sys.platform == "win32":
            import _winapi

            share_reading = 1 if readable else 0
            handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share_reading, 0, _winapi.OPEN_EXISTING, 0, 0)
            stack.callback(_winapi.CloseHandle, handle)
        else:
            stack.callback(held.clear)  # a retry may still have hold of a patched function
            for owner, name in [(os, "replace"), (Path, "unlink"), *[(io, "open"), (Path, "open")] * (not readable)]:
                patch.setattr(owner, name, refusing(getattr(owner, name)))
        yield
