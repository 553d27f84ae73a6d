"""Findings, and what was compared, for a terminal."""

from __future__ import annotations

from pathlib import Path

from ..model.finding import (
    KERNELS,
    OUTPUTS,
    ComparedStep,
    Finding,
    Kind,
    Values,
    Verification,
)

_HEADINGS = {
    Kind.IMPORT: "the operator {} can't be imported",
    Kind.OPERATOR: "the operator {} is wrong",
    Kind.PASS: "the pass {} changes the result",
    Kind.SCHEDULE: "the schedule goes wrong at {}",
    Kind.CODEGEN: "the compiled code of the kernel {} is wrong",
    Kind.VALUES: "the kernel {} is right, but not for these values",
}


def finding_lines(
    finding: Finding, values: Values, is_a_failed_build: bool
) -> list[str]:
    heading = _HEADINGS[finding.kind].format(finding.name)
    lines = ["the build failed" if is_a_failed_build else heading, finding.detail]
    lines += _script_lines(finding)
    if finding.script and not is_a_failed_build:
        if values is Values.KEPT:
            lines.append("it holds your real inputs and weights (--keep-values)")
        elif not finding.private:
            lines.append(
                "it holds seeded stand-ins in place of your inputs and weights"
            )
    return [*lines, f"report: {finding.report}"] if finding.report else lines


def _script_lines(finding: Finding) -> list[str]:
    if finding.is_withheld:
        return ["there is no script: it shows only on your own values (--no-values)"]
    if not finding.script:
        return []
    line = f"NOT confirmed: {finding.script} doesn't fail in the same way"
    if finding.confirmed:
        line = f"confirmed: {finding.script} fails in the same way"
    return [line, private_line(finding.private)] if finding.private else [line]


def private_line(path: Path) -> str:
    return (
        f"{path} is private: it holds your real values. Its script needs it, since no "
        "stand-in will do. Pass it on only to people who may see them"
    )


def lines_without_a_finding(found: Verification) -> list[str]:
    steps = sorted(found.compared, key=lambda each: not each.done)
    return [_heading(found), *map(step_line, steps)]


def step_line(step: ComparedStep) -> str:
    return f"{'compared' if step.done else 'not compared'}: {step.step}: {step.detail}"


def _heading(found: Verification) -> str:
    left_out = {each.step for each in found.compared if not each.done}
    if found.unexplained:
        return f"no step can be blamed for this: {found.unexplained}"
    if not any(each.done for each in found.compared):
        return "nothing could be compared"
    if OUTPUTS in left_out:
        return "no verdict: nothing was found, but some calls could not be compared"
    if KERNELS in left_out:
        return "nothing departs in what was compared, but some kernels were not"
    return "nothing departs"
