"""Shrinks a reproducer for as long as a predicate holds."""

from __future__ import annotations

import ast
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace

from ..kernel.editing import specialised
from ..kernel.syntax import names_in
from ..model import Reproducer
from .passes import KERNEL_PASSES, drop_notes
from .rewrite import is_sound, with_kernel

Pass = Callable[[Reproducer], Iterator[Reproducer]]
_MISFIT = (ArithmeticError, LookupError, NameError, SyntaxError, ValueError)


def kernel_lines(reproducer: Reproducer) -> int:
    return len(reproducer.pair.kernel.strip().split("\n"))


class Reducer:
    def __init__(
        self,
        start: Reproducer,
        holds: Callable[[Reproducer], bool],
        executor: Executor,
        width: int,
        progress: Callable[[Reducer], None],
    ) -> None:
        """`start` has one case and one sample. `width` candidates are tried at once."""
        self.best, self.holds, self.executor, self.width, self.progress = (
            start,
            holds,
            executor,
            width,
            progress,
        )
        self.tried: set[str] = {repr(start)}
        self.started_sound = is_sound(start)

    def run(self, deadline: float) -> bool:
        """Whether it got to the end. `best` is good at any moment, so it may be interrupted."""
        passes: list[Pass] = [
            _drop_extras,
            self._smaller_sample,
            self._fix_sizes,
            _drop_steps,
        ]
        passes += [
            lambda r, each=each: self._edited(r, each(r.pair.kernel))
            for each in KERNEL_PASSES
        ]
        while True:
            before = self.best
            for each in passes:
                while self._improve(each, deadline):
                    self.progress(self)
                if time.monotonic() > deadline:
                    return False
            if self.best is before:
                return True

    def _improve(self, each: Pass, deadline: float) -> bool:
        fresh = (c for c in each(self.best) if repr(c) not in self.tried)
        while time.monotonic() < deadline and (
            batch := list(itertools.islice(fresh, self.width))
        ):
            self.tried.update(map(repr, batch))
            verdicts = list(self.executor.map(self.holds, batch))
            if any(verdicts):
                self.best = batch[verdicts.index(True)]
                return True
            self.progress(self)
        return False

    def _allowed(self, candidate: Reproducer) -> bool:
        """A kernel that left its buffers to begin with may go on doing so; no other may start."""
        return not self.started_sound or is_sound(candidate)

    def _edited(self, old: Reproducer, kernels: Iterator[str]) -> Iterator[Reproducer]:
        # A user's reference and values describe this kernel, and no edit of it.
        for kernel in kernels if not (old.reference or old.inputs) else ():
            try:
                candidate = with_kernel(old, kernel)
                if kernel != old.pair.kernel and self._allowed(candidate):
                    yield candidate
            except _MISFIT:
                continue

    def _smaller_sample(self, old: Reproducer) -> Iterator[Reproducer]:
        [sample] = old.samples
        for name, value in sample.items() if not (old.inputs or old.tuned_at) else ():
            for size in dict.fromkeys(
                [1, 2, 3, value // 8, value // 2, value // 2 + 1, value * 3 // 4]
            ):
                if 0 < size < value and self._allowed(
                    candidate := replace(old, samples=(sample | {name: size},))
                ):
                    yield candidate

    def _fix_sizes(self, old: Reproducer) -> Iterator[Reproducer]:
        fixed = specialised(old.pair.kernel, old.pair.cases[0], old.samples[0])
        if (
            "T.int64()" in old.pair.kernel
            or "T.int32()" in old.pair.kernel
            or old.samples[0]
        ):
            yield from self._edited(old, itertools.chain(drop_notes(fixed), [fixed]))


def _drop_extras(old: Reproducer) -> Iterator[Reproducer]:
    own = {
        name: source for name, source in old.schedules.items() if name == old.schedule
    }
    yield replace(
        old, schedules=own, tuned_at={k: v for k, v in old.tuned_at.items() if k in own}
    )
    yield replace(old, schedule="none", schedules={}, tuned_at={})
    yield from (
        replace(old, reference=None),
        replace(old, inputs=None),
        replace(old, pass_context={}),
    )


def _drop_steps(old: Reproducer) -> Iterator[Reproducer]:
    """Statements of a stored schedule, with those that use what they define."""
    if not (source := old.schedules.get(old.schedule)):
        return
    for place, function in enumerate(ast.parse(source).body):
        count = len(function.body) if isinstance(function, ast.FunctionDef) else 0
        spans = [
            range(start, count)
            for start in (count // 4, count // 2, count * 3 // 4)
            if count > 4
        ]
        for span in [*spans, *([index] for index in reversed(range(count)))]:
            tree = ast.parse(source)
            body, gone, kept = tree.body[place].body, set[str](), []  # type: ignore[attr-defined]
            for index, step in enumerate(body):
                if index in span or gone & {
                    n.id for n in ast.walk(step) if isinstance(n, ast.Name)
                }:
                    gone |= set(names_in(*getattr(step, "targets", [])))
                else:
                    kept.append(step)
            if kept:
                body[:] = kept
                yield replace(
                    old,
                    schedules=old.schedules | {old.schedule: ast.unparse(tree) + "\n"},
                )
