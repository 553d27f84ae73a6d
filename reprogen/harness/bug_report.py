"""--report: the result as Markdown for TVM's bug template."""

from __future__ import annotations

import contextlib
import getpass
import platform
import re
import shlex
from pathlib import Path

from .spec import Constants, Record
from .summary import summarise


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def anonymous(text: str) -> str:
    """Without folders, the user's name or the machine's."""
    text = re.sub(
        r"""(?<![\w/.>)\]])(?:[A-Z]:|~)?(?:[/\\][^\s/\\"':]+)+[/\\]""", ".../", text
    )
    with contextlib.suppress(Exception):  # a container's user may have no name or home
        for name, word in ((platform.node(), "<host>"), (getpass.getuser(), "<user>")):
            # Where it names a person or a machine: "root" is also the outermost block.
            pattern = rf"(?<![\w-]){re.escape(name)}(?![\w-])(?! block|\"\))"
            text = re.sub(pattern, word, text) if name else text
    return text


def bug_report(script: Constants, result: Record, arguments: list[str]) -> str:
    about = result["environment"]
    driver = about.get("driver")
    facts = {
        "TVM": f"{about.get('tvm')} ({about.get('tvm_commit')}), tvm-ffi {about.get('tvm_ffi')}",
        "Python": f"{about.get('python')} on {about.get('platform')}",
        "Target": about.get("target"),
        "Device": about.get("device") or "none",
        "Driver": (
            f"for CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "none"
        ),
        "Compiler": f"{about.get('compiler') or 'no CUDA compiler'} {about.get('compiler_version', '')}",
    }
    command = shlex.join(["python", Path(script["__file__"]).name, *arguments])
    parts = [
        "### Expected behavior",
        "The kernel below builds, runs, and matches the unscheduled kernel on the CPU.",
        "### Actual behavior",
        fenced(anonymous(summarise(result))),
        "### Environment",
        "\n".join(f"- {name}: {value}".rstrip() for name, value in facts.items()),
        "### Steps to reproduce",
        "Run the attached script, which needs only TVM and NumPy:",
        fenced(anonymous(command.replace(" --report", "")), "sh"),
        fenced(script["KERNEL"], "python"),
        "### Triage",
        "- needs-triage",
    ]
    return "\n\n".join(parts)
