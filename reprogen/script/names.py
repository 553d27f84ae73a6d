"""File names that are safe, distinct on any disk, and the same from run to run."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from ..model.reproducer import Pair
from .layout import SHARED_HARNESS

_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
_LONGEST = 120


def script_names(pairs: Sequence[Pair]) -> list[str]:
    """``{relax}_{prim}.py``; a name that is unsafe or taken gets a digest of the pair."""
    taken = Counter(pair.label.lower() for pair in pairs)
    twins = Counter(_identity(pair) for pair in pairs)
    names = []
    for pair in pairs:
        stem = re.sub(r"[^A-Za-z0-9_]", "_", pair.label)[:_LONGEST]
        if (
            not stem
            or stem != pair.label
            or taken[stem.lower()] > 1
            or _WINDOWS_DEVICE.fullmatch(stem)
            or f"{stem.lower()}.py" == SHARED_HARNESS
        ):
            key = ascii(_identity(pair)) + (
                pair.kernel if twins[_identity(pair)] > 1 else ""
            )
            stem = f"{stem or 'kernel'}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        names.append(f"{stem}.py")
    return names


def _identity(pair: Pair) -> tuple[str, str | None, str]:
    return pair.model_name, pair.relax_func, pair.prim_func
