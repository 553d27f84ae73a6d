"""TVM's JSONDatabase, opened so that neither a cut-off line nor an interruption damages it."""

from __future__ import annotations

import codecs
import json
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...system.errors import ReprogenError, describe
from ...system.writing import any_file, numbered, write_files
from ..extract.install import require_tvm

# In the order in which they are saved: a record names a workload.
FILES = ("database_workload.json", "database_tuning_record.json")
EQUALITIES = ("structural", "ignore-tensor", "anchor-block")
FAILED = 1e10
"""MetaSchedule's time for a candidate that didn't build or run."""


def is_database(path: Path) -> bool:
    return (path / FILES[0]).is_file()


class RecordStore:
    """TVM works on a copy, which `save` moves into place."""

    def __init__(
        self, folder: Path, equality: str = "structural", create: bool = False
    ) -> None:
        require_tvm()
        from tvm.s_tir.meta_schedule.database import JSONDatabase

        if equality not in EQUALITIES:
            raise ReprogenError(
                f"There is no equality {equality!r}. Choose from {', '.join(EQUALITIES)}."
            )
        if not create and not is_database(folder):
            raise ReprogenError(
                f"{folder}: it holds no {FILES[0]}. Give the work folder of a MetaSchedule run."
            )
        self.folder = folder
        self._copy = tempfile.TemporaryDirectory(prefix="reprogen-")
        self._cut: dict[str, bytes] = {}
        for name in FILES:
            Path(self._copy.name, name).write_bytes(self._whole_lines(name))
        try:
            self.database: Any = JSONDatabase(
                work_dir=self._copy.name, module_equality=equality
            )
        except Exception as error:
            raise ReprogenError(
                f"{folder}: TVM can't load it ({describe(error)}). Use the TVM that wrote it."
            ) from None

    def _whole_lines(self, name: str) -> bytes:
        path = self.folder / name
        data = path.read_bytes() if path.is_file() else b""
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
        lines = [line.strip() for line in lines if line.strip()]
        for number, line in enumerate(lines, 1):
            try:
                json.loads(line)
            except ValueError:
                if number < len(lines):
                    raise ReprogenError(
                        f"{path}: line {number} is damaged. Restore the file, or mend that line."
                    ) from None
                warnings.warn(
                    f"{path}: its last line is cut short, and was left out",
                    stacklevel=2,
                )
                self._cut[name] = lines.pop()
        return b"".join(line + b"\n" for line in lines)

    def save(self) -> None:
        for name in FILES:
            if cut := self._cut.pop(name, None):
                spares = numbered(self.folder / f"{name}.cut")
                write_files({next(s for s in spares if not s.exists()): cut})
            # The copy has every record of the file that it replaces.
            records = Path(self._copy.name, name).read_bytes()
            write_files({self.folder / name: records}, any_file)


def seconds_of(record: Any) -> float | None:
    """None for a record with no times, or with the mark of a failure."""
    times = [float(getattr(time, "value", time)) for time in record.run_secs or []]
    return sum(times) / len(times) if times and max(times) < FAILED / 10 else None


def fastest_first(records: Iterable[Any]) -> list[Any]:
    """Those that have a time."""
    timed = [record for record in records if seconds_of(record) is not None]
    return sorted(timed, key=lambda record: seconds_of(record) or 0)
