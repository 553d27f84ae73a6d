"""For a kernel that came out of a program's own Schedule: the original, and the steps."""

from __future__ import annotations

import ast
import re
import textwrap
from dataclasses import dataclass
from typing import Any

from ...frontend.extract.adapter import kernels_of
from ...kernel.text.traces import without_steps
from .recent import Recent


@dataclass(frozen=True)
class HandSchedule:
    original: Any
    original_hash: int
    """A Schedule can change parts of its input in place, as it does inside a while loop."""
    name: str
    """In the Schedule's module."""
    trace: Any
    length: int
    """Of the trace, when this kernel was taken out."""


class HandSchedules:
    def __init__(self) -> None:
        self._originals: Recent[dict[str, tuple[Any, int]]] = Recent(64)
        self._by_body: Recent[HandSchedule] = Recent(2048)

    def note_start(self, schedule: Any, module: Any) -> None:
        kernels = kernels_of(module).items()
        self._originals.put(schedule, {name: (f, _hash(f)) for name, f in kernels})

    def note_result(self, schedule: Any, module: Any) -> None:
        originals = self._originals.get(schedule)
        if originals is None or (trace := schedule.trace) is None:
            return
        for name, func in kernels_of(module).items():
            if name in originals and not func.body.same_as(originals[name][0].body):
                scheduled = HandSchedule(
                    *originals[name], name, trace, len(trace.insts)
                )
                self._by_body.put(func.body, scheduled)

    def input_of(self, func: Any) -> Any:
        """What the Schedule got that made it, or None."""
        scheduled = self._by_body.get(func.body)
        return scheduled.original if scheduled else None

    def undo(self, func: Any) -> tuple[Any, str] | None:
        """The kernel before all its schedules, and the source of one that redoes them."""
        steps: list[str] = []
        original = func
        while scheduled := self._by_body.get(original.body):
            if _hash(scheduled.original) != scheduled.original_hash:
                return None
            steps[:0] = _own_steps(scheduled)
            original = scheduled.original
        if not steps:
            return None
        body = textwrap.indent("\n".join(steps), "    ")
        return original, f"def schedule(sch):\n{body}\n"


def _hash(func: Any) -> int:
    import tvm_ffi

    return int(tvm_ffi.structural_hash(func))


def _own_steps(scheduled: HandSchedule) -> list[str]:
    """Without those on the module's other functions. A script calls its own main."""
    lines = [str(line) for line in scheduled.trace.as_python()][: scheduled.length]
    steps = ast.parse("\n".join(lines)).body
    own = f"func_name={scheduled.name!r}"
    texts = {step: ast.unparse(step) for step in steps}
    foreign = [
        s for s, text in texts.items() if "func_name=" in text and own not in text
    ]
    return [
        re.sub(r", func_name='[^']*'", "", texts[step])
        for step in without_steps(steps, foreign)
    ]
