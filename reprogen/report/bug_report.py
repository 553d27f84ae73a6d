"""A script's result or a finding as Markdown, under the headings of TVM's bug template."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from ..harness.anonymity import anonymous
from ..harness.summary import summary
from ..model.finding import Finding, Kind
from ..model.options import RunOptions
from ..model.reproducer import Script
from ..model.result import Result
from ..model.result_json import result_to_json
from ..system.errors import printable

_LONGEST_PROGRAM = 56000  # a comment on GitHub has 65,536 characters
_LONGEST_TITLE = 90
_FAILED_BUILD = "The build fails at {}", "The module builds."
_WORDS = {
    Kind.IMPORT: (
        "The operator {} can't be imported",
        "The frontend imports the model.",
    ),
    Kind.OPERATOR: (
        "The operator {} is wrong",
        "The operator {} compiles, and gives what its framework gives.",
    ),
    Kind.PASS: (
        "The pass {} changes the result",
        "The result is the same after {} as before.",
    ),
    Kind.SCHEDULE: (
        "A schedule goes wrong at {}",
        "The kernel gives the same result with its schedule as without.",
    ),
    Kind.CODEGEN: (
        "The compiled code of the kernel {} is wrong",
        "The compiled kernel does what its TVMScript says.",
    ),
    Kind.VALUES: (
        "The kernel {} fails on some values",
        "The kernel gives finite values, or an error that says what is wrong.",
    ),
}
"""A title, and what was expected."""


@dataclass(frozen=True)
class FindingFacts:
    """What a finding's report says. None of it is the user's data."""

    explanation: str
    environment: Mapping[str, str] = field(default_factory=dict)
    program: str | None = None
    """One that was seen to fail."""
    failure: str | None = None
    topic: str | None = None
    """The framework or the kind of target."""


def bug_report(script: Script, result: Result, options: RunOptions) -> str:
    """Of several schedules, it is about the one that has decided the result."""
    build = next(
        (b for b in result.builds if b.status is result.status), result.builds[0]
    )
    rows = [row for row in result.measurements if row.schedule == build.schedule]
    data = result_to_json(replace(result, builds=(build,), measurements=tuple(rows)))
    chosen = () if build.schedule == script.schedule else (build.schedule,)
    flags = map(anonymous, replace(options, schedules=chosen).as_flags())
    command = shlex.join(["python", PurePath(result.script).name, *flags])
    subject = "module" if script.module else "kernel"
    steps = ["Run the attached script, with TVM and NumPy."]
    if beside := script.inputs_file:
        how = "private, and not attached" if script.is_private else "attached"
        steps.append(f"It needs {beside} beside it. That file is {how}.")
    own = script.pair.kernel or (script.module and script.module.node) or ""
    return _under_the_headings(
        f"The {subject} builds, runs and gives right values.",
        [fenced(anonymous("\n".join(summary(data))))],
        data["environment"],
        [*steps, fenced(command, "sh"), fenced(own, "python")],
    )


def finding_report(
    finding: Finding, facts: FindingFacts, is_a_failed_build: bool
) -> str:
    """It takes nothing from the finding's detail, which may name layers and quote values."""
    name = _as_code(finding.name)
    title, expected = _FAILED_BUILD if is_a_failed_build else _WORDS[finding.kind]
    actual = [anonymous(each) for each in (facts.failure, facts.explanation) if each]
    if facts.program and len(facts.program) <= _LONGEST_PROGRAM:
        steps = ["This program was run, and fails in that way."]
        if finding.private and finding.private.name in facts.program:
            file = _as_code(finding.private.name)
            steps.append(f"It reads {file}, which is private and not attached.")
        steps.append(fenced(facts.program, "python", _LONGEST_PROGRAM))
    elif finding.script and finding.confirmed:
        script = _as_code(finding.script.name)
        steps = [
            f"No short program shows the fault. Run the attached script, {script}."
        ]
    elif finding.is_withheld:
        steps = ["It shows only on private values, so there is no program."]
    else:
        steps = [
            "No program is known to show the fault by itself. Describe yours here."
        ]
    body = _under_the_headings(
        expected.format(name),
        [fenced("\n\n".join(actual), "text")] if actual else [f"{title.format(name)}."],
        facts.environment,
        steps,
    )
    tags = f"[Bug] [{facts.topic}]" if facts.topic else "[Bug]"
    error = ""
    if is_a_failed_build and facts.failure:
        # The error may have lost its middle already.
        first = re.split(r"\n| \.\.\. ", anonymous(facts.failure))[0]
        error = (
            f": {_as_code(textwrap.shorten(first, _LONGEST_TITLE, placeholder=' ...'))}"
        )
    return f"# {tags} {title.format(name)}{error}\n\n{body}\n"


def _under_the_headings(
    expected: str,
    actual: list[str],
    environment: Mapping[str, object],
    steps: list[str],
) -> str:
    about = [f"- {key}: {value}" for key, value in environment.items() if value]
    sections = {
        "Expected behavior": [expected],
        "Actual behavior": actual,
        "Environment": [anonymous("\n".join(about))],
        "Steps to reproduce": steps,
        "Triage": ["- needs-triage"],
    }
    return "\n\n".join(
        part
        for heading, parts in sections.items()
        for part in (f"### {heading}", *parts)
    )


def _as_code(name: str) -> str:
    """A name comes from a model, so it must not become Markdown."""
    return f"`{printable(name).replace('`', chr(39))}`"


def fenced(text: str, language: str = "", longest: int = _LONGEST_PROGRAM // 2) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]}\n[... cut ...]\n{text[-longest // 2 :]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
