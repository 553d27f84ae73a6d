"""Which old kernel is which new one. Fusion renumbers kernels, so content counts before name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Identity:
    caller: str | None
    content: str
    signature: str


def match(
    old: Mapping[str, Identity], new: Mapping[str, Identity]
) -> list[tuple[str | None, str | None]]:
    """Pairs of names; None stands opposite a kernel that was added or removed."""
    old, new = dict(old), dict(new)
    pairs: list[tuple[str | None, str | None]] = []
    for step in range(7):
        groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(
            lambda: ([], [])
        )
        for index, side in enumerate((old, new)):
            for name in sorted(side):
                groups[_keys(name, side[name])[step]][index].append(name)
        for before, after in groups.values():
            for a, b in zip(before, after, strict=False):
                pairs.append((a, b))
                del old[a], new[b]
    pairs += [(name, None) for name in old] + [(None, name) for name in new]
    return sorted(pairs, key=lambda pair: (pair[1] or pair[0], pair[1] is not None))


def _keys(name: str, kernel: Identity) -> list[Hashable]:
    """From the surest sign of being the same kernel to the weakest."""
    unnumbered = re.sub(r"\d", "", name)
    return [
        (name, kernel),
        kernel,
        (name, kernel.content),
        (kernel.caller, kernel.content),
        (unnumbered, kernel.signature),  # changed, and perhaps renumbered as well
        name,
        kernel.content,
    ]
