"""Keeping the numbers of private values out of the result"""

from __future__ import annotations

import re

ONE_ELEMENT = r"; (worst )?at \[[\d, ]*\]:? (got|expected) \S+, \w+ [\w.+-]*\w"
FLOATS = r"\[[-+e\d,\s]*\d\.[-+e\d.,\s]*\]"  # as an error may print a tensor


def without_values(text: str) -> str:
    """A comparison quotes its worst element, which is part of somebody's data."""
    return re.sub(FLOATS, "[...]", re.sub(ONE_ELEMENT, "", text))
