"""Finds the kernel that fails by itself as the program's build did, and others that would."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, replace

from ...engine import Pool
from ...engine.dispatch import cores
from ...engine.probe import Probe
from ...model.captured import BuiltKernel
from ...model.failure import Cause, Failure, failure_of
from ...model.finding import Kind
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Ending, Result, Stage
from ...system.threads import threads
from ..reduce.blame import Blame, find_blame
from ..watch.sightings import KernelFailure
from .scripts import KernelScripts

_PATIENCE = 20  # seconds for the other kernels, once the program's own failure is found
_MISSING_TOOL = re.compile(
    r"Cannot find (ROCm path|global function target\.build)|ld\.lld"
)
_UNSCHEDULED = "no device code"  # which a script objects to, and TVM doesn't


class BrokenToolchainError(Exception):
    """No kernel at all would get through that build."""


@dataclass(frozen=True)
class BrokenKernel:
    cause: Cause
    blame: Blame
    reproducer: Reproducer | None
    """The kernel that fails in that way, if one does."""


@dataclass(frozen=True)
class _Attempt:
    kernel: BuiltKernel
    reproducer: Reproducer
    probe: Probe
    result: Result

    def fails_without_its_pass(self) -> bool:
        plain = replace(self.reproducer, schedule="none", schedules={})
        return bool(self.kernel.pass_name and failure_of(self.probe(plain)))

    def as_broken(self, failure: Failure) -> BrokenKernel:
        name = self.kernel.pair.prim_func
        if damaging := self.kernel.pass_name:
            text = (
                f"the pass {damaging} leaves it ill-formed, and the build only notices"
            )
            blame = Blame(Kind.PASS, damaging, text + self.kernel.pass_remarks)
        else:
            blame = find_blame(
                self.reproducer, self.result, self.probe, self.kernel.rule
            )
        blame = replace(
            blame, text=f"kernel {name}, at stage {failure.stage}: {blame.text}"
        )
        return BrokenKernel(
            failure.cause, blame, self.reproducer.recording(self.result)
        )


def explain(
    failure: KernelFailure, scripts: KernelScripts, pool: Pool
) -> list[BrokenKernel]:
    """One kernel for each way of failing, the program's own first."""

    def build(kernel: BuiltKernel, reproducer: Reproducer) -> _Attempt:
        probe = Probe(pool, RunOptions(target=reproducer.target, build_only=True))
        return _Attempt(kernel, reproducer, probe, probe(reproducer))

    if _MISSING_TOOL.search((cause := failure.cause).text):
        raise BrokenToolchainError(cause)
    likeliest_first = sorted(
        failure.suspects,
        key=lambda k: (not k.pass_name, k.pair.prim_func not in cause.text),
    )
    kernels = [each for each in likeliest_first if scripts.reproducer(each)]
    failed: dict[Cause, tuple[_Attempt, Failure]] = {}
    deadline = None
    with threads(cores()) as executor:
        for each in executor.map(build, kernels, map(scripts.reproducer, kernels)):
            if not failed and _is_the_machines(each.result, cause):
                raise BrokenToolchainError(cause)
            if (own := failure_of(each.result)) and not each.fails_without_its_pass():
                failed.setdefault(own.cause, (each, own))
            if cause in failed:
                deadline = deadline or time.monotonic() + _PATIENCE
                if time.monotonic() > deadline:
                    break
    if cause not in failed:
        return [_unconfirmed(failure, len(kernels))]
    attempt, first = failed.pop(cause)
    # A kernel that the program had yet to schedule may well have got another schedule.
    others = [
        each.as_broken(own)
        for each, own in failed.values()
        if _UNSCHEDULED not in own.cause.text
        and (first.stage is not Stage.SCHEDULE or own.stage is Stage.SCHEDULE)
        and each.kernel.pair.prim_func != attempt.kernel.pair.prim_func
    ]
    return [attempt.as_broken(first), *others]


def _is_the_machines(result: Result, cause: Cause) -> bool:
    error = " ".join(str(result.error).split())
    quotes_it = any(len(phrase) > 20 and phrase in error for phrase in cause.phrases)
    return result.ending is Ending.UNTESTABLE and quotes_it


def _unconfirmed(failure: KernelFailure, count: int) -> BrokenKernel:
    doubt = f"NOT confirmed: none of the {count} kernels fails in that way alone"
    if name := failure.pass_name:
        blame = Blame(Kind.PASS, name, f"in the pass {name}; {doubt}")
    else:
        blame = Blame(Kind.CODEGEN, "the module", f"in code generation; {doubt}")
    return BrokenKernel(failure.cause, blame, None)
