"""Sees each call of a kernel: by the VM, by the program itself, and by the paged KV cache."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...engine.rules import cause_of
from ...frontend.extract.adapter import graphs_of
from ...model.captured import BuiltKernel, CallKey, KernelCall
from ...model.failure import Cause
from ...system.patching import hooked, hooked_everywhere
from ..diagnose.history import BuiltModule, FunctionRun, History
from ..diagnose.tensors import arrays_of, signature_of
from .kept_runs import KeptRuns
from .machines import WatchedMachine
from .paged_cache import watching_paged_caches
from .recent import Recent
from .tally import Allowance, Copying, Profile, Tally

Guard = Callable[[], contextlib.AbstractContextManager[None]]
"""Makes a context that lets no error of ours reach the program."""
# A tuner builds without end, and the program's memory must not grow with that.
_MOST_TALLIES = 4096


class _CallingThread(threading.local):
    machine: WatchedMachine | None = None
    function: str | None = None
    run: FunctionRun | None = None
    call: tuple[Tally, str, Any] | None = None
    """The kernel that is running, and its arguments."""
    copy: KernelCall | None = None
    keys: list[CallKey] | None = None
    """Of the calls in this run of a function."""


class CallWatcher:
    def __init__(self, guard: Guard, on_first_call: Callable[[], None]) -> None:
        self.on_first_call = on_first_call
        self.starts_as_nan = False
        """Whether to fill the VM's new tensors, which a user's own run must not feel."""
        self.guard, self.thread, self.is_on = guard, _CallingThread(), True
        self._libraries: Recent[Tally] = Recent(32)
        self._builds: Recent[tuple[BuiltModule | None, Tally]] = Recent(4)
        self._exported: dict[str, Tally] = {}
        """By the real path of the file."""
        self.used: dict[Tally, None] = {}
        self.forget_calls()

    def forget_calls(self) -> None:
        self.allowance = Allowance()
        self.runs = KeptRuns(self.allowance)
        for tally in self.used:
            tally.counts.clear()
            tally.copied.clear()
        self.used.clear()
        self.fatal_call: KernelCall | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        import tvm
        import tvm_ffi

        machine = tvm.relax.VirtualMachine
        with contextlib.ExitStack() as stack:
            for owner, name, hook in [
                (tvm_ffi.Module, "get_function", self._get_function),
                (tvm.runtime.Module, "export_library", self._export),
                (machine, "__init__", self._make_machine),
                (machine, "__getitem__", self._get_vm_function),
                (machine, "time_evaluator", self._time),
                (machine, "set_instrument", self._give_way),
            ]:
                with self.guard():
                    stack.enter_context(hooked(owner, name, hook))
            with self.guard():
                stack.enter_context(
                    hooked_everywhere(tvm.runtime.load_module, self._load)
                )
            with self.guard():
                stack.enter_context(watching_paged_caches(self._cache, self._watched))
            stack.callback(setattr, self, "is_on", False)
            yield

    def note_library(self, library: Any, kernels: list[BuiltKernel]) -> Tally:
        self._libraries.put(library, tally := Tally(kernels, self.allowance))
        return tally

    def note_build(
        self, executable: Any, build: BuiltModule | None, tally: Tally
    ) -> None:
        """There is no `build` of a module that is too large to hold."""
        self._builds.put(executable.mod, (build, tally))

    def note_death(self, cause: Cause) -> str | None:
        """The call that the thread is in, in words."""
        if self.thread.run:
            self.thread.run.failure = cause
        if not self.thread.call:
            return self.thread.function and f"the function {self.thread.function}"
        tally, name, args = self.thread.call
        if name not in tally.by_name:
            return name
        self.fatal_call = call = KernelCall(tally.by_name[name], signature_of(args))
        with contextlib.suppress(Exception):  # after a fault, a GPU gives nothing back
            call.before = (
                self.thread.copy.before if self.thread.copy else arrays_of(args)
            )
        return str(call)

    def profiles(self) -> list[Profile]:
        return [tally.profile() for tally in self.used]

    def history(self) -> History:
        runs, lost_runs = self.runs.as_arrays()
        gaps = []
        calls = [call for tally in self.used for call in tally.whole_calls()]
        if large := sorted({name for tally in self.used for name in tally.too_large}):
            gaps.append(f"the arguments of {', '.join(large)} were too large to keep")
        if any(not tally.kernels for tally in self.used):
            gaps.append("a module that ran was compiled in another process")
        fatal = self.fatal_call if self.fatal_call and self.fatal_call.before else None
        return History(runs, calls, fatal, gaps, lost_runs, self.runs.count)

    # ---- One call of a kernel

    def before(self, tally: Tally, name: str, args: Any, copying: Copying) -> None:
        thread = self.thread
        thread.call, thread.copy = (tally, name, args), None
        if tally not in self.used and len(self.used) >= _MOST_TALLIES:
            return
        try:
            if not self.used:
                self.on_first_call()
            self.used[tally] = None
            key = tally.count(thread.function, name, args)
            if thread.keys is not None:
                thread.keys.append(key)
            if copying is not Copying.NOTHING:
                floats = copying is Copying.EVERYTHING
                thread.copy = tally.copy(key, args, floats)
        except Exception:  # a guard around every call would cost time
            with self.guard():
                raise

    def after(self, args: Any) -> None:
        thread = self.thread
        if thread.copy:
            with self.guard():
                thread.copy.after = self.allowance.copies(args, floats=True)
        thread.call = thread.copy = None

    def _watched(self, tally: Tally, name: str, function: Any) -> Any:
        import tvm_ffi

        def call(*args: Any) -> Any:
            if not self.is_on:
                return function(*args)
            machine = self.thread.machine
            is_recording = machine and machine.records_cuda_graphs
            copying = Copying.NOTHING if is_recording else Copying.EVERYTHING
            self.before(tally, name, args, copying)
            try:
                result = function(*args)
            except Exception as error:
                if not isinstance(error, TypeError | ValueError):  # a refused argument
                    with self.guard():
                        self.note_death(cause_of(error))
                self.thread.call = self.thread.copy = None
                raise
            self.after(args)
            return result

        return tvm_ffi.convert(call)

    def _get_function(
        self, real: Any, module: Any, name: str, *args: Any, **kw: Any
    ) -> Any:
        function, tally = real(module, name, *args, **kw), self._libraries.get(module)
        if tally and (kernel := _kernel_called(tally, name)):
            return self._watched(tally, kernel, function)
        return function

    def _export(
        self, real: Any, library: Any, file_name: Any, *args: Any, **kw: Any
    ) -> Any:
        with self.guard():
            self._exported.pop(path := os.path.realpath(file_name), None)
            if (tally := self._libraries.get(library)) and len(
                self._exported
            ) < _MOST_TALLIES:
                self._exported[path] = tally
        return real(library, file_name, *args, **kw)

    def _load(self, real: Any, path: Any, *args: Any, **kw: Any) -> Any:
        """Code for the target c runs in no other way."""
        library = real(path, *args, **kw)
        with self.guard():
            if tally := self._exported.get(os.path.realpath(path)):
                self._libraries.put(library, tally)
        return library

    def _cache(self) -> tuple[Any, Tally] | None:
        machine = self.thread.machine
        if machine and machine.build and self.is_on:
            return machine.build.version.module, machine.tally
        return None

    # ---- The VM

    def _make_machine(
        self, real: Any, vm: Any, rt_mod: Any, *args: Any, **kw: Any
    ) -> None:
        import tvm

        real(vm, rt_mod, *args, **kw)
        with self.guard():
            if vm.module.kind != "rpc":
                is_executable = isinstance(rt_mod, tvm.runtime.Executable)
                library = rt_mod.mod if is_executable else rt_mod
                known = self._builds.get(library)
                build, tally = known or self._loaded_again(vm, library)
                vm._reprogen = WatchedMachine(self, vm._set_instrument, build, tally)
                vm._reprogen.watch_stateful_calls(vm)

    def _loaded_again(self, vm: Any, library: Any) -> tuple[BuiltModule | None, Tally]:
        """A library that was exported and loaded is known by its functions' names."""
        for build, tally in self._builds.latest_first():
            graphs = graphs_of(build.version.module) if build else []
            public = (f.attrs.get("global_symbol") for _, f in graphs)
            has_functions = all(vm.module.implements_function(n) for n in public if n)
            has_kernels = all(
                library.implements_function(n, True) for n in tally.by_name
            )
            if has_functions and has_kernels:
                return build, tally
        return None, Tally([], self.allowance)

    def _get_vm_function(self, real: Any, vm: Any, name: str) -> Any:
        import tvm_ffi

        function, machine = real(vm, name), getattr(vm, "_reprogen", None)
        if not machine:
            return function
        return tvm_ffi.convert(functools.partial(machine.call, name, function))

    def _time(self, real: Any, vm: Any, *args: Any, **kwargs: Any) -> Any:
        if machine := getattr(vm, "_reprogen", None):  # the times must not include ours
            machine.always = False
            machine.watch(False)
        return real(vm, *args, **kwargs)

    def _give_way(self, real: Any, vm: Any, *args: Any, **kwargs: Any) -> Any:
        if machine := getattr(vm, "_reprogen", None):  # a VM has one instrument
            machine.set_instrument = lambda _: None
        return real(vm, *args, **kwargs)


def _kernel_called(tally: Tally, symbol: str) -> str | None:
    """A library with one kernel also has it as its main."""
    if symbol in tally.by_name:
        return symbol
    is_entry = symbol in ("main", "__tvm_ffi_main") and len(tally.by_name) == 1
    return next(iter(tally.by_name)) if is_entry else None
