"""Runs the program's own build again, and looks at each call of a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...engine.isolation import isolated_with_last_word
from ...engine.rules import cause_of, make_target
from ...harness.helpers.relax import to_arrays, to_tvm
from ...model.captured import BuiltKernel, KernelCall
from ...model.failure import Cause
from ...model.graph import Input
from ...system.tensor_address import address_of
from .crashes import on_crash
from .gpu_workers import GpuWorkers
from .history import BuiltModule
from .kernels import KernelCheck, NonFiniteTrail
from .report import Suspect, Symptom
from .tensors import arrays_of, check_indices_of, is_tensor, signature_of, tensors_in


def replay(
    build: BuiltModule, function: str, inputs: list[Input], gpu_workers: GpuWorkers
) -> KernelCheck | Cause:
    job = _Replay(build.kernels, function, inputs)
    if build.target.is_only_built_for:
        return Cause((), f"nothing is run again on {build.target.kind}")
    if build.target.is_cpu:
        return isolated_with_last_word(
            functools.partial(job.on_the_cpu, build.executable)
        )
    return gpu_workers.call(job.on_the_gpu, build.version.module, str(build.target))


@dataclass
class _Replay:
    kernels: dict[str, BuiltKernel]
    function: str
    inputs: list[Input]

    def __post_init__(self) -> None:
        self.check, self.trail = KernelCheck(), NonFiniteTrail()
        self.running: KernelCall | None = None

    def on_the_cpu(
        self, executable: Any, last_word: Callable[[KernelCheck], None]
    ) -> KernelCheck:
        import tvm

        with on_crash(
            lambda name: last_word(self._died(f"the process dies of {name}"))
        ):
            return self._run(executable, tvm.cpu())

    def on_the_gpu(self, module: Any, target: str) -> KernelCheck | Cause:
        import tvm

        kernel = next(iter(self.kernels.values()), None)
        options = {"tir_pipeline": kernel.tir_pipeline} if kernel else {}
        try:
            with tvm.transform.PassContext(**kernel.pass_context if kernel else {}):
                built = tvm.relax.build(
                    module, make_target(target), relax_pipeline=None, **options
                )
            return self._run(built, tvm.cuda())
        except Exception as error:
            return cause_of(error)

    def _run(self, executable: Any, device: Any) -> KernelCheck:
        import tvm

        machine = tvm.relax.VirtualMachine(executable, device)
        machine.set_instrument(self._watch)
        try:
            result = machine[self.function](*(to_tvm(a, device) for a in self.inputs))
        except Exception as error:
            if not self.running:
                raise
            return self._died(f"it raises {cause_of(error)}")
        self.check.outputs = to_arrays(result)
        makers = (
            self.trail.makers.get(address_of(each)) for each in tensors_in(result)
        )
        if first := next(filter(None, makers), None):
            self.check.suspects.append(first)
        return self.check

    def _died(self, how: str) -> KernelCheck:
        if self.running:
            self.check.suspects.append(Suspect(self.running, Symptom.DIES, how))
        return self.check

    def _watch(
        self, func: Any, name: str, before: bool, result: Any, *args: Any
    ) -> int:
        if name not in self.kernels:
            return 0
        if before:
            kernel = self.kernels[name]
            self.running = KernelCall(kernel, signature_of(args), arrays_of(args))
            if not self.check.stray and (stray := check_indices_of(self.running).stray):
                self.check.stray = f"in the kernel {name}, {stray}"
            return 0
        assert self.running
        roles = self.check.roles(self.running)
        written = [
            a if r.is_written else None for a, r in zip(args, roles, strict=True)
        ]
        call, self.running = replace(self.running, after=arrays_of(written)), None
        addresses = [address_of(a) if is_tensor(a) else 0 for a in args]
        # What a kernel makes of an earlier one's overflow is not its fault.
        if self.trail.follow(call, roles, addresses):
            self.check.check(call)
        return 0
