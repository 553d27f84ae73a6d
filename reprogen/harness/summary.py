"""The result as text."""

from __future__ import annotations

from .spec import Record, spell


def format_seconds(seconds: float) -> str:
    unit, factor = (
        ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    )
    return f"{seconds * factor:.4g} {unit}"


def format_rate(row: Record, key: str) -> str:
    rate, peak = row.get(key), row.get("peak_" + key)
    if not rate:
        return "-"
    text = f"{rate:.3g}" if rate < 100 else f"{rate:.0f}"
    return f"{text} ({rate / peak:.0%} of peak)" if peak else text


def align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def measurement_table(result: Record) -> list[str]:
    rows = [
        [
            "variables",
            "shapes",
            "median",
            "spread",
            "GB/s",
            "GFLOP/s",
            "weight",
            "weight x time",
            "check",
            "schedule",
            "speed-up",
        ]
    ]
    notes: dict[str, int] = {}
    first: Record = {}
    for row in result["measurements"]:
        median, variables = row.get("median"), spell(row["variables"]) or "-"
        shapes = [
            (
                "x".join(map(str, shape)) or "()"
                if isinstance(shape, list)
                else f"={shape}"
            )
            for shape in row["shapes"]
        ]
        note = (
            f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
            if row["reason"]
            else ""
        )
        cells = [
            variables,
            ", ".join(shapes),
            "-",
            "-",
            "-",
            "-",
            str(row["weight"]),
            "-",
            row["check"] + note,
            row["schedule"],
            "-",
        ]
        if median:
            cells[2:6] = (
                format_seconds(median),
                f"{row['spread']:.1%}",
                format_rate(row, "gb_per_s"),
                format_rate(row, "gflop_per_s"),
            )
            cells[7] = format_seconds(median * row["weight"])
            if row["check"] != "mismatched":
                cells[10] = (
                    f"{first.setdefault(variables + str(row['case']), median) / median:.2f}x"
                )
        rows.append(cells)
    columns = None if len(result["builds"]) > 1 else -2
    return align([row[:columns] for row in rows]) + [
        f"[{n}] {text}" for text, n in notes.items()
    ]


def conclusion(result: Record) -> str:
    rows = result["measurements"]
    compiled = any(build["compiled"] for build in result["builds"])
    if result["status"] == "failed":
        doing = f", {result['while']}" if result.get("while") else ""
        return f"FAILED at stage {result['stage']}{doing}: {result['error']}"
    if result["status"] == "skipped":
        done = (
            "compiled, but not run, checked or timed"
            if compiled
            else "not compiled or run"
        )
        return f"SKIPPED ({done}). {result['error']}"
    if not rows:
        return "COMPILED: not run, checked or timed (--build-only)"
    matched = sum(row["check"] == "matched" for row in rows)
    ran = f"{sum(bool(row['times']) for row in rows)} of {len(rows)} samples ran"
    return (
        f"PASSED: {ran}, {matched} matched the reference"
        if matched
        else f"RAN, NOT CHECKED: {ran}"
    )


def summarise(result: Record) -> str:
    about = result["environment"]
    names = filter(None, [result["model"], result["relax_func"], result["prim_func"]])
    lines = [f"kernel    {' / '.join(names)} ({result['func_hash']})"]
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        compiler = (
            f", {about['compiler']} for {about['arch']}"
            if about.get("compiler")
            else ""
        )
        device = about.get("device") or "none"
        lines.append(f"target    {target} (TVM {about['tvm']}{compiler})")
        lines.append(
            f"device    {device}"
            + (": not GPU times" if device.startswith("CPU") else "")
        )
    for build in result["builds"]:
        alone = len(result["builds"]) == 1 or build["status"] == "passed"
        outcome = (
            "" if alone else f"; {build['status']}: {build['error'].splitlines()[0]}"
        )
        if build["applied"] or outcome:
            lines.append(
                f"schedule  {build['schedule']} -> {build['applied'] or 'not applied'}{outcome}"
            )
    if result["measurements"]:
        lines += ["", *measurement_table(result)]
    return "\n".join([*lines, "", conclusion(result)])
