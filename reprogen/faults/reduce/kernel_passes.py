"""The ways in which a kernel's script can get smaller: its extras, sizes, schedule and text."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ...kernel.analysis.soundness import doubts_about
from ...kernel.editing import specialised
from ...kernel.ir.reader import read_kernel
from ...kernel.refit import refitted
from ...kernel.text.traces import without_steps
from ...model.reproducer import PASS_AS_SCHEDULE, Reproducer
from .cropping import smaller_sizes
from .kernel_edits import KERNEL_PASSES, drop_notes
from .stored_inputs import StoredValues

Pass = Callable[[Reproducer], Iterator[Reproducer]]
_MISFIT = (ArithmeticError, LookupError, NameError, SyntaxError, ValueError)


def kernel_lines(reproducer: Reproducer) -> int:
    return len(reproducer.pair.kernel.strip().split("\n"))


class KernelPasses:
    def __init__(self, start: Reproducer, values: StoredValues) -> None:
        """`start` has one case and one sample."""
        self.values, self.first_doubts = values, doubts_about(start)

    def all(self) -> list[Pass]:
        edits = [functools.partial(self._edit_kernel, each) for each in KERNEL_PASSES]
        return [
            _drop_extras,
            self._smaller_sample,
            self._fix_sizes,
            _drop_steps,
            *edits,
        ]

    def _allowed(self, candidate: Reproducer) -> bool:
        """A fault of its own that the kernel began with may stay. None may be added."""
        return doubts_about(candidate) <= self.first_doubts

    def _edit_kernel(
        self, edit: Callable[[str], Iterable[str]], old: Reproducer
    ) -> Iterator[Reproducer]:
        if old.reference:  # it describes this kernel, and no edit of it
            return
        # What an edited kernel writes first is worked out anew.
        [case] = old.pair.cases
        base = replace(old, pair=replace(old.pair, cases=(replace(case, outputs=()),)))
        arrays = self.values.of(old)
        for kernel in edit(old.pair.kernel):
            if kernel == old.pair.kernel:
                continue
            try:
                if self._allowed(new := refitted(base, kernel, arrays)):
                    yield from self.values.fitted(new)
            except _MISFIT:  # the edit made no kernel
                continue

    def _smaller_sample(self, old: Reproducer) -> Iterator[Reproducer]:
        if old.tuned_at:  # such a schedule holds at this size alone
            return
        [sample] = old.samples
        for name, now in sample.items():
            for size in smaller_sizes(now):
                candidate = replace(old, samples=(sample | {name: size},))
                if self._allowed(candidate):
                    yield from self.values.fitted(candidate)

    def _fix_sizes(self, old: Reproducer) -> Iterator[Reproducer]:
        def fixed(kernel: str) -> Iterator[str]:
            static = specialised(kernel, old.pair.cases[0], old.samples[0])
            return itertools.chain(drop_notes(static), [static])

        if old.samples[0] or read_kernel(old.pair.kernel).sizes:
            yield from self._edit_kernel(fixed, old)


def _drop_extras(old: Reproducer) -> Iterator[Reproducer]:
    schedules = {
        name: text for name, text in old.schedules.items() if name == old.schedule
    }
    tuned_at = {
        name: sizes for name, sizes in old.tuned_at.items() if name in schedules
    }
    yield replace(old, schedules=schedules, tuned_at=tuned_at)
    yield replace(old, schedule="none", schedules={}, tuned_at={})
    yield replace(old, reference=None)
    if not old.must_be_finite:  # on other values, an overflow would be another matter
        yield replace(old, inputs=None)
    yield replace(old, pass_context={})


def _drop_steps(old: Reproducer) -> Iterator[Reproducer]:
    """Statements of a stored schedule, with those that use what they define."""
    if old.schedule == PASS_AS_SCHEDULE:  # with a statement less, it is another pass
        return
    tree = ast.parse(old.schedules.get(old.schedule, ""))
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        steps, count = function.body, len(function.body)
        starts = (count // 4, count // 2, count * 3 // 4) if count > 4 else ()
        groups = [steps[start:] for start in starts]
        groups += [[step] for step in reversed(steps)]
        for dropped in groups:
            if kept := without_steps(steps, dropped):
                function.body = kept
                source = ast.unparse(tree) + "\n"
                function.body = steps
                yield replace(old, schedules=old.schedules | {old.schedule: source})
