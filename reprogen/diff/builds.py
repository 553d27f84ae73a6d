"""What changed in the generated code, between two results of `run --build-only`."""

from __future__ import annotations

from collections.abc import Mapping

from ..harness.spec import Record
from .kernels import DIFF_FORMAT, change_record, short_diff
from .matching import Identity, match
from .sides import Side


def match_results(
    old: Mapping[str, Record], new: Mapping[str, Record], single: bool = False
) -> list[tuple[str | None, str | None]]:
    if single and len(old) == len(new) == 1:
        return [(next(iter(old)), next(iter(new)))]
    return match(
        *(
            {name: _identity(name, result) for name, result in side.items()}
            for side in (old, new)
        )
    )


def _identity(name: str, result: Record) -> Identity:
    shapes = [row["shapes"] for row in result["measurements"][:1]]
    return Identity(
        result["relax_func"], result["func_hash"] or name, str(shapes or name)
    )


def diff_builds(old: Side, new: Side) -> Record:
    before, after = old.results(), new.results()
    pairs, kernels = match_results(before, after, single=True), []
    for a, b in pairs:
        changes = (
            _changes(before[a], after[b])
            if a and b
            else {"removed" if a else "added": []}
        )
        if a and b and a != b:
            changes = {"renamed": [], **changes}
        if changes:
            kernels.append(change_record(a, b, changes))
    return {
        "format": DIFF_FORMAT,
        "total": len(pairs),
        "kernels": kernels,
        "unreadable": [],
    }


def _changes(old: Record, new: Record) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {}

    def note(kind: str, what: str, a: object, b: object) -> None:
        if a != b:
            changes.setdefault(kind, []).append(f"{what}{a} -> {b}")

    note("body", "hash ", old["func_hash"], new["func_hash"])
    note("target", "", *(result["environment"].get("arch") for result in (old, new)))
    note(
        "status",
        "",
        *(" at ".join(filter(None, [r["status"], r["stage"]])) for r in (old, new)),
    )
    note(
        "schedule",
        "",
        *(
            ", ".join(str(build["applied"]) for build in r["builds"])
            for r in (old, new)
        ),
    )
    for a, b in zip(old["builds"], new["builds"], strict=False):
        if "kernels" in a and "kernels" in b:
            note("launch", "kernels ", list(a["kernels"]), list(b["kernels"]))
            for name in (name for name in a["kernels"] if name in b["kernels"]):
                x, y = a["kernels"][name], b["kernels"][name]
                for key in (key for key in x if key in y):
                    spelled = (
                        " x ".join(v) if isinstance(v, list) else v
                        for v in (x[key], y[key])
                    )
                    note(
                        "launch" if key in ("grid", "block") else "resources",
                        f"{name} {key} ",
                        *spelled,
                    )
        sources = [_kernels_only(build.get("cuda_source", "")) for build in (a, b)]
        if all(sources) and a["cuda_source"] != b["cuda_source"]:
            lines = short_diff(*sources) or short_diff(
                a["cuda_source"], b["cuda_source"]
            )
            changes.setdefault("cuda source", []).extend(lines)
    return changes


def _kernels_only(source: str) -> str:
    """Past TVM's preamble, which is shown only if nothing else differs."""
    return source[max(source.find('extern "C" __global__'), 0) :]
