"""Which old kernel is which new one. Fusion renumbers kernels, so content counts before name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from ...kernel.text.digest import func_hash, outline_hash
from ...model.reproducer import Script
from ...model.result import Result
from .naming import calls_by_signature

Match = tuple[str | None, str | None]
"""An old name and a new one. None stands opposite a kernel that was added or removed."""


@dataclass(frozen=True)
class Identity:
    caller: str | None
    content: str
    outline: str
    """Its content, numbers aside."""
    signature: str


def identity_of(subject: Script | Result | None, name: str) -> Identity:
    """What isn't known of a kernel is stood in for by its script's name."""
    if isinstance(subject, Script):
        caller, kernel = subject.pair.relax_func, subject.pair.kernel
        content, signature = func_hash(kernel), str(sorted(calls_by_signature(subject)))
    elif isinstance(subject, Result):
        caller, kernel = subject.relax_func, subject.kernel or ""
        content = subject.func_hash or name
        signature = (
            str(subject.measurements[0].shapes) if subject.measurements else name
        )
    else:
        return Identity(None, name, name, name)
    return Identity(
        caller, content, outline_hash(kernel) if kernel else name, signature
    )


def identities(
    subjects: Mapping[str, Script | Result | None],
) -> dict[str, Identity]:
    found = {}
    for name, subject in subjects.items():
        try:
            found[name] = identity_of(subject, name)
        except SyntaxError:  # its result says so
            found[name] = identity_of(None, name)
    return found


def _unnumbered(name: str) -> str:
    return re.sub(r"\d", "", name)


# From the surest sign of being the same kernel to the weakest.
_SIGNS: list[Callable[[str, Identity], Hashable]] = [
    lambda name, kernel: (name, kernel),
    lambda name, kernel: kernel,
    lambda name, kernel: (name, kernel.content),
    lambda name, kernel: (kernel.caller, kernel.content),
    # Changed, or resized, and perhaps renumbered as well.
    lambda name, kernel: (name, kernel.outline, kernel.signature),
    lambda name, kernel: (_unnumbered(name), kernel.outline, kernel.signature),
    lambda name, kernel: (name, kernel.outline),
    lambda name, kernel: (_unnumbered(name), kernel.signature),
    lambda name, kernel: (_unnumbered(name), kernel.outline),
    lambda name, kernel: name,
    lambda name, kernel: kernel.content,
]


def match(old: Mapping[str, Identity], new: Mapping[str, Identity]) -> list[Match]:
    old, new = dict(old), dict(new)
    matches: list[Match] = []
    for sign in _SIGNS:
        waiting: dict[Hashable, list[str]] = defaultdict(list)
        for name in sorted(old):
            waiting[sign(name, old[name])].append(name)
        for name in sorted(new):
            if candidates := waiting[sign(name, new[name])]:
                matches.append((candidates[0], name))
                del old[candidates.pop(0)], new[name]
    matches += [(name, None) for name in old] + [(None, name) for name in new]
    return sorted(matches, key=lambda each: (each[1] or each[0], each[1] is not None))


def match_results(old: Mapping[str, Result], new: Mapping[str, Result]) -> list[Match]:
    """Two lone results are of one kernel, whatever they hold."""
    if len(old) == len(new) == 1:
        return [(next(iter(old)), next(iter(new)))]
    return match(identities(old), identities(new))
