"""Which passes a kernel went through before it was built. Nothing is looked up until asked for."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

from ...frontend.extract.adapter import kernels_of
from ...model.captured import BuiltKernel
from ..diagnose.history import EDIT, KernelPass
from .hand_schedules import HandSchedules
from .lineage import Lineage

_MOST_BUILDS = 128
_SCHEDULES = ("ApplyDefaultSchedule", "DefaultGPUSchedule")
"""A kernel's own script applies these."""


class KernelHistories:
    def __init__(self, lineage: Lineage, by_hand: HandSchedules) -> None:
        self.lineage, self.by_hand = lineage, by_hand
        self._builds: deque[tuple[list[BuiltKernel], Any]] = deque(maxlen=_MOST_BUILDS)

    @property
    def is_incomplete(self) -> bool:
        return self.lineage.has_forgotten_kernels or len(self._builds) == _MOST_BUILDS

    def note_build(self, kernels: list[BuiltKernel], module: Any) -> None:
        self._builds.append((kernels, module.clone()))

    def passes_of(self, kernel: BuiltKernel) -> list[KernelPass]:
        """The first one first."""
        modules = (m for own, m in self._builds if any(k is kernel for k in own))
        if (module := next(modules, None)) is None:
            return []
        func, found = kernels_of(module).get(kernel.pair.prim_func), list[KernelPass]()
        makers = dict(self._passes_by_body)
        while func is not None:
            if each := makers.pop(func.body.__chandle__(), None):
                assert each.version.earlier
                assert each.version.step
                if each.version.step.name not in (*_SCHEDULES, EDIT):
                    found.insert(0, each)
                func = each.version.earlier.module[each.name]
            else:
                func = self.by_hand.input_of(func)
        return found

    @functools.cached_property
    def _passes_by_body(self) -> dict[int, KernelPass]:
        """It is asked for only once the program has ended."""
        found = {}
        for version in self.lineage.versions():
            before = kernels_of(version.earlier.module) if version.earlier else {}
            for name, func in kernels_of(version.module).items():
                if name in before and not func.body.same_as(before[name].body):
                    found[func.body.__chandle__()] = KernelPass(name, version)
        return found
