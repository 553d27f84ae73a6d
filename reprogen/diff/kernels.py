"""What changed in the kernels of two sets of scripts."""

from __future__ import annotations

import ast
import difflib
import re
from collections import Counter
from dataclasses import replace

from ..errors import ReprogenError, describe
from ..harness.spec import Record
from ..kernel.digest import func_hash
from ..model import Case, Reproducer
from ..script.read import read
from .matching import Identity, match
from .sides import Side

DIFF_FORMAT = 1
_LONGEST_DIFF = 40


def diff_scripts(old: Side, new: Side) -> Record:
    same = {name for name, text in old.texts.items() if new.texts.get(name) == text}
    scripts: list[dict[str, Reproducer]] = [{}, {}]
    identities: list[dict[str, Identity]] = [{}, {}]
    unreadable, damaged = [], set()
    for index, side in enumerate((old, new)):
        troubles = dict(side.unreadable)
        for name, text in side.texts.items():
            label = side.label if side.single else f"{side.label}/{name}"
            try:
                if name not in same:
                    scripts[index][name] = read(text, label)
                    identities[index][name] = _identity(scripts[index][name])
                elif not index:
                    read(text, label)
            except ReprogenError as error:
                troubles[name] = str(error)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                troubles[name] = (
                    f"{label}: its kernel is damaged ({describe(error)}). Generate it again."
                )
        if side.single and troubles:
            raise ReprogenError(*troubles.values())
        unreadable += [
            {"script": name, "error": error, "changed": name not in same}
            for name, error in troubles.items()
        ]
        damaged |= set(troubles)
    before, after = (
        {n: i for n, i in each.items() if n not in damaged} for each in identities
    )
    if old.single != new.single:  # a script against its counterpart in a folder
        pairs = [p for p in match(before, after) if p[new.single]]
        same &= set((new if new.single else old).texts)
    else:
        pairs = [(*before, *after)] if old.single and before else match(before, after)  # type: ignore[list-item]
    kernels = []
    for a, b in pairs:
        changes = (
            _changes(scripts[0][a], scripts[1][b])
            if a and b
            else {"removed" if a else "added": []}
        )
        if (
            a
            and b
            and (
                (a != b and not old.single)
                or scripts[0][a].pair.label != scripts[1][b].pair.label
            )
        ):
            changes = {"renamed": [], **changes}
        if changes:
            kernels.append(change_record(a, b, changes))
    return {
        "format": DIFF_FORMAT,
        "total": len(pairs) + len(same - damaged),
        "kernels": kernels,
        "unreadable": unreadable,
    }


def change_record(
    old: str | None, new: str | None, changes: dict[str, list[str]]
) -> Record:
    details = {kind: lines for kind, lines in changes.items() if lines}
    return {"old": old, "new": new, "changes": list(changes), "details": details}


def _identity(reproducer: Reproducer) -> Identity:
    pair = reproducer.pair
    return Identity(
        pair.relax_func, func_hash(pair.kernel), str(sorted(_cases(reproducer)))
    )


def _renamer(reproducer: Reproducer) -> dict[str, str]:
    """Each variable as a number, by first appearance."""
    words = re.findall(r"\w+", " ".join(map(str, reproducer.pair.cases)))
    used = dict.fromkeys(word for word in words if word in reproducer.pair.variables)
    return {name: f"${index}" for index, name in enumerate(used)}


def _cases(reproducer: Reproducer) -> Counter[str]:
    """Calls by signature, with no names, and scalars last as TVM 0.25 has them."""
    names = _renamer(reproducer)
    calls: Counter[str] = Counter()
    for case in reproducer.pair.cases:
        ordered = replace(
            case, args=tuple(sorted(case.args, key=lambda arg: arg.shape is None))
        )
        calls[
            re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(ordered))
        ] += case.calls
    return calls


def _changes(old: Reproducer, new: Reproducer) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {}
    if func_hash(old.pair.kernel) != func_hash(new.pair.kernel):
        changes["body"] = short_diff(
            readable(old.pair.kernel), readable(new.pair.kernel)
        ) or short_diff(old.pair.kernel, new.pair.kernel)
    before, after = _cases(old), _cases(new)
    if set(before) != set(after):
        changes["shapes"] = short_diff(
            *("\n".join(map(str, each.pair.cases)) for each in (old, new))
        )
    if old.pair.calls != new.pair.calls or any(
        before[key] != after[key] for key in before.keys() & after.keys()
    ):
        changes["calls"] = [" -> ".join(_calls(each.pair.cases) for each in (old, new))]
    if (old.schedule, old.schedules) != (new.schedule, new.schedules):
        changes["schedule"] = short_diff(*map(_schedules, (old, new)))
    if old.target != new.target:
        changes["target"] = [f"{old.target} -> {new.target}"]
    values = [
        [{_renamer(r).get(k, k): v for k, v in sample.items()} for sample in r.samples]
        for r in (old, new)
    ]
    if values[0] != values[1] and "shapes" not in changes:
        changes["samples"] = [f"{list(old.samples)} -> {list(new.samples)}"]
    if old.reference != new.reference:
        changes["reference"] = short_diff(old.reference or "", new.reference or "")
    if old.inputs != new.inputs:
        changes["inputs"] = []
    return changes


def _calls(cases: tuple[Case, ...]) -> str:
    return " + ".join(str(case.calls) for case in cases)


def _schedules(reproducer: Reproducer) -> str:
    stored = (
        f"# {name}\n{source}" for name, source in sorted(reproducer.schedules.items())
    )
    return "\n".join([f"SCHEDULE = {reproducer.schedule!r}", *stored])


def readable(kernel: str) -> str:
    """Without what repeats the rest: read and write sets, comments, integer types, the name."""
    name = next(
        (n.name for n in ast.parse(kernel).body if isinstance(n, ast.FunctionDef)), ""
    )
    kernel = re.sub(
        r"T\.int64\((-?\d+)\)", r"\1", kernel.replace(f"def {name}(", "def kernel(")
    )
    return "\n".join(
        line
        for line in kernel.split("\n")
        if not line.lstrip().startswith(("T.reads(", "T.writes(", "#"))
    )


def short_diff(old: str, new: str) -> list[str]:
    lines = list(
        difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
    )[2:]
    rest = len(lines) - _LONGEST_DIFF
    return (
        lines if rest <= 0 else [*lines[:_LONGEST_DIFF], f"@@ and {rest} more lines @@"]
    )


def textconv(reproducer: Reproducer) -> str:
    """What a reviewer wants of a script, for `git diff` to compare."""
    pair = reproducer.pair
    lines = [f"# {pair.label} for {reproducer.target}, at {list(reproducer.samples)}"]
    lines += [f"# {case.calls} x ({case})" for case in pair.cases]
    return "\n".join(
        [*lines, pair.kernel, _schedules(reproducer), reproducer.reference or ""]
    )
