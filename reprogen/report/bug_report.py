"""One script's result as Markdown, under the headings of TVM's bug template."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from pathlib import PurePath

from ..harness.anonymity import anonymous
from ..harness.summary import summary
from ..model.options import RunOptions
from ..model.reproducer import Script
from ..model.result import Result
from ..model.result_json import result_to_json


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
    about = [f"- {key}: {value}" for key, value in data["environment"].items() if value]
    subject = "module" if script.module else "kernel"
    parts = [
        "### Expected behavior",
        f"The {subject} builds, runs and gives right values.",
        "### Actual behavior",
        fenced(anonymous("\n".join(summary(data)))),
        "### Environment",
        anonymous("\n".join(about)),
        "### Steps to reproduce",
        "Run the attached script, with TVM and NumPy.",
    ]
    if beside := script.inputs_file:
        how = "private, and not attached" if script.is_private else "attached"
        parts.append(f"It needs {beside} beside it. That file is {how}.")
    parts += [fenced(command, "sh"), fenced(script.pair.kernel, "python")]
    return "\n\n".join([*parts, "### Triage", "- needs-triage"])


def fenced(text: str, language: str = "") -> str:
    if len(text) > 28000:  # two must fit the 65,536 characters of a GitHub comment
        text = f"{text[:14000]}\n[... cut ...]\n{text[-14000:]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
