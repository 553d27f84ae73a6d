"""A script's check under the emulator: exact tensors, hazards, a budget, and no times.

The emulator joins a script by replacing one function of it, `find_device`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..harness.device import Device
from ..harness.inputs import Inputs
from ..harness.lazy import tvm
from ..harness.machine import require_gpu
from ..harness.samples import Sample
from ..harness.trial import Record, Trial
from ..harness.unscheduled import to_device
from ..harness.verdict import ComparedOutput
from ..model.hazard import Hazard
from ..script.joining import ToolDevice
from ..system.tensor_address import address_of
from .driver import USUAL_ARCHITECTURE, Budget, Coverage, Driver, Heard

_OLDEST_ARCHITECTURE = 75  # that CUDA 13 compiles for


class HazardError(Exception):
    """The first line is the same for a smaller kernel with the same fault."""

    def __init__(self, hazards: list[Hazard]) -> None:
        lines = hazards[0].lines()
        if others := len(hazards) - 1:
            lines[-1] += f" (--json has {others} more)"
        super().__init__("\n".join(lines))


def find_emulated_device(
    driver: Driver,
    script: Any,
    find_device: Callable[[Trial, str], Device],
    trial: Trial,
    named: str,
) -> Device:
    given = trial.options.target
    is_cuda, architecture = _card(named if given in (None, "cuda") else given)
    if not is_cuda and given != "cuda":
        return find_device(trial, named)
    driver.set_architecture(architecture)
    driver.heard, driver.on_news = Heard(), lambda: None
    if trial.options.no_check:  # which leaves only the hazards
        trial.no_reference = "--no-check"
    trial.options.check_only, trial.options.no_check = True, False
    return EmulatedDevice(driver, script, find_device(trial, named))


def _card(name: str) -> tuple[bool, int]:
    """Whether the target is CUDA, and the architecture to pose as."""
    try:
        target = tvm.target.Target(name)
    except Exception:  # native, or a mistake that the script reports itself
        return False, USUAL_ARCHITECTURE
    number = int(re.sub(r"\D", "", target.attrs.get("arch", "")) or 0)
    is_supported = number >= _OLDEST_ARCHITECTURE
    return target.kind.name == "cuda", number if is_supported else USUAL_ARCHITECTURE


class _Handle:
    """Stands for TVM's device, so that the emulator learns when the launches are over."""

    def __init__(self, sync: Callable[[], None]) -> None:
        self.sync = sync


class EmulatedDevice(ToolDevice):
    def __init__(self, driver: Driver, script: Any, found: Device) -> None:
        super().__init__(script, found)
        self.driver, self.gpu = driver, found.handle
        self.rounds: dict[Sample, list[Coverage]] = {}
        self.is_final: Record = {}
        """For each element of an output, if blocks were left out of this round."""

    def require(self) -> None:
        self.trial.step(None, "looking for a device")
        require_gpu(self.trial.environment, self.gpu)

    @contextlib.contextmanager
    def guarded(self, inputs: Inputs) -> Iterator[Record]:
        """An allocation of just its size needs no bands around it."""
        sample, where = inputs.sample, f"{inputs.sample.where} on {inputs.round.name}"
        self.trial.step("run", f"running the kernel{where} inputs")
        self.driver.forget_values()  # TVM reuses the memory of its intermediate buffers
        tensors = to_device(inputs.values, self.gpu)
        stored = [each for each in sample.arguments if each.shape is not None]
        for each in stored:
            if each.role == "out" and math.prod(each.shape):
                self.driver.forget_values(address_of(tensors[each.name]))
        with self._reports(), contextlib.ExitStack() as launches:

            def sync() -> None:
                self._note_coverage(sample, tensors)
                launches.close()

            self.handle = _Handle(sync)
            launches.enter_context(self.driver.within(self._budget(sample)))
            yield tensors
        self.trial.step("run", f"looking for stray writes{where} inputs")
        for each in () if self.trial.is_edited else stored:  # its roles may be others
            address = address_of(tensors[each.name])
            if "out" not in each.role and self.driver.was_stored_to(address):
                raise RuntimeError(f"the kernel wrote to its input `{each.name}`")

    def compare(self, inputs: Inputs, name: str, got: Any, want: Any) -> ComparedOutput:
        """Of an output that was written in part, only that part counts."""
        if name not in self.is_final:
            return super().compare(inputs, name, got, want)
        is_final = self.is_final[name]
        part = super().compare(inputs, name, got[is_final], want[is_final])
        if not (part.errors > part.rtol).any():
            return part
        # A second look, and the index in a message, need the whole tensor, which is slow.
        whole = np.where(is_final, got, want.astype(got.dtype))
        output = super().compare(inputs, name, whole, want)
        return dataclasses.replace(output, errors=np.where(is_final, output.errors, 0))

    def _budget(self, sample: Sample) -> Budget:
        """--cpu-budget is for all of a sample's rounds, and for their references too."""
        if getattr(
            self.script, "MUST_BE_FINITE", False
        ):  # a blank would count as a NaN
            return Budget()
        number = len(self.rounds.get(sample, []))
        seconds = self.trial.options.cpu_budget / 10
        whole = 5 * seconds if sample.is_cheapest and not number else seconds
        return Budget(whole, seconds / 4, number, sample.is_cheapest)

    @contextlib.contextmanager
    def _reports(self) -> Iterator[None]:
        """Puts what the driver said in place of the CUDA error that TVM raised for it."""
        heard, result = self.driver.heard, self.trial.result
        try:
            yield
        except Exception:
            if heard.hazards:
                listed = [dataclasses.asdict(each) for each in heard.hazards]
                result["hazards"] = json.loads(json.dumps(listed))
                raise HazardError(heard.hazards) from None
            if heard.refusals:
                raise self.script.UntestableError(heard.refusals[0]) from None
            raise
        finally:
            known = result["warnings"]
            known += [text for text in heard.warnings.values() if text not in known]

    def _note_coverage(self, sample: Sample, tensors: Record) -> None:
        rounds = self.rounds.setdefault(sample, [])
        rounds.append(coverage := self.driver.coverage())
        self.is_final = {}
        for name in sample.outputs if coverage.blocks_run < coverage.blocks else ():
            shape, size = tensors[name].shape, tensors[name].dtype.itemsize
            marks = self.driver.final_bytes(
                address_of(tensors[name]), math.prod(shape) * size
            )
            self.is_final[name] = marks[::size].reshape(shape)
        best = max(rounds, key=lambda each: each.blocks_run)
        sample.row.update(blocks=best.blocks, blocks_run=best.blocks_run)
        sample.remarks[:] = self._what_was_left_out(rounds)

    def _what_was_left_out(self, rounds: list[Coverage]) -> Iterator[str]:
        if all(each.is_cut_short for each in rounds):
            yield "no hazard was found, but a launch before its last is over --cpu-budget"
        elif self.trial.no_reference:
            yield "no hazard was found, but the numbers are unchecked"
        if partial := [each for each in rounds if each.blocks_run < each.blocks]:
            run, blocks = partial[0].blocks_run, partial[0].blocks
            some = f"{run} of {blocks} blocks, with those at the grid's corners"
            if len(partial) == len(rounds):
                yield f"within --cpu-budget, each round ran {some}"
            else:
                yield f"one round ran all blocks; within --cpu-budget, others ran {some}"
