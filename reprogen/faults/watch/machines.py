"""The watch on one VM: its instrument, and the calls of its functions."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any

from ...engine.rules import cause_of
from ...frontend.extract.adapter import graphs_of, kind, walk
from ...harness.helpers.relax import start_as_nan
from ...model.captured import CallKey
from ..diagnose.history import BuiltModule
from ..diagnose.tensors import signature_of
from .kept_runs import is_plain
from .tally import Copying, Tally

if TYPE_CHECKING:
    from .call_watcher import CallWatcher

_MOST_SIGNATURES = 256


class WatchedMachine:
    def __init__(
        self,
        watcher: CallWatcher,
        set_instrument: Any,
        build: BuiltModule | None,
        tally: Tally,
    ) -> None:
        import tvm_ffi

        self.watcher, self.build, self.tally = watcher, build, tally
        self.set_instrument = set_instrument
        self.always = True
        """Whether calls that don't pass through `call` are watched too."""
        self.records_cuda_graphs = False
        """If it does, nothing may be copied."""
        self.repeats: dict[object, tuple[list[CallKey], bool]] = {}
        """By function and signature: its calls, and whether they were the same twice."""
        functions = graphs_of(build.version.module) if build else []
        nodes = (node for _, function in functions for node in walk(function))
        self.is_straight = bool(build) and not any(
            kind(getattr(node, "value", None)) == "If" for node in nodes
        )
        # The VM holds its instrument, so that must not hold the VM.
        self.instrument = tvm_ffi.convert(functools.partial(_see, weakref.ref(self)))
        self.no_op = tvm_ffi.get_global_func("testing.nop", allow_missing=True)
        """The instrument while the VM is not watched, if this TVM has it."""
        self.watch(True)

    def watch(self, on: bool) -> None:
        self.set_instrument(self.instrument if on or not self.no_op else self.no_op)

    def watch_stateful_calls(self, vm: Any) -> None:
        """Those by way of set_input and invoke_stateful."""
        import tvm_ffi

        set_input, invoke, owner = vm._set_input, vm._invoke_stateful, weakref.proxy(vm)
        inputs: dict[str, Any] = {}

        def set_and_note(name: str, *args: Any) -> None:
            set_input(name, *args)
            inputs[name] = [tvm_ffi.convert(each) for each in args]

        def invoke_and_fetch(name: str, *_: Any) -> Any:
            invoke(name)
            with self.watcher.guard():
                return tvm_ffi.convert(owner.get_outputs(name))

        def invoke_watched(name: str) -> None:
            self.call(
                name, functools.partial(invoke_and_fetch, name), *inputs.get(name, ())
            )

        vm._set_input, vm._invoke_stateful = set_and_note, invoke_watched

    def see(self, name: str, before: bool, result: Any, args: Any) -> None:
        watcher = self.watcher
        if not watcher.is_on:
            return
        if name.startswith("vm.builtin."):
            self.records_cuda_graphs |= "cuda_graph" in name
            if watcher.starts_as_nan:
                start_as_nan(None, name, before, result)
        elif not self.tally.kernels or name in self.tally.by_name:
            if before:
                watcher.before(self.tally, name, args, self._copying())
            else:
                watcher.after(args)

    def _copying(self) -> Copying:
        if self.records_cuda_graphs:
            return Copying.NOTHING
        # A kept run can be made again, which gives each call's floats back.
        return Copying.TABLES if self.watcher.thread.run else Copying.EVERYTHING

    def call(self, name: str, function: Any, *args: Any) -> Any:
        """A run that makes the same calls as the last two is counted, and not watched."""
        watcher, thread = self.watcher, self.watcher.thread
        if thread.machine or not watcher.is_on:
            return function(*args)
        run, key = None, (name, signature_of(args))
        if self.build and is_plain(args):
            with watcher.guard():
                run = watcher.runs.start(self.build, name, key, args)
        keys, settled = self.repeats.get(key, ([], False))
        thread.machine, thread.function, thread.run = self, name, run
        thread.keys = seen = list[CallKey]()
        self.watch(not settled)
        try:
            result = function(*args)
        except Exception as error:
            with watcher.guard():
                watcher.note_death(cause_of(error))
            raise
        finally:
            thread.machine = thread.function = thread.run = None
            thread.call = thread.keys = None
            self.watch(self.always)
        if run:
            with watcher.guard():
                watcher.runs.finish(run, key, result)
        if settled:
            self.tally.counts.update(keys)
        elif (
            run
            and self.is_straight
            and self.no_op
            and len(self.repeats) < _MOST_SIGNATURES
        ):
            self.repeats[key] = seen, seen == keys
        return result


def _see(
    machine: Any, func: Any, name: str, before: bool, result: Any, *args: Any
) -> int:
    if alive := machine():
        alive.see(name, before, result, args)
    return 0
