"""What `verify` and `capture` find. docs/wrong-results.md describes the JSON."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .text_enum import TextEnum

FINDINGS_FORMAT = 1


class Kind(TextEnum):
    OPERATOR = "operator"
    PASS = "pass"
    SCHEDULE = "schedule"
    CODEGEN = "codegen"
    VALUES = "values"


@dataclass(frozen=True)
class Question:
    """What the tool asks of a program that has ended."""

    keep_values: bool = True
    """Whether the program's float tensors may go into a script."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    name: str
    """The source operator, the pass, the schedule primitive, or the kernel."""
    detail: str
    script: Path | None
    confirmed: bool
    """Whether that script was seen to fail in the same way."""


@dataclass(frozen=True)
class Comparison:
    """One step of the search, and what came of it or why it was left out."""

    step: str
    done: bool
    detail: str


@dataclass(frozen=True)
class Verification:
    findings: tuple[Finding, ...] = ()
    """The first cause first."""
    compared: tuple[Comparison, ...] = ()
    unexplained: str | None = None
    """How the run failed or its outputs are wrong, if no step could be blamed."""

    @property
    def passed(self) -> bool:
        return not self.findings and not self.unexplained

    def as_json(self) -> dict[str, Any]:
        findings = [
            vars(each)
            | {"kind": each.kind.value, "script": each.script and str(each.script)}
            for each in self.findings
        ]
        compared = [vars(each) for each in self.compared]
        return {
            "format": FINDINGS_FORMAT,
            "compared": compared,
            "findings": findings,
            "unexplained": self.unexplained,
        }
