"""Keeps each result as it comes, so that an interrupted run can go on."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ..emulator import process as emulator
from ..engine.cache import digest
from ..engine.dispatch import Job
from ..engine.tracker import Tracker
from ..files import cache_folder
from ..model.result import Result
from ..model.result_json import result_from_json, result_to_json


class Journal:
    """One file of JSON lines for each set of places.

    A result counts only if its script, its options and the TVM are the same.
    """

    def __init__(
        self, places: Sequence[Path], tracker: Tracker | None, resume: bool
    ) -> None:
        name = digest([str(place.resolve()) for place in places])
        self.path = cache_folder() / "runs" / f"{name}.jsonl"
        self.setting: list[object] = [tracker, sys.executable, emulator.is_on()]
        with contextlib.suppress(
            importlib.metadata.PackageNotFoundError
        ):  # from source
            self.setting += map(
                importlib.metadata.version, ("apache-tvm", "apache-tvm-ffi")
            )
        self.results: dict[str, Result] = {}
        self.trouble: OSError | None = None
        try:
            if not resume:
                self.path.unlink(missing_ok=True)
            elif self.path.exists():
                self._load()
        except OSError as error:
            self.trouble = error

    def _load(self) -> None:
        for line in self.path.read_text().splitlines():
            with contextlib.suppress(
                ValueError
            ):  # cut short, so that script runs again
                key, result = json.loads(line)
                self.results[key] = result_from_json(result)

    def _key(self, job: Job) -> str:
        content = job.file.read_bytes() if job.file else job.reproducer
        return digest(job.name, content, job.options.as_flags(), self.setting)

    def find(self, job: Job) -> Result | None:
        return self.results.get(self._key(job))

    def add(self, job: Job, result: Result) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write("\n" + json.dumps([self._key(job), result_to_json(result)]))
        except OSError as error:
            self.trouble = error
