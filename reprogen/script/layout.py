"""The landmarks of a script, shared by the writer and the reader."""

from __future__ import annotations

import hashlib

FORMAT = 1
MARKER = "# ======== reprogen harness: nothing below depends on the kernel ========"
_SEAL = "# While this digest fits the file, reprogen may replace or remove it: "


def _seal_line(text: str) -> str:
    return _SEAL + hashlib.sha256(text.encode()).hexdigest()[:16] + "\n"


def sealed(text: str) -> str:
    return text + _seal_line(text)


def is_unedited(text: str) -> bool:
    body, found, rest = text.rpartition(_SEAL)
    return bool(found) and found + rest == _seal_line(body)


def unsealed(text: str) -> str:
    """A script that is its user's: `generate` will neither replace nor remove it."""
    return text.rpartition(_SEAL)[0] or text
