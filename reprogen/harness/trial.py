"""One run of the job"""

from __future__ import annotations

import re
import zlib
from typing import Any

Record = dict[str, Any]  # a part of the result, as --json writes it
EDITED = "KERNEL was edited: `reprogen upgrade` fits INPUT_ARGS and the job to it"
FEWER_ROUNDS = "only the exact and random inputs are tried"


class UsageError(Exception):
    """The command line is wrong, or an edit to this file is: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


class Trial:
    """What was asked for, and the result so far."""

    is_edited = False  # KERNEL is, since the job was written
    is_as_written = False  # the schedule has changed nothing
    on_cpu = False
    tvmscript = ""  # the module, as it was last printed
    reference: str | None = None  # numpy, tvm or supplied
    no_reference: str | None = None  # why there is none
    dumps = 0  # files written by --dump-ir
    send: Any = None  # a function that gives the result to the parent process

    def __init__(self, options: Any) -> None:
        self.options = options
        self.has_own_tolerance = (options.rtol, options.atol) != (None, None)
        self.schedule = ",".join(options.schedules)
        self.doubted: Record = {}  # in a control: the result of the job that failed
        self.instruments: list[Any] = []  # for the PassContext
        self.environment: Record = {}
        self.build: Record = {"schedule": None, "applied": None, "compiled": False}
        self.result: Record = {
            "format": 1,
            "func_hash": None,
            "status": "failed",  # until the job has ended
            "error": None,
            "warnings": [],
            "environment": self.environment,
            "builds": [self.build],
            "measurements": [],
            "extra_samples": [],
        }
        self.step(None, "starting")

    def step(self, stage: str | None, doing: str, **running: str) -> None:
        """Says what comes next, and which rule or pass does it: it may be fatal."""
        self.result.update(stage=stage, running=running or None)
        self.result["while"] = doing
        if self.send:
            self.send(self.result)

    def introduce(
        self, model: str, caller: Any, name: str, digest: str, target: str
    ) -> None:
        self.result.update(model=model, relax_func=caller, prim_func=name)
        self.result["func_hash"] = digest
        self.environment["named_target"] = target

    def notice_edit(self, kernel: str, checksum: int) -> None:
        code = re.sub(r"(?m)(^|\s)#.*|\s", "", kernel)  # without comments and spaces
        if zlib.crc32(code.encode()) != checksum:
            self.is_edited = self.result["edited"] = True
            self.result["warnings"].append(f"{EDITED}. Until then, {FEWER_ROUNDS}")

    def start_reference(self, name: str) -> None:
        self.reference = name
        self.step("check", "computing the reference", kind="reference", name=name)
