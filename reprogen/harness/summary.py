"""The result as text"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from .samples import format_sizes
from .trial import Record

REFERENCES = {"numpy": "NumPy", "tvm": "TVM's own CPU build", "supplied": "supplied"}


def summary(result: Record) -> Iterator[str]:
    about, [build] = result["environment"], result["builds"]
    names = [result.get(key) for key in ("model", "relax_func", "prim_func")]
    yield f"kernel    {' / '.join(filter(None, names))} ({result['func_hash']})"
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        tools = f"TVM {about['tvm']}"
        if about.get("compiler"):
            tools += f", {about['compiler']} for {about['arch']}"
        yield f"target    {target} ({tools})"
        caveat = ": not GPU times" if about["target_kind"] in ("llvm", "c") else ""
        yield f"device    {about['device'] or 'none'}{caveat}"
    applied = f" -> {build['applied']}" if build["applied"] else ""
    if build.get("cuda_source"):
        applied += f", {'with' if build['tensor_cores'] else 'without'} tensor cores"
    yield f"schedule  {build['schedule']}{applied}"
    for warning in result["warnings"]:
        yield f"warning   {warning}"
    if result.get("expected"):
        yield "expected  {outcome}; {recorded}".format(**result["expected"])
    if extra := [row for row in result["extra_samples"] if row["reference"]]:
        sizes = "; ".join(format_sizes(row["variables"]) for row in extra)
        yield f"also      checked at {sizes}"
    if result["measurements"]:
        yield ""
        yield from table(result["measurements"])
    yield ""
    yield conclusion(result)


def table(rows: list[Record]) -> Iterator[str]:
    titles = "variables,shapes,median,spread,GB/s,GFLOP/s,weight,weight x time,check"
    lines = [titles.split(",")]
    notes: dict[str, int] = {}
    for row in rows:
        cells = {"variables": format_sizes(row["variables"]), "check": row["check"]}
        cells["shapes"] = " ".join(map(str, row["shapes"])).replace(", ", "x")
        cells["weight"] = str(row["weight"])
        if row["reason"]:
            cells["check"] += f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
        if row["times"]:
            cells["median"] = format_time(row["median"])
            cells["spread"] = f"{row['spread']:.1%}"
            cells["GB/s"] = row["gb_per_s"] and f"{row['gb_per_s']:.2f}"
            cells["GFLOP/s"] = row["gflop_per_s"] and f"{row['gflop_per_s']:.2f}"
            cells["weight x time"] = format_time(row["weight"] * row["median"])
        lines.append([cells.get(title) or "-" for title in lines[0]])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
    for note, number in notes.items():
        yield f"[{number}] {note}"


def format_time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.4g} us"


def conclusion(result: Record) -> str:
    rows, error = result["measurements"], result["error"]
    [build] = result["builds"]
    ran = sum(row["ran"] for row in rows)
    matched = [row for row in rows if row["check"] == "matched"]
    if result["status"] == "failed":
        doing = f", {result['while']}" if result.get("while") else ""
        return f"FAILED at stage {result['stage']}{doing}: {error}"
    if result["status"] == "skipped" and ran:
        return f"SKIPPED in part. {error}"
    if result["status"] == "skipped" and build["compiled"]:
        return f"SKIPPED (compiled, but not run, checked or timed). {error}"
    if result["status"] == "skipped":
        return f"SKIPPED (not compiled or run). {error}"
    if not rows:
        return "COMPILED: not run, checked or timed"
    count = f"{ran} of {len(rows)} samples ran"
    if not matched:
        return f"RAN, NOT CHECKED: {count}"
    source = REFERENCES[matched[0]["reference"]]
    is_plain = result["environment"]["target_kind"] == "llvm" and not build.get("trace")
    if matched[0]["reference"] == "tvm" and is_plain:
        source += ", so the build was compared with nothing but itself"
    text = f"PASSED: {count}, {len(matched)} matched the reference ({source})"
    if unchecked := [row for row in rows if row not in matched]:
        sizes = [format_sizes(row["variables"]) or "one case" for row in unchecked]
        text += f"; not checked: {', '.join(dict.fromkeys(sizes))}"
    blocks = sum(row.get("blocks") or 0 for row in rows)  # the emulator counts them
    blocks_run = sum(row.get("blocks_run") or 0 for row in rows)
    if blocks_run < blocks:
        text += f"; only {blocks_run} of {blocks} blocks ran"
    return text


def say(text: str, stream: Any = None, end: str = "\n") -> None:
    """A closed pipe costs the text, and not the verdict or the result file."""
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, (stream or sys.stdout).fileno())
        if not isinstance(error, BrokenPipeError):
            raise
