"""Runs any version of a module with as little done to it as will do, on the CPU if it can."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ...engine.isolation import isolated
from ...engine.rules import cause_of, parse_kernel
from ...engine.worker import silence
from ...frontend.extract.adapter import kernels_of, name_of
from ...frontend.extract.printing import Printer
from ...harness.helpers.relax import lower_plainly
from ...model.failure import Cause
from ...model.graph import Array, Input
from ...model.target import LLVM, Target, TargetKind
from .gpu_workers import GpuWorkers
from .history import FunctionRun, Version
from .plainly import call, plain_target, run_plainly

Outcome = list[Array] | Cause

_TO_KERNELS = (
    "backend.DispatchSampling",
    "backend.DispatchSortScan",
    "transform.LegalizeOps",
    "transform.LambdaLift",
    "transform.ToNonDataflow",
    "transform.RemovePurityChecking",
)
# Each of these is applied once, and the passes above can't follow it.
_TO_THE_VM = (
    "transform.CallTIRRewrite",
    "transform.LowerAllocTensor",
    "transform.LowerRuntimeBuiltin",
    "transform.ComputePrimValue",
    "transform.VMShapeLower",
)
_LAST = "transform.AttachGlobalSymbol"
PLAIN_LOWERING = (*_TO_KERNELS, *_TO_THE_VM, _LAST)
_SYMBOL = "reprogen_kernel_"
_NUMBERS = itertools.count()


def lowering_after(version: Version) -> tuple[str, ...]:
    """The passes that this version has still to go through."""
    applied = {f"transform.{v.step.name}" for v in version.lineage() if v.step}
    done = [n for n, name in enumerate(_TO_THE_VM) if name in applied]
    return (*_TO_THE_VM[max(done) + 1 :], _LAST) if done else PLAIN_LOWERING


class Evaluator:
    """For one run of the program. Each kernel is compiled once, and has no schedule."""

    def __init__(self, run: FunctionRun, gpu_workers: GpuWorkers) -> None:
        self.function, self.build, self.gpu_workers = (
            run.function,
            run.build,
            gpu_workers,
        )
        target = run.build.target
        self.gpu = target if target.kind is TargetKind.CUDA else None
        params = run.build.version.module[run.function].params
        self.inputs: list[Input] = list(run.inputs)
        self._by_name = dict(zip(map(name_of, params), self.inputs, strict=False))
        self._outcomes: dict[Version, Outcome] = {}
        self._symbols: dict[int, list[tuple[Any, str]]] = {}
        self._originals = {
            name: parse_kernel(kernel.pair.kernel)["main"]
            for name, kernel in run.build.kernels.items()
            if kernel.schedule != "none"
        }
        if target.kind is TargetKind.LLVM:
            self._reuse_the_programs_kernels()

    def can_call(self, module: Any) -> bool:
        return len(module[self.function].params) == len(self.inputs_for(module))

    def inputs_for(self, module: Any) -> list[Input]:
        """A pass may drop or reorder parameters."""
        names = [name_of(param) for param in module[self.function].params]
        if len(self._by_name) == len(self.inputs) and self._by_name.keys() >= {*names}:
            return [self._by_name[name] for name in names]
        return self.inputs

    def unscheduled(self, module: Any) -> Any:
        plain = module.clone()
        for name, func in kernels_of(module).items():
            if name in self._originals and self._has_its_schedule(name, func):
                plain[module.get_global_var(name)] = _named(self._originals[name], func)
        return plain

    def of(self, version: Version) -> Outcome:
        if version not in self._outcomes:
            self._outcomes[version] = self._run(version)
        return self._outcomes[version]

    def with_noise(self, version: Version, dtypes: frozenset[str]) -> Outcome:
        """With each kernel's output disturbed, as another order of rounding might."""
        return self._run(version, dtypes)

    def target_of(self, version: Version) -> Target:
        if not self.gpu:
            return LLVM
        return plain_target(self.unscheduled(version.module), self.gpu)

    def compiled(self, module: Any, lowering: Sequence[str] = PLAIN_LOWERING) -> Any:
        import tvm

        lowered = lower_plainly(self.unscheduled(module), list(lowering))
        return tvm.relax.build(self._linked(lowered), "llvm", relax_pipeline=None)

    def call(
        self, built: Any, inputs: list[Input], noisy: frozenset[str] | None = None
    ) -> list[Array]:
        """Call it in a child process."""
        import tvm

        return call(built, self.function, inputs, noisy, tvm.cpu())

    def _run(self, version: Version, noisy: frozenset[str] | None = None) -> Outcome:
        module, lowering = version.module, lowering_after(version)
        try:
            inputs = self.inputs_for(module)
            if not self.target_of(version).is_cpu:
                job = self.unscheduled(module), lowering, self.function, inputs, noisy
                return self.gpu_workers.call(_run_on_the_gpu, *job, self.gpu)
            built = self.compiled(module, lowering)
        except Exception as error:
            return cause_of(error)
        return isolated(lambda: self.call(built, inputs, noisy))

    def _has_its_schedule(self, name: str, func: Any) -> bool:
        return bool(func.body.same_as(self.build.version.module[name].body))

    def _reuse_the_programs_kernels(self) -> None:
        for name, func in _plain_kernels(self.build.version.module).items():
            # The library has no function for a kernel that the program's passes dropped.
            with contextlib.suppress(AttributeError):
                self._register(func, self.build.executable[name])

    def _linked(self, module: Any) -> Any:
        """With each kernel replaced by a function that is compiled already."""
        import tvm

        kernels = _plain_kernels(module)
        new = {name: func for name, func in kernels.items() if not self._symbol(func)}
        if new:
            named = {n: func.with_attr("global_symbol", n) for n, func in new.items()}
            library = tvm.tirx.build(tvm.IRModule(named), "llvm")
            for name, func in new.items():
                self._register(func, library[name])
        linked = module.clone()
        for name, func in kernels.items():
            extern = tvm.relax.ExternFunc(self._symbol(func))
            linked[module.get_global_var(name)] = extern
        return linked

    def _symbol(self, func: Any) -> str | None:
        import tvm_ffi

        func = _bare(func)
        alike = self._symbols.get(tvm_ffi.structural_hash(func), [])
        return next((s for f, s in alike if tvm_ffi.structural_equal(f, func)), None)

    def _register(self, func: Any, compiled: Any) -> None:
        import tvm_ffi

        symbol, func = f"{_SYMBOL}{next(_NUMBERS)}", _bare(func)
        tvm_ffi.register_global_func(symbol, compiled, override=True)
        alike = self._symbols.setdefault(tvm_ffi.structural_hash(func), [])
        alike.append((func, symbol))


def _run_on_the_gpu(*job: Any) -> Outcome:
    silence()
    return isolated(lambda: run_plainly(*job))


def _plain_kernels(module: Any) -> Mapping[str, Any]:
    """Those that can be compiled apart from the module."""
    printer = Printer(module)
    return {} if printer.has_calls() else kernels_of(module)


def _bare(func: Any) -> Any:
    return func.without_attr("global_symbol").without_attr("op_pattern")


def _named(func: Any, like: Any) -> Any:
    if symbol := like.attrs.get("global_symbol"):
        return func.with_attr("global_symbol", symbol)
    return func.without_attr("global_symbol")
