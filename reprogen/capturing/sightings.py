"""What the spy sees, as plain data that needs no TVM to read."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

from ..extract import extract
from ..extract.targets import target_name
from ..model.failure import Cause
from ..model.reproducer import Pair, TvmVersions
from ..model.target import Target
from ..script.supplied import schedule_source
from .settings import pass_context, rules_schedule
from .whole_module import PassMaker, pass_makers, without_weights


@dataclass
class Kernel:
    pair: Pair
    target: Target
    pass_context: dict[str, Any]
    schedule: str = "none"
    stored: str | None = None
    versions: TvmVersions = field(default_factory=lambda: tvm_versions())


@dataclass
class KernelFailure:
    """A failure while one kernel was scheduled, or a module of kernels was built."""

    cause: Cause
    pass_name: str | None
    suspects: list[Kernel]


@dataclass
class PassFailure:
    """A failure in a pass that works on the whole module."""

    cause: Cause
    pass_name: str | None
    versions: TvmVersions
    pass_context: dict[str, Any]
    target: Target | None = None
    module: str = ""
    constants: dict[str, list[str]] = field(default_factory=dict)
    makers: list[PassMaker] = field(default_factory=list)


Sighting = Kernel | KernelFailure | PassFailure | str
"""Text is a note for the user."""
Suspects = Callable[[], list[Kernel]]
"""Gives the kernels that are being scheduled or built, should that fail."""


def tvm_versions() -> TvmVersions:
    import tvm
    import tvm_ffi

    return TvmVersions(str(tvm.__version__), str(tvm_ffi.__version__))


class Sightings:
    """One thread's memory of the module that it is compiling."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.callers: list[Pair] = []
        self.unscheduled: dict[str, list[Kernel]] = {}
        self.under_rules: list[Kernel] | None = None

    def pairs(self, module: Any, without: Container[str] = ()) -> list[Pair]:
        """Of the kernels: the VM's own shape arithmetic is none."""
        found = extract(module, "", fuse=False, without=without)
        self.notes += [
            f"no script for {each}" for each in found.omissions if each.failed
        ]
        return [pair for pair in found.pairs if "tirx.is_host_func" not in pair.kernel]

    def calls(self, module: Any) -> None:
        self.callers = self.pairs(module, without=set(self.unscheduled))

    def default_schedule(self, module: Any) -> list[Kernel]:
        pairs = self.pairs(module, set(self.unscheduled))
        return self._remember(
            [
                Kernel(pair, target_name(None), pass_context(), "default-gpu")
                for pair in pairs
            ]
        )

    def rules(
        self, module: Any, func: Any, target: Any, rules: list[Any]
    ) -> list[Kernel]:
        """The kernels that `func` stands for. The first call of a pass reads its whole module."""
        import tvm

        module = module or tvm.IRModule({"main": func})
        if self.under_rules is None:
            settings = target_name(target), pass_context(), *rules_schedule(rules)
            self.under_rules = [Kernel(pair, *settings) for pair in self.pairs(module)]
        names = [
            str(var.name_hint)
            for var, each in module.functions_items()
            if each.same_as(func)
        ]
        return [kernel for kernel in self.under_rules if kernel.pair.prim_func in names]

    def scheduled(self, kernels: list[Kernel], schedules: Any) -> None:
        for kernel in kernels:
            if not schedules:
                kernel.schedule, kernel.stored = "none", None
            elif kernel.stored:  # unlike a user's rule, its steps need no other code
                kernel.stored = schedule_source(schedules[0])

    def end_of_rules(self) -> list[Kernel]:
        kernels, self.under_rules = self.under_rules or [], None
        fresh = [
            k
            for k in kernels
            if k.schedule != "none"
            and not (
                "tirx.is_scheduled" in k.pair.kernel
                and k.pair.prim_func in self.unscheduled
            )
        ]
        return self._remember(fresh)

    def _remember(self, kernels: list[Kernel]) -> list[Kernel]:
        for name in {kernel.pair.prim_func for kernel in kernels}:
            self.unscheduled[name] = [
                kernel for kernel in kernels if kernel.pair.prim_func == name
            ]
        return kernels

    def build(self, module: Any, target: Any) -> tuple[list[Kernel], Suspects]:
        """The kernels, and a way to get those that had a schedule as they are now."""
        import tvm

        module = (
            module
            if isinstance(module, tvm.IRModule)
            else tvm.IRModule.from_expr(module)
        )
        current = tvm.target.Target.current(allow_none=True)
        label, context = target_name(target or current or "llvm"), pass_context()
        names = {str(var.name_hint) for var in module.get_global_vars()}
        # A function of another module may have the same name, but it has had no schedule.
        scheduled = {
            name
            for name in names & set(self.unscheduled)
            if module[name].attrs.get("tirx.is_scheduled")
        }
        earlier = [
            kernel for name in sorted(scheduled) for kernel in self.unscheduled[name]
        ]
        callers = [*self.callers, *(kernel.pair for kernel in earlier)]
        self.callers, self.unscheduled = [], {}

        def as_built(without: set[str]) -> list[Kernel]:
            pairs = []
            for pair in self.pairs(module, without):
                own = [
                    c
                    for c in callers
                    if c.prim_func == pair.prim_func
                    and len(c.cases[0].args) == len(pair.cases[0].args)
                ]
                pairs += [replace(caller, kernel=pair.kernel) for caller in own] or [
                    pair
                ]
            return [Kernel(pair, label, context) for pair in pairs]

        kernels = [
            replace(kernel, target=label, pass_context=context) for kernel in earlier
        ]
        return kernels + as_built(scheduled), lambda: as_built(names - scheduled)

    def failure(
        self,
        cause: Cause,
        error: BaseException | None,
        passes: list[tuple[str, Any]],
        suspects: Suspects | None,
    ) -> KernelFailure | PassFailure:
        import tvm

        name, module = passes[-1] if passes else (None, None)
        if suspects:
            return KernelFailure(cause, name, suspects())
        failure = PassFailure(cause, name, tvm_versions(), pass_context())
        if name and module is not None:
            failure.module, failure.constants = without_weights(module)
            failure.makers = pass_makers(name, error)
            if (target := tvm.target.Target.current(allow_none=True)) is not None:
                failure.target = target_name(target)
        return failure
