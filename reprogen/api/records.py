"""A MetaSchedule database's records as scripts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..extract.cases import make_pair
from ..extract.targets import target_name
from ..kernel.digest import func_hash
from ..model import Pair
from ..script.supplied import schedule_source
from ..tuning.store import seconds_of
from ..tuning.workloads import TUNED, by_workload
from .assemble import Settings


def record_pairs(
    database: Any, model_name: str, settings: Settings, failed: bool
) -> Iterator[tuple[Pair, Settings]]:
    """For each workload and target its best records, or with `failed` each one that failed."""
    top_k = settings.top_k
    for kernel, records in by_workload(database).items():
        pair = make_pair(model_name, f"workload_{func_hash(kernel)[:8]}", kernel, None)
        targets: dict[str, list[Any]] = {}
        for record in records:
            targets.setdefault(
                (
                    settings.target
                    if record.target is None
                    else target_name(record.target)
                ),
                [],
            ).append(record)
        for target, group in targets.items():
            timed = sorted(
                (r for r in group if seconds_of(r) is not None),
                key=lambda r: seconds_of(r) or 0,
            )
            chosen = (
                [[r] for r in group if seconds_of(r) is None]
                if failed
                else [timed[:top_k]] * bool(timed)
            )
            for each in chosen:
                schedules = {
                    TUNED + f"-{n}" * (n > 1): schedule_source(r.trace)
                    for n, r in enumerate(each, 1)
                }
                suffix = f"_failed_{func_hash(schedules[TUNED])[:8]}" if failed else ""
                suffix += f"_{func_hash(repr(target))[:4]}" if len(targets) > 1 else ""
                yield replace(pair, prim_func=pair.prim_func + suffix), replace(
                    settings,
                    target=target,
                    schedule=TUNED,
                    schedules=schedules,
                    tune=None,
                )
