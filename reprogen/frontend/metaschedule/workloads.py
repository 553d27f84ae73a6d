"""Between scripts and MetaSchedule: a kernel as a workload, a record as a stored schedule."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...engine.rules import parse_kernel
from ...kernel.editing import specialised
from ...kernel.ir.reader import read_kernel
from ...model.reproducer import Reproducer
from ...script.render import text_block
from ...script.supplied import schedule_source
from ..extract.printing import Printer

TUNED = "tuned"


def tuned_name(rank: int) -> str:
    """The schedule that holds the best record is tuned, the next tuned-2, and so on."""
    return TUNED if rank == 1 else f"{TUNED}-{rank}"


def is_dynamic(reproducer: Reproducer) -> bool:
    return bool(reproducer.pair.variables or read_kernel(reproducer.pair.kernel).sizes)


def why_untunable(reproducer: Reproducer) -> str | None:
    kernel = read_kernel(reproducer.pair.kernel)
    if kernel.on_threads or not kernel.blocks:
        return "it is already bound to threads, or has no block to schedule"
    if len(reproducer.pair.cases) > 1 and is_dynamic(reproducer):
        return "its calls have different shapes, and a trace holds for one"
    return None


def workload_of(reproducer: Reproducer, sample: Mapping[str, int]) -> Any:
    """As MetaSchedule wants it: static, with buffers alone for parameters."""
    text = specialised(
        reproducer.pair.kernel, reproducer.pair.cases[0], sample, keep_scalars=False
    )
    module = parse_kernel(text)
    module["main"] = module["main"].with_attr("tirx.noalias", True)
    return module


def kernel_of(module: Any) -> str:
    """Printed twice: the first round trip can change an integer's type, and the text with it."""
    printer = Printer(module)
    text = printer.kernel(
        "main" if "main" in printer.functions else next(iter(printer.functions))
    )
    return Printer(parse_kernel(text)).kernel("main")


def with_traces(
    reproducer: Reproducer, sample: Mapping[str, int], traces: Sequence[Any]
) -> Reproducer:
    """The traces as the schedules tuned, tuned-2 and so on, in place of earlier ones."""
    schedules = {
        n: s for n, s in reproducer.schedules.items() if n.partition("-")[0] != TUNED
    }
    tuned_at = {n: sizes for n, sizes in reproducer.tuned_at.items() if n in schedules}
    for index, trace in enumerate(traces, 1):
        name, source = tuned_name(index), schedule_source(trace)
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


def by_workload(database: Any) -> dict[str, list[Any]]:
    """All records, by their workload's text."""
    texts: dict[int, str] = {}
    groups: dict[str, list[Any]] = {}
    for record in database.get_all_tuning_records():
        if (key := record.workload.__chandle__()) not in texts:
            texts[key] = kernel_of(record.workload.mod)
        groups.setdefault(texts[key], []).append(record)
    return groups
