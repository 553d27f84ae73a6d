"""What `verify` and `capture` find. docs/wrong-results.md describes the JSON."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ..system.errors import ReprogenError
from .text_enum import TextEnum

FINDINGS_FORMAT = 1
REDUCE_TIME = 120.0
OUTPUTS, OPERATORS, PASSES, KERNELS = "outputs", "operators", "passes", "kernels"
"""The steps of a search, as a Comparison names them."""


class Kind(TextEnum):
    IMPORT = "import"
    OPERATOR = "operator"
    PASS = "pass"
    SCHEDULE = "schedule"
    CODEGEN = "codegen"
    VALUES = "values"


class Values(Enum):
    """What becomes of a program's real inputs and weights."""

    PRIVATE = auto()
    """Scripts get stand-ins. Where none will do, the real ones go into a private file."""
    KEPT = auto()
    """They go into the scripts that need them."""
    LEFT_OUT = auto()
    """Scripts get stand-ins. Where none will do, there is no script."""

    @classmethod
    def chosen(cls, values: bool, keep_values: bool) -> Values:
        """From the two options of `capture` and `verify`."""
        if keep_values and not values:
            raise ReprogenError("keep_values=True contradicts values=False. Give one.")
        if keep_values:
            return cls.KEPT
        return cls.PRIVATE if values else cls.LEFT_OUT


@dataclass(frozen=True)
class FindingOptions:
    """Those that `capture` and `verify` share."""

    folder: Path
    values: Values = Values.PRIVATE
    reduce_time: float = REDUCE_TIME
    """In seconds, for all findings together."""
    say: Callable[[str], None] = lambda text: None
    """It hears of the progress."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    name: str
    """The source operator, the pass, the schedule primitive, or the kernel."""
    detail: str
    script: Path | None = None
    confirmed: bool = False
    """Whether that script was seen to fail in the same way."""
    private: Path | None = None
    """The file of real values that the script needs, if no stand-in shows the fault."""
    is_withheld: bool = False
    """Whether it has no script because that would need such a file."""
    report: Path | None = None
    """Its Markdown for TVM's bug template."""

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind.value,
            "name": self.name,
            "detail": self.detail,
            "script": self.script and str(self.script),
            "confirmed": self.confirmed,
            "private": self.private and str(self.private),
            "report": self.report and str(self.report),
        }


@dataclass(frozen=True)
class ComparedStep:
    """One step of the search, and what came of it or why it was left out."""

    step: str
    done: bool
    detail: str


@dataclass(frozen=True)
class Verification:
    findings: tuple[Finding, ...] = ()
    """Every independent fault, the first cause first."""
    compared: tuple[ComparedStep, ...] = ()
    unexplained: str | None = None
    """How the run failed or its outputs are wrong, if no step could be blamed."""

    @property
    def passed(self) -> bool:
        return not self.findings and not self.unexplained

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FINDINGS_FORMAT,
            "compared": [vars(each) for each in self.compared],
            "findings": [each.as_json() for each in self.findings],
            "unexplained": self.unexplained,
        }
