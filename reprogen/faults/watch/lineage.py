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
_MOST_BARE = 128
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
        self._bare: list[Version] = []
        """The same, of modules that have only kernels."""
        self.has_forgotten_kernels = False

    def note_import(self, imported: Import) -> None:
        if imported.module is not None and _is_small_enough(imported.module):
            self._remember(Version(imported.module, imported=imported))

    def note_pass(self, applied: AppliedPass) -> Version | None:
        """Of one that no other pass has called. Gives the version that it made."""
        version = self.find(applied.before)
        if not _is_small_enough(version.module):
            return None
        version = self._after(applied, version, users_files())
        if len(version.lineage()) > _MOST_STEPS:
            version = Version(version.module)
        return self._remember(version)

    def input_of(self, running: list[AppliedPass]) -> Version:
        """The version that the last of these got. Each was called by the one before it."""
        version, files = self.find(running[0].before), users_files()
        for outer in running[:-1]:
            for finished in outer.inner:
                version = self._after(finished, version, files)
        return _edited_into(version, running[-1].before)

    def step_of(self, applied: AppliedPass, files: list[str]) -> Step:
        """`files` are the user's, in which the pass may be defined."""
        sources = functools.partial(sources_from, self.makers.of(applied.info, files))
        is_users = self.makers.is_users(applied.info)
        return Step(applied.name, sources, is_users, pass_context(), applied.target)

    def versions(self) -> list[Version]:
        latest = *self._recent, *self._bare
        return list(dict.fromkeys(v for last in latest for v in last.lineage()))

    def _after(
        self, applied: AppliedPass, version: Version, files: list[str]
    ) -> Version:
        version = _edited_into(version, applied.before)
        for each in self._units(applied):
            version = Version(each.after, version, self.step_of(each, files))
        return version

    def find(self, module: Any) -> Version:
        """The version that `module` is, or that it was edited from, or else a new one."""
        functions, parts = _functions(module), _parts(module)
        recent = self._recent if graphs_of(module) else self._bare
        same = (v for v in recent if _functions(v.module) == functions)
        if version := next(same, None):
            return self._remember(version)
        for earlier in self._recent:
            if parts & _parts(earlier.module):
                return Version(module.clone(), earlier, Step(EDIT, is_users=True))
        return Version(module.clone())

    def _remember(self, version: Version) -> Version:
        """Passes over bare kernels must not push a model out, so each sort has its own room."""
        is_bare = not graphs_of(version.module)
        recent, room = (
            (self._bare, _MOST_BARE) if is_bare else (self._recent, _MOST_MODULES)
        )
        recent[:] = [version, *(each for each in recent if each is not version)]
        self.has_forgotten_kernels |= is_bare and len(recent) > room
        del recent[room:]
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


def _edited_into(version: Version, module: Any) -> Version:
    if _functions(version.module) == _functions(module):
        return version
    return Version(module, version, Step(EDIT, is_users=True))


def _is_small_enough(module: Any) -> bool:
    """To hold a module is to hold its weights, which the program may want to free."""
    return constant_bytes(module) <= _MOST_CONSTANT_BYTES


def _functions(module: Any) -> set[int]:
    return {function.__chandle__() for function in module.functions.values()}


def _parts(module: Any) -> set[int]:
    return {part for _, function in graphs_of(module) for part in parts_of(function)}
