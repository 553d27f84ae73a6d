"""The result as text, and as a bug report"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from .anonymity import anonymous
from .trial import Record, format_sizes


def summarise(result: Record) -> str:
    about, builds = result["environment"], result["builds"]
    names = filter(None, [result["model"], result["relax_func"], result["prim_func"]])
    lines = [f"kernel    {' / '.join(names)} ({result['func_hash']})"]
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        tools = about.get("compiler") and f", {about['compiler']} for {about['arch']}"
        caveat = ": not GPU times" if about["target_kind"] == "llvm" else ""
        lines.append(f"target    {target} (TVM {about['tvm']}{tools or ''})")
        lines.append(f"device    {about.get('device') or 'none'}{caveat}")
    for build in builds:
        lines.append(f"schedule  {build['schedule']} -> {build['applied'] or '-'}")
        if "tensor_cores" in build:
            lines[-1] += f", with{'' if build['tensor_cores'] else 'out'} tensor cores"
        if len(builds) > 1 and build["error"]:
            lines[-1] += f"; {build['status']}: {build['error']}"
    lines += [f"warning   {text}" for text in dict.fromkeys(result["warnings"])]
    if "expected" in result:
        lines.append("expected  {outcome}; {recorded}".format(**result["expected"]))
    if extra := [r["variables"] for r in result["extra_samples"] if r["reference"]]:
        lines.append(f"also      checked at {'; '.join(map(format_sizes, extra))}")
    lines += ["", *measurement_table(result)] if result["measurements"] else []
    return "\n".join([*lines, "", conclusion(result)])


def measurement_table(result: Record) -> list[str]:
    rows, many = result["measurements"], len(result["builds"]) > 1
    columns = ["variables", "shapes", "median", "spread", "GB/s", "GFLOP/s", "weight"]
    columns += ["weight x time", "check", *(["schedule", "speed-up"] if many else [])]
    table, notes, first = [columns], dict[str, int](), dict[str, float]()
    for row in rows:
        cells = row | {"variables": format_sizes(row["variables"])}
        cells["shapes"] = " ".join(str(s).replace(", ", "x") for s in row["shapes"])
        if row["reason"]:
            cells["check"] += f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
        if median := row.get("median"):
            cells.update(median=format_time(median), spread=f"{row['spread']:.1%}")
            cells["weight x time"] = format_time(median * row["weight"])
            base = first.setdefault(f"{row['case']} {row['variables']}", median)
            cells["speed-up"] = f"{base / median:.2f}x"
            for column, key in (("GB/s", "gb_per_s"), ("GFLOP/s", "gflop_per_s")):
                cells[column] = row[key] and f"{row[key]:.2f}"
                if row[key] and row[f"peak_{key}"]:
                    cells[column] += f" ({row[key] / row[f'peak_{key}']:.0%} of peak)"
        table.append([str(cells.get(column) or "-") for column in columns])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return lines + [f"[{number}] {text}" for text, number in notes.items()]


def format_time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.4g} us"


def conclusion(result: Record) -> str:
    rows, error, builds = result["measurements"], result["error"], result["builds"]
    if result["status"] == "failed":
        doing = f", {result['while']}" if "while" in result else ""
        return f"FAILED at stage {result['stage']}{doing}: {error}"
    if result["status"] == "skipped" and any(row["ran"] for row in rows):
        return f"SKIPPED in part. {error}"
    if result["status"] == "skipped" and any(build["compiled"] for build in builds):
        return f"SKIPPED (compiled, but not run, checked or timed). {error}"
    if result["status"] == "skipped":
        return f"SKIPPED (not compiled or run). {error}"
    ran = f"{sum(row['ran'] for row in rows)} of {len(rows)} samples ran"
    if matched := [row["reference"] for row in rows if row["check"] == "matched"]:
        names = {"numpy": "NumPy", "tvm": "TVM's own CPU build", "supplied": "supplied"}
        source, about = names[matched[0]], result["environment"]
        is_plain = not any("trace" in build for build in builds)
        if matched[0] == "tvm" and is_plain and about["target_kind"] == "llvm":
            source += ", so the build was compared with nothing but itself"
        passed = f"PASSED: {ran}, {len(matched)} matched the reference ({source})"
        return "; ".join([passed, *what_was_left_out(rows)])
    return f"RAN, NOT CHECKED: {ran}" if rows else "COMPILED: not run, checked or timed"


def what_was_left_out(rows: list[Record]) -> Any:
    unchecked = (row["variables"] for row in rows if row["check"] == "not checked")
    if sizes := [format_sizes(each) or "one case" for each in unchecked]:
        yield f"not checked: {', '.join(dict.fromkeys(sizes))}"
    blocks, run = (
        sum(row.get(key, 0) for row in rows) for key in ("blocks", "blocks_run")
    )
    if run < blocks:
        yield f"only {run} of {blocks} blocks ran"


def bug_report(script: Record, result: Record) -> str:
    command = shlex.join(["python", Path(script["__file__"]).name, *flags_to_repeat()])
    about = [f"- {key}: {value}" for key, value in result["environment"].items()]
    parts = ["### Expected behavior", "The kernel builds, runs and gives right values."]
    parts += ["### Actual behavior", fenced(anonymous(summarise(result)))]
    parts += ["### Environment", anonymous("\n".join(about))]
    parts += ["### Steps to reproduce", "Run the attached script, with TVM and NumPy."]
    if beside := script.get("INPUTS", {}).get("file"):
        how = (
            "private, and not attached"
            if "sha256" not in script["INPUTS"]
            else "attached"
        )
        parts += [f"It needs {beside} beside it. That file is {how}."]
    parts += [fenced(command, "sh"), fenced(script["KERNEL"], "python")]
    return "\n\n".join([*parts, "### Triage", "- needs-triage"])


def flags_to_repeat() -> list[str]:
    """As they were typed, without those that only write files, and without folders."""
    outputs = argparse.ArgumentParser(add_help=False)
    for flag in ("--json", "--dump-ir", "--baseline"):
        outputs.add_argument(flag)
    outputs.add_argument("--report", action="store_true")
    files, others = outputs.parse_known_args()
    baseline = ["--baseline", Path(files.baseline).name] if files.baseline else []
    return [*map(anonymous, others), *baseline]


def fenced(text: str, language: str = "") -> str:
    if len(text) > 28000:  # two must fit the 65,536 characters of a GitHub comment
        text = f"{text[:14000]}\n[... cut ...]\n{text[-14000:]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def say(text: str, stream: Any = None, end: str = "\n") -> None:
    """A closed pipe costs the text, and not the verdict or the result file."""
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())
        if not isinstance(error, BrokenPipeError):
            raise
