"""Turns what the watcher sees into plain data that needs no TVM to read."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.extract.adapter import kernels_of
from ...frontend.extract.install import tvm_versions
from ...frontend.extract.pairs import extract
from ...frontend.extract.targets import target_name
from ...kernel.ir.reader import read_kernel
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from ...model.reproducer import Pair
from ...model.target import Target
from ...script.supplied import schedule_source
from ..diagnose.report import Diagnosis, PassFailure
from .hand_schedules import HandSchedules
from .settings import pass_context, rules_schedule
from .tally import Profile


@dataclass
class KernelFailure:
    """A failure while one kernel was scheduled, or a module of kernels was built."""

    cause: Cause
    pass_name: str | None
    suspects: list[BuiltKernel]


Sighting = BuiltKernel | KernelFailure | PassFailure | Profile | Diagnosis | str
"""Text is a note for the user."""
Suspects = Callable[[], list[BuiltKernel]]
"""Gives the kernels that are being scheduled or built, should that fail."""


class Sightings:
    """One thread's memory of the module that it is compiling."""

    def __init__(self, by_hand: HandSchedules, note: Callable[[str], None]) -> None:
        self.by_hand, self.note = by_hand, note
        self.callers: list[Pair] = []
        self.unscheduled: dict[str, list[BuiltKernel]] = {}
        self.under_rules: list[BuiltKernel] | None = None

    def pairs(self, module: Any, without: Container[str] = ()) -> list[Pair]:
        """Of the kernels: the VM's own shape arithmetic is none."""
        found = extract(module, "", fuse=False, without=without)
        for omission in (each for each in found.omissions if each.failed):
            self.note(f"no script for {omission}")
        return [
            pair
            for pair in found.pairs
            if "tirx.is_host_func" not in read_kernel(pair.kernel).attributes
        ]

    def _done_by_hand(self, module: Any) -> set[str]:
        """TVM's own schedules leave these kernels alone."""
        return {
            name
            for name, func in kernels_of(module).items()
            if func.attrs.get("tirx.is_scheduled") and self.by_hand.undo(func)
        }

    def calls(self, module: Any) -> None:
        self.callers = self.pairs(module, without=set(self.unscheduled))

    def default_schedule(self, module: Any) -> list[BuiltKernel]:
        pairs = self.pairs(module, {*self.unscheduled, *self._done_by_hand(module)})
        return self._remember(
            [
                BuiltKernel(
                    pair,
                    _target_of(None),
                    pass_context(),
                    tvm_versions(),
                    "default-gpu",
                )
                for pair in pairs
            ]
        )

    def rules(
        self, module: Any, func: Any, target: Any, rules: list[Any]
    ) -> list[BuiltKernel]:
        """The kernels that `func` stands for. The first call of a pass reads its whole module."""
        import tvm

        module = module or tvm.IRModule({"main": func})
        if self.under_rules is None:
            settings = (
                _target_of(target),
                pass_context(),
                tvm_versions(),
                *rules_schedule(rules),
            )
            pairs = self.pairs(module, self._done_by_hand(module))
            self.under_rules = [BuiltKernel(pair, *settings) for pair in pairs]
        names = [
            str(var.name_hint)
            for var, each in module.functions_items()
            if each.same_as(func)
        ]
        return [kernel for kernel in self.under_rules if kernel.pair.prim_func in names]

    def scheduled(self, kernels: list[BuiltKernel], schedules: Any) -> None:
        for kernel in kernels:
            if not schedules:
                kernel.schedule, kernel.stored, kernel.rule = "none", None, None
            elif kernel.stored:  # unlike a user's rule, its steps need no other code
                kernel.stored = schedule_source(schedules[0])

    def end_of_rules(self) -> list[BuiltKernel]:
        kernels, self.under_rules = self.under_rules or [], None
        fresh = [
            k
            for k in kernels
            if k.schedule != "none"
            and not (
                "tirx.is_scheduled" in read_kernel(k.pair.kernel).attributes
                and k.pair.prim_func in self.unscheduled
            )
        ]
        return self._remember(fresh)

    def _remember(self, kernels: list[BuiltKernel]) -> list[BuiltKernel]:
        for name in {kernel.pair.prim_func for kernel in kernels}:
            self.unscheduled[name] = [
                kernel for kernel in kernels if kernel.pair.prim_func == name
            ]
        return kernels

    def build(
        self, module: Any, target: Any, pipeline: str | None
    ) -> tuple[list[BuiltKernel], Suspects]:
        """The kernels, and a way to get those that had a schedule as they are now."""
        import tvm

        current = tvm.target.Target.current(allow_none=True)
        label, context = _target_of(target or current or "llvm"), pass_context()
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

        originals, stored = module.clone(), {}
        for name, func in kernels_of(module).items():
            if name not in scheduled and (undone := self.by_hand.undo(func)):
                originals[module.get_global_var(name)], stored[name] = undone

        def kernels_in(source: Any, without: set[str]) -> list[BuiltKernel]:
            pairs = []
            for pair in self.pairs(source, without):
                own = [
                    c
                    for c in callers
                    if c.prim_func == pair.prim_func
                    and len(c.cases[0].args) == len(pair.cases[0].args)
                ]
                called = [replace(caller, kernel=pair.kernel) for caller in own]
                pairs += called or [pair]
            return [BuiltKernel(pair, label, context, tvm_versions()) for pair in pairs]

        def as_built() -> list[BuiltKernel]:
            return with_settings(kernels_in(module, names - scheduled - stored.keys()))

        def with_settings(kernels: list[BuiltKernel]) -> list[BuiltKernel]:
            named = pipeline or "default"
            return [
                replace(each, target=label, pass_context=context, tir_pipeline=named)
                for each in kernels
            ]

        fresh = kernels_in(originals, scheduled)
        for kernel in (each for each in fresh if each.pair.prim_func in stored):
            kernel.schedule, kernel.stored = "captured", stored[kernel.pair.prim_func]
        return with_settings(earlier + fresh), as_built


def _target_of(target: Any) -> Target:
    return target_name(target, may_be_any_gpu=True)


def as_module(module: Any) -> Any:
    """A TIRx kernel is built as the main of a module of its own, and keeps its symbol."""
    import tvm

    if not isinstance(module, tvm.IRModule):
        module = tvm.IRModule.from_expr(module)
    if len(module.functions) != 1:
        return module
    [(var, func)] = module.functions_items()
    symbol = func.attrs.get("global_symbol")
    if symbol and symbol != var.name_hint and read_kernel(func.script()).is_tirx:
        return tvm.IRModule({str(symbol): func})
    return module
