"""Finds a kernel's best records in users' databases."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...engine.rules import make_target
from ...kernel.text.digest import func_hash
from ...model.reproducer import Reproducer
from ...system.errors import describe
from .store import RecordStore, fastest_first
from .workloads import by_workload, kernel_of, why_untunable, with_traces, workload_of


def open_databases(given: Any, equality: str = "structural") -> list[Any]:
    """From TVM Databases and folders: none, one, or a list."""
    if given is None:
        return []
    each = given if isinstance(given, list | tuple) else [given]
    return [
        (
            RecordStore(Path(d), equality).database
            if isinstance(d, str | os.PathLike)
            else d
        )
        for d in each
    ]


@dataclass
class Databases:
    """The best records of any of them, or with `ordered` those of the first that has any."""

    members: Sequence[Any] = ()
    ordered: bool = False
    top_k: int = 1
    has_served: bool = False
    """Whether any kernel has got a record."""
    _by_text: dict[int, dict[str, list[Any]]] = field(default_factory=dict)
    _indexed: list[Any] = field(default_factory=list)
    """Kept alive, so that no other database gets the id of one."""

    def embed(self, reproducer: Reproducer) -> Reproducer:
        """`reproducer` with the best records for it, at the largest sample that has any."""
        if not self.members or why_untunable(reproducer):
            return reproducer
        target = make_target(reproducer.target)
        for sample in reversed(reproducer.samples):
            module = workload_of(reproducer, sample)
            if records := self._search(self.members, self.ordered, module, target):
                self.has_served = True
                traces = [_own_trace(r, module, target) for r in records[: self.top_k]]
                return with_traces(reproducer, sample, traces)
        return reproducer

    def _search(
        self, members: Sequence[Any], ordered: bool, module: Any, target: Any
    ) -> list[Any]:
        found: list[Any] = []
        for database in members:
            kind = type(database).__name__
            if kind in ("UnionDatabase", "OrderedUnionDatabase"):
                in_order = kind == "OrderedUnionDatabase"
                records = self._search(database.databases, in_order, module, target)
            else:
                records = self._records(database, module, target)
            found += [
                record
                for record in fastest_first(records)
                if record.target is None or record.target.kind.name == target.kind.name
            ]
            if ordered and found:
                break
        return fastest_first(found)

    def _records(self, database: Any, module: Any, target: Any) -> list[Any]:
        """A user's database may implement any one of three ways to ask."""

        def of_workload() -> Iterable[Any]:
            if not database.has_workload(module):
                return []
            return list(database.get_top_k(database.commit_workload(module), 10**6))

        def of_text() -> Iterable[Any]:
            # Printing a kernel can change the type of an integer in it.
            return self._index(database).get(func_hash(kernel_of(module)), [])

        def best() -> Iterable[Any]:
            return filter(None, [database.query_tuning_record(module, target, "main")])

        ask = functools.partial(_ask, database)
        return ask(of_workload) or ask(of_text) or ask(best)

    def _index(self, database: Any) -> dict[str, list[Any]]:
        if id(database) not in self._by_text:
            self._indexed.append(database)
            index = self._by_text[id(database)] = {}
            for kernel, records in by_workload(database).items():
                index.setdefault(func_hash(kernel), []).extend(records)
        return self._by_text[id(database)]


def _ask(database: Any, question: Callable[[], Iterable[Any]]) -> list[Any]:
    try:
        return list(question())
    except Exception as error:
        if not re.search("(?i)not ?implemented", describe(error)):
            warnings.warn(
                f"the {type(database).__name__} raised {describe(error)}, "
                "so its records may be missing",
                stacklevel=2,
            )
        return []


def _own_trace(record: Any, module: Any, target: Any) -> Any:
    """Under anchor-block equality a record may be for a relative of the kernel."""
    import tvm
    from tvm.s_tir.meta_schedule.trace_apply import schedule_using_anchor_trace

    if func_hash(kernel_of(record.workload.mod)) == func_hash(kernel_of(module)):
        return record.trace
    sch = tvm.s_tir.Schedule(module)
    schedule_using_anchor_trace(sch, record.trace, target)
    return sch.trace
