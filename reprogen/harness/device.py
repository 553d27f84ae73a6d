"""The device, and what is done on it"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .comparing import least_difference, relative_errors, typical_size
from .guards import Guarded
from .inputs import Inputs
from .lazy import tvm
from .machine import choose_target, look_at_cuda, make_target, require_gpu
from .timing import add_statistics, time_until_stable
from .trial import Record, Trial, UntestableError
from .unscheduled import to_device
from .verdict import UNDEFINED, ComparedOutput


class Device:
    def __init__(self, trial: Trial, target: Any, handle: Any) -> None:
        self.trial, self.target = trial, target
        self.handle = handle  # TVM's own device, or None where there is no GPU

    def require(self) -> None:
        self.trial.step(None, "looking for a device")
        if not self.trial.on_cpu:
            require_gpu(self.trial.environment, self.handle)

    @contextlib.contextmanager
    def guarded(self, inputs: Inputs) -> Iterator[Record]:
        """Gives the arguments of one run, and then looks for stray writes."""
        name, where = inputs.round.name, inputs.sample.where
        # Not in the first round, where a wrong value says more than a crash.
        traps = self.trial.on_cpu and os.name == "posix" and name != "exact"
        doing = f"running the kernel{where} on {name} inputs"
        if name == "special":
            doing += UNDEFINED
        if traps:
            doing += ", with a trap past the end of each"
        self.trial.step("run", doing)
        guards = [
            Guarded(argument, inputs.values[argument.name], self.handle, traps)
            for argument in inputs.sample.arguments
            if argument.shape is not None
        ]
        yield inputs.values | {guard.name: guard.tensor for guard in guards}
        self.trial.step("run", f"looking for stray writes{where} on {name} inputs")
        for guard in guards:
            guard.require_intact(knows_roles=not self.trial.is_edited)

    def compare(self, inputs: Inputs, name: str, got: Any, want: Any) -> ComparedOutput:
        self.trial.step("check", "comparing the outputs")
        options = self.trial.options
        rtol, atol, scale = options.rtol, options.atol, 0.0
        if rtol is None:
            rtol = inputs.round.rtol_of(name)
        if atol is None:
            scale = typical_size(want, are_large=inputs.round.is_further)
            atol = least_difference(got.dtype, may_flush=not self.trial.on_cpu)
        # The user's own tolerance has no slack for the last rounding.
        slack = 0 if self.trial.has_own_tolerance else rtol
        errors = relative_errors(got, want, scale, slack, atol)
        return ComparedOutput(inputs, name, got, want, errors, rtol)

    def time(self, evaluator: Any, inputs: Inputs) -> None:
        sample = inputs.sample
        doing = f"timing the kernel{sample.where}"
        self.trial.step("run", doing, kind="timer", name="time_evaluator")
        sample.row["cold"] = self.trial.options.cold
        sample.row.update(self.timer(evaluator, inputs.values))
        add_statistics(sample)

    def timer(self, evaluator: Any, values: Record) -> Record:
        tensors = list(to_device(values, self.handle).values())
        return time_until_stable(evaluator, tensors, self.trial.options)


def find_device(trial: Trial, named: str) -> Device:
    """`reprogen run` and its emulator join a script by replacing this one function."""
    gpu, arch = None, ""
    if tvm.runtime.enabled("cuda") and tvm.cuda().exist:
        gpu, arch = tvm.cuda(), make_target("cuda").attrs["arch"]
    name = choose_target(named, trial.options.target, gpu, arch)
    target, about = make_target(name), trial.environment
    kind = str(target.kind.name)
    if kind not in ("cuda", "llvm") and name != named:
        raise UntestableError(f"This script runs on cuda and llvm, not on {kind}.")
    about.update(target=name, target_kind=kind)
    about["arch"] = target.attrs.get("arch")
    if "cpu" in target.keys:
        about["device"], trial.on_cpu = f"CPU ({make_target('native').mcpu})", True
        return Device(trial, target, tvm.cpu())
    if kind != "cuda":
        about["device"] = None
        return Device(trial, target, None)
    about["device"] = gpu and str(gpu.device_name)
    look_at_cuda(about)
    return Device(trial, target, gpu)
