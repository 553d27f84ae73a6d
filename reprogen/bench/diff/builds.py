"""What changed in the generated code, between two results of `run --build-only`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ...model.changes import Diff, KernelChange
from ...model.result import Build, Result
from .fields import Changes, short_diff
from .matching import match_results
from .sides import Side

Fact = tuple[str, str, object, object]
"""A kind of change, a label, and the old and the new value."""


def diff_builds(old: Side, new: Side) -> Diff:
    before, after = old.results(), new.results()
    matches, kernels = match_results(before, after), []
    for a, b in matches:
        if not a or not b:
            changes: Changes = {"removed" if a else "added": []}
        elif a != b:
            changes = {"renamed": [], **_changes(before[a], after[b])}
        else:
            changes = _changes(before[a], after[b])
        if changes:
            kernels.append(KernelChange(a, b, changes))
    return Diff(len(matches), tuple(kernels))


def _changes(old: Result, new: Result) -> Changes:
    facts: list[Fact] = [
        ("body", "hash ", old.func_hash, new.func_hash),
        ("target", "", old.environment.arch, new.environment.arch),
        ("status", "", _status(old), _status(new)),
        ("schedule", "", _applied(old), _applied(new)),
    ]
    builds = list(zip(old.builds, new.builds, strict=False))
    for a, b in builds:
        facts += _launch_facts(a, b)
    changes: Changes = {}
    for kind, label, before, after in facts:
        if before != after:
            changes.setdefault(kind, []).append(f"{label}{before} -> {after}")
    for a, b in builds:
        if a.cuda_source and b.cuda_source and a.cuda_source != b.cuda_source:
            lines = short_diff(
                _kernels_only(a.cuda_source), _kernels_only(b.cuda_source)
            )
            lines = lines or short_diff(a.cuda_source, b.cuda_source)
            changes.setdefault("cuda source", []).extend(lines)
    return changes


def _status(result: Result) -> str:
    return f"{result.status} at {result.stage}" if result.stage else str(result.status)


def _applied(result: Result) -> str:
    return ", ".join(str(build.applied) for build in result.builds)


def _launch_facts(old: Build, new: Build) -> Iterator[Fact]:
    if old.kernels is None or new.kernels is None:
        return
    yield "launch", "kernels ", list(old.kernels), list(new.kernels)
    for name in (name for name in old.kernels if name in new.kernels):
        before, after = asdict(old.kernels[name]), asdict(new.kernels[name])
        for key, a in before.items():
            if a is None or (b := after[key]) is None:
                continue
            if key in ("grid", "block"):
                yield "launch", f"{name} {key} ", " x ".join(a), " x ".join(b)
            else:
                yield "resources", f"{name} {key} ", a, b


def _kernels_only(source: str) -> str:
    """Past TVM's preamble, which is shown only if nothing else differs."""
    return source[max(source.find('extern "C" __global__'), 0) :]
