"""Findings, and what was compared, for a terminal."""

from __future__ import annotations

from ..model.finding import Finding, Kind, Verification

_HEADINGS = {
    Kind.OPERATOR: "the operator {} is wrong",
    Kind.PASS: "the pass {} changes the result",
    Kind.SCHEDULE: "the schedule goes wrong at {}",
    Kind.CODEGEN: "the compiled code of the kernel {} is wrong",
    Kind.VALUES: "the kernel {} is right, but not for these values",
}


def finding_lines(finding: Finding, has_values: bool) -> list[str]:
    lines = [_HEADINGS[finding.kind].format(finding.name), finding.detail]
    lines += script_lines(finding)
    if not finding.script and not has_values:
        lines.append(
            "there is no script: it doesn't show on seeded values (--no-values)"
        )
    if finding.script and has_values:
        lines.append("it holds real inputs and weights; --no-values leaves them out")
    return lines


def script_lines(finding: Finding) -> list[str]:
    if finding.confirmed:
        return [f"confirmed: {finding.script} fails in the same way"]
    if finding.script:
        return [f"NOT confirmed: {finding.script} doesn't fail in the same way"]
    return []


def lines_without_a_finding(found: Verification) -> list[str]:
    is_checked = any(each.done for each in found.compared)
    heading = "nothing departs" if is_checked else "nothing could be compared"
    if found.unexplained:
        heading = f"no step can be blamed for this: {found.unexplained}"
    return [heading] + [
        f"{'compared' if each.done else 'not compared'}: {each.step}: {each.detail}"
        for each in sorted(found.compared, key=lambda each: not each.done)
    ]
