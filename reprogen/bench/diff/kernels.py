"""What changed in the kernels of two sets of scripts."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...model.changes import Diff, KernelChange, Unreadable
from ...model.reproducer import Script
from ...script.layout import is_of_this_format
from ...script.read import read
from ...script.rewrite import has_own_text, own_steps
from ...system.errors import ReprogenError, describe
from .fields import Changes, changes_between, short_diff
from .matching import Identity, Match, identity_of, match
from .sides import Side


@dataclass
class _Scripts:
    by_name: dict[str, Script] = field(default_factory=dict)
    identities: dict[str, Identity] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def diff_scripts(old: Side, new: Side) -> Diff:
    same = {name for name, text in old.texts.items() if new.texts.get(name) == text}
    before = _read(old, same, check_equal=True)
    after = _read(new, same, check_equal=False)
    unreadable = [
        Unreadable(name, error, changed=name not in same)
        for side in (before, after)
        for name, error in side.errors.items()
    ]
    damaged = {each.script for each in unreadable}
    a, b = (
        {n: i for n, i in s.identities.items() if n not in damaged}
        for s in (before, after)
    )
    matches = match(a, b)
    if old.single and new.single and a:
        matches = [(next(iter(a)), next(iter(b)))]
    elif old.single != new.single:  # a script against its counterpart in a folder
        matches = [each for each in matches if (each[0] if old.single else each[1])]
        same &= set((old if old.single else new).texts)
    changes = [
        _change(each, before, after, file_names_count=not old.single)
        for each in matches
    ]
    return Diff(
        total=len(matches) + len(same - damaged),
        kernels=tuple(each for each in changes if each.changes),
        unreadable=tuple(unreadable),
    )


def _read(side: Side, same: set[str], check_equal: bool) -> _Scripts:
    """Those that differ between the sides. With `check_equal`, errors in the others too."""
    scripts = _Scripts(errors=dict(side.unreadable), texts=side.texts)
    for name, text in side.texts.items():
        label = side.label if side.single else f"{side.label}/{name}"
        try:
            if name not in same:
                scripts.by_name[name] = read(text, label)
                scripts.identities[name] = identity_of(scripts.by_name[name], name)
            elif check_equal:
                read(text, label)
        except ReprogenError as error:
            scripts.errors[name] = str(error)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = f"its kernel is damaged ({describe(error)})"
            scripts.errors[name] = f"{label}: {cause}. Generate it again."
    if side.single and scripts.errors:
        raise ReprogenError(*scripts.errors.values())
    return scripts


def _change(
    names: Match, before: _Scripts, after: _Scripts, file_names_count: bool
) -> KernelChange:
    a, b = names
    if not a or not b:
        return KernelChange(a, b, {"removed" if a else "added": []})
    old, new = before.by_name[a], after.by_name[b]
    changes = changes_between(old, new) or _job(before.texts[a], after.texts[b])
    if old.pair.label != new.pair.label or (file_names_count and a != b):
        changes = {"renamed": [], **changes}
    return KernelChange(a, b, changes)


def _job(old: str, new: str) -> Changes:
    """Somebody's change to how the kernel is built or timed. reprogen's own is none."""
    if not (is_of_this_format(old) and is_of_this_format(new)):
        return {}
    lines = short_diff(own_steps(old), own_steps(new))
    return {"job": lines} if lines and (has_own_text(old) or has_own_text(new)) else {}
