"""A suite's result for a terminal."""

from __future__ import annotations

from ..harness.spec import Record, spell
from ..harness.summary import align, format_seconds


def first_line(error: str | None) -> str:
    """The line of an error that says most: a compiler's complaint, else the first."""
    lines = (error or "").strip().splitlines() or [""]
    return next((line.strip() for line in lines if "): error" in line), lines[0])[:300]


def check_of(result: Record) -> str:
    checks = {row["check"] for row in result["measurements"]}
    return next(
        (check for check in ("mismatched", "matched") if check in checks), "not checked"
    )


def devices_of(suite: Record) -> list[str]:
    names = set()
    for about in (result["environment"] for result in suite["results"]):
        if device := about.get("device"):
            remote = (
                f" at {about['remote']}"
                if about.get("remote", "") not in device
                else ""
            )
            names.add(
                device
                + remote
                + (": not GPU times" if device.startswith("CPU") else "")
            )
    return sorted(names)


def suite_lines(suite: Record) -> list[str]:
    results = {result["script"]: result for result in suite["results"]}
    lines = [f"device  {device}" for device in devices_of(suite)]
    schedules = list(
        dict.fromkeys(
            b["schedule"]
            for r in results.values()
            if len(r["builds"]) > 1
            for b in r["builds"]
        )
    )
    for group in suite["ranking"]:
        at = f" at {spell(group['variables'])}" if group["variables"] else ""
        name = group["relax_func"] or "kernels that nothing calls"
        rows = [
            [
                "script",
                "weight",
                "median",
                "weight x time",
                "share",
                "check",
                *schedules,
            ]
        ]
        for kernel in group["kernels"]:
            speed_ups = [
                f"{kernel['speed_ups'][s]:.2f}x" if s in kernel["speed_ups"] else "-"
                for s in schedules
            ]
            times = format_seconds(kernel["seconds"]), format_seconds(
                kernel["weighted_seconds"]
            )
            check = check_of(results[kernel["script"]])
            rows.append(
                [
                    kernel["script"],
                    str(kernel["weight"]),
                    *times,
                    f"{kernel['share']:.1%}",
                    check,
                    *speed_ups,
                ]
            )
        lines += [
            "",
            f"{group['model']} / {name}{at}: {format_seconds(group['seconds'])}",
            *align(rows),
        ]
        if group["missing"]:
            lines.append(f"not in that total: {', '.join(group['missing'])}")
    lines.append("")
    reasons: dict[str, list[str]] = {}
    for name, result in results.items():
        if result["status"] == "failed":
            lines.append(
                f"FAILED   {name} at stage {result['stage']}: {first_line(result['error'])}"
            )
        elif result["status"] == "skipped":
            done = (
                "compiled, not run"
                if any(b["compiled"] for b in result["builds"])
                else "not compiled"
            )
            reasons.setdefault(f"({done}): {result['error']}", []).append(name)
    for reason, names in reasons.items():
        lines += f"SKIPPED  {', '.join(names) if len(names) < 4 else f'{len(names)} scripts'} {reason}".splitlines()
    passed = [result for result in results.values() if result["status"] == "passed"]
    built = sum(not result["measurements"] for result in passed)
    unchecked = sum(check_of(result) != "matched" for result in passed) - built
    detail = (
        " (compiled only)"
        if built
        else f" ({unchecked} of them not checked)" if unchecked else ""
    )
    counts = suite["summary"]
    lines.append(
        f"{counts['passed']} passed{detail}, {counts['failed']} failed, {counts['skipped']} skipped"
    )
    if suite["unfinished"]:
        lines.append(
            f"Interrupted with {len(suite['unfinished'])} to go. Add --resume to go on."
        )
    return lines
