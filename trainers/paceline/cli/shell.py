"""Commands that are printed for the user to paste."""

import os
import re
import shlex


def command(*words: object) -> str:
    if os.name != "nt":
        return shlex.join(map(str, words))
    # Double quotes are the only kind that both cmd and PowerShell know.
    return " ".join(word if re.fullmatch(r"[\w./\\:=-]+", word) else f'"{word}"' for word in map(str, words))
