"""Links the modules that a program's passes take and give into versions of one another."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from ...frontend.extract.adapter import graphs_of
from ...frontend.extract.origins import Origin, kernel_sources
from ...frontend.sources.imports import Import
from ...model.target import Target
from ..diagnose.history import EDIT, Step, Version, parts_of
from ..diagnose.storing import constant_bytes
from .makers import Makers, sources_from, users_files
from .settings import pass_context

# Each version that is kept holds memory that the program would have freed.
_MOST_MODULES = 8
_MOST_STEPS = 400
_MOST_CONSTANT_BYTES = 2 << 30


@dataclass
class AppliedPass:
    info: Any
    before: Any
    after: Any = None
    target: Target | None = None
    inner: list[AppliedPass] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.info.name)


class Lineage:
    def __init__(self, makers: Makers) -> None:
        self.makers = makers
        self._recent: list[Version] = []
        """The latest first. Each holds all that led to it."""

    def note_import(self, imported: Import) -> None:
        if _is_small_enough(imported.module):
            self._remember(Version(imported.module, imported=imported))

    def note_pass(self, applied: AppliedPass) -> Version | None:
        """Of one that no other pass has called. Gives the version that it made."""
        if not graphs_of(applied.before):
            return None
        version = self.find(applied.before)
        context, files = pass_context(), users_files()
        if not _is_small_enough(version.module):
            return None
        for each in self._units(applied):
            sources = functools.partial(sources_from, self.makers.of(each.info, files))
            is_users = self.makers.is_users(each.info)
            step = Step(each.name, sources, is_users, context, each.target)
            version = Version(each.after, version, step)
        if len(version.lineage()) > _MOST_STEPS:
            version = Version(version.module)
        return self._remember(version)

    def find(self, module: Any) -> Version:
        """The version that `module` is, or that it was edited from, or else a new one."""
        functions, parts = _functions(module), _parts(module)
        same = (v for v in self._recent if _functions(v.module) == functions)
        if version := next(same, None):
            return self._remember(version)
        for earlier in self._recent:
            if parts & _parts(earlier.module):
                return Version(module.clone(), earlier, Step(EDIT, is_users=True))
        return Version(module.clone())

    def _remember(self, version: Version) -> Version:
        others = [each for each in self._recent if each is not version]
        self._recent = [version, *others][:_MOST_MODULES]
        return version

    def _units(self, applied: AppliedPass) -> list[AppliedPass]:
        """A pipeline gives way to its passes, unless it is one of TVM's named ones."""
        inner, info = applied.inner, applied.info
        inputs = [each.before for each in inner] + [applied.after]
        outputs = [applied.before] + [each.after for each in inner]
        is_chain = list(map(_functions, inputs)) == list(map(_functions, outputs))
        is_tvms = self.makers.was_seen(info) and not self.makers.is_users(info)
        if not inner or is_tvms or not is_chain:
            return [applied]
        return [unit for each in inner for unit in self._units(each)]


def sources_of_kernels(version: Version) -> dict[str, tuple[str, ...]]:
    """By kernel, the nodes or layers that it came from, if the module was imported."""
    versions = version.lineage()
    if not (imported := versions[0].imported):
        return {}
    origin = Origin(imported.module, imported.node_values())
    for each in versions:
        if (
            each.earlier
            and each.step
            and each.step.name in ("FuseOps", "ToNonDataflow")
        ):
            fused = each.module if each.step.name == "FuseOps" else None
            return kernel_sources(origin, each.earlier.module, fused)
    return {}


def _is_small_enough(module: Any) -> bool:
    """To hold a module is to hold its weights, which the program may want to free."""
    return constant_bytes(module) <= _MOST_CONSTANT_BYTES


def _functions(module: Any) -> set[int]:
    return {function.__chandle__() for function in module.functions.values()}


def _parts(module: Any) -> set[int]:
    return {part for _, function in graphs_of(module) for part in parts_of(function)}
