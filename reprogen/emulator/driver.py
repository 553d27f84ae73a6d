"""The emulator inside a process: it stands where CUDA's driver would, and hears its reports."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.hazard import Hazard
from ..system.errors import CantEmulateError
from .images import source_behind
from .reports import Notice, NotModelledError, Report, hazard_of, lockstep_warning
from .rewriting import host_source
from .toolchain import kernel_library

USUAL_ARCHITECTURE = 86
_Load = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_Hear = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(Report))
# A fixed rate, so that every machine runs the same blocks.
_WORK_PER_SECOND = 1.2e8


class _Callbacks(ctypes.Structure):
    _fields_ = (("load", _Load), ("report", _Hear))


class _Budget(ctypes.Structure):
    _fields_ = (
        ("whole", ctypes.c_double),
        ("part", ctypes.c_double),
        ("seed", ctypes.c_uint),
    )


class Coverage(ctypes.Structure):
    """Of the launches in one call."""

    _fields_ = (
        ("blocks", ctypes.c_uint64),
        ("blocks_run", ctypes.c_uint64),
        ("is_cut_short", ctypes.c_bool),
    )


@dataclass(frozen=True)
class Budget:
    """In seconds of one core."""

    whole: float = math.inf
    """A launch that takes no longer runs all of its blocks."""
    part: float = 0
    """Any other runs its corner blocks, and more for this long."""
    seed: int = 0
    finish_earlier_launches: bool = True
    """Whether a launch runs whole, whatever it takes, if another comes after it."""


@dataclass
class Heard:
    hazards: list[Hazard] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """One for each kernel."""
    refusals: list[str] = field(default_factory=list)
    """Why a kernel can't be tested here."""
    was_asked_for_a_time: bool = False


class Driver:
    kernel_flags: Sequence[str] = ()

    def __init__(self, library: Path) -> None:
        """Before anything else loads CUDA: the first library with a name gets its calls."""
        self.native = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self.native.emulator_coverage.restype = Coverage
        self.heard = Heard()
        self.on_news: Callable[[], None] = lambda: None
        self._kernels: dict[int, tuple[str, list[str]]] = {}
        self._callbacks = _Callbacks(_Load(self._load), _Hear(self._hear))
        self.native.emulator_connect(self._callbacks)

    def host_source(self, cuda: str, name: str, architecture: int) -> str:
        return host_source(cuda, name, architecture)

    def set_architecture(self, number: int) -> None:
        self.native.emulator_set_architecture(number)

    def forget_values(self, address: int | None = None) -> None:
        """Count the allocation at `address` as never written; by default, all."""
        if address is None:
            self.native.emulator_forget_values()
        else:
            self.native.emulator_forget_tensor(ctypes.c_void_p(address))

    @contextlib.contextmanager
    def within(self, budget: Budget) -> Iterator[None]:
        """The launches in this block are one call, whose last launch may be run in part."""
        whole, part = budget.whole * _WORK_PER_SECOND, budget.part * _WORK_PER_SECOND
        finish = ctypes.c_bool(budget.finish_earlier_launches)
        self.native.emulator_begin_call(_Budget(whole, part, budget.seed), finish)
        try:
            yield
        finally:
            self.native.emulator_end_call()

    def was_stored_to(self, address: int) -> bool:
        """Whether a kernel has written to the allocation."""
        return bool(self.native.emulator_was_stored_to(ctypes.c_void_p(address)))

    def coverage(self) -> Coverage:
        return self.native.emulator_coverage()  # type: ignore[no-any-return]

    def final_bytes(self, address: int, size: int) -> Any:
        """For each byte of a tensor, whether the blocks that were left out can't matter."""
        import numpy as np

        marks = np.empty(size, bool)
        pointers = ctypes.c_void_p(address), ctypes.c_void_p(marks.ctypes.data)
        self.native.emulator_mark_final(*pointers, ctypes.c_size_t(size))
        return marks

    def _load(self, image: int, raw_name: bytes) -> int | None:
        name = raw_name.decode()
        try:
            if not (module := source_behind(image)):
                raise CantEmulateError(
                    f"{name} was compiled with no emulator, so its CUDA source isn't "
                    "known. Build it under `reprogen emulate` too."
                )
            source = self.host_source(module.source, name, module.architecture)
            library = ctypes.CDLL(str(kernel_library(source, self.kernel_flags)))
        except NotModelledError as error:
            self._refuse(f"The emulator doesn't model {error}, which {name} uses.")
            return None
        except (CantEmulateError, OSError) as error:
            self._refuse(str(error))
            return None
        address = ctypes.addressof(ctypes.c_char.in_dll(library, "emu_kernel"))
        self._kernels[address] = name, module.source.split("\n")
        return address

    def _hear(self, kernel: int | None, pointer: Any) -> None:
        report: Report = pointer.contents
        name, source = self._kernels[kernel] if kernel else ("the program", [])
        if report.kind is Notice.UNMODELLED:
            where = f" at line {report.line} of the CUDA" if kernel else ""
            what = report.subject.decode()
            self._refuse(
                f"The emulator doesn't model {what}, which {name} uses{where}."
            )
        elif report.kind is Notice.TIMED:
            self.heard.was_asked_for_a_time = True
            self.on_news()
        elif report.kind is Notice.TRAP:
            self._explain(f"{name} traps at line {report.line} of the CUDA")
        elif report.kind is not Notice.LOCKSTEP:
            self._note(hazard_of(report, name, source))
        elif name not in self.heard.warnings:
            self.heard.warnings[name] = lockstep_warning(report, name)
            self.on_news()

    def _note(self, hazard: Hazard) -> None:
        self.heard.hazards.append(hazard)
        self._explain("\n".join(hazard.lines()))

    def _refuse(self, reason: str) -> None:
        self.heard.refusals.append(reason)
        self._explain(reason)

    def _explain(self, text: str) -> None:
        """TVM puts this text into the error that it raises."""
        self.native.emulator_explain(text.encode())
        self.on_news()
