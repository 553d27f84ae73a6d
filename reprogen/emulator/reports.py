"""What the driver found, in words."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from enum import Enum, auto

from ..model.hazard import AccessKind, Hazard, HazardKind, Memory, Party


class Notice(Enum):
    """What the driver reports besides hazards."""

    LOCKSTEP = auto()
    UNMODELLED = auto()
    TRAP = auto()
    TIMED = auto()


# In the order of report.h's enums.
_KINDS: list[HazardKind | Notice] = [*HazardKind, *Notice]
_Index = ctypes.c_uint * 3


class NotModelledError(Exception):
    """The kernel uses something that the emulator doesn't have. The text names it."""


class _Party(ctypes.Structure):
    _fields_ = (
        ("block", _Index),
        ("thread", _Index),
        ("line", ctypes.c_uint),
        ("action", ctypes.c_int),
    )


class Report(ctypes.Structure):
    _fields_ = (
        ("kind_number", ctypes.c_int),
        ("subject", ctypes.c_char_p),
        ("space", ctypes.c_int),
        ("offset", ctypes.c_int64),
        ("buffer_size", ctypes.c_int64),
        ("element_size", ctypes.c_int64),
        ("width", ctypes.c_int64),
        ("party_count", ctypes.c_uint),
        ("parties", _Party * 2),
    )

    @property
    def kind(self) -> HazardKind | Notice:
        return _KINDS[int(self.kind_number)]

    @property
    def line(self) -> int:
        return int(self.parties[0].line)


def hazard_of(report: Report, kernel: str, source: Sequence[str]) -> Hazard:
    assert isinstance(report.kind, HazardKind)
    threads = tuple(
        Party(
            tuple(each.block),
            tuple(each.thread),
            each.line,
            list(AccessKind)[each.action],
        )
        for each in report.parties[: report.party_count]
    )
    if report.kind is HazardKind.ALIGNMENT:  # the compiler doesn't say which it is
        threads = (
            Party(threads[0].block, threads[0].thread, report.line, AccessKind.USES),
        )
    buffer = report.subject.decode() if report.subject else None
    return Hazard(
        kind=report.kind,
        kernel=kernel,
        line=report.line,
        code=source[report.line - 1].strip(),
        buffer=buffer,
        memory=list(Memory)[report.space] if buffer else None,
        threads=threads,
        detail=_detail(report, threads),
    )


def lockstep_warning(report: Report, kernel: str) -> str:
    return (
        f"{kernel} can be right only while a warp moves in step, which no card since Volta "
        f"promises: lanes pass values through {_buffer(report)} with no __syncwarp, "
        f"as at line {report.line} of the CUDA. It was run in step"
    )


def _buffer(report: Report) -> str:
    return f"{list(Memory)[report.space]} `{report.subject.decode()}`"


def _detail(report: Report, threads: tuple[Party, ...]) -> str:
    first = threads[0]
    if report.kind is HazardKind.BARRIER:
        return _at_a_barrier(threads)
    if not report.subject and report.kind is HazardKind.BOUNDS:
        return f"{first} {first.access} an address that is far from every buffer"
    if not report.subject:
        return f"{first} takes a value from a lane that has no part in the shuffle"

    start = report.offset // report.element_size
    last = (report.offset + report.width - 1) // report.element_size
    elements = f"element {start}" if start == last else f"elements {start} to {last}"
    place = f"{elements} of {_buffer(report)}"
    if report.kind is HazardKind.BOUNDS:
        size = report.buffer_size // report.element_size
        return f"{first} {first.access} {place}, which has {size}"
    if report.kind is HazardKind.ALIGNMENT:
        where = f"byte {report.offset} of {_buffer(report)}"
        return f"{first} needs a multiple of {report.width} bytes, and has {where}"
    if report.kind is HazardKind.UNINITIALISED:
        return (
            f"{first} reads {place}, which nothing wrote, and the result depends on it"
        )
    other = threads[1]
    between = "no barrier" if first.block == other.block else "nothing"
    return (
        f"{first} {first.access} {place}, and {other} {other.access} it at line "
        f"{other.line}, with {between} to order them"
    )


def _at_a_barrier(threads: tuple[Party, ...]) -> str:
    if len(threads) == 1:
        return f"{threads[0]} waits for lanes of its warp that never come"
    first, other = threads
    if other.access is AccessKind.HAS_ENDED:
        return f"{first} waits there, and {other} ends without reaching it"
    return f"{first} waits there, and {other} waits at line {other.line}"
