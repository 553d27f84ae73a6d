"""The passes after which a module gives other results than before."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.extract.adapter import graphs_of, kernels_of
from ...frontend.extract.install import tvm_versions
from ...harness.helpers.relax import difference, type_difference
from ...kernel.ir.reader import read_kernel
from ...model.failure import Cause
from ...model.finding import Kind
from ...model.graph import Array, Call, GraphReproducer, Tolerance, wrong_result
from ..bisecting import Answer, bisect
from .evaluator import Evaluator, lowering_after
from .history import Version
from .plainly import differ
from .redoing import source_that_redoes
from .report import Departure, Earlier
from .rounding import allowing_for, least_rtol
from .stand_ins import holds_a_table
from .storing import graph_of, shapes_in

_MOST_NAMED = 3


@dataclass
class PassSearch:
    evaluator: Evaluator
    failure: Cause | None
    """That of the program's own run. Only that one counts against a pass."""
    right: list[Array] | None = None
    """The outputs, if a framework or the user has said what they are."""
    precision: float = 0
    """The least rtol that those allow, as they were saved."""

    def __post_init__(self) -> None:
        evaluator = self.evaluator
        everything = evaluator.build.version.lineage_of(evaluator.function)
        while len(everything) > 1 and not evaluator.can_call(everything[0].module):
            del everything[0]  # it has parameters that were bound later
        self.first = everything[0]
        self.changes = [v for v in everything[1:] if self._changes_something(v)]
        self.unrunnable: set[Version] = set()
        """Those that don't run."""
        self._tolerances: dict[Version, Tolerance] = {}
        kernels = self.evaluator.build.kernels.values()
        trees = (read_kernel(kernel.pair.kernel) for kernel in kernels)
        self._dtypes = frozenset(dtype for tree in trees for dtype in tree.dtypes)
        self.rtol = max(least_rtol(self._dtypes), self.precision)

    def every_wrong(self, got: list[Array] | None) -> list[Departure]:
        """By bisection, from each wrong one on. `got` is what the program got.

        The user's own are the likeliest. A pass that only rounds otherwise is stepped over.
        """
        found: list[Departure] = []
        start, rest = self.first, self.changes
        while rest and not isinstance(like := self.evaluator.of(start), Cause):
            if got is not None and not self.differ(got, like):
                break
            users = [each for each in rest if each.step and each.step.is_users]
            ends = rest[: rest.index(users[0]) + 1] if users else rest
            version = self._first_unlike(start, ends)
            if version and (departure := self._blame(version)):
                found.append(departure)
            version = version or ends[-1]
            if version not in self.unrunnable:
                start = version
            rest = rest[rest.index(version) + 1 :]
        return found

    def stay_on_the_cpu(self) -> None:
        on_the_cpu = (self.evaluator.target_of(each).is_cpu for each in self.changes)
        self.unrunnable.update(
            self.changes[sum(itertools.takewhile(bool, on_the_cpu)) :]
        )

    def differ(self, got: list[Array], like: list[Array]) -> bool:
        return differ(got, like, self.rtol)

    def _first_unlike(self, start: Version, versions: list[Version]) -> Version | None:
        like = self.evaluator.of(start)
        assert not isinstance(like, Cause)

        def ask(version: Version) -> Answer:
            if version in self.unrunnable:
                return Answer.CANT_TELL
            outcome = self.evaluator.of(version)
            if not isinstance(outcome, Cause):
                return Answer.BAD if self.differ(outcome, like) else Answer.GOOD
            if self._is_the_programs(outcome):
                return Answer.BAD
            self.unrunnable.add(version)
            return Answer.CANT_TELL

        return bisect(versions, ask).first_bad

    def _is_the_programs(self, cause: Cause) -> bool:
        return cause == self.failure

    def _before(self, version: Version) -> Version:
        """The earliest version that is the same as the one before it."""
        index = self.changes.index(version)
        return self.changes[index - 1] if index else self.first

    def _blame(self, version: Version) -> Departure | None:
        earlier = self._before(version)
        before, after = self.evaluator.of(earlier), self.evaluator.of(version)
        if isinstance(before, Cause):
            return None
        tolerance = Tolerance(self.rtol)
        if isinstance(after, Cause):
            failure = after if self._is_the_programs(after) else None
        elif len(after) != len(before):  # outputs were added or dropped on purpose
            failure = None
        elif found := type_difference(after, before):
            failure, tolerance = wrong_result(found), Tolerance(self.rtol, 0, True)
        elif difference(after, before, self.rtol):
            tolerance = self.tolerance_at(earlier)
            found = difference(after, before, tolerance.rtol, tolerance.spare)
            failure = wrong_result(found) if found else None
        else:
            failure = None
        return self._departure(version, before, tolerance, failure) if failure else None

    def tolerance_at(self, version: Version) -> Tolerance:
        """From how much the module magnifies its own rounding."""
        if version not in self._tolerances:
            self._tolerances[version] = self._measure_tolerance(version)
        return self._tolerances[version]

    def _measure_tolerance(self, version: Version) -> Tolerance:
        clean = self.evaluator.of(version)
        if isinstance(clean, Cause):
            return Tolerance(self.rtol)
        if self.right is not None and self.rtol < 1e-3:
            if not difference(clean, self.right, self.rtol):
                return allowing_for(clean, self.right, self.rtol)
        noisy = self.evaluator.with_noise(version, self._dtypes)
        return allowing_for([] if isinstance(noisy, Cause) else noisy, clean, self.rtol)

    def _departure(
        self,
        version: Version,
        expected: list[Array],
        tolerance: Tolerance,
        failure: Cause,
    ) -> Departure:
        step, earlier, evaluator = version.step, version.earlier, self.evaluator
        assert step
        assert earlier
        detail = f"against the module before it: {failure}{step.whose}"
        if changed := _changed_kernels(earlier.module, version.module):
            detail += f". It changed the kernel {', '.join(changed)}"
        if not (source := source_that_redoes(version)):
            detail += ". It has no source that makes it again, so the script has the module after it"
        graph = graph_of(evaluator.unscheduled(earlier.module))
        inputs = evaluator.inputs_for(version.module)
        call = Call(
            evaluator.function,
            tuple(inputs),
            tuple(expected),
            tolerance,
            lowering_after(version),
            evaluator.target_of(version),
        )
        reproducer = GraphReproducer(
            Kind.PASS,
            step.name,
            graph,
            failure,
            tvm_versions(),
            source,
            step.pass_context,
            step.target,
            call=call,
        )
        without_the_pass = None
        if not source or holds_a_table(source):
            after = graph_of(evaluator.unscheduled(version.module))
            without_the_pass = replace(reproducer, graph=after, the_pass=None)
            if not source:
                reproducer, without_the_pass = without_the_pass, None
        given = tuple(evaluator.inputs_for(earlier.module))
        shapes = shapes_in(earlier.module[evaluator.function], given)
        lowering, dtypes = lowering_after(earlier), self._dtypes
        before = Earlier(
            graph, given, lowering, least_rtol(dtypes), dtypes, evaluator.gpu
        )
        return Departure(
            Kind.PASS,
            step.name,
            detail,
            reproducer,
            tuple(shapes),
            before,
            without_the_pass,
            f"The pass was compared with the module before it{step.whose}",
        )

    def _changes_something(self, version: Version) -> bool:
        """A schedule is no change here: the search among the kernels is for those."""
        assert version.earlier
        old, new = (
            _bodies(self.evaluator.unscheduled(each.module))
            for each in (version.earlier, version)
        )
        return old.keys() != new.keys() or any(not _same(old[n], new[n]) for n in old)


def _bodies(module: Any) -> dict[str, Any]:
    graphs = {str(var.name_hint): function for var, function in graphs_of(module)}
    return {name: f.body for name, f in (graphs | kernels_of(module)).items()}


def _same(a: Any, b: Any) -> bool:
    import tvm_ffi

    return bool(a.same_as(b) or tvm_ffi.structural_equal(a, b, map_free_vars=True))


def _changed_kernels(before: Any, after: Any) -> list[str]:
    """If the pass changed only a few."""
    old, new = kernels_of(before), kernels_of(after)
    changed = [n for n in new if n not in old or not _same(old[n].body, new[n].body)]
    return sorted(changed) if len(changed) <= _MOST_NAMED else []
