"""The pass that damaged a module, where a later step only notices."""

from __future__ import annotations

from typing import Any

from ...engine.isolation import isolated
from ...frontend.extract.adapter import (
    bindings_of,
    dims_of,
    graphs_of,
    is_well_formed,
    kernels_of,
    kind,
    leaves,
    type_of,
)
from ...model.captured import BuiltKernel
from ...model.failure import Cause
from .evaluator import PLAIN_LOWERING, lowering_after
from .history import FailedBuild, History, Step, Version
from .kernel_passes import kernel_with_its_pass
from .plainly import apply_pass
from .redoing import one_after_another, source_that_redoes
from .report import PassFailure
from .storing import failure_of_a_pass


def damaging_pass(failed: FailedBuild) -> PassFailure | None:
    """It takes both: the damage can be seen, and without that pass nothing fails."""
    if not failed.version or not failed.step:
        return None
    versions = failed.version.lineage()
    for number, version in enumerate(versions[1:], 1):
        if damage := _damage_by(version):
            chain = _Chain(failed.cause, failed.step, version)
            if found := chain.explained(versions[number + 1 :], damage):
                return found
    return None


def damaged_kernel(failed: FailedBuild, history: History) -> BuiltKernel | None:
    """One that a pass left ill-formed, with that pass for its schedule."""
    for kernel in failed.kernels:
        for each in history.passes_of(kernel):
            assert each.version.earlier
            before, after = each.version.earlier.module, each.version.module
            if _is_sound(before[each.name]) and not _is_sound(after[each.name]):
                return kernel_with_its_pass(kernel, each)
    return None


class _Chain:
    """From a suspect to the pass that raises, with as few between them as will do."""

    def __init__(self, cause: Cause, noticer: Step, suspect: Version) -> None:
        assert suspect.earlier
        assert suspect.step
        self.cause, self.noticer, self.suspect = cause, noticer, suspect
        self.step, self.before = suspect.step, suspect.earlier.module

    def explained(self, later: list[Version], damage: str) -> PassFailure | None:
        between = [source for source in map(source_that_redoes, later) if source]
        after = self.suspect.module
        ends = ([*between, source] for source in self.noticer.sources())
        rest = next((each for each in ends if self._fails(after, each)), None)
        if not rest or self._failure(self.before, rest):
            return None
        for source in rest[:-1]:
            fewer = [each for each in rest if each is not source]
            if self._fails(after, fewer) and not self._failure(self.before, fewer):
                rest = fewer
        own = source_that_redoes(self.suspect)
        module, sources = (self.before, [own, *rest]) if own else (after, rest)
        step = Step(
            self.step.name,
            lambda: [one_after_another(sources)],
            pass_context=self.noticer.pass_context,
            target=self.noticer.target or self.step.target,
        )
        found = failure_of_a_pass(self.cause, module, step)
        noticer = self.noticer.name
        if noticer == self.step.name:
            noticer = "a later run of it"
        found.remarks = f", which {damage}; {noticer} only notices{self.step.whose}"
        return found

    def _fails(self, module: Any, sources: list[str]) -> bool:
        return self._failure(module, sources) == self.cause

    def _failure(self, module: Any, sources: list[str]) -> Cause | None:
        source, context = one_after_another(sources), self.noticer.pass_context
        target = self.noticer.target or self.step.target
        outcome = isolated(
            lambda: apply_pass(module.clone(), source, context, target) is None
        )
        return outcome if isinstance(outcome, Cause) else None


def _damage_by(version: Version) -> str | None:
    assert version.earlier
    before, after = version.earlier.module, version.module
    if not _is_sound(after) and _is_sound(before):
        return "leaves the module ill-formed"
    if lowering_after(version) != PLAIN_LOWERING:  # by now, types are meant to be lost
        return None
    if _unknown_shapes(after) > _unknown_shapes(before):
        return "loses the shape of a tensor"
    old, new = _result_types(before), _result_types(after)
    if any(old[signature] != new[signature] for signature in old.keys() & new.keys()):
        return "changes the type of a function's result"
    return None


def _is_sound(subject: Any) -> bool:
    """A module or a PrimFunc. TVM's test may itself crash on a damaged one."""
    parts = [subject]
    if kind(subject) != "PrimFunc":
        parts += kernels_of(subject).values()
    return isolated(lambda: all(map(is_well_formed, parts))) is True


def _unknown_shapes(module: Any) -> int:
    bindings = (b for _, function in graphs_of(module) for b in bindings_of(function))
    types = (leaf for each in bindings for leaf in leaves(type_of(each.var)))
    return sum(kind(ty) == "TensorType" and dims_of(ty) is None for ty in types)


def _result_types(module: Any) -> dict[object, object]:
    """By a function's name and its parameters' types, which a pass may change on purpose."""
    return {
        (str(var.name_hint), *map(_tensors_in, each.params)): _tensors_in(each.body)
        for var, each in graphs_of(module)
    }


def _tensors_in(expression: Any) -> object:
    """One dynamic size may be spelled in several ways."""
    tensors = (ty for ty in leaves(type_of(expression)) if kind(ty) == "TensorType")
    return tuple(
        (
            str(ty.dtype),
            *(int(d) if kind(d) == "IntImm" else None for d in dims_of(ty) or ()),
        )
        for ty in tensors
    )
