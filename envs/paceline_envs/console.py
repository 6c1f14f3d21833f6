"""Standard output that can take any text."""

import io
import sys


def escape_unprintable() -> None:
    """On Windows a pipe has the system's code page, and by default a character that it lacks is an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # standard error escapes them already
        sys.stdout.reconfigure(errors="backslashreplace")
