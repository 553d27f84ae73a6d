"""Keeps each result as it comes, so that an interrupted run can go on."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ..harness.spec import Record
from .cache import cache_folder, digest
from .job import Job, script_arguments


class Journal:
    """One file of JSON lines for each set of places. A result counts only if its script,
    its options and the TVM are the same."""

    def __init__(self, places: Sequence[Path], setting: object, resume: bool) -> None:
        self.path = (
            cache_folder()
            / "runs"
            / f"{digest([str(p.resolve()) for p in places])}.jsonl"
        )
        self.setting = [setting, sys.executable]
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            self.setting += map(
                importlib.metadata.version, ("apache-tvm", "apache-tvm-ffi")
            )
        self.results: dict[str, Record] = {}
        self.trouble: OSError | None = None
        with contextlib.suppress(OSError):
            if not resume:
                self.path.unlink()
            for line in self.path.read_text().splitlines():
                with contextlib.suppress(
                    ValueError
                ):  # blank, or cut short by a power cut
                    self.results.update([json.loads(line)])

    def _key(self, job: Job) -> str:
        content = job.edited_file.read_bytes() if job.edited_file else job.constants
        return digest(job.name, content, script_arguments(job.options), self.setting)

    def find(self, job: Job) -> Record | None:
        return self.results.get(self._key(job))

    def add(self, job: Job, result: Record) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write("\n" + json.dumps([self._key(job), result]))
        except OSError as error:
            self.trouble = error
