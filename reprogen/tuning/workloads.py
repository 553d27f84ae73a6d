"""Between scripts and MetaSchedule: a kernel as a workload, a record as a stored schedule."""

from __future__ import annotations

import ast
import contextlib
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..extract.printing import Printer
from ..harness.build import parse_kernel
from ..harness.machine import make_target
from ..kernel.digest import func_hash
from ..kernel.editing import specialised
from ..kernel.syntax import entry_name, entry_of, read_function
from ..model import Reproducer
from ..script.render import text_block
from ..script.supplied import schedule_source
from .store import seconds_of

TUNED = "tuned"


def is_dynamic(reproducer: Reproducer) -> bool:
    return bool(
        reproducer.pair.variables
        or read_function(entry_of(ast.parse(reproducer.pair.kernel))).sizes
    )


def why_untunable(reproducer: Reproducer) -> str | None:
    if (
        "T.thread_binding" in reproducer.pair.kernel
        or "T.sblock(" not in reproducer.pair.kernel
    ):
        return "it is already bound to threads, or has no block to schedule"
    if len(reproducer.pair.cases) > 1 and is_dynamic(reproducer):
        return "its calls have different shapes, and a trace holds for one"
    return None


def workload_of(reproducer: Reproducer, sample: Mapping[str, int]) -> Any:
    """As MetaSchedule wants it: static, with buffers alone for parameters."""
    text = specialised(
        reproducer.pair.kernel, reproducer.pair.cases[0], sample, keep_scalars=False
    )
    module = parse_kernel(text, {"entry": entry_name(text)})
    module["main"] = module["main"].with_attr("tirx.noalias", True)
    return module


def kernel_of(module: Any) -> str:
    """Printed twice: the first round trip can change an integer's type, and the text with it."""
    printer = Printer(module)
    text = printer.kernel(
        "main" if "main" in printer.functions else next(iter(printer.functions))
    )
    return Printer(parse_kernel(text, {"entry": entry_name(text)})).kernel("main")


def with_traces(
    reproducer: Reproducer, sample: Mapping[str, int], traces: Sequence[Any]
) -> Reproducer:
    """The traces as the schedules tuned, tuned-2 and so on, in place of earlier ones."""
    schedules = {
        n: s for n, s in reproducer.schedules.items() if n.partition("-")[0] != TUNED
    }
    tuned_at = {n: sizes for n, sizes in reproducer.tuned_at.items() if n in schedules}
    for index, trace in enumerate(traces, 1):
        name, source = TUNED + f"-{index}" * (index > 1), schedule_source(trace)
        if is_dynamic(reproducer):
            static = specialised(
                reproducer.pair.kernel, reproducer.pair.cases[0], sample
            )
            start = 'sch = s_tir.Schedule(tvm.script.from_source(STATIC).with_attr("global_symbol", "main"))\n'
            head, _, steps = source.partition("\n")
            literal = (
                text_block(static).replace('"""', "'''")
                if "'''" not in static
                else repr(static)
            )
            source = f"STATIC = {literal}\n\n{head}\n{textwrap.indent(start, '    ')}{steps}    return sch\n"
            tuned_at[name] = dict(sample)
        schedules[name] = source
    return replace(
        reproducer,
        schedules=schedules,
        tuned_at={n: s for n, s in tuned_at.items() if s},
    )


@dataclass
class Databases:
    """The best records of any of them, or with `ordered` those of the first that has any."""

    members: Sequence[Any]
    ordered: bool = False
    top_k: int = 1
    _by_text: dict[int, dict[str, list[Any]]] = field(default_factory=dict)

    def embed(self, reproducer: Reproducer) -> Reproducer:
        """`reproducer` with the best records for it, at the largest sample that has any."""
        target = make_target(reproducer.target)
        for sample in (
            reversed(reproducer.samples) if not why_untunable(reproducer) else ()
        ):
            module = workload_of(reproducer, sample)
            if records := self._search(self.members, self.ordered, module, target)[
                : self.top_k
            ]:
                return with_traces(
                    reproducer,
                    sample,
                    [_own_trace(record, module, target) for record in records],
                )
        return reproducer

    def _search(
        self, members: Sequence[Any], ordered: bool, module: Any, target: Any
    ) -> list[Any]:
        found: list[Any] = []
        for database in members:
            if type(database).__name__ in ("UnionDatabase", "OrderedUnionDatabase"):
                records = self._search(
                    database.databases,
                    "Ordered" in type(database).__name__,
                    module,
                    target,
                )
            else:
                records = self._records(database, module, target)
            found += [
                r
                for r in records
                if seconds_of(r) is not None
                and (r.target is None or r.target.kind.name == target.kind.name)
            ]
            if ordered and found:
                break
        return sorted(found, key=lambda record: seconds_of(record) or 0)

    def _records(self, database: Any, module: Any, target: Any) -> list[Any]:
        # A user's database may implement any one of these ways to ask.
        with contextlib.suppress(Exception):
            if database.has_workload(module):
                return list(database.get_top_k(database.commit_workload(module), 10**6))
        # By text, since printing a kernel can change the type of an integer in it.
        if id(database) not in self._by_text:
            index = self._by_text[id(database)] = {}
            with contextlib.suppress(Exception):
                for kernel, records in by_workload(database).items():
                    index.setdefault(func_hash(kernel), []).extend(records)
        if records := self._by_text[id(database)].get(func_hash(kernel_of(module)), []):
            return records
        with contextlib.suppress(Exception):
            return [
                r
                for r in [database.query_tuning_record(module, target, "main")]
                if r is not None
            ]
        return []


def by_workload(database: Any) -> dict[str, list[Any]]:
    """All records, by their workload's text."""
    texts: dict[int, str] = {}
    groups: dict[str, list[Any]] = {}
    for record in database.get_all_tuning_records():
        if (key := record.workload.__chandle__()) not in texts:
            texts[key] = kernel_of(record.workload.mod)
        groups.setdefault(texts[key], []).append(record)
    return groups


def _own_trace(record: Any, module: Any, target: Any) -> Any:
    """Under anchor-block equality a record may be for a relative of the kernel."""
    import tvm
    from tvm.s_tir.meta_schedule.trace_apply import schedule_using_anchor_trace

    if func_hash(kernel_of(record.workload.mod)) == func_hash(kernel_of(module)):
        return record.trace
    sch = tvm.s_tir.Schedule(module)
    schedule_using_anchor_trace(sch, record.trace, target)
    return sch.trace
