"""One schedule taken through parse, schedule, build, run and check."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .build import apply_schedule, build_kernel, parse_kernel
from .inputs import make_inputs, run_once, to_device
from .machine import (
    choose_compiler,
    choose_target,
    driver_version,
    foreign_cpu,
    load_tvm,
    why_no_gpu,
)
from .reference import Reference
from .spec import Constants, Record, Sample, UntestableError, plan_samples, spell
from .timing import rates, time_kernel
from .verdict import MISMATCHED, NOT_CHECKED, Judge

SUPPLY_HINT = (
    "To supply them: reprogen generate --inputs FILE.npz, --reference FILE.py:NAME"
)


class Trial:
    """Fills in `result`, and reports it before each step: any step may kill the process."""

    def __init__(
        self,
        script: Constants,
        options: argparse.Namespace,
        result: Record,
        report: Callable[[str], None],
    ) -> None:
        self.script, self.options, self.result, self.report = (
            script,
            options,
            result,
            report,
        )
        self.build, self.environment = result["builds"][0], result["environment"]
        # Scripts with inputs or a reference of their own carry the code for those.
        self.reference = (
            script["NumpyReference"](script)
            if "REFERENCE" in script
            else Reference(script)
        )

    def step(self, stage: str | None, doing: str) -> None:
        self.result["stage"] = stage
        self.report(doing)

    def run(self, scratch: str) -> None:
        self.step(None, "importing TVM")
        self.environment.update(load_tvm(scratch))
        samples = list(plan_samples(self.script, dict(self.options.var)))
        if "INPUTS" in self.script:
            self.script["supply_inputs"](self.script, samples)
        target, device = self.place()
        lib = self.compile(target)
        if not self.options.build_only:
            self.measure_all(lib, device, samples)
        self.result["stage"] = None

    def place(self) -> tuple[Any, Any]:
        """The target, and the device to run on if there is one."""
        import tvm

        gpu = tvm.cuda(0) if tvm.runtime.enabled("cuda") and tvm.cuda(0).exist else None
        target, label = choose_target(self.script["TARGET"], self.options.target, gpu)
        self.environment.update(target=label, arch=target.attrs.get("arch"))
        if target.kind.name == "llvm":
            self.environment["device"] = (
                f"CPU ({tvm.target.codegen.llvm_get_system_cpu()})"
            )
            return target, tvm.cpu()
        if target.kind.name != "cuda":
            raise UntestableError(
                f"Scripts run on cuda and llvm targets, not {target.kind.name}."
            )
        self.environment.update(choose_compiler(), driver=driver_version() or None)
        self.environment["device"] = str(gpu.device_name) if gpu else None
        return target, gpu

    def compile(self, target: Any, instruments: Sequence[Any] = ()) -> Any:
        import tvm

        self.step("parse", "parsing the kernel")
        mod = parse_kernel(self.script["KERNEL"], self.script["ANALYSIS"])
        with (
            target,
            tvm.transform.PassContext(
                instruments=instruments, **self.script.get("PASS_CONTEXT", {})
            ),
        ):
            self.step("schedule", f"applying the schedule {self.build['schedule']}")
            mod = self.schedule(mod, target)
            self.step("build", "compiling")
            lib = build_kernel(
                mod, target, self.environment.get("compiler"), self.build
            )
        self.build["compiled"] = True
        return lib

    def schedule(self, mod: Any, target: Any) -> Any:
        return apply_schedule(mod, target, self.script, self.build, self.report)

    def measure_all(self, lib: Any, device: Any, samples: list[Sample]) -> None:
        self.step(None, "looking for a device")
        if device is None:
            raise UntestableError(why_no_gpu())
        if (
            "compiler" not in self.environment
            and not self.options.target
            and (cpu := foreign_cpu(self.environment["target"]))
        ):
            raise UntestableError(
                f"The target is for another CPU ({cpu}). To run here, add --target llvm."
            )
        on_cpu, budget = "compiler" not in self.environment, self.options.cpu_budget
        costs = [self.cpu_seconds(sample, on_cpu) for sample in samples]
        for sample, cost in zip(samples, costs, strict=True):
            row: Record = {
                "schedule": self.build["schedule"],
                "case": sample.case,
                "variables": sample.variables,
                "shapes": [
                    arg["shape"] if arg["shape"] is not None else arg["value"]
                    for arg in sample.args
                ],
                "weight": sample.weight,
                "times": [],
                "check": NOT_CHECKED,
                "reason": None,
            }
            self.result["measurements"].append(row)
            unchecked = self.options.no_check
            if not unchecked and self.reference.missing:
                unchecked = f"no reference: {self.reference.missing}. {SUPPLY_HINT}"
            peers = [
                c for s, c in zip(samples, costs, strict=True) if s.case == sample.case
            ]
            over = None
            if cost > max(
                budget, min(peers)
            ):  # each case's smallest sample always runs
                over = f"about {cost:.0f} s of CPU time is over --cpu-budget {budget:g}"
            if invalid := sample.facts.get("no_inputs"):
                row["reason"] = f"not run, no valid inputs: {invalid}. {SUPPLY_HINT}"
            elif over and on_cpu:
                row["reason"] = f"not run: {over}"
            else:
                try:
                    self.measure(lib, device, sample, row, unchecked or over)
                except Exception as error:
                    row["reason"] = self.excuse(error)
        rows = self.result["measurements"]
        if not any(row["times"] or row["check"] == MISMATCHED for row in rows):
            raise UntestableError(rows[0]["reason"] if rows else "SAMPLES is empty.")

    def cpu_seconds(self, sample: Sample, on_cpu: bool) -> float:
        """A rough cost from fixed rates, so that every machine picks the same samples."""
        rounds, work = self.options.rounds + 1, sample.fact("work")
        elements = sum(math.prod(arg["shape"] or []) for arg in sample.args)
        seconds = rounds * (work * 5e-10 + elements * 3e-8)
        if on_cpu:
            emulated = any("float16" in arg["dtype"] for arg in sample.args)
            seconds += (rounds + 4) * work * (2e-8 if emulated else 2e-9)
        return float(seconds)

    def excuse(self, error: Exception) -> str:
        """Why a sample can't run here. An error that is the kernel's fault is raised again."""
        text = str(error)
        if (
            isinstance(error, MemoryError)
            or "out of memory" in text
            or "OUT_OF_MEMORY" in text
        ):
            return "not run to the end: too large for this machine's memory"
        if "NO_BINARY_FOR_GPU" in text or "no kernel image" in text:
            raise UntestableError(
                f"Code built for {self.environment['arch']} doesn't load on "
                f"{self.environment['device']}. Leave out --target to build for this card."
            ) from None
        if "Cannot find function" in text and "global registry" in text:
            raise UntestableError(
                f"The kernel calls a library that isn't here: {text}"
            ) from None
        raise error

    def measure(
        self, lib: Any, device: Any, sample: Sample, row: Record, unchecked: str | None
    ) -> None:
        at = f" at {spell(sample.variables)}" if sample.variables else ""
        judge = Judge(sample, self.reference, self.options)
        self.step(None, f"making inputs{at}")
        if not unchecked:
            for number in range(
                self.options.rounds + 1
            ):  # round 0 has exact arithmetic
                values = make_inputs(sample, [self.options.seed, number], number == 0)
                with self.turn(f"running the kernel{at}", timing=False):
                    outputs = run_once(lib, sample, to_device(values, device), device)
                self.step("check", f"computing the reference{at}")
                judge.add_round(values, outputs, number == 0)
                if MISMATCHED in judge.said:
                    break
            row["check"], unchecked = judge.verdict()
            if row["check"] == NOT_CHECKED:
                unchecked = f"{unchecked}. {SUPPLY_HINT}"
        else:
            values = make_inputs(sample, [self.options.seed, 1], False)
        row["reason"] = unchecked
        if row["check"] == MISMATCHED:
            return  # a wrong kernel's time is worth nothing
        with self.turn(f"timing the kernel{at}", timing=True):
            row.update(self.time(lib, to_device(values, device), device))
        row.update(rates(sample, row["median"], self.environment["device"]))

    def time(self, lib: Any, tensors: list[Any], device: Any) -> Record:
        return time_kernel(lib, tensors, device, self.options)

    @contextlib.contextmanager
    def turn(self, doing: str, timing: bool) -> Iterator[None]:
        """A use of the device. A suite that shares one adds its lock here."""
        self.step("run", doing)
        yield
