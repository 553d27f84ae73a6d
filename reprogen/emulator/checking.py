"""A script's check under the emulator: exact tensors, hazards, a budget, and no times.

`harness` is the script's own module, or reprogen.harness.job. Only its hooks are used.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.hazard import Hazard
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


class _MismatchError(Exception):
    pass


def attach(driver: Driver, harness: Any, trial: Any) -> None:
    given, named = trial.options.target, trial.script["TARGET"]
    is_cuda, architecture = _card(
        harness.tvm, named if given in (None, "cuda") else given
    )
    if not is_cuda and given != "cuda":
        return
    driver.set_architecture(architecture)
    driver.heard, driver.on_news = Heard(), lambda: None
    if trial.options.no_check:  # which leaves only the hazards
        trial.reference, trial.no_reference = None, "--no-check"
    trial.options.check_only, trial.options.no_check = True, False
    trial.hooks["check"] = _Check(driver, harness, trial)


def _card(tvm: Any, name: str) -> tuple[bool, int]:
    """Whether the target is CUDA, and the architecture to pose as."""
    try:
        target = tvm.target.Target(name)
    except Exception:  # native, or a mistake that the script reports itself
        return False, USUAL_ARCHITECTURE
    number = int(re.sub(r"\D", "", target.attrs.get("arch", "")) or 0)
    is_supported = number >= _OLDEST_ARCHITECTURE
    return target.kind.name == "cuda", number if is_supported else USUAL_ARCHITECTURE


@dataclass
class _Tensor:
    on_device: Any
    values: Any = None
    """What it holds after the run, if it is an output."""
    is_final: Any = None
    """For each element, if blocks were left out."""

    @property
    def address(self) -> int:
        return address_of(self.on_device)

    @property
    def is_unseen(self) -> bool:
        return self.is_final is not None and not self.is_final.any()

    def numpy(self) -> Any:
        return self.values if self.is_final is None else self.values[self.is_final]


class _Check:
    def __init__(self, driver: Driver, harness: Any, trial: Any) -> None:
        self.driver, self.harness, self.trial = driver, harness, trial
        self.expect = trial.hooks.get("own", harness.reference)
        self.outputs: dict[str, _Tensor] = {}
        self.rounds: list[Coverage] = []
        trial.hooks["own"] = self.reference
        trial.hooks.setdefault("place", self.place)

    def __call__(self, trial: Any, lib: Any, device: Any, sample: Any) -> Any:
        """A verdict and its reason."""
        self.rounds = []
        rows = trial.result["measurements"]

        def call(*arguments: Any) -> None:
            self.run(lib, sample, arguments)
            best = max(self.rounds, key=lambda each: each.blocks_run)
            rows[-1].update(blocks=best.blocks, blocks_run=best.blocks_run)

        self.driver.forget_values()
        try:
            verdict, reason = self.harness.check(trial, {"main": call}, device, sample)
        except _MismatchError as error:
            verdict, reason = self.harness.MISMATCHED, str(error)
        if all(each.is_cut_short for each in self.rounds):
            reason = "a launch before its last is over --cpu-budget"
        if verdict == self.harness.NOT_CHECKED:
            reason = f"no hazard was found, but the numbers are unchecked: {reason}"
        remarks = filter(None, [reason, self.what_was_left_out()])
        return verdict, "; ".join(remarks) or None

    @contextlib.contextmanager
    def place(self, arg: Any, array: Any, device: Any, _: bool) -> Iterator[_Tensor]:
        """An allocation of just its size needs no bands around it."""
        tensor = _Tensor(self.harness.tvm.runtime.tensor(array, device))
        if "out" in arg.role:
            self.outputs[arg.name] = tensor
        if arg.role == "out" and array.size:
            self.driver.forget_values(tensor.address)
        yield tensor
        if "out" not in arg.role and self.driver.was_stored_to(tensor.address):
            raise RuntimeError(f"the kernel wrote to its input `{arg.name}`")
        self.driver.forget_values()  # TVM reuses the memory of its intermediate buffers

    def run(self, lib: Any, sample: Any, arguments: tuple[Any, ...]) -> None:
        with self.driver.within(self.budget(sample)), self.reports():
            lib["main"](*(getattr(each, "on_device", each) for each in arguments))
            self.rounds.append(coverage := self.driver.coverage())
            if coverage.blocks_run < coverage.blocks:
                for tensor in self.outputs.values():
                    tensor.is_final = self.final_elements(tensor)
        for tensor in self.outputs.values():
            tensor.values = tensor.on_device.numpy()

    def final_elements(self, tensor: _Tensor) -> Any:
        shape, size = tensor.on_device.shape, tensor.on_device.dtype.itemsize
        marks = self.driver.final_bytes(tensor.address, math.prod(shape) * size)
        return marks[::size].reshape(shape)

    def budget(self, sample: Any) -> Budget:
        """--cpu-budget is for all of a sample's rounds, and for their references too."""
        if not self.outputs:  # the script places its tensors itself
            return Budget()
        peers = [each for each in self.trial.samples if each.case == sample.case]
        is_smallest = sample is min(peers, key=lambda each: each.facts["work"])
        number = len(self.rounds)
        seconds = self.trial.options.cpu_budget / 10
        whole = 5 * seconds if is_smallest and not number else seconds
        return Budget(whole, seconds / 4, number, is_smallest)

    @contextlib.contextmanager
    def reports(self) -> Iterator[None]:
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
                raise self.harness.UntestableError(heard.refusals[0]) from None
            raise
        finally:
            known = result["warnings"]
            known += [text for text in heard.warnings.values() if text not in known]

    def reference(self, trial: Any, inputs: Any) -> dict[str, Any]:
        """Of an output that was written in part, only that part is compared."""
        unseen = [name for name, tensor in self.outputs.items() if tensor.is_unseen]
        if unseen and len(unseen) == len(self.outputs):
            return {}
        expected: dict[str, Any] = self.expect(trial, inputs)
        for name, tensor in self.outputs.items():
            if tensor.is_final is not None and name in expected:
                want = expected.pop(name)
                if name not in unseen:
                    expected |= self.final_part(inputs, name, tensor, want)
        return expected

    def final_part(
        self, inputs: Any, name: str, tensor: _Tensor, want: Any
    ) -> dict[str, Any]:
        """What to compare the tensor's final elements with."""
        harness, part = self.harness, want[tensor.is_final]
        first_look = copy.copy(self.trial)
        first_look.hooks = {}
        verdict, _ = harness.compare(first_look, inputs, name, tensor.numpy(), part)
        if verdict != harness.MISMATCHED and not self.trial.strict:
            return {name: part}
        # A second look, and the index in a message, need the whole tensor, which is slow.
        got = np.where(tensor.is_final, tensor.values, want.astype(tensor.values.dtype))
        verdict, why = harness.compare(self.trial, inputs, name, got, want)
        if verdict == harness.MISMATCHED:
            raise _MismatchError(f"{inputs.round} inputs: {why}")
        return {name: tensor.numpy()} if verdict == harness.MATCHED else {}

    def what_was_left_out(self) -> str | None:
        partial = [each for each in self.rounds if each.blocks_run < each.blocks]
        if not partial:
            return None
        run, blocks = partial[0].blocks_run, partial[0].blocks
        some = f"{run} of {blocks} blocks, with those at the grid's corners"
        if len(partial) == len(self.rounds):
            return f"within --cpu-budget, each round ran {some}"
        return f"one round ran all blocks; within --cpu-budget, others ran {some}"
