"""A script's job as the tool runs it. Nothing here needs more than TVM and NumPy."""

from __future__ import annotations

import functools
import importlib
import linecache
import sys
import types
from typing import Any

from ..harness import HELPERS, SECTIONS
from ..harness.device import Device
from ..harness.helpers.sizes import broken, round_seconds
from ..harness.samples import Sample, Sizes
from ..kernel.text.paths import Passed, Paths

OWN_FILE = "script"
"""What a traceback calls a script's own code, whatever its file's name is."""


@functools.cache
def harness_names() -> dict[str, Any]:
    """All that a job may use: what the lower part of its file would define."""
    names: dict[str, Any] = {}
    for section in (*SECTIONS, *HELPERS, "lazy"):
        names |= vars(importlib.import_module(f"reprogen.harness.{section}"))
    return {name: value for name, value in names.items() if not name.startswith("_")}


def load_job(code: str, file: object = None) -> Any:
    """A module of the code above a script's marker. Stored values lie beside `file`."""
    script = sys.modules["reprogen_job"] = types.ModuleType("reprogen_job")
    vars(script).update(harness_names(), __file__=str(file))
    linecache.cache[OWN_FILE] = len(code), None, code.splitlines(True), OWN_FILE
    exec(compile(code, OWN_FILE, "exec"), vars(script))
    return script


class ToolDevice(Device):
    """What the tool gives a job in place of the device that the job has found."""

    def __init__(self, script: Any, found: Device) -> None:
        super().__init__(found.trial, found.target, found.handle)
        self.script = script
        self._paths: dict[int, Paths] = {}

    def substitute(self, sample: Sample, peers: list[Sample]) -> Sizes:
        """Cheap sizes that take the sample's path through the kernel as it was scheduled."""

        def passed_at(sizes: Sizes) -> Passed | None:
            every = self.script.SAMPLES[0] | sizes
            if sizes not in known and broken(self.script.limits, every):
                return None
            arguments = self.script.sample_at(sample.case, every).arguments
            return [a.value if a.shape is None else a.shape for a in arguments]

        known = [each.sizes for each in peers]
        if sample.case not in self._paths:
            self._paths[sample.case] = Paths(self.trial.tvmscript, "main", passed_at)
        paths = self._paths[sample.case]
        by_cost = sorted(peers, key=lambda each: round_seconds(self.trial, each))
        checked = [each.sizes for each in by_cost if not each.why_unchecked]
        if alike := paths.first_alike(sample.sizes, checked):
            return alike
        if hasattr(self.script, "INPUTS"):  # which hold for the script's own sizes
            return sample.sizes
        return paths.least_alike(sample.sizes)
