"""What a program compiled and ran, as TVM's own objects. It lives in that program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...frontend.extract.adapter import bindings_of
from ...frontend.sources.imports import Import
from ...model.captured import BuiltKernel, KernelCall
from ...model.failure import Cause
from ...model.graph import Array, Input
from ...model.target import Target

EDIT = "an edit between passes"


@dataclass(frozen=True)
class Step:
    """A pass as it was applied, or an edit between two passes."""

    name: str
    sources: Callable[[], list[str]] = list
    """Gives texts that may make the pass again, each as ``the_pass``."""
    is_users: bool = False
    pass_context: dict[str, Any] = field(default_factory=dict)
    target: Target | None = None

    @property
    def whose(self) -> str:
        """A sentence to add, lest somebody file their own mistake as TVM's."""
        return ". It is the program's own, and not TVM's" if self.is_users else ""


@dataclass(frozen=True, eq=False)
class Version:
    """A module at one moment."""

    module: Any
    earlier: Version | None = None
    step: Step | None = None
    """What made it of the earlier one."""
    imported: Import | None = None

    def lineage(self) -> list[Version]:
        """From the first one to this."""
        versions = [self]
        while versions[-1].earlier:
            versions.append(versions[-1].earlier)
        return versions[::-1]

    def lineage_of(self, function: str) -> list[Version]:
        """Since that function was made, or was replaced by an unrelated one."""
        versions = [self]
        while earlier := versions[-1].earlier:
            later = versions[-1]
            if function not in earlier.module:
                break
            if later.step and later.step.name == EDIT:
                if not parts_of(earlier.module[function]) & parts_of(
                    later.module[function]
                ):
                    break
            versions.append(earlier)
        return versions[::-1]


def parts_of(function: Any) -> set[int]:
    """The identities of its body and its variables. An edit keeps some of them."""
    variables = (binding.var for binding in bindings_of(function))
    return {part.__chandle__() for part in (function.body, *variables)}


@dataclass(frozen=True, eq=False)
class BuiltModule:
    """A Relax module, compiled."""

    version: Version
    executable: Any
    target: Target
    kernels: dict[str, BuiltKernel]


@dataclass(eq=False)
class FunctionRun:
    """One call of a function of the VM."""

    build: BuiltModule
    function: str
    inputs: Any
    number: int
    """Among the runs of its process, from 1."""
    is_copy: bool = False
    """If not, the program may have written to its tensors since."""
    outputs: Any = None
    failure: Cause | None = None


@dataclass(frozen=True)
class Facts:
    """What `verify` knows of its own run."""

    expected: Mapping[int, Array] = field(default_factory=dict)
    """By the number of the output."""
    has_made_up_inputs: bool = False
    judges_inputs: bool = False
    """Whether inputs that the model can't take are an error of usage, and no finding."""
    inputs: list[Input | None] | None = None
    """For a model that never gets to run, unless all of them would be made up."""

    @property
    def has_all_inputs(self) -> bool:
        return self.inputs is not None and not self.has_made_up_inputs


@dataclass(frozen=True)
class FailedBuild:
    cause: Cause
    version: Version | None
    """Of the module as the step that failed got it."""
    step: Step | None
    """That pass, unless the failure came as the kernels were built."""
    kernels: list[BuiltKernel] = field(default_factory=list)


@dataclass(frozen=True)
class KernelPass:
    """A pass that changed one kernel, before that was scheduled or built."""

    name: str
    """The kernel's, in the module that the pass got."""
    version: Version
    """What the pass made."""


@dataclass
class History:
    runs: list[FunctionRun] = field(default_factory=list)
    """The latest first."""
    calls: list[KernelCall] = field(default_factory=list)
    """Those that can't be made again: direct ones, and those that depend on a state."""
    fatal_call: KernelCall | None = None
    gaps: list[str] = field(default_factory=list)
    """The kernels that ran and were not kept."""
    lost_runs: list[str] = field(default_factory=list)
    """The same for whole functions."""
    run_count: int = 0
    """Of all runs that could have been made again."""
    refused: list[Import] = field(default_factory=list)
    """The models on which a frontend failed."""
    failed_builds: list[FailedBuild] = field(default_factory=list)
    passes_of: Callable[[BuiltKernel], list[KernelPass]] = lambda _: []
    """The first one first."""
    lacks_some_passes: bool = False
