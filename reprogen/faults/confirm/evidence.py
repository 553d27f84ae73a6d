"""Which form of its script a finding gets. Nothing else decides what of the user's is written."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...model.finding import Finding, Values
from ...system.writing import (
    PRIVATE_SUFFIX,
    Content,
    is_in_the_way,
    no_file,
    numbered,
    write_files,
)

FilesOf = Callable[[str], Mapping[str, Content]]
"""From the name of a script to that script and its values, by name."""


@dataclass(frozen=True)
class Forms:
    """The ways in which one script can be written."""

    public: FilesOf | None
    """With stand-ins, if any show the fault."""
    private: FilesOf | None
    """With the real values in a private file."""
    kept: FilesOf
    """With the real values."""


@dataclass(frozen=True)
class Lead:
    """A finding, with what its summary and its report need."""

    finding: Finding
    explanation: str = ""
    """With no name or value of the user's."""
    shareable: FilesOf | None = None
    """A script that holds no real value itself."""
    is_a_failed_build: bool = False


@dataclass
class Evidence:
    folder: Path
    values: Values
    written: list[Path] = field(default_factory=list)

    def with_its_script(
        self, lead: Lead, forms: Forms, subject: str | None = None
    ) -> Lead:
        finding = lead.finding
        private = forms.private if self.values is Values.PRIVATE else None
        shareable = forms.public or private
        chosen = forms.kept if self.values is Values.KEPT else shareable
        if not chosen:
            return replace(
                lead, finding=replace(finding, confirmed=False, is_withheld=True)
            )
        script, private_file = self._write(stem_of(finding, subject), chosen)
        finding = replace(finding, script=script, private=private_file)
        return replace(lead, finding=finding, shareable=shareable)

    def _write(self, stem: str, files_of: FilesOf) -> tuple[Path, Path | None]:
        """An earlier finding is never replaced. One that is found again keeps its name."""
        for script in numbered(self.folder / f"{stem}.py"):
            if script in self.written or script.is_dir():
                continue
            files = {script.with_name(n): c for n, c in files_of(script.name).items()}
            if not any(is_in_the_way(*item, no_file) for item in files.items()):
                break
        write_files(files)
        self.written.append(script)
        return script, next((p for p in files if p.name.endswith(PRIVATE_SUFFIX)), None)


def stem_of(finding: Finding, subject: str | None = None) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", f"{finding.kind}_{subject or finding.name}")[
        :120
    ]
