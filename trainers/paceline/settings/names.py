"""Names that users choose: guessing the one they meant, and refusing those that cannot be folders."""

import difflib
import re
from collections.abc import Iterable

WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)
MAX_NAME_BYTES = 200  # file systems allow 255, and a model's name adds its step


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:MAX_NAME_BYTES].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def folder_name_fault(name: str, windows: bool) -> str | None:
    """Why `name` cannot be one folder inside another, or None if it can."""
    if not name.strip(". "):
        return "it is empty, or only dots and spaces"
    forbidden = re.search(r'[/\\\x00-\x1f<>:"|?*]' if windows else r"[/\\\x00-\x1f]", name)
    if forbidden:
        return f"it contains {forbidden.group()!r}"
    if windows and (WINDOWS_DEVICES.fullmatch(name) or name[-1] in ". "):
        return "Windows reserves that name, or drops its last character"
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        return f"it is longer than {MAX_NAME_BYTES} bytes"
    return None


def package_fault(version: str) -> str | None:
    """Why this names no version of Unity's ML-Agents package that models can be exported for."""
    if re.fullmatch(r"[2-9](\.[\w.-]+)?", version):
        return None
    return "Expected a version of Unity's ML-Agents package from 2.0 on, such as 2.0.1. The Package Manager shows it."
